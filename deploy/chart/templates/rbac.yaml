{{- if .Values.rbac.create }}
{{- $name := include "inquest.globalName" . }}
{{- $account := include "inquest.name" . }}
{{- $namespaced := include "inquest.rules.namespaced" . }}
{{- $roles := list }}

{{- range .Values.namespaces }}
  {{- $roles = append $roles (dict "name" $name "namespace" . "rules" $namespaced) }}
{{- end }}
{{- if .Values.clusterScoped }}
  {{- $rules := print (empty .Values.namespaces | ternary $namespaced "") (include "inquest.rules.cluster" .) }}
  {{- $roles = append $roles (dict "name" $name "rules" $rules) }}
  {{- /* Nodes' events are kept in the namespace default. */}}
  {{- if and .Values.namespaces (not (has "default" .Values.namespaces)) }}
    {{- $roles = append $roles (dict "name" $name "namespace" "default" "rules" (include "inquest.rules.nodeEvents" .)) }}
  {{- end }}
{{- end }}
{{- if eq .Values.auth.mode "kubernetes" }}
  {{- $accounts := empty .Values.api.replicas | ternary (list $account) (list $account (print $account "-api")) }}
  {{- $rules := include "inquest.rules.reviews" . }}
  {{- $roles = append $roles (dict "name" (print $name ":reviews") "rules" $rules "accounts" $accounts) }}
{{- end }}

{{- range $roles }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := merge (pick . "name" "namespace") (dict "labels" (include "inquest.labels" $ | fromYaml)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- trim .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote .name }}}
subjects:
  {{- range .accounts | default (list $account) }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
{{- end }}
{{- end }}

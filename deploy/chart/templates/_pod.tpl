{{/* The collector, API and doctor pods share these parts, so that doctor checks the real configuration. */}}

{{- define "inquest.podSpec" -}}
{{- /* Service links would set INQUEST_* variables. */ -}}
enableServiceLinks: false
securityContext:
  {{- include "inquest.podSecurityContext" . | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- if include "inquest.hasClaim" . }}
  - name: data
    persistentVolumeClaim:
      claimName: {{ .Values.persistence.existingClaim | default (include "inquest.name" .) | quote }}
  {{- else if not .Values.postgresql.secretName }}
  - {name: data, emptyDir: {}}
  {{- end }}
  {{- if .Values.config }}
  - name: config
    configMap:
      name: {{ include "inquest.name" . }}
  {{- end }}
  {{- with .Values.tls.secretName }}
  - name: tls
    secret:
      secretName: {{ quote . }}
  {{- end }}
  {{- with (.Values.auth.oidc).caConfigMap }}
  - name: oidc-ca
    configMap:
      name: {{ quote . }}
  {{- end }}
  {{- with (.Values.auditLog).volume }}
  - name: audit-log
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with .Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "inquest.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- define "inquest.container" -}}
{{ include "inquest.image" . }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
env:
  {{- include "inquest.env" . | nindent 2 }}
{{- with .Values.envFrom }}
envFrom:
  {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if not .Values.postgresql.secretName }}
  - {name: data, mountPath: /var/lib/inquest}
  {{- end }}
  {{- if .Values.config }}
  - {name: config, mountPath: /etc/inquest/config, readOnly: true}
  {{- end }}
  {{- if .Values.tls.secretName }}
  - {name: tls, mountPath: /etc/inquest/tls, readOnly: true}
  {{- end }}
  {{- if (.Values.auth.oidc).caConfigMap }}
  - {name: oidc-ca, mountPath: /etc/inquest/oidc-ca, readOnly: true}
  {{- end }}
  {{- if (.Values.auditLog).volume }}
  - {name: audit-log, mountPath: /var/log/audit, readOnly: true}
  {{- end }}
  {{- with .Values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Settings are variables, not flags, so that `kubectl exec ... -- inquest doctor` gets them too. */}}
{{- define "inquest.env" -}}
{{- $v := .Values }}
{{- /* `helm upgrade --reuse-values` from 0.1.0 has no auth.oidc. */}}
{{- $oidc := $v.auth.oidc | default dict }}
{{- $plain := dict
  "CLUSTER" ($v.clusterName | default "default")
  "NAMESPACE" (join " " $v.namespaces)
  "KUBELET" (empty (include "inquest.samplesKubelets" .) | ternary "off" "direct")
  "KUBELET_CA_CONFIGMAP" (include "inquest.kubeletCA" .)
  "KUBELET_INSECURE_AS" (and (include "inquest.hasKubeletAccount" .) (printf "%s/%s-kubelet" .Release.Namespace (include "inquest.name" .)))
  "KUBELET_INSECURE_TLS" (and $v.kubelet.insecureTLS (not $v.kubelet.selfSigned) "true")
  "LOGS" ($v.logs | ternary "" "false")
  "AUDIT_LOG" (and ($v.auditLog).volume (print "/var/log/audit/" (($v.auditLog).file | default "audit.log")))
  "DATABASE" (empty $v.postgresql.secretName | ternary "/var/lib/inquest/inquest.db" "")
  "RETENTION" $v.retention.age
  "RETENTION_SIZE" ($v.retention.size | default (or $v.persistence.enabled $v.postgresql.secretName | empty | ternary "200Mi" ""))
  "LISTEN" ($v.service.ipv6 | ternary "[::]:8080" "0.0.0.0:8080")
  "AUTH" $v.auth.mode
  "SESSION_LIFETIME" $v.auth.sessionLifetime
  "OIDC_ISSUER_URL" $oidc.issuerURL
  "OIDC_CLIENT_ID" $oidc.clientID
  "OIDC_REDIRECT_URL" (and $oidc.issuerURL (print (trimSuffix "/" $v.externalURL) "/sign-in/oidc/callback"))
  "OIDC_CA_FILE" (and $oidc.caConfigMap "/etc/inquest/oidc-ca/ca.crt")
  "OIDC_SCOPE" (join " " $oidc.scopes)
  "OIDC_USERNAME_CLAIM" $oidc.usernameClaim
  "OIDC_USERNAME_PREFIX" $oidc.usernamePrefix
  "OIDC_GROUPS_CLAIM" $oidc.groupsClaim
  "OIDC_GROUPS_PREFIX" $oidc.groupsPrefix
  "OIDC_REQUIRED_CLAIM" (join " " $oidc.requiredClaims)
  "TLS_CERT_FILE" (empty $v.tls.secretName | ternary "" "/etc/inquest/tls/tls.crt")
  "TLS_KEY_FILE" (empty $v.tls.secretName | ternary "" "/etc/inquest/tls/tls.key")
  "PROMETHEUS" ($v.prometheus).url
  "PROMETHEUS_SELECTOR" ($v.prometheus).selector
  "PROMETHEUS_TENANT" ($v.prometheus).tenant
  "EXTERNAL_URL" $v.externalURL
  "CONFIG" (empty $v.config | ternary "" "/etc/inquest/config/config.yaml")
  "LOG_FORMAT" "json"
}}
{{- $env := dict }}
{{- range $name, $value := $plain }}
  {{- if $value }}{{ $_ := set $env (print "INQUEST_" $name) (dict "value" $value) }}{{ end }}
{{- end }}
{{- range $name, $secret := dict "DATABASE" $v.postgresql "TOKEN" (eq $v.auth.mode "token" | ternary $v.auth dict) "OIDC_CLIENT_SECRET" (merge (dict) $oidc (dict "secretKey" "client-secret")) }}
  {{- if $secret.secretName }}
    {{- $source := dict "secretKeyRef" (dict "name" $secret.secretName "key" $secret.secretKey) }}
    {{- $_ := set $env (print "INQUEST_" $name) (dict "valueFrom" $source) }}
  {{- end }}
{{- end }}
{{- /* Server-side apply refuses a name that is given twice. */}}
{{- range $v.env }}{{ $_ := unset $env .name }}{{ end }}
{{- $own := list }}
{{- range $name, $entry := $env }}{{ $own = append $own (set $entry "name" $name) }}{{ end }}
{{- toYaml (concat $own ($v.env | default list)) }}
{{- end }}

{{- define "inquest.affinity" -}}
{{- if .Values.affinity }}
affinity:
  {{- toYaml .Values.affinity | nindent 2 }}
{{- else if eq (toString .Values.avoidSpotNodes) "required" }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - {{- include "inquest.notSpot" . | nindent 10 }}
{{- else if eq (toString .Values.avoidSpotNodes) "preferred" }}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          {{- include "inquest.notSpot" . | nindent 10 }}
{{- end }}
{{- end }}

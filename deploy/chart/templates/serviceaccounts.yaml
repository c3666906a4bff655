{{- range $suffix := empty .Values.api.replicas | ternary (list "") (list "" "-api") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "inquest.metadata" (list $ $suffix) | nindent 2 }}
  {{- with $.Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}

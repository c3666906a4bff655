{{- if include "inquest.createsPriorityClass" . }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Values.priorityClass.name | default (include "inquest.globalName" .) | quote }}
  labels:
    {{- include "inquest.labels" . | nindent 4 }}
description: Inquest records evictions, so it must be among the last to be evicted.
value: {{ int64 .Values.priorityClass.value }}
preemptionPolicy: {{ .Values.priorityClass.preemptionPolicy }}
{{- end }}

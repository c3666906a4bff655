{{/* docs/security.md gives the reason for each. */}}

{{- define "inquest.rules.namespaced" }}
- {apiGroups: [""], resources: [pods, events, persistentvolumeclaims], verbs: [list, watch]}
- {apiGroups: [apps], resources: [replicasets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
{{- if .Values.logs }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
{{- end }}

{{- define "inquest.rules.cluster" }}
- {apiGroups: [""], resources: [nodes, namespaces, persistentvolumes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes], verbs: [list, watch]}
{{- if include "inquest.samplesKubelets" . }}
- {apiGroups: [""], resources: [nodes/stats, nodes/configz], verbs: [get]}
{{- end }}
{{- end }}

{{- define "inquest.rules.nodeEvents" }}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
{{- end }}

{{- define "inquest.rules.reviews" }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}

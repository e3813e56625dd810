{{- if eq .Values.readiness "webhookready" }}
# What the library needs, and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "widget.name" . }}-webhookready
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [""], resources: [pods, namespaces], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], resourceNames: [{{ include "widget.service" . }}], verbs: [patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if .Values.certificate.fromAPI }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "widget.secret" . | quote }}], verbs: [list, watch]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "widget.name" . }}-webhookready
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "widget.name" . }}-webhookready}
subjects:
- {kind: ServiceAccount, name: {{ include "widget.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "widget.name" . }}-webhookready
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
# Only because the operator has a conversion webhook.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "widget.name" . }}-webhookready
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "widget.name" . }}-webhookready}
subjects:
- {kind: ServiceAccount, name: {{ include "widget.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

# What the operator needs for itself. See webhookready/rbac.yaml for the library.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "widget.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "widget.name" . }}-manager
rules:
- {apiGroups: [example.webhookready.github.io], resources: [widgets], verbs: [get, list, watch]}
- {apiGroups: [example.webhookready.github.io], resources: [widgets/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "widget.name" . }}-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "widget.name" . }}-manager}
subjects:
- {kind: ServiceAccount, name: {{ include "widget.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "widget.name" . }}-leader-election
  namespace: {{ .Release.Namespace | quote }}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "widget.name" . }}-leader-election
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "widget.name" . }}-leader-election}
subjects:
- {kind: ServiceAccount, name: {{ include "widget.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}

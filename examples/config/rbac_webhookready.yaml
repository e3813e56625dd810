# What the library needs, and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widget-webhookready
  namespace: widget-system
rules:
- {apiGroups: [""], resources: [pods, namespaces], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], resourceNames: [widget-webhook-service], verbs: [patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
# With --cert-secret=webhook-server-cert, also:
# - {apiGroups: [""], resources: [secrets], resourceNames: [webhook-server-cert], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widget-webhookready
  namespace: widget-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: widget-webhookready}
subjects:
- {kind: ServiceAccount, name: widget-controller-manager, namespace: widget-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-webhookready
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
  name: widget-webhookready
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-webhookready}
subjects:
- {kind: ServiceAccount, name: widget-controller-manager, namespace: widget-system}

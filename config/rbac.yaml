# What the library needs, and no more.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: webhookready
  namespace: system
rules:
- {apiGroups: [""], resources: [pods, namespaces], verbs: [get]}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [""], resources: [services], resourceNames: [webhook-service], verbs: [patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: webhookready
  namespace: system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webhookready}
subjects:
- {kind: ServiceAccount, name: controller-manager, namespace: system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: webhookready
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list, watch]
# Used only if the operator has a conversion webhook.
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: webhookready
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: webhookready}
subjects:
- {kind: ServiceAccount, name: controller-manager, namespace: system}

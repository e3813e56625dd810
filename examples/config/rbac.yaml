# What the operator needs for itself. See rbac_webhookready.yaml for the library.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: widget-manager
rules:
- {apiGroups: [example.webhookready.github.io], resources: [widgets], verbs: [get, list, watch]}
- {apiGroups: [example.webhookready.github.io], resources: [widgets/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: widget-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: widget-manager}
subjects:
- {kind: ServiceAccount, name: widget-controller-manager, namespace: widget-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: widget-leader-election
  namespace: widget-system
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: widget-leader-election
  namespace: widget-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: widget-leader-election}
subjects:
- {kind: ServiceAccount, name: widget-controller-manager, namespace: widget-system}

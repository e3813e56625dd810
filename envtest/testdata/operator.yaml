# An operator that labels ConfigMaps, and may read them.
apiVersion: v1
kind: ServiceAccount
metadata: {name: labeller, namespace: system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: labeller}
rules:
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: labeller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: labeller}
subjects:
- {kind: ServiceAccount, name: labeller, namespace: system}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: labeller, namespace: system}
spec:
  selector:
    matchLabels: {app: labeller}
  template:
    metadata:
      labels: {app: labeller}
    spec:
      serviceAccountName: labeller
      containers:
      - name: manager
        image: labeller
        ports:
        - {name: webhook-server, containerPort: 9443}
---
apiVersion: v1
kind: Service
metadata: {name: webhook, namespace: system}
spec:
  selector: {app: labeller}
  ports:
  - {port: 443, targetPort: 9443}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: labeller}
webhooks:
- name: label.example.com
  clientConfig:
    service: {name: webhook, namespace: system, path: /label}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
  objectSelector:
    matchLabels: {served-by: nobody}
  sideEffects: None
  timeoutSeconds: 3
  admissionReviewVersions: [v1]

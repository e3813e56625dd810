apiVersion: apps/v1
kind: Deployment
metadata: {name: guard, namespace: system}
spec:
  selector:
    matchLabels: {app: guard}
  template:
    metadata:
      labels: {app: guard}
    spec:
      serviceAccountName: default
      containers:
      - name: manager
        image: guard
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
---
apiVersion: v1
kind: Service
metadata: {name: guard, namespace: system}
spec:
  selector: {app: guard}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: guard}
webhooks:
- name: guard.example.com
  clientConfig:
    service: {name: guard, namespace: system, path: /guard}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  sideEffects: None
  admissionReviewVersions: [v1]

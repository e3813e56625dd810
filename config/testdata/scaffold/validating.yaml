apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validating-webhook-configuration}
webhooks:
- name: vfrigate-v1.kb.io
  clientConfig:
    service: {name: webhook-service, namespace: system, path: /validate}
  rules: [{apiGroups: [ship.example.com], apiVersions: [v1], operations: [CREATE], resources: [frigates]}]
  sideEffects: None
  admissionReviewVersions: [v1]

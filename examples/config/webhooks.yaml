apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: widget-mutating-webhook-configuration
webhooks:
- name: mwidget-v1.example.webhookready.github.io
  clientConfig:
    service:
      name: widget-webhook-service
      namespace: widget-system
      path: /mutate-example-webhookready-github-io-v1-widget
  rules:
  - {apiGroups: [example.webhookready.github.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: widget-validating-webhook-configuration
webhooks:
- name: vwidget-v1.example.webhookready.github.io
  clientConfig:
    service:
      name: widget-webhook-service
      namespace: widget-system
      path: /validate-example-webhookready-github-io-v1-widget
  rules:
  - {apiGroups: [example.webhookready.github.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
# The canary. It matches only the library's own dry run, so it blocks nothing.
- name: canary.webhookready.github.io
  clientConfig:
    service: {name: widget-webhook-service, namespace: widget-system, path: /webhookready}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  objectSelector:
    matchExpressions: [{key: webhookready.github.io/canary, operator: Exists}]
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 2
  admissionReviewVersions: [v1]

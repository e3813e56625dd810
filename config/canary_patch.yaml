# The canary matches only the library's own dry run, so it blocks nothing.
- op: add
  path: /webhooks/-
  value:
    name: canary.webhookready.github.io
    clientConfig:
      service: {name: webhook-service, namespace: system, path: /webhookready}
    rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
    objectSelector:
      matchExpressions: [{key: webhookready.github.io/canary, operator: Exists}]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 2
    admissionReviewVersions: [v1]

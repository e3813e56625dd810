{{/* One more entry for the ValidatingWebhookConfiguration. It matches only the library's own dry run, so it blocks nothing. */}}
{{- define "widget.canary" -}}
- name: canary.webhookready.github.io
  clientConfig:
    {{- include "widget.clientConfig" (list . "/webhookready") | nindent 4 }}
  rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services]}
  objectSelector:
    matchExpressions: [{key: webhookready.github.io/canary, operator: Exists}]
  failurePolicy: Fail
  sideEffects: None
  timeoutSeconds: 2
  admissionReviewVersions: [v1]
{{- end }}

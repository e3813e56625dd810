apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "widget.name" . }}-mutating-webhook-configuration
webhooks:
- name: mwidget-v1.example.webhookready.github.io
  clientConfig:
    {{- include "widget.clientConfig" (list . "/mutate-example-webhookready-github-io-v1-widget") | nindent 4 }}
  rules:
  - {apiGroups: [example.webhookready.github.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "widget.name" . }}-validating-webhook-configuration
webhooks:
- name: vwidget-v1.example.webhookready.github.io
  clientConfig:
    {{- include "widget.clientConfig" (list . "/validate-example-webhookready-github-io-v1-widget") | nindent 4 }}
  rules:
  - {apiGroups: [example.webhookready.github.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [widgets]}
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
{{- if and (eq .Values.readiness "webhookready") .Values.webhookready.canary }}
{{ include "widget.canary" . }}
{{- end }}

apiVersion: example.webhookready.github.io/v1
kind: Widget
metadata:
  name: application
  {{- if .Values.hook }}
  annotations:
    helm.sh/hook: post-install
  {{- end }}
spec:
  size: 2

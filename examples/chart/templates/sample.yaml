{{- with .Values.sample.hooks }}
# A plain template is applied before any pod exists. Under --wait, a hook runs once the Deployment is available.
apiVersion: example.webhookready.github.io/v1
kind: Widget
metadata:
  name: sample
  namespace: {{ $.Release.Namespace | quote }}
  annotations:
    helm.sh/hook: {{ join "," . }}
spec:
  size: 1
{{- end }}

{{- if not .Values.certificate.secretName }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "widget.secret" . }}
  namespace: {{ .Release.Namespace | quote }}
type: kubernetes.io/tls
data:
  {{- include "widget.certificate" . | nindent 2 }}
{{- end }}

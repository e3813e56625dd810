apiVersion: v1
kind: Service
metadata:
  name: {{ include "widget.service" . }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # Leave publishNotReadyAddresses out: false keeps the library from proving a first start,
  # unless it comes from Helm 3, which leaves no trace of it.
  selector:
    {{- include "widget.selector" . | nindent 4 }}
  ports:
  - {port: 443, targetPort: webhook-server}

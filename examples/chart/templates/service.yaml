apiVersion: v1
kind: Service
metadata:
  name: {{ include "widget.service" . }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # Leave publishNotReadyAddresses out: even false keeps the library from proving a first start.
  selector:
    {{- include "widget.selector" . | nindent 4 }}
  ports:
  - {port: 443, targetPort: webhook-server}

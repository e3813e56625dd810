apiVersion: v1
kind: Service
metadata:
  name: widget-webhook-service
  namespace: widget-system
spec:
  selector: {app.kubernetes.io/name: widget, control-plane: controller-manager}
  ports:
  - {port: 443, targetPort: 9443}

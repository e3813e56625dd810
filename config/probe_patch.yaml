# The scaffold's 5 s delay and 10 s period would hide a proof that takes milliseconds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller-manager
  namespace: system
spec:
  template:
    spec:
      containers:
      - name: manager
        readinessProbe:
          initialDelaySeconds: 0
          periodSeconds: 1

apiVersion: v1
kind: Namespace
metadata:
  name: widget-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: widget-controller-manager
  namespace: widget-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: widget-controller-manager
  namespace: widget-system
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: widget, control-plane: controller-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: widget, control-plane: controller-manager}
    spec:
      serviceAccountName: widget-controller-manager
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: controller:latest
        imagePullPolicy: IfNotPresent
        command: [/manager]
        args:
        - --leader-elect
        - --webhook-cert-path=/tmp/k8s-webhook-server/serving-certs
        ports:
        - {name: webhook-server, containerPort: 9443}
        livenessProbe:
          httpGet: {path: /healthz, port: 8081}
          initialDelaySeconds: 15
          periodSeconds: 20
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
          periodSeconds: 1
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {cpu: 500m, memory: 128Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: webhook-certs, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
      volumes:
      # Bring your own issuer: a TLS Secret for widget-webhook-service.widget-system.svc,
      # and its CA in the caBundles of crd.yaml and webhooks.yaml.
      - name: webhook-certs
        secret: {secretName: webhook-server-cert}

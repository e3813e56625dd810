image: controller:latest
replicas: 1

# What Ready means: webhookready, or for comparison started or ping.
readiness: webhookready

# These apply only with readiness: webhookready.
webhookready:
  # The entry through which the API server's own path is proved.
  canary: true
  # A ValidatingAdmissionPolicy that limits the Service patch to one field.
  admissionPolicy: false
  # The last stage demanded: local, trust, service or apiserver. Empty is the library's default.
  proof: ""

certificate:
  # A TLS Secret of your own for <name>-webhook-service.<namespace>.svc. If empty,
  # the chart makes one, and keeps it across upgrades.
  secretName: ""
  # The PEM CA of that Secret. Leave it empty if an injector writes the caBundles.
  caBundle: ""
  # Read the Secret through the API, not from a volume. Needs readiness: webhookready.
  fromAPI: false

crd:
  # Uninstalling the release deletes the CRD, and every Widget with it.
  install: true

# A Widget that a hook creates. Hooks wait for the operator only under helm --wait.
sample:
  # Each run deletes and recreates the Widget. An empty list creates none.
  hooks: [post-install]

webhookPort: 9443
probePort: 8081
# A rollout then needs a spare node, since the ports are the node's.
hostNetwork: false
podAnnotations: {}
extraArgs: []

readinessProbe:
  periodSeconds: 1
livenessProbe:
  initialDelaySeconds: 15
  periodSeconds: 20
terminationGracePeriodSeconds: 10

# The usual remedies for the stock checks. The library needs neither.
minReadySeconds: 0
preStopSleepSeconds: 0

resources:
  requests: {cpu: 10m, memory: 64Mi}
  limits: {cpu: 500m, memory: 128Mi}

# For a project that has no validating webhook: an empty configuration for the
# main component to put the canary in. List this one first, and uncomment the
# scaffold's two ValidatingWebhook replacements, so that the CA is injected.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- configuration.yaml

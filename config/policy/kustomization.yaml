# Optional, for Kubernetes 1.30 and later. RBAC cannot limit a patch to one field; this does.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- policy.yaml

configurations:
- name_references.yaml

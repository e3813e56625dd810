# Add this to config/default/kustomization.yaml of a kubebuilder project, under components.
# It relies on the scaffold's names: webhook-service, controller-manager and manager.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- rbac.yaml

configurations:
- name_references.yaml

patches:
- path: probe_patch.yaml
# A project without a validating webhook has nothing to patch: see canary/.
- path: canary_patch.yaml
  target: {kind: ValidatingWebhookConfiguration, name: validating-webhook-configuration}

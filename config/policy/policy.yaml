apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: webhookready
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services], resourceNames: [webhook-service]}
  matchConditions:
  # Kustomize cannot rename inside an expression, so the ServiceAccount is derived
  # from the Service, which has the same prefix and namespace.
  - name: by-the-operator
    expression: >-
      request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':' +
      request.name.replace('webhook-service', 'controller-manager')
  - name: not-a-dry-run
    expression: "!request.dryRun"
  validations:
  - expression: >-
      dyn(object.spec).all(key, key == 'publishNotReadyAddresses' ||
      (key in dyn(oldObject.spec) && dyn(object.spec)[key] == dyn(oldObject.spec)[key])) &&
      dyn(oldObject.spec).all(key, key == 'publishNotReadyAddresses' || key in dyn(object.spec))
    message: the operator may change only spec.publishNotReadyAddresses on this Service
    reason: Forbidden
  - expression: >-
      dyn(object.metadata).all(key, key == 'managedFields' ||
      (key in dyn(oldObject.metadata) && dyn(object.metadata)[key] == dyn(oldObject.metadata)[key])) &&
      dyn(oldObject.metadata).all(key, key == 'managedFields' || key in dyn(object.metadata))
    message: the operator may change only spec.publishNotReadyAddresses on this Service
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: webhookready
spec:
  policyName: webhookready
  validationActions: [Deny]

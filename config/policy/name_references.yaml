nameReference:
- kind: Service
  version: v1
  fieldSpecs:
  - {kind: ValidatingAdmissionPolicy, path: spec/matchConstraints/resourceRules/resourceNames}
- kind: ValidatingAdmissionPolicy
  group: admissionregistration.k8s.io
  fieldSpecs:
  - {group: admissionregistration.k8s.io, kind: ValidatingAdmissionPolicyBinding, path: spec/policyName}

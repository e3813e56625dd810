# Makes namePrefix reach the Service's name in the Role.
nameReference:
- kind: Service
  version: v1
  fieldSpecs:
  - {group: rbac.authorization.k8s.io, kind: Role, path: rules/resourceNames}

{{- if and (eq .Values.readiness "webhookready") .Values.webhookready.admissionPolicy }}
# RBAC cannot limit a patch to one field. This does, for the operator's ServiceAccount.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "widget.name" . }}-webhookready
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [services]
      resourceNames: [{{ include "widget.service" . }}]
  matchConditions:
  - name: by-the-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "widget.serviceAccount" . }}'
  - name: not-a-dry-run
    expression: "!request.dryRun"
  validations:
  {{- range $part, $free := dict "spec" "publishNotReadyAddresses" "metadata" "managedFields" }}
  - expression: >-
      dyn(object.{{ $part }}).all(key, key == '{{ $free }}' ||
      (key in dyn(oldObject.{{ $part }}) && dyn(object.{{ $part }})[key] == dyn(oldObject.{{ $part }})[key])) &&
      dyn(oldObject.{{ $part }}).all(key, key == '{{ $free }}' || key in dyn(object.{{ $part }}))
    message: the operator may change only spec.publishNotReadyAddresses on this Service
    reason: Forbidden
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "widget.name" . }}-webhookready
spec:
  policyName: {{ include "widget.name" . }}-webhookready
  validationActions: [Deny]
{{- end }}

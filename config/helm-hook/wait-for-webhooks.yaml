{{- /*
Copy this file into a chart's templates. It holds back the chart's other
post-install and post-upgrade hooks until the API server can call the webhooks,
with or without helm --wait. Its values:

waitForWebhooks:
  image: IMAGE                # built from this project's Dockerfile
  target: deployment/NAME     # in the release's namespace
  timeout: 4m                 # optional; keep it below helm's own --timeout
  rules:                      # a dry run needs the permission of the real write
  - {apiGroups: [example.com], resources: [widgets], verbs: [list, create, patch]}
  # For the canary, if the operator has one:
  - {apiGroups: [""], resources: [services], resourceNames: [WEBHOOK-SERVICE], verbs: [patch]}
  clusterRules: []            # the same, for cluster-scoped resources
*/ -}}
{{- $values := .Values.waitForWebhooks }}
{{- $name := printf "%s-wait-for-webhooks" (.Release.Name | trunc 45 | trimSuffix "-") }}
{{- $clusterName := printf "%s:%s" .Release.Namespace $name }}
{{- $hook := dict "helm.sh/hook" "post-install,post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $access := merge (dict "helm.sh/hook-weight" "-20") $hook | toJson }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $access }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $access }}
rules:
- {apiGroups: [""], resources: [namespaces, services, pods, events], verbs: [get, list]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
# To examine each pod. Without it, a call that passes is taken to speak for all of them.
- {apiGroups: [""], resources: [pods/portforward, pods/proxy], verbs: [get, create]}
{{- range $values.rules }}
- {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $access }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName | quote }}
  annotations: {{ $access }}
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list]
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list]}
{{- range $values.clusterRules }}
- {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName | quote }}
  annotations: {{ $access }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName | quote }}}
subjects: {{ $subjects }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "-10") $hook | toJson }}
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: wait
        image: {{ required "waitForWebhooks.image is not set" $values.image | quote }}
        args:
        - wait
        - {{ required "waitForWebhooks.target is not set" $values.target | quote }}
        - --namespace={{ .Release.Namespace }}
        - --timeout={{ $values.timeout | default "4m" }}
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          requests: {cpu: 10m, memory: 64Mi}
          limits: {memory: 256Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}

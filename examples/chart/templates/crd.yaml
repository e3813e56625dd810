{{- if .Values.crd.install }}
# A template, not a file of crds/, since conversion needs the Service and the CA.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.webhookready.github.io
spec:
  group: example.webhookready.github.io
  names: {kind: Widget, listKind: WidgetList, plural: widgets, singular: widget}
  scope: Namespaced
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig:
        {{- include "widget.clientConfig" (list . "/convert") | nindent 8 }}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              color: {type: string, description: Defaults to blue.}
              size: {type: integer, format: int32, description: Must not be negative.}
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
  - name: v2
    served: true
    storage: false
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              color: {type: string, description: Defaults to blue.}
              length: {type: integer, format: int32, description: Must not be negative.}
          status:
            type: object
            properties:
              observedGeneration: {type: integer, format: int64}
{{- end }}

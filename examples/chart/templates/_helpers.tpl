{{/* The prefix of every name, short enough for a Service's 63 characters. */}}
{{- define "widget.name" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 47 | trimSuffix "-" -}}
{{- end }}

{{- define "widget.service" -}}
{{ include "widget.name" . }}-webhook-service
{{- end }}

{{- define "widget.serviceAccount" -}}
{{ include "widget.name" . }}-controller-manager
{{- end }}

{{- define "widget.secret" -}}
{{ .Values.certificate.secretName | default (printf "%s-webhook-cert" (include "widget.name" .)) }}
{{- end }}

{{- define "widget.selector" -}}
app.kubernetes.io/name: widget
app.kubernetes.io/instance: {{ .Release.Name | quote }}
control-plane: controller-manager
{{- end }}

{{/* The data of the chart's own Secret. It is kept in .Values, so that every template sees the same. */}}
{{- define "widget.certificate" -}}
{{- if not .Values.certificate.generated }}
  {{- $data := (lookup "v1" "Secret" .Release.Namespace (include "widget.secret" .)).data }}
  {{- if not $data }}
    {{- $name := printf "%s.%s.svc" (include "widget.service" .) .Release.Namespace }}
    {{- $ca := genCA "widget CA" 3650 }}
    {{- $leaf := genSignedCert "widget" nil (list $name) 3650 $ca }}
    {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
  {{- end }}
  {{- $_ := set .Values.certificate "generated" $data }}
{{- end }}
{{- toYaml .Values.certificate.generated }}
{{- end }}

{{/* Takes (list . PATH). */}}
{{- define "widget.clientConfig" -}}
{{- $root := first . -}}
service:
  name: {{ include "widget.service" $root }}
  namespace: {{ $root.Release.Namespace | quote }}
  path: {{ last . }}
{{- if not $root.Values.certificate.secretName }}
caBundle: {{ get (include "widget.certificate" $root | fromYaml) "ca.crt" }}
{{- else if $root.Values.certificate.caBundle }}
caBundle: {{ b64enc $root.Values.certificate.caBundle }}
{{- end }}
{{- end }}

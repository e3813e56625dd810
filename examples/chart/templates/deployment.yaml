{{- if and .Values.certificate.fromAPI (ne .Values.readiness "webhookready") }}
{{- fail "certificate.fromAPI needs readiness=webhookready: the stock server reads only files" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "widget.name" . }}-controller-manager
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicas }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  # Helm 3 waits only for replicas minus maxUnavailable.
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "widget.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "widget.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "widget.serviceAccount" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: manager
        image: {{ .Values.image | quote }}
        imagePullPolicy: IfNotPresent
        command: [/manager]
        args:
        - --leader-elect
        - --readiness={{ .Values.readiness }}
        - --webhook-port={{ .Values.webhookPort }}
        - --health-probe-bind-address=:{{ .Values.probePort }}
        {{- if .Values.certificate.fromAPI }}
        - --cert-secret={{ include "widget.secret" . }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- with .Values.webhookready.proof }}
        env:
        - {name: WEBHOOKREADY_PROOF, value: {{ . }}}
        {{- end }}
        ports:
        - {name: webhook-server, containerPort: {{ .Values.webhookPort }}}
        - {name: probes, containerPort: {{ .Values.probePort }}}
        readinessProbe:
          httpGet: {path: /readyz, port: probes}
          {{- with .Values.readinessProbe }}{{ toYaml . | nindent 10 }}{{ end }}
        livenessProbe:
          httpGet: {path: /healthz, port: probes}
          {{- with .Values.livenessProbe }}{{ toYaml . | nindent 10 }}{{ end }}
        {{- with .Values.preStopSleepSeconds }}
        lifecycle:
          preStop:
            sleep: {seconds: {{ . }}}
        {{- end }}
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      {{- if not .Values.certificate.fromAPI }}
        volumeMounts:
        - {name: webhook-certs, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
      volumes:
      - name: webhook-certs
        secret: {secretName: {{ include "widget.secret" . | quote }}}
      {{- end }}

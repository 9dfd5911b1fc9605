{{- $authenticates := or .Values.token.secretName .Values.tls.verifyClients }}
{{- if and $authenticates (not .Values.tls.secretName) }}
{{- fail "token.secretName and tls.verifyClients need tls.secretName" }}
{{- end }}
{{- if not (or $authenticates .Values.allowUnauthenticated) }}
{{- fail "set token.secretName, tls.verifyClients or allowUnauthenticated" }}
{{- end }}
{{- $resources := deepCopy .Values.resources }}
{{- if int .Values.gpus }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpuResource (int .Values.gpus))) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "logitd.name" . }}
  labels: {{- include "logitd.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "logitd.selector" . | nindent 6 }}
  # One replica may go first, or an update could never start where no GPU is spare.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
  # Longer than cluster DNS caches, so that clients know a new replica before the next one goes.
  minReadySeconds: 40
  template:
    metadata:
      labels: {{- include "logitd.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "logitd.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: logitd
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --device={{ include "logitd.device" . }}
            - --log_json
            - --max_memory_bytes={{ int64 .Values.maxMemoryBytes }}
            - --drain_timeout={{ .Values.drainSeconds }}s
            - --max_connection_age={{ .Values.maxConnectionAge }}
            {{- if .Values.tls.secretName }}
            - --tls_cert=/etc/logitd/tls/tls.crt
            - --tls_key=/etc/logitd/tls/tls.key
            {{- end }}
            {{- if .Values.tls.verifyClients }}
            - --tls_client_ca=/etc/logitd/tls/ca.crt
            {{- end }}
            {{- if .Values.token.secretName }}
            - --token_file=/etc/logitd/token/token
            {{- end }}
            {{- if .Values.allowUnauthenticated }}
            - --allow_unauthenticated
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: admin, containerPort: 9400}
          # On GPUs that the image has no machine code for, the driver first compiles the kernels.
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env:
            - {name: CUDA_CACHE_PATH, value: /tmp/cuda}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $secret := list "tls" "token" }}
            {{- if (get $.Values $secret).secretName }}
            - {name: {{ $secret }}, mountPath: /etc/logitd/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $secret := list "tls" "token" }}
        {{- with (get $.Values $secret).secretName }}
        - {name: {{ $secret }}, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}

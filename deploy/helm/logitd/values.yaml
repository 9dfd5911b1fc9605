image:
  # Build the Dockerfile and push it to a registry that the cluster reads.
  repository: logitd
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# GPUs for each replica. 0 samples on the CPU.
gpus: 1
gpuResource: nvidia.com/gpu
runtimeClassName: ""

# Used when autoscaling is off.
replicas: 2

tls:
  # A Secret with tls.crt and tls.key. Empty turns TLS off.
  secretName: logitd-tls
  # Mutual TLS, against ca.crt in the same Secret.
  verifyClients: false
token:
  # A Secret whose key "token" is the bearer token. Empty asks for none.
  secretName: logitd-token
# Needed to run with neither a token nor mutual TLS, as behind a service mesh.
allowUnauthenticated: false

# Keep resources.limits.memory about 2 GiB above this.
maxMemoryBytes: 4294967296
drainSeconds: 10
# Clients look the Service up again when a connection ends, and so find new replicas.
maxConnectionAge: 5m
# Any other flags of logitd.
extraArgs: []

resources:
  requests:
    cpu: "4"
    memory: 6Gi
  limits:
    memory: 6Gi

autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 8
  # Receiving logits costs more CPU than sampling them costs GPU, so the CPU fills first.
  cpuUtilization: 70
  # Also scale on the mean of logitd_queue_depth. Needs an adapter for custom metrics.
  queueDepth: null

disruptionBudget:
  maxUnavailable: 1

podMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  labels: {}

podAnnotations: {}
nodeSelector: {}
tolerations: []

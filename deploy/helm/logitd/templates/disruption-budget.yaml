apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "logitd.name" . }}
  labels: {{- include "logitd.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "logitd.selector" . | nindent 6 }}

{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "logitd.name" . }}
  labels: {{- include "logitd.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "logitd.name" . }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuUtilization }}}
    {{- with .Values.autoscaling.queueDepth }}
    - type: Pods
      pods:
        metric: {name: logitd_queue_depth}
        target: {type: AverageValue, averageValue: {{ quote . }}}
    {{- end }}
{{- end }}

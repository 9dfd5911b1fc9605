# Headless: its name resolves to every ready replica, and clients balance their calls over them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "logitd.name" . }}
  labels: {{- include "logitd.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "logitd.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}

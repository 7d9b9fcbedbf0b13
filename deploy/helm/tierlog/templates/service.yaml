apiVersion: v1
kind: Service
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  selector: {{- include "tierlog.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: http, port: 8092, targetPort: http}

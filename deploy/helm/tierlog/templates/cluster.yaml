{{- if .Values.cluster.etcd }}
# It gives each pod a name of its own, for clients and for the other nodes.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tierlog.name" . }}-nodes
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # Nodes talk to each other before they are ready, and while they stop.
  publishNotReadyAddresses: true
  selector: {{- include "tierlog.labels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: peers, port: 9093, targetPort: peers}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tierlog.labels" . | nindent 6 }}
{{- end }}

apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "tierlog.config" . | nindent 4 }}

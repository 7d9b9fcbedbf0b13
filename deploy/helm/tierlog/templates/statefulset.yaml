apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "tierlog.name" . }}
  labels: {{- include "tierlog.labels" . | nindent 4 }}
spec:
  {{- if .Values.cluster.etcd }}
  replicas: {{ int .Values.cluster.nodes }}
  serviceName: {{ include "tierlog.name" . }}-nodes
  # A pod that cannot start must not hold back the others.
  podManagementPolicy: Parallel
  # A node is ready before its replicas are back in sync. This gives them time before a rollout goes on.
  minReadySeconds: 20
  {{- else }}
  # One process writes a store. A second pod would be a standby that is never ready.
  replicas: 1
  serviceName: {{ include "tierlog.name" . }}
  {{- end }}
  selector:
    matchLabels: {{- include "tierlog.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tierlog.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "tierlog.config" . | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "8093"
    spec:
      serviceAccountName: {{ include "tierlog.name" . }}
      terminationGracePeriodSeconds: {{ add .Values.stopTimeoutSeconds 5 }}
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- if and .Values.cluster.etcd .Values.cluster.spreadBy }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: {{ .Values.cluster.spreadBy | quote }}
              labelSelector:
                matchLabels: {{- include "tierlog.labels" . | nindent 18 }}
      {{- end }}
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: tierlog
          image: {{ .Values.image | quote }}
          args: [serve, --config, /etc/tierlog/config.yaml]
          {{- with include "tierlog.env" . | trim }}
          env: {{- nindent 12 . }}
          {{- end }}
          {{- with .Values.envSecrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: http, containerPort: 8092}
            - {name: probes, containerPort: 8093}
            {{- if .Values.cluster.etcd }}
            - {name: peers, containerPort: 9093}
            {{- end }}
          # /healthz answers through recovery and a wait for the lease, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: 8093}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8093}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/tierlog, readOnly: true}
            - {name: data, mountPath: /var/lib/tierlog}
            {{- range $name, $_ := include "tierlog.mounts" . | fromYaml }}
            - {name: {{ $name }}, mountPath: /etc/tierlog-{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "tierlog.name" . }}}
        {{- range $name, $secret := include "tierlog.mounts" . | fromYaml }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.volume.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ int .Values.volume.sizeGi }}Gi}

# tierlog as a native sidecar (Kubernetes 1.29 or later) on a disk that goes with the pod.
# Set the two images, remote.url, remote.region and the service account's role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: app
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/tierlog
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-tierlog
data:
  config.yaml: |
    data_dirs: [/var/lib/tierlog/hot]
    listen:
      kafka: 127.0.0.1:9092     # only the pod's own containers reach these two
      http: 127.0.0.1:8092
      probes: 0.0.0.0:8093      # for the kubelet and Prometheus
    stop_timeout: 25s
    log: {format: json}
    remote:
      url: s3://example-bucket/app
      region: us-east-1
      slots: 3                  # at least replicas + maxSurge; each pod has a log of its own
    limits:
      memory: 256MiB            # below the container's limit
      disk: 1536MiB             # below sizeLimit, which tierlog cannot see, and past which the pod is evicted
    topic_defaults:
      durability: bucket        # an acknowledged record outlives the pod
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8093"
    spec:
      serviceAccountName: app
      # The application stops first. This covers its stop and then stop_timeout.
      terminationGracePeriodSeconds: 60
      securityContext:
        fsGroup: 65532
      initContainers:
        - name: tierlog
          image: tierlog:local
          restartPolicy: Always # starts before the application, and stops after it
          args: [serve, --config, /etc/tierlog/config.yaml]
          ports:
            - {name: tierlog-probes, containerPort: 8093}
          # The application starts once this passes. It allows ten minutes for a free slot.
          startupProbe:
            httpGet: {path: /readyz, port: 8093}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: 8093}
          livenessProbe:
            httpGet: {path: /healthz, port: 8093}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 384Mi, ephemeral-storage: 2Gi}
            limits: {memory: 384Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: tierlog-config, mountPath: /etc/tierlog, readOnly: true}
            - {name: tierlog-data, mountPath: /var/lib/tierlog}
      containers:
        - name: app
          image: example.com/app:1.0
          env:
            - {name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:9092"}
      volumes:
        - name: tierlog-config
          configMap: {name: app-tierlog}
        - name: tierlog-data
          emptyDir: {sizeLimit: 2Gi}

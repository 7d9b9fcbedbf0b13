# Build the image with deploy/build-image, and push it where the cluster can pull it.
image: tierlog:local
imagePullSecrets: []

# tierlog's own configuration; see config.yaml in the repository. remote.url is required. The
# chart sets data_dirs and the addresses to bind, and by default limits.disk to 4/5 of the volume.
config:
  log: {format: json}
  remote:
    url: ""
  listen: {}
  limits:
    memory: 256MiB

# A Secret whose key "password" is that of the user "admin", who has every right. Without it,
# set config.users, config.tls.require_client_cert or config.listen.allow_unauthenticated.
adminSecret: ""
# A Secret of type kubernetes.io/tls for both listeners. It is mounted at /etc/tierlog-tls.
tlsSecret: ""
# Secrets whose keys become variables: AWS_ACCESS_KEY_ID, or what a user's password_env names.
envSecrets: []

# stop_timeout. The pod's grace period is five seconds longer.
stopTimeoutSeconds: 25

volume:
  sizeGi: 10
  storageClass: ""

serviceAccountAnnotations: {}

# Keep the memory limit above config.limits.memory.
resources:
  requests: {cpu: 100m, memory: 384Mi}
  limits: {memory: 384Mi}

nodeSelector: {}
tolerations: []

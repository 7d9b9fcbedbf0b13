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

# With etcd's endpoints the release is a cluster, and without them one node. The chart does not
# run etcd. The keys in it go under <namespace>.<name>/, unless config.cluster.prefix says otherwise.
cluster:
  etcd: []
  nodes: 3
  # No two nodes share a value of this label of Kubernetes' nodes. Empty lets them.
  spreadBy: kubernetes.io/hostname
  # Each node's Kafka address, if clients do not use the pod's name in the cluster's DNS. It must
  # hold $(POD_NAME) or $(TIERLOG_CLUSTER_NODE_ID).
  advertise: ""
  # A Secret with tls.crt, tls.key and ca.crt, for mutual TLS between nodes. The certificate
  # must be good for servers and clients, and for *.<name>-nodes.<namespace>.svc.
  tlsSecret: ""
  # A Secret of type kubernetes.io/basic-auth with the user and password for etcd.
  etcdSecret: ""
  # A Secret with ca.crt, which etcd's certificate is checked against.
  etcdCASecret: ""
  # A Secret of type kubernetes.io/tls with a client certificate for etcd. It may be the same one.
  etcdTLSSecret: ""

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

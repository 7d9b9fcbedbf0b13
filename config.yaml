# Every setting of "tierlog serve --config FILE", at its default. A file needs
# only the keys that it changes. A variable such as TIERLOG_REMOTE_URL overrides
# the key of that name. docs/configuration.md has the details.

# The hot tier. A new partition goes to the emptiest directory.
data_dirs: [data/hot]

listen:
  kafka: 127.0.0.1:9092
  http: 127.0.0.1:8092
  advertise: ""                 # the Kafka address that clients are told, if it is not the one they dialled
  probes: ""                    # a second address with only /healthz, /readyz and /metrics
  pprof: ""                     # a loopback address for Go's profiler
  allow_unauthenticated: false  # listen beyond loopback with neither users nor client certificates

# How long a stop may take to ship what is not yet in the bucket.
stop_timeout: 25s

log:
  level: info                   # debug, info, warn or error
  format: text                  # or json

# The remote tier. Credentials come from the standard AWS variables, files and roles.
remote:
  url: data/remote              # a directory, or s3://bucket/prefix
  endpoint: ""                  # such as http://127.0.0.1:9000; empty means AWS
  region: ""
  driver: auto                  # aws or minio; auto is minio for an endpoint that is not AWS's
  max_lag: 10s                  # an acknowledged record is in the bucket within this time
  linger: 100ms                 # least time between two uploads for "durability: bucket"
  lease: 15s                    # how long a standby watches a silent owner before it takes over
  slots: 0                      # identical replicas each own one of <prefix>/0 to <prefix>/N-1
  kms_key: ""                   # SSE-KMS
  storage_class: ""             # for segment objects
  fencing: true                 # false vouches for a single writer, on a store without conditional writes
  delete_after: 5m              # grace before a replaced or expired object is deleted
  read_only: false              # serve another node's prefix as a read replica

limits:
  memory: auto                  # 256MiB, or 3/4 of the cgroup's limit if that is less
  disk: auto                    # all under data_dirs, cache included: 10GiB, or 4/5 of a smaller volume
  cache: auto                   # chunks read from the bucket: a tenth of the disk limit, and at most 4/5
  connections: 1024             # for each listener
  in_flight_bytes: auto         # requests in memory, for each kind of request: an eighth of the memory limit
  request_bytes: 100MiB         # the largest Kafka request
  http_body_bytes: 16MiB        # the largest HTTP body, once decompressed
  idle_timeout: 10m             # a silent connection is closed after this
  background_bandwidth: 64MiB   # a second, for compaction and merging

retention:
  check_interval: 30s           # how often retention, compaction and garbage are looked at
  group_offsets: 7d             # how long the offsets of a group without members are kept

auto_create_topics: true

# Kafka's own names wherever Kafka has the setting. -1 means no limit.
topic_defaults:
  partitions: 1
  durability: disk              # what acks=all waits for: page-cache, disk or bucket

  replication.factor: 0         # 0 is 3 in a cluster, and 1 on a single node
  min.insync.replicas: 0        # for acks=all; 0 is 2 from three replicas up, and otherwise 1
  replica.lag.time.max.ms: 10s  # a follower this far behind leaves the in-sync set
  unclean.leader.election.enable: false  # true lets a replica lead that may lack acknowledged records

  segment.bytes: 64MiB          # a segment rolls at this size,
  segment.ms: 1h                # at this age,
  segment.index.bytes: 10MiB    # or when an index reaches this size
  index.interval.bytes: 4KiB
  flush.ms: 1s                  # fsync after this time,
  flush.messages: -1            # or this many records

  local.retention.bytes: 1GiB   # what stays on disk, per partition, once it is in the bucket
  local.retention.ms: 1d
  retention.ms: 7d              # what is kept at all
  retention.bytes: -1
  retention.records: -1         # keep the newest N
  deletion.protection: false    # refuses delete, trim and shorter retention

  cleanup.policy: delete        # delete, compact, or "compact,delete"
  delete.retention.ms: 1d       # how long compaction keeps a tombstone
  min.compaction.lag.ms: 0
  max.compaction.lag.ms: -1
  min.cleanable.dirty.ratio: 0.5
  key.index: auto               # Bloom filters of keys; auto is on for compacted topics

  compression.type: producer    # or uncompressed, gzip, snappy, lz4, zstd
  max.message.bytes: 1048588
  message.timestamp.type: CreateTime  # or LogAppendTime
  message.timestamp.before.max.ms: -1
  message.timestamp.after.max.ms: -1

# Topics to create at start. The APIs refuse to change what is named here.
#   topics:
#     orders: {partitions: 4, retention.ms: 365d}
topics: {}

# TLS for the Kafka and HTTP listeners. Changed files take effect without a restart.
tls:
  cert_file: ""
  key_file: ""
  client_ca_file: ""            # accepts client certificates; the common name is the user
  require_client_cert: false

# With no users, every client has every right. See docs/security.md.
#   users:
#     billing:
#       password_file: /run/secrets/billing    # or password_env: BILLING_PASSWORD
#       topics: {read: ["orders.*"], append: [invoices]}
#       groups: {read: ["billing-*"]}
users: {}

# Replication between nodes that share the bucket. See docs/cluster.md.
cluster:
  etcd: []                      # such as [https://etcd-0:2379, https://etcd-1:2379]; empty means a single node
  node_id: 0                    # different on each node
  prefix: tierlog               # of this cluster's keys in etcd
  rack: ""                      # a partition's replicas go to different racks
  listen: 127.0.0.1:9093        # for the other nodes
  advertise: ""                 # the address that they dial, if it is not that one
  session: 3s                   # a node that etcd does not hear from for this long is gone
  rebalance: 30s                # how often leadership goes back to the preferred replicas, or never
  tls:                          # mutual TLS between nodes
    cert_file: ""
    key_file: ""
    ca_file: ""
  etcd_user: ""
  etcd_password_file: ""
  etcd_password_env: ""         # or the name of a variable that holds it
  etcd_tls:                     # for https endpoints
    cert_file: ""
    key_file: ""
    ca_file: ""                 # empty means the system's authorities

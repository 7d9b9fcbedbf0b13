# Three tierlog nodes, etcd and MinIO on one machine, for trying out a cluster:
#
#   echo "TIERLOG_PASSWORD=$(openssl rand -hex 16)" >deploy/.env
#   deploy/build-image && docker compose -f deploy/compose-cluster.yaml up
#
# Log in as "admin", on any node. Neither etcd nor the nodes' own port is published, and only the
# project's network guards them. For real use, etcd has three members and both have TLS.
name: tierlog-cluster

x-node: &node
  image: ${IMAGE:-tierlog:local}
  depends_on: [etcd, minio]
  command: [serve, --config, /etc/tierlog/config.yaml]
  configs:
    - {source: shared, target: /etc/tierlog/config.yaml}
  healthcheck:
    test: [CMD, tierlog, status, --addr, "127.0.0.1:8092"]
    interval: 2s
    start_period: 1m
  # Longer than stop_timeout, so that a stop can hand over and ship what the bucket lacks.
  stop_grace_period: 30s
  restart: on-failure
  cap_drop: [ALL]

x-environment: &environment
  # These two also log in the health check and "docker compose exec tierlog-0 tierlog ...".
  TIERLOG_USER: admin
  TIERLOG_PASSWORD: &password ${TIERLOG_PASSWORD:?put a random one of 8 or more characters in deploy/.env}
  AWS_ACCESS_KEY_ID: tierlog
  AWS_SECRET_ACCESS_KEY: *password
  AWS_EC2_METADATA_DISABLED: "true"

# The Kafka addresses are for clients on the host. For other containers, write tierlog-N:9092.
services:
  tierlog-0:
    <<: *node
    environment:
      <<: *environment
      TIERLOG_CLUSTER_NODE_ID: 0
      TIERLOG_CLUSTER_ADVERTISE: tierlog-0:9093
      TIERLOG_LISTEN_ADVERTISE: 127.0.0.1:${KAFKA_PORT_0:-9092}
    ports:
      - 127.0.0.1:${KAFKA_PORT_0:-9092}:9092
      - 127.0.0.1:${HTTP_PORT_0:-8092}:8092
    volumes: [disk-0:/var/lib/tierlog]

  tierlog-1:
    <<: *node
    environment:
      <<: *environment
      TIERLOG_CLUSTER_NODE_ID: 1
      TIERLOG_CLUSTER_ADVERTISE: tierlog-1:9093
      TIERLOG_LISTEN_ADVERTISE: 127.0.0.1:${KAFKA_PORT_1:-9192}
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9192}:9092
      - 127.0.0.1:${HTTP_PORT_1:-8192}:8092
    volumes: [disk-1:/var/lib/tierlog]

  tierlog-2:
    <<: *node
    environment:
      <<: *environment
      TIERLOG_CLUSTER_NODE_ID: 2
      TIERLOG_CLUSTER_ADVERTISE: tierlog-2:9093
      TIERLOG_LISTEN_ADVERTISE: 127.0.0.1:${KAFKA_PORT_2:-9292}
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9292}:9092
      - 127.0.0.1:${HTTP_PORT_2:-8292}:8092
    volumes: [disk-2:/var/lib/tierlog]

  etcd:
    image: ${ETCD_IMAGE:-quay.io/coreos/etcd:v3.5.21}
    environment:
      ETCD_DATA_DIR: /data/etcd
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
      # tierlog does not compact etcd's history.
      ETCD_AUTO_COMPACTION_RETENTION: 1h
    volumes: [etcd:/data]
    restart: on-failure

  minio:
    extends: {file: compose.yaml, service: minio}

configs:
  shared:
    content: |
      listen: {kafka: "0.0.0.0:9092", http: "0.0.0.0:8092"}
      remote: {url: s3://logs/tierlog, endpoint: "http://minio:9000"}
      cluster: {etcd: ["http://etcd:2379"], listen: "0.0.0.0:9093"}
      users:
        admin:
          password_env: TIERLOG_PASSWORD
          topics: {admin: ["*"]}
          groups: {admin: ["*"]}

volumes:
  bucket:
  etcd:
  disk-0:
  disk-1:
  disk-2:

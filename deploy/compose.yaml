# tierlog and MinIO on one machine, for trying them out:
#
#   echo "TIERLOG_PASSWORD=$(openssl rand -hex 16)" >deploy/.env
#   deploy/build-image && docker compose -f deploy/compose.yaml up
#
# Log in as "admin". The password has no default: by DNS rebinding a web page can reach a port
# that is published on loopback, and it could send a password that everyone knows.
#
# tierlog has no volume. Remove its container, and the next one restores from the bucket.
name: tierlog

services:
  tierlog:
    image: ${IMAGE:-tierlog:local}
    depends_on: [minio]
    command: [serve, --config, /etc/tierlog/config.yaml]
    configs:
      - {source: users, target: /etc/tierlog/config.yaml}
    environment:
      TIERLOG_LISTEN_KAFKA: 0.0.0.0:9092
      TIERLOG_LISTEN_HTTP: 0.0.0.0:8092
      # For Kafka clients on the host. For clients in other containers, write tierlog:9092.
      TIERLOG_LISTEN_ADVERTISE: 127.0.0.1:${KAFKA_PORT:-9092}
      # These two also log in the health check and "docker compose exec tierlog tierlog ...".
      TIERLOG_USER: admin
      TIERLOG_PASSWORD: &password ${TIERLOG_PASSWORD:?put a random one of 8 or more characters in deploy/.env}
      TIERLOG_REMOTE_URL: s3://logs/tierlog
      TIERLOG_REMOTE_ENDPOINT: http://minio:9000
      AWS_ACCESS_KEY_ID: &user tierlog
      AWS_SECRET_ACCESS_KEY: *password
      AWS_EC2_METADATA_DISABLED: "true"
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:9092
      - 127.0.0.1:${HTTP_PORT:-8092}:8092
    healthcheck:
      test: [CMD, tierlog, status, --addr, "127.0.0.1:8092"]
      interval: 2s
      start_period: 1m
    # Longer than stop_timeout, so that a stop can ship what the bucket lacks.
    stop_grace_period: 30s
    restart: on-failure
    cap_drop: [ALL]

  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z}
    command: [server, /data]
    # Docker creates this directory, and MinIO takes it for the bucket "logs".
    working_dir: /data/logs
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: [bucket:/data]

configs:
  users:
    content: |
      users:
        admin:
          password_env: TIERLOG_PASSWORD
          topics: {admin: ["*"]}
          groups: {admin: ["*"]}

volumes:
  bucket:

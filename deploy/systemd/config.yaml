# /etc/tierlog/config.yaml. The repository's config.yaml lists every other key.
remote:
  url: s3://example-bucket/app
  region: us-east-1

# Prometheus alert rules. The thresholds suit the default configuration.
groups:
  - name: tierlog
    rules:
      # This finds tierlog's targets by what they have served, whatever their job is called.
      - alert: TierlogDown
        expr: up == 0 and on (job, instance) last_over_time(tierlog_ready[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: TierlogNotReady
        expr: tierlog_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is waiting for a lease, a slot or the bucket."

      - alert: TierlogUploadsBehind
        expr: tierlog_upload_lag_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Losing the disk of {{ $labels.instance }} would lose {{ $value | humanizeDuration }} of records."

      - alert: TierlogBucketFailing
        expr: >-
          rate(tierlog_bucket_failures_total[5m]) / rate(tierlog_bucket_requests_total[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the {{ $labels.operation }} requests of {{ $labels.instance }} fail."

      # Eviction starts well below this, so it is reached only when segments cannot be evicted.
      - alert: TierlogDiskFilling
        expr: >-
          (tierlog_disk_bytes - tierlog_chunk_cache_bytes) / tierlog_disk_limit_bytes > 0.72
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot free its disk, and will soon refuse appends."

      - alert: TierlogPartitionsFailing
        expr: tierlog_failing_partitions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Background work on {{ $labels.topic }} fails. tierlog status says why."

      - alert: TierlogSlowFsync
        expr: histogram_quantile(0.99, rate(tierlog_fsync_duration_seconds_bucket[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred on {{ $labels.instance }} takes over half a second."

      - alert: TierlogCleanerBehind
        expr: tierlog_cleaner_lag_bytes > 2^30 and tierlog_cleaner_lag_bytes / tierlog_remote_bytes > 0.75
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Most of {{ $labels.topic }} awaits compaction."

      - alert: TierlogConsumerFallingBehind
        expr: tierlog_consumer_lag_records > 10000 and deriv(tierlog_consumer_lag_records[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} falls further behind on {{ $labels.topic }}."

      # The rest are for a cluster. A single node serves none of their metrics.
      - alert: TierlogPartitionsLeaderless
        expr: max by (job) (tierlog_leaderless_partitions) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader, and can be neither read nor written."

      - alert: TierlogTooFewReplicas
        expr: tierlog_under_min_in_sync_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions led by {{ $labels.instance }} are below min.insync.replicas."

      - alert: TierlogUnderReplicated
        expr: tierlog_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions led by {{ $labels.instance }} have a replica out of sync."

      - alert: TierlogEtcdUnreachable
        expr: tierlog_etcd_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of touch with etcd, which elections need."

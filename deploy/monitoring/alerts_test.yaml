# For "promtool test rules". Each alert fires for a sick node, and none for a healthy one.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="a",instance="down"}', values: 1 0x150}
      - {series: 'tierlog_ready{job="a",instance="down"}', values: 1 stale}
      - {series: 'up{job="b",instance="not-tierlog"}', values: 1 0x150}

      - {series: 'tierlog_ready{instance="sick"}', values: 0x150}
      - {series: 'tierlog_upload_lag_seconds{instance="sick"}', values: 0+60x150}
      - {series: 'tierlog_bucket_requests_total{instance="sick"}', values: 0+10x150}
      - {series: 'tierlog_bucket_failures_total{instance="sick"}', values: 0+9x150}
      - {series: 'tierlog_disk_bytes{instance="sick"}', values: 80x150}
      - {series: 'tierlog_chunk_cache_bytes{instance="sick"}', values: 0x150}
      - {series: 'tierlog_disk_limit_bytes{instance="sick"}', values: 100x150}
      - {series: 'tierlog_failing_partitions{instance="sick"}', values: 1x150}
      - {series: 'tierlog_fsync_duration_seconds_bucket{instance="sick",le="0.6"}', values: 0+90x150}
      - {series: 'tierlog_fsync_duration_seconds_bucket{instance="sick",le="+Inf"}', values: 0+100x150}
      - {series: 'tierlog_cleaner_lag_bytes{instance="sick"}', values: 9e9x150}
      - {series: 'tierlog_remote_bytes{instance="sick"}', values: 10e9x150}
      - {series: 'tierlog_consumer_lag_records{instance="sick"}', values: 0+1000x150}
      - {series: 'tierlog_leaderless_partitions{instance="sick"}', values: 1x150}
      - {series: 'tierlog_under_min_in_sync_partitions{instance="sick"}', values: 1x150}
      - {series: 'tierlog_under_replicated_partitions{instance="sick"}', values: 1x150}
      - {series: 'tierlog_etcd_up{instance="sick"}', values: 0x150}

      - {series: 'up{job="a",instance="healthy"}', values: 1x150}
      - {series: 'tierlog_ready{job="a",instance="healthy"}', values: 1x150}
      - {series: 'tierlog_upload_lag_seconds{instance="healthy"}', values: 9x150}
      - {series: 'tierlog_bucket_requests_total{instance="healthy"}', values: 0+100x150}
      - {series: 'tierlog_bucket_failures_total{instance="healthy"}', values: 0+1x150}
      - {series: 'tierlog_disk_bytes{instance="healthy"}', values: 75x150}
      - {series: 'tierlog_chunk_cache_bytes{instance="healthy"}', values: 10x150}
      - {series: 'tierlog_disk_limit_bytes{instance="healthy"}', values: 100x150}
      - {series: 'tierlog_failing_partitions{instance="healthy"}', values: 0x150}
      - {series: 'tierlog_fsync_duration_seconds_bucket{instance="healthy",le="0.01"}', values: 0+100x150}
      - {series: 'tierlog_fsync_duration_seconds_bucket{instance="healthy",le="+Inf"}', values: 0+100x150}
      - {series: 'tierlog_cleaner_lag_bytes{instance="healthy"}', values: 4e9x150}
      - {series: 'tierlog_remote_bytes{instance="healthy"}', values: 10e9x150}
      - {series: 'tierlog_consumer_lag_records{instance="healthy"}', values: 900000-1000x150}
      - {series: 'tierlog_leaderless_partitions{job="a",instance="healthy"}', values: 0x150}
      - {series: 'tierlog_under_min_in_sync_partitions{job="a",instance="healthy"}', values: 0x150}
      - {series: 'tierlog_under_replicated_partitions{job="a",instance="healthy"}', values: 0x150}
      - {series: 'tierlog_etcd_up{job="a",instance="healthy"}', values: 1x150}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="TierlogDown",instance="down"}', value: 1}
          - {labels: '{alertname="TierlogNotReady",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogUploadsBehind",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogBucketFailing",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogDiskFilling",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogPartitionsFailing",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogSlowFsync",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogCleanerBehind",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogConsumerFallingBehind",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogPartitionsLeaderless"}', value: 1}
          - {labels: '{alertname="TierlogTooFewReplicas",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogUnderReplicated",instance="sick"}', value: 1}
          - {labels: '{alertname="TierlogEtcdUnreachable",instance="sick"}', value: 1}

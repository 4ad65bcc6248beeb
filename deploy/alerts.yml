# Alert rules for Prometheus. In prometheus.yml:
#   rule_files: [alerts.yml]
#   scrape_configs:
#     - job_name: brokerd
#       static_configs: [{ targets: ["127.0.0.1:4023"] }]

groups:
  - name: brokerd
    rules:
      - alert: BrokerdDown
        expr: up{job="brokerd"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: brokerd on {{ $labels.instance }} does not answer.
          description: See `systemctl status brokerd`, and its log.

      - alert: BrokerdUnhealthy
        expr: brokerd_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: brokerd on {{ $labels.instance }} is unhealthy.
          description: Run `brokerd status`, which says why.

      - alert: BrokerdStalling
        expr: brokerd_longest_stall_seconds > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: brokerd on {{ $labels.instance }} keeps clients waiting for {{ $value | humanizeDuration }}.
          description: Look in its log for "Clients waited", which names the operation and the client.

      - alert: BrokerdDiskFilling
        expr: predict_linear(brokerd_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The disk of {{ $labels.instance }} will be full within six hours.
          description: Free some space, or find the growing queue with `brokerd top`.

      - alert: BrokerdQueueDisabled
        expr: brokerd_queue_enabled == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Queue {{ $labels.queue }} in {{ $labels.database }} is disabled.
          description: Run `brokerd diagnose`.

      - alert: BrokerdQueueUnread
        expr: >-
          brokerd_queue_depth > 0 and brokerd_queue_readers + brokerd_queue_busy_readers == 0
          and rate(brokerd_queue_received_total[5m]) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Nothing reads queue {{ $labels.queue }} in {{ $labels.database }}.
          description: Start its reader.

      - alert: BrokerdQueueBehind
        expr: brokerd_queue_oldest_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A message in queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.
          description: Add readers, or look for a held lock with `brokerd top`.

      - alert: BrokerdMessagesFailing
        expr: brokerd_queue_failing_groups > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Messages in queue {{ $labels.queue }} keep being rolled back.
          description: Run `brokerd view failing_messages`.

      - alert: BrokerdNewDeadLetters
        expr: delta(brokerd_dead_letters[30m]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Database {{ $labels.database }} has new dead letters.
          description: Run `brokerd view dead_letters`, then `brokerd retry` or `brokerd discard`.

      - alert: BrokerdMessagesHeld
        expr: brokerd_held_messages > 0 and delta(brokerd_held_messages[10m]) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Messages to {{ $labels.to_service }} are piling up undelivered.
          description: Run `brokerd view transmission_summary`.

      - alert: BrokerdDialogsLeaking
        expr: brokerd_service_half_closed_dialogs > 1000
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Service {{ $labels.service }} does not end its dialogs.
          description: End each when its last message arrives, or set an idle limit.

      - alert: BrokerdTransactionInDoubt
        expr: brokerd_transactions_in_doubt > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A transaction on {{ $labels.instance }} is in doubt, and holds its locks.
          description: Run `brokerd diagnose`.

      - alert: BrokerdLinkDown
        expr: brokerd_link_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Link {{ $labels.link }} of {{ $labels.instance }} is down.
          description: Run `brokerd link list`, which says why.

      - alert: BrokerdCertificateExpiring
        expr: brokerd_link_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The certificate of link {{ $labels.link }} expires within 30 days.
          description: Rotate the key on that daemon.

  # For a cluster, scrape each node itself, and not the load balancer.
  - name: brokerd-cluster
    rules:
      - alert: BrokerdNoPrimary
        expr: sum by (job, cluster) (brokerd_cluster_primary) == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: No node of cluster {{ $labels.cluster }} serves.
          description: Run `brokerd cluster status --cluster URL`, and check PostgreSQL and its replica.

      - alert: BrokerdNoStandby
        expr: brokerd_cluster_standbys == 0 and brokerd_cluster_primary == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Cluster {{ $labels.cluster }} has no standby that could take over.
          description: Run `brokerd cluster status`, and start another node.

      - alert: BrokerdStandbyLagging
        expr: brokerd_cluster_lag_seconds > 10
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.instance }} is {{ $value | humanizeDuration }} behind the log.
          description: A takeover would wait for it to catch up. See its log, its disk and its CPU.

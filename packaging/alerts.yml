# Prometheus alert rules, for nodes that are scraped at --http-listen under the job "ringcached".
groups:
  - name: ringcached
    rules:
      - alert: RingcachedNodeDown
        expr: up{job="ringcached"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Restart it, or use ringctl replace."
      - alert: RingcachedMemberUnreachable
        expr: ringcached_members_up < ringcached_members
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach every member. ringctl status names them."
      - alert: RingcachedNotJoined
        expr: ringcached_joined == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is in no ring. Check --join, --expect and the secret."
      - alert: RingcachedPartitionsWithoutPrimary
        expr: ringcached_partitions_leaderless > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees {{ $value }} partitions without a majority."
      - alert: RingcachedRequestsFailing
        expr: rate(ringcached_server_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps answering SERVER_ERROR. See ringctl status."
      - alert: RingcachedConnectionsRefused
        expr: rate(ringcached_rejected_connections_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses connections. Raise --conn-limit."
      - alert: RingcachedUnhealthy
        expr: max by (job) (ringcached_unhealthy) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The ring is unhealthy. ringctl status on any node says why, and what to do."
      - alert: RingcachedDegraded
        expr: >
          rate(ringcached_degraded_reads_total[2m]) + rate(ringcached_degraded_writes_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves without a majority, so reads may be stale."
      - alert: RingcachedNotCatchingUp
        expr: ringcached_partitions_behind > 0 or ringcached_hints_pending > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been behind, or owed writes, for an hour."
      - alert: RingcachedDiskLow
        expr: ringcached_disk_low == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of disk. Add space or a node."
      - alert: RingcachedDiskFull
        expr: ringcached_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} takes no writes until it has disk space."
      - alert: RingcachedMemoryFull
        expr: ringcached_memory_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has filled -m and may not evict, so it takes no writes."
      - alert: RingcachedDiskStalled
        expr: ringcached_disk_stalled == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} hangs, so the node counts as down."
      - alert: RingcachedSlowSyncs
        expr: histogram_quantile(0.99, rate(ringcached_sync_duration_seconds_bucket[5m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} syncs slowly, and writes wait for it."
      - alert: RingcachedSlowReads
        expr: ringcached_read_p99_seconds > (ringcached_threshold_seconds > 0)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Reads on {{ $labels.instance }} exceed --admission-p99, so repair is held back."
      - alert: RingcachedClockSkew
        expr: abs(ringcached_clock_skew_seconds) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is far from the ring's. Check NTP."

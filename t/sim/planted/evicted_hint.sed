# src/core/shared/retention.c
# tight=1 disk_limit_kb=256 prefixed=1 keeping=1 nodes=5 replicas=3 split=1 tombstone_limit=1000000 operations=450 prefix_quorums=0 prefix_degrade=0 flushes=0 prefix_flushes=0 duration_ms=5000
# A hint for a key that is never evicted is refused, as other items have been evicted since.
s/return kept ? /return false ? /

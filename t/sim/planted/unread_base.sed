# src/core/replica/replica.c
# tight=1 kill=1 disk_limit_kb=0 nodes=3 replicas=3
# A follower acknowledges a delta whose base is on disk, without making the row.
s/ && pause_until_loaded(node, delivery)//

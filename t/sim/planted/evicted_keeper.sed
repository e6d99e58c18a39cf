# src/core/shared/retention.c
# tight=1 memory_only=1 disk_limit_kb=0 prefixed=1 keeping=2 nodes=3 operations=450 partitions=4
# A primary heeds only its own evict=never, and not that of the other members.
s/ring_next_retention(node->ring, &cursor, &announced)/false/

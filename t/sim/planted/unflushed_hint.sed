# src/core/primary/flush.c
# scenario=21 prefix_flushes=1 partitions=1 quorums=0 degrade=0
# A degraded write from before the flush of its prefix takes effect after it.
s/if (!hint_watch_clear(node))/if (false)/

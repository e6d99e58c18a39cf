# src/core/primary/flush.c
# prefix_flushes=1 nodes=5 split=1 degrade=0 quorums=0 replicas=3
# A degraded write from before the flush of its prefix takes effect after it.
s/if (!hint_watch_clear(node))/if (false)/

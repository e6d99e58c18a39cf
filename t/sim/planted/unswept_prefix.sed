# src/core/primary/flush.c
# prefix_flushes=1
# A flushed prefix is forgotten before tombstones have replaced its rows.
s/flush.stamp > swept_stamp ||/false ||/

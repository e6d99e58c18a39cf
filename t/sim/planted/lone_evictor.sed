# src/core/background/eviction_ask.c
# scenario=15
# The ring evicts as soon as one member asks for it.
s/ring_all_evict(node->ring)/true/

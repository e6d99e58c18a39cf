# src/core/coordinator/coordinator.c
# delay=1 depth=8 hot_keys=5 partitions=8 observers=1
# A connection's writes to different keys do not wait for each other.
s/pipelining_submit(node, request)/coordinator_dispatch(node, request)/

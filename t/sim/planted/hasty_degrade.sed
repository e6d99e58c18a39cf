# src/core/coordinator/coordinator.c
# scenario=9 quorums=0 prefixed=0
# A node gives a primary up although its links are still coming up.
s/node->now.steady_us - node->linked_us < MINORITY_PATIENCE_US/false/

# src/core/background/handoff.c
# split=1 nodes=5 replicas=3 quorums=0
# A stand-in drops its hints instead of handing them off.
s/coordinator_submit(node, &offer->request, offered, [^)]*)/offered(node, \&offer->request, \&(struct result){0})/

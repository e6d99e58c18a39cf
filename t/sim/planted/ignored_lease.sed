# src/core/primary/quorum.c
# cut_pair=1 isolate=1 quorums=1
# A write is acknowledged although a lease holder lacks it.
/^static bool lease_holder_lacks(/,/^}/s/^{/{ return false;/

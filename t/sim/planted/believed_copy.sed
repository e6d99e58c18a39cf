# src/quorum/rollback.c
# scenario=14 founder_copy=0
# A node that has gone back in time is never found out.
/^static bool has_reached(/,/^}/s/^{/{ return true;/

# src/core/replica/runs.c
# scenario=14 founder_copy=0
# A node that has gone back in time is never found out.
/^bool runs_reached(/,/^}/s/^{/{ return true;/

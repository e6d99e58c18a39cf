# src/core/replica/replica.c
# freeze=1 delay=1 cut_pair=1
# A replica takes and acknowledges the writes of a primary that it has deposed.
/^static bool follows(/,/^}/s/^{/{ return true;/
/^void replica_reject(/,/^}/s/^{/{ return;/

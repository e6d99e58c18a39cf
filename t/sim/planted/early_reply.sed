# src/core/primary/quorum.c
# blackout=1 durability=2
# Under durability `one`, the reply does not wait for any sync.
s/entry->durability == DURABILITY_ONE && /false \&\& /

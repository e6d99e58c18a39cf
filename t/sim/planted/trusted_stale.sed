# src/core/background/tombstones.c
# scenario=20 tombstone_limit=0 hint_age_ms=600
# Tombstones go without an owner that is away, and its rows still count when it returns.
s/state->stale = (uint16_t)lagging/state->stale = 0/

# src/core/replica/hint_watch.c
# scenario=21 hint_age_ms=600 tombstone_limit=1000000
# A delete of an absent key leaves no tombstone, although a hint may be on its way.
/^bool hint_watch_clear(/,/^}/s/^{/{ return true;/

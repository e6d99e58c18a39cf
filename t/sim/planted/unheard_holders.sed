# src/core/replica/hint_watch.c
# scenario=21 hint_age_ms=600 tombstone_limit=1000000
# Tombstones go although all the holders of a hint are away.
s/++away > 1 || /++away \&\& false \&\& /

# src/core/replica/intents.c
# delay=1 depth=8 hot_keys=5 partitions=8 observers=1
# A command does not wait for a write whose intent is on its key.
/^bool intents_search(/,/^}/s/^{/{ return false;/

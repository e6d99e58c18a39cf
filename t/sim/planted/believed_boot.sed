# src/core/replica/node_record.c
# remount=1 nodes=3 replicas=3 durability=2 hot_keys=5
# A node takes it that all it wrote is still there, unless the machine has rebooted.
/^static bool kept_unsynced(/,/^}/s/^{/{ return true;/

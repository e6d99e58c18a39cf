# src/core/coordinator/coordinator.c
# kill=1 break_link=1
# A write whose answer was lost is sent again as if it were new.
/^static bool must_not_repeat(/,/^}/s/^{/{ return false;/

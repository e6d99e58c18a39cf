/* The daemon allocates with jemalloc, which returns freed memory to the system. */
#ifndef DAEMON_ALLOCATOR_H
#define DAEMON_ALLOCATOR_H

#include <stdbool.h>

/* Starts the thread that does so while the node is idle. Call it after any fork. */
bool allocator_start(void);

#endif

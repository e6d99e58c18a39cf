/* A node's volatile record, in shared memory that is named after its data directory. */
#ifndef DAEMON_VOLATILE_MEMORY_H
#define DAEMON_VOLATILE_MEMORY_H

#include "core/node/node.h"

struct volatile_memory {
    char name[32];
    int descriptor;
    struct volatile_record *shared; /* NULL if there is none */
    struct volatile_record fallback;
};

/*
 * `memory` starts as all zeroes. `data_dir` is absolute, or NULL. Where shared memory cannot be had
 * the record is private, so that a crash counts as a reboot, which is the safe side.
 */
struct volatile_record *volatile_memory_open(struct volatile_memory *memory, const char *data_dir);
/* After a clean stop the record is of no more use, and is removed. */
void volatile_memory_close(struct volatile_memory *memory, bool stopped_cleanly);

#endif

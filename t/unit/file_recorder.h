/*
 * Records what this process does to the files under one directory, and builds the directories that
 * a crash could have left. It stands in for the C library's calls; syncs do not reach the disk.
 *
 * A change to a file is durable once the file has been synced, and a change to a name once its
 * directory has. Of the others any may be lost, in any order, and a write may be torn by sectors.
 */
#ifndef UNIT_FILE_RECORDER_H
#define UNIT_FILE_RECORDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What the directory holds by now is taken to be durable. */
void recorder_start(const char *directory);
void recorder_stop(void);
void recorder_free(void);

/* The number of calls so far. A crash point is such a number. */
size_t recorder_point(void);
bool recorder_is_sync(size_t point);
/* How many changes before the point are not durable. */
size_t recorder_unsynced(size_t point);

struct crash_state {
    size_t point;
    uint64_t kept;   /* a bit for each unsynced change, repeated if there are more */
    uint64_t random; /* unless 0, the seed by which kept writes are torn */
};

/* `directory` is empty. */
void recorder_build(const char *directory, struct crash_state state);

#endif

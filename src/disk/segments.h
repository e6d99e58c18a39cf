/* The log's files. Any thread may read, and each writer write; the other calls need all writers
 * idle. */
#ifndef DISK_SEGMENTS_H
#define DISK_SEGMENTS_H

#include "disk/volume.h"
#include "table/ledger.h"

#define WRITERS_MAX 4

struct segments;

/* Makes their directory, unless it exists. */
struct segments *segments_open(struct volume *volume);
/* Accepts NULL. */
void segments_close(struct segments *segments);

/* As those of log_files. A segment may still be in the journal's directory. */
bool segments_read(struct segments *segments, uint64_t number, uint64_t offset, void *bytes,
                   size_t size);
/* False too unless the file is open and the page cache has the bytes. */
bool segments_read_cached(struct segments *segments, uint64_t number, uint64_t offset, void *bytes,
                          size_t size);
void segments_write(struct segments *segments, unsigned writer, uint64_t number, uint64_t offset,
                    const void *bytes, size_t size);
_Noreturn void segments_damaged(struct segments *segments, uint64_t number);
/* Makes all writes durable, and the names of their files. */
void segments_sync(struct segments *segments);
void segments_remove(struct segments *segments, uint64_t number);

/* A journal_heir's `take`: moves the file here if the log points into it. */
bool segments_inherit(struct segments *segments, struct ledger *ledger, uint64_t start,
                      uint64_t bytes);
/* After the replay: gives the log its files and removes the rest. Ends the process if one is
 * missing. */
void segments_recover(struct segments *segments, struct ledger *ledger, uint64_t journal_start);

#endif

/*
 * The data log: append-only files, called segments, that hold the table's blocks and large values.
 * Each writer appends to segments of its own, and they keep one ledger together.
 */
#ifndef TABLE_DATA_LOG_H
#define TABLE_DATA_LOG_H

#include "table/engine.h"
#include "table/ledger.h"

struct log_head {
    uint64_t segment; /* 0 is none */
    uint64_t written;
    struct buffer pending; /* what follows `written` */
};

/* One thread's way to it. Set `files`, in a writer `ledger` too, and zero the rest. */
struct data_log {
    struct log_files *files;
    struct ledger *ledger;
    struct log_head heads[LOG_STREAMS];
};

void data_log_free(struct data_log *log);

/* False unless the bytes are there and have their checksum. */
bool data_log_read(struct data_log *log, const struct log_pointer *pointer, void *bytes);
/* Other threads can read it after data_log_flush. `size` is above 0. */
struct log_pointer data_log_append(struct data_log *log, enum log_stream stream, const void *bytes,
                                   size_t size);
/* Points to the copy of `bytes` that the journal has at `position`. False if it cannot. */
bool data_log_point_to_journal(struct data_log *log, uint64_t position, const void *bytes,
                               size_t size, struct log_pointer *pointer);
/* Copies what it points to, and changes it to point to the copy. */
void data_log_move(struct data_log *log, struct log_pointer *pointer);
/* The table no longer holds this pointer. */
void data_log_release(struct data_log *log, const struct log_pointer *pointer);
void data_log_flush(struct data_log *log);

#endif

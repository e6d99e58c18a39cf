/*
 * The data log: append-only files, called segments, that hold the table's blocks and large values,
 * and a ledger of how many bytes of each the table still points to.
 *
 * The ledger is saved with every checkpoint. A segment is removed only after a checkpoint in which
 * nothing points to it, so a crash finds all that the last checkpoint needs.
 */
#ifndef TABLE_DATA_LOG_H
#define TABLE_DATA_LOG_H

#include "table/engine.h"

/* Segments that were never journal files have numbers from this on. */
#define LOG_OWN_SEGMENTS (UINT64_C(1) << 63)
#define LOG_POINTER_BYTES 24

struct log_pointer {
    uint64_t segment, checksum;
    uint32_t offset, size;
};

/* What dies at about the same time shares segments, so that most of those need no cleaning. */
enum log_stream {
    STREAM_VALUES,
    STREAM_BASE,
    STREAM_MERGED_RUNS,
    STREAM_NEW_RUNS,
    LOG_STREAMS,
};

struct log_segment {
    uint64_t number;
    uint64_t live_bytes;
    uint64_t bytes; /* 0 while the journal has the file */
    bool unsaved;
    bool victim; /* of the cleaning that is under way */
};

struct log_head {
    uint64_t segment; /* 0 is none */
    uint64_t written;
    struct buffer pending; /* what follows `written` */
};

/* One thread writes. Set the first three and zero the rest; a reader sets only `files`. */
struct data_log {
    struct log_files *files;
    uint64_t segment_min_bytes, segment_max_bytes;
    struct log_segment *segments; /* in the order of their numbers */
    size_t count;
    struct log_head heads[LOG_STREAMS];
    uint64_t next_serial;
    uint64_t bytes;          /* of all segments */
    uint64_t appended_bytes; /* since the checkpoint */
    uint64_t written_bytes;  /* before that */
};

void data_log_free(struct data_log *log);

void log_pointer_encode(struct buffer *out, const struct log_pointer *pointer);
struct log_pointer log_pointer_decode(struct reader *in);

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

/* ---- Segments ---- */

/* Adds to the ledger. */
void data_log_restore(struct data_log *log, uint64_t segment, uint64_t live_bytes);
/* Only between a checkpoint, or a start, and the next change. */
bool data_log_points_to(const struct data_log *log, uint64_t segment);
/* Tells of a file that was found at a start, or that the journal is done with. */
void data_log_adopt(struct data_log *log, uint64_t number, uint64_t bytes);
/* A segment that is pointed to, was not adopted, and is none of the journal's files; or NULL. */
const struct log_segment *data_log_missing(const struct data_log *log, uint64_t journal_start);
/* After a checkpoint: calls `remove` for each segment that nothing points to, and forgets it. */
void data_log_checkpointed(struct data_log *log, void (*remove)(void *context, uint64_t segment),
                           void *context);
struct log_space data_log_measure(const struct data_log *log);

/* Chooses the emptiest segments, as the job allows. False if none is worth cleaning. */
bool data_log_choose_victims(struct data_log *log, const struct clean_job *job);
bool data_log_is_victim(const struct data_log *log, uint64_t segment);
/* Whether any victim still has live bytes; with `values`, any that holds values. */
bool data_log_has_victims(const struct data_log *log, bool values);
void data_log_forget_victims(struct data_log *log);

#endif

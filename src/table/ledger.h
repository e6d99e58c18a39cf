/*
 * The ledger: how many bytes of each of the data log's segments the table still points to.
 *
 * It is saved with every checkpoint. A segment is removed only after a checkpoint in which nothing
 * points to it, so a crash finds all that the last checkpoint needs.
 *
 * All writers share it. A call needs the lock of `log_files`, unless no other job is running.
 */
#ifndef TABLE_LEDGER_H
#define TABLE_LEDGER_H

#include "store/disk.h"

/* Segments that were never journal files have numbers from this on. */
#define LOG_OWN_SEGMENTS (UINT64_C(1) << 63)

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

/* Set the first two and zero the rest. */
struct ledger {
    uint64_t segment_min_bytes, segment_max_bytes;
    struct log_segment *segments; /* in the order of their numbers */
    size_t count;
    uint64_t next_serial;
    uint64_t bytes;          /* of all segments */
    uint64_t appended_bytes; /* since the checkpoint */
    uint64_t written_bytes;  /* before that */

    bool cleaning; /* a pass is under way, and has got to the next two */
    uint32_t clean_partition;
    uint64_t clean_from;
};

static inline enum log_stream segment_stream(uint64_t segment)
{
    return segment < LOG_OWN_SEGMENTS ? STREAM_VALUES : (enum log_stream)(segment % LOG_STREAMS);
}

void ledger_free(struct ledger *ledger);

/* Places `pointer->size` bytes at the end of the caller's segment, or of a new one. 0 is none. */
void ledger_allocate(struct ledger *ledger, enum log_stream stream, uint64_t segment,
                     struct log_pointer *pointer);
/* For a pointer into a journal file. */
void ledger_retain(struct ledger *ledger, const struct log_pointer *pointer);
/* False if the ledger does not have those bytes. */
bool ledger_release(struct ledger *ledger, const struct log_pointer *pointer);

/* ---- Segments ---- */

void ledger_restore(struct ledger *ledger, uint64_t segment, uint64_t live_bytes);
/* Only between a checkpoint, or a start, and the next change. */
bool ledger_points_to(const struct ledger *ledger, uint64_t segment);
/* Tells of a file that was found at a start, or that the journal is done with. */
void ledger_adopt(struct ledger *ledger, uint64_t number, uint64_t bytes);
/* A segment that is pointed to, was not adopted, and is none of the journal's files; or NULL. */
const struct log_segment *ledger_missing(const struct ledger *ledger, uint64_t journal_start);
/* After a checkpoint: calls `remove` for each segment that nothing points to, and forgets it. */
void ledger_checkpointed(struct ledger *ledger, void (*remove)(void *context, uint64_t segment),
                         void *context);
struct log_space ledger_measure(const struct ledger *ledger);

/* ---- Victims ---- */

/* Chooses the emptiest segments, as the job allows. False if none is worth cleaning. */
bool ledger_choose_victims(struct ledger *ledger, const struct clean_job *job);
bool ledger_is_victim(const struct ledger *ledger, uint64_t segment);
/* Whether any victim still has live bytes; with `values`, any that holds values. */
bool ledger_has_victims(const struct ledger *ledger, bool values);
void ledger_forget_victims(struct ledger *ledger);

#endif

/*
 * What the store asks of a disk: a journal of batches, and jobs on a sorted table.
 *
 * Only `recover` and `load_now` block. Batches and jobs point to nothing of the store's and belong
 * to the disk until they are done, so that a store can vanish at any moment. A disk that fails ends
 * the process: it reports neither errors nor false progress.
 */
#ifndef STORE_DISK_H
#define STORE_DISK_H

#include <sys/param.h>
#include <sys/queue.h>

#include "ram/copy.h"
#include "store/log_pointer.h"
#include "store/row_list.h"

#define MEGABYTE (UINT64_C(1) << 20)

/* A larger value is worth a journal file by itself, and holds others up if written at once. */
#define HUGE_VALUE_BYTES (4 * MEGABYTE)

/* Before each batch. Positions count these too, so a position says where in its file a byte is. */
#define FRAME_HEADER_BYTES 24

/* Of --disk-limit, what rows leave to the journal, to dead space and to rewriting. */
static inline uint64_t disk_slack_bytes(uint64_t limit_bytes)
{
    return MAX(limit_bytes / 10, MIN(limit_bytes / 5 * 2, 12 * MEGABYTE));
}

/* A large value that belongs in a batch before the byte at `offset`. */
struct journal_blob {
    size_t offset;
    struct blob *blob;
};

/*
 * Whole journal records. After a crash a batch is there entirely or not at all. One that is
 * `staged` starts with the head and the value of the last JOB_STAGE, which the disk need not write
 * again.
 */
struct journal_batch {
    STAILQ_ENTRY(journal_batch) link;
    struct buffer bytes;
    struct journal_blob *blobs;
    size_t blob_count;
    uint64_t size; /* with its blobs and header: how far it moves the journal's position */
    bool staged;
};

STAILQ_HEAD(journal_batch_queue, journal_batch);

/* Calls `part` for each run of the batch's bytes, in order. */
void batch_each_part(const struct journal_batch *batch,
                     void (*part)(void *context, const uint8_t *bytes, size_t size), void *context);
/* Accepts NULL. */
void batch_free(struct journal_batch *batch);
void batch_free_all(struct journal_batch_queue *queue);

/* One stamp for all rows and one for tombstones alone. */
struct store_stamps {
    uint64_t rows, tombstones;
};

#define NO_STAMPS ((struct store_stamps){UINT64_MAX, UINT64_MAX})

/* What the table keeps of a partition beside its rows. */
struct partition_record {
    struct store_summary summary; /* of exactly the rows in the table */
    uint64_t logged_bytes;        /* the table's own: of the summary's bytes, those in no block */
    struct store_stamps floors;
    struct store_stamps oldest; /* none of those rows is older */
    struct reader state;        /* into the job, or the table's buffer until its next call */
};

/* All but JOB_LOAD and JOB_STAGE are *ordered*: of two that conflict, the one submitted first runs
 * and ends first. */
enum disk_job_kind {
    JOB_LOAD,   /* runs beside the others, so a row that they are changing may come out `raced` */
    JOB_RELOAD, /* the same in its turn */
    JOB_SCAN,
    JOB_HASHES, /* a scan to the end that gives only the hashes of the rows */
    JOB_DRAIN,
    JOB_CHECKPOINT,
    JOB_CLEAN,   /* a step of giving the log's dead space back to the filesystem */
    JOB_COMPACT, /* the same for the ordered store's free space */
    JOB_STAGE,
};

/* A row without its key and value, and where the log had that value. */
struct located_row {
    struct row row;
    struct log_pointer pointer;
};

struct logged_value {
    size_t row; /* among the job's */
    struct log_pointer pointer;
};

struct load_job {
    struct located_row known; /* the key's present row, unless the pointer's size is 0 */
    uint64_t hash;
    uint8_t key[KEY_MAX_BYTES];
    uint8_t key_size;
    uint32_t max_bytes; /* of a value */
    bool too_large;     /* out: the row comes without its value for that */
    bool raced;         /* out */
};

struct scan_job {
    uint64_t from, until;
    uint32_t max_bytes;
    bool values;
    uint64_t next;            /* out */
    uint32_t value_max_bytes; /* as in struct store_scan */
};

static inline bool scan_takes_value(const struct scan_job *scan, const struct row *row)
{
    return scan->values && (!scan->value_max_bytes || row->value_size <= scan->value_max_bytes);
}

/* Applies the job's rows, which are in order, and replaces the partition's record. */
struct drain_job {
    bool clear;         /* first remove every row */
    bool complete;      /* nothing else is dirty, so `record.oldest` holds for the table too */
    bool journal_stays; /* the journal is mostly live values, so the table may point into it */
    bool evicts;        /* rows go by age, so values of middle size should not lie in blocks */
    bool thrifty;       /* space is short, so replaced rows should go soon, at the cost of writes */
    uint64_t position;  /* of the journal when the drain began */
    struct partition_record record; /* its summary is out */
    struct store_summary replaced;  /* out: what the TRAIT_BLIND rows replaced */
};

/*
 * Makes the table durable. The disk may do so after any other job too, but always first syncs the
 * batches appended before that job, so that the table is never ahead of the journal.
 */
struct checkpoint_job {
    uint64_t position;    /* between two batches; the table has all changes before it */
    bool release_journal; /* keep no journal space for reuse */
};

/* The first four are read when a pass begins, to choose its segments. */
struct clean_job {
    uint64_t wanted_bytes; /* to free */
    uint64_t move_bytes;   /* the most to move for that, unless one segment has more */
    uint64_t free_bytes;   /* the most in any case */
    double dead_share_min; /* of a segment */
    uint64_t step_bytes;   /* about the work of this job, which is at least a range */
    bool moved;            /* out: there is or was a pass */
    bool unfinished;       /* out: another job should follow */
    bool failed;           /* out: a pass would not help now */
};

struct compact_job {
    bool unfinished; /* out: it ran out of time */
};

#define STAGED_HEAD_BYTES 5

/*
 * Durably writes the start of a future batch, `head` and the value of the job's one row, without
 * holding the journal up. What the last such job wrote is discarded; with no row, that is all. It
 * is submitted only once that job is done, and the last staged batch written.
 */
struct stage_job {
    uint8_t head[STAGED_HEAD_BYTES];
    bool failed; /* out: there is no room */
};

/* The start of a block from malloc, whose rest is the submitter's. */
struct disk_job {
    STAILQ_ENTRY(disk_job) link;
    enum disk_job_kind kind;
    uint32_t partition;
    struct row_list rows; /* into a drain; out of a load or a scan */
    struct buffer logged; /* out of a drain or a load: a logged_value for each value in the log */
    struct buffer hashes; /* out of JOB_HASHES, whose `max_bytes` counts the rows as stored */
    uint64_t waited_us;   /* out: for a thread */
    union {
        struct load_job *load;
        struct scan_job *scan;
        struct drain_job *drain;
        struct checkpoint_job *checkpoint;
        struct clean_job *clean;
        struct compact_job *compact;
        struct stage_job *stage;
    };
};

STAILQ_HEAD(disk_job_queue, disk_job);

/* Of ordered jobs: whether it works on the whole table, and not on one partition. */
static inline bool job_runs_alone(const struct disk_job *job)
{
    return job->kind == JOB_CHECKPOINT || job->kind == JOB_CLEAN || job->kind == JOB_COMPACT;
}

static inline bool job_only_reads(const struct disk_job *job)
{
    return job->kind == JOB_LOAD || job->kind == JOB_RELOAD || job->kind == JOB_SCAN ||
           job->kind == JOB_HASHES;
}

static inline bool jobs_conflict(const struct disk_job *left, const struct disk_job *right)
{
    return job_runs_alone(left) || job_runs_alone(right) || left->partition == right->partition;
}

/* Frees what it holds. */
void job_empty(struct disk_job *job);
void job_free(struct disk_job *job);
void job_free_all(struct disk_job_queue *queue);

/* All but the first are as of a checkpoint. */
struct log_space {
    uint64_t bytes;         /* of its own files */
    uint64_t dead_bytes;    /* in those */
    uint64_t live_bytes;    /* in those and the journal's */
    uint64_t block_bytes;   /* of the live ones, those that are not values */
    uint64_t written_bytes; /* appended since the start */
};

struct disk_space {
    uint64_t free_bytes; /* on the filesystem */
    uint64_t capacity_bytes;
    uint64_t reserve_bytes;  /* of `free_bytes`, what only drains and deletes may use */
    uint64_t total_bytes;    /* of the directory */
    uint64_t journal_bytes;  /* of its journal */
    uint64_t table_bytes;    /* of its ordered store */
    uint64_t reusable_bytes; /* free within that */
    struct log_space log;
    bool exhausted;    /* a quota or the inodes are, whatever `free_bytes` says */
    uint64_t position; /* how far the journal was written at the time */
};

struct disk_status {
    uint64_t written, synced;
    uint64_t table_calls; /* on its files that have returned, those of a JOB_LOAD apart */
    struct disk_space space;
};

struct disk_recovery {
    void *context;
    void (*restore)(void *context, uint32_t partition, const struct partition_record *record);
    /*
     * Each batch since the checkpoint, after all records. False if it is malformed. `position` is
     * that of its first byte, or 0 for a batch of format 1, to which the table cannot point.
     */
    bool (*replay)(void *context, struct reader batch, uint64_t position);
};

struct disk {
    uint64_t cache_bytes;       /* the RAM that it takes out of -m */
    uint64_t segment_min_bytes; /* less of the log is not worth a file, or a cleaning */

    /* Once, first. Syncs what it replayed, and returns the position of the checkpoint. */
    uint64_t (*recover)(struct disk *disk, const struct store_config *config,
                        const struct disk_recovery *recovery);
    /* During `recover`: does a JOB_RELOAD, which stays the caller's. */
    void (*load_now)(struct disk *disk, struct disk_job *job);
    /* Likewise a JOB_LOAD whose row is `known`. False if that would take a lookup, or any wait. */
    bool (*load_cached)(struct disk *disk, struct disk_job *job);
    /* `batch` may be NULL. `sync` covers all batches so far. */
    void (*append)(struct disk *disk, struct journal_batch *batch, bool sync);
    /* Empties the queue. */
    void (*submit)(struct disk *disk, struct disk_job_queue *jobs);
    /* Brings `status` up to date, and adds to `finished` and to the durations of `syncs`. */
    void (*poll)(struct disk *disk, struct disk_status *status, struct disk_job_queue *finished,
                 struct histogram *syncs);
    /* A line for the operator. */
    void (*notice)(struct disk *disk, const char *line);
};

#endif

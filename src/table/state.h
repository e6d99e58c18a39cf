/* One thread's state for working on the table, which the table's modules share. */
#ifndef TABLE_STATE_H
#define TABLE_STATE_H

#include "table/data_log.h"

/* A range with so many runs has them all merged into the base. */
#define RUNS_MAX 32
/* In place of a run's serial. */
#define BASE UINT64_C(0)

struct table_run {
    uint64_t serial;
    uint32_t bytes; /* of its rows, unpacked */
    uint8_t tier;   /* how many merges of runs its rows have been through */
};

/* Positions of a partition, and the runs that lie over the base there. */
struct table_range {
    uint32_t partition, first, last;
    uint32_t garbage_bytes; /* of rows that later ones hide, and of deletions */
    unsigned run_count;
    struct table_run runs[RUNS_MAX]; /* oldest first */
};

enum row_form {
    FORM_INLINE,
    FORM_LOGGED,   /* the value is in the log */
    FORM_CHUNKED,  /* it is in TABLE_VALUES */
    FORM_DELETION, /* of the key's row in older runs and the base */
};

/* A view into a block. `scanned.row.value` is NULL unless the form is FORM_INLINE. */
struct block_row {
    struct scanned_row scanned;
    enum row_form form;
    struct log_pointer pointer;
    struct reader encoded;
};

/* A record of the base or of a run, and its rows once they have been read. */
struct table_block {
    uint32_t partition;
    uint64_t run;
    uint32_t last; /* the last position that it covers */
    bool exists;   /* if not, it is empty and covers all the rest */
    struct buffer record;
    struct reader filter, body; /* in `record` */
    struct buffer fetched, unpacked;
};

/* A place in the base, in a run, or in rows that are not stored yet. */
struct table_cursor {
    struct table_block block;
    bool positioned; /* `block` is set */
    bool reading;    /* and so is `rest` */
    bool has_row;
    struct reader rest;
    struct block_row row;
};

/* Counts down the packings to skip, after one that did not pay. */
struct packer {
    unsigned skips;
};

/* Set `engine`, `partitions` and `log`, in a writer `range_bytes` too, and zero the rest. */
struct table {
    struct table_engine *engine;
    uint32_t partitions;
    struct data_log log;
    uint64_t range_bytes; /* about the rows of a new range; one merge writes a few times that */

    bool racing; /* the job runs beside the writers, so a pointer may lead nowhere */
    bool raced;  /* and one did */
    struct buffer key, record, packed, hashes, changes, merged;
    struct table_block base;
    struct table_cursor cursors[RUNS_MAX + 2];
    struct packer block_packer, value_packer;
    uint64_t serial; /* for new runs */
};

#endif

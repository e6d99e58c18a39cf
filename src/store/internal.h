/*
 * What the store's files share.
 *
 * A key's row is its item in RAM if it has one (ITEM_GONE for no row), and else the table's. Hence:
 *
 * - An item leaves RAM only when the table has it: it is not dirty, nor in a drain job in flight.
 * - In a `resident` partition the table has no row that RAM lacks. In any other, each such row is
 *   in the filter.
 * - A summary counts every key's row, and besides, until they are drained, the rows that blind
 *   items hide.
 * - Items move or leave for want of memory only in store_flush, so what a turn loads stays.
 */
#ifndef STORE_INTERNAL_H
#define STORE_INTERNAL_H

#include <sys/param.h>

#include "base/check.h"
#include "store/disk.h"
#include "store/filter.h"
#include "store/index.h"
#include "store/sketch.h"
#include "store/summary.h"

#define LOAD_BUCKETS 1024
#define GENERATIONS_MAX 40
/* Two rather than one gain a point of hit rate, for a third more rewrites. */
#define USES_PER_READ 2
/* Replaying a key costs most the first time. Writers wait above so many; a drain starts at half. */
#define REPLAY_KEYS_MAX 4000000

/* One pass over a partition's rows: see survey.c. */
struct survey {
    TAILQ_ENTRY(partition) link;
    bool queued, reading, begun;
    bool purges;     /* it is to free tombstones and expired rows too */
    bool all_in_ram; /* every row seen so far is */
    uint64_t from;
    uint64_t step_bytes;
    struct store *store; /* for the step in flight */
    struct filter filter;
};

struct partition {
    /* A get reads no other cache line of this. */
    _Alignas(64) struct index index;
    struct stamps floors;
    bool resident;

    uint32_t recent_expires_s; /* as `expires_s`, of the same rows as `recent` */
    struct stamps recent; /* as `oldest`, of the rows put or seen since the last survey began */
    uint64_t below;       /* all stamps are below this; UINT64_MAX from a restore until a put */

    bool cold;           /* not surveyed since the store opened */
    bool record_dirty;   /* the table lacks its state, floors or `oldest` */
    bool clear_pending;  /* the table has rows from before a store_clear */
    uint32_t generation; /* rises with each store_clear */
    struct filter filter;
    uint64_t draining_from, draining_until; /* the positions in drain jobs in flight */
    struct stamps oldest;                   /* no row is older */
    uint64_t oldest_born;                   /* of the row with the stamp `recent.rows` */
    uint64_t purged;                        /* the ages' `ended` at its last purge */
    uint32_t expires_s;                     /* no row expires earlier, unless it is `cold` */
    struct store_summary summary;
    uint32_t blind[STORE_LEAVES], blind_count;
    uint64_t table_weight; /* the summary_weight of its rows in the table */
    struct survey survey;
    struct buffer state;
};

struct generation {
    uint64_t *below;                 /* each partition's, when it ended */
    uint64_t put_bytes, fresh_bytes; /* the ages', likewise */
};

struct ages {
    struct generation generations[GENERATIONS_MAX]; /* oldest first */
    unsigned count;
    uint64_t ended;                           /* generations in all */
    uint64_t put_bytes;                       /* the row_weight of all rows ever put */
    uint64_t fresh_bytes;                     /* of those that were new values, not rewrites */
    uint64_t tombstones, tombstone_key_bytes; /* of those that were tombstones */
    uint32_t purge_next, advised;             /* partitions */
};

struct drain {
    enum {
        DRAIN_IDLE,
        DRAIN_ROWS,
        DRAIN_CHECKPOINT
    } stage;
    uint32_t partition;
    uint64_t from;
    uint64_t position;                      /* of the journal when it began */
    uint64_t checkpointed;                  /* that of the last one to end */
    uint64_t dirtied, dirtied_checkpointed; /* the store's `dirtied` at those two moments */
    uint64_t ended_us;
    uint64_t flight_bytes;
    uint64_t rows; /* taken and not yet checkpointed */
    bool untidy;   /* the journal keeps space for reuse */
    bool cleared;  /* a partition has been, since the last one began */
    bool compacting;
    uint64_t compacting_from_bytes;
    uint64_t stuck_bytes; /* reusable space that the last compaction could not give back */
};

struct limits {
    uint64_t ram_bytes;     /* for items, index and filters */
    uint64_t dirty_bytes;   /* writers wait above this; a drain starts at half */
    uint64_t journal_bytes; /* likewise, since the checkpoint */
    uint64_t queue_bytes;   /* writers wait above this, appended and not written */
    double cost;            /* bytes of RAM or disk for each of `weight` */
    enum room room;         /* as far as space decides it */
    bool pressed;           /* space is short, so drains should not wait */
    bool awaits_drain;      /* it is the files that lack space, which a checkpoint may give */
    bool evicting;          /* rows are over the mark, so sweeps should not wait */
    bool cramped;           /* the table's files should shrink */
    bool low, full;         /* of the filesystem */
    uint64_t crowded_us;    /* since when writers have waited for an eviction; 0 if they do not */
};

struct store {
    struct index_space space;
    struct partition *partitions;
    struct store_config config;
    struct instant now;
    uint32_t now_s, opened_s;
    enum store_evicts evicts;

    uint64_t weight;      /* the summary_weight of all partitions */
    uint64_t dirty_bytes; /* the item_weight of dirty items */
    uint64_t dirtied;     /* times that a clean or new item became dirty */
    uint64_t filter_bytes;
    uint64_t changes, changes_seen, changed_us; /* to rows */
    uint64_t arrivals;                          /* items written in this turn */
    uint64_t arrived_us;                        /* when there last were any */
    struct sketch ghosts;                       /* the keys that lately left probation unused */
    uint64_t ghosts_until_fitted;               /* to add before their number is looked at again */
    struct sketch uses; /* of keys, beside those that their items count; see store_uses */
    struct ages ages;
    struct limits limits;
    struct drain drain;

    struct disk *disk;
    struct disk_status status;
    struct store_progress progress;
    struct batch *batch;
    size_t last_batch_bytes;
    uint64_t sync_asked;  /* the position up to which the disk has been told to sync */
    uint64_t sync_wanted; /* and the one that it should be told */
    uint64_t unsynced_us; /* since when there has been more than that; 0 if there is not */
    bool replaying, settling;

    struct job_queue outbox, finished;
    LIST_HEAD(, load) loads[LOAD_BUCKETS];
    uint32_t load_count;
    uint64_t loads_finished, drains_finished; /* jobs */
    TAILQ_HEAD(, partition) surveys;          /* those that wait for their next step */
    uint64_t survey_flight_bytes;

    struct store_metrics counters;
    struct store_latencies latencies;
};

static inline uint32_t partition_number(const struct store *store,
                                        const struct partition *partition)
{
    return (uint32_t)(partition - store->partitions);
}

static inline struct store_key key_of_row(uint32_t partition, const struct scanned_row *scanned)
{
    return (struct store_key){scanned->row.key, scanned->hash, partition, scanned->row.key_size};
}

static inline struct slot find_key(const struct store *store, const struct store_key *key)
{
    return index_find(&store->partitions[key->partition].index, &store->space, key->hash,
                      key->bytes, key->size);
}

static inline bool row_below(const struct row *row, struct stamps stamps)
{
    return row->stamp < stamps.rows ||
           (row->marks & ROW_TOMBSTONE && row->stamp < stamps.tombstones);
}

static inline void stamps_lower(struct stamps *stamps, const struct row *row)
{
    stamps->rows = MIN(stamps->rows, row->stamp);
    if (row->marks & ROW_TOMBSTONE)
        stamps->tombstones = MIN(stamps->tombstones, row->stamp);
}

/* For each row that is put, or that a survey leaves. */
static inline void note_recent(struct partition *partition, const struct row *row)
{
    if (row->stamp < partition->recent.rows)
        partition->oldest_born = row->born;
    stamps_lower(&partition->recent, row);
    if (row->expires_s && row->expires_s < partition->recent_expires_s) {
        partition->recent_expires_s = row->expires_s;
        partition->expires_s = MIN(partition->expires_s, row->expires_s);
    }
}

static inline bool row_dead(const struct store *store, const struct row *row)
{
    return row->marks & ROW_TOMBSTONE || row_expired(row, store->now_s);
}

static inline uint64_t ram_overhead_bytes(const struct store *store)
{
    return store->space.pool.live_bytes + store->filter_bytes + sketch_bytes(&store->ghosts) +
           sketch_bytes(&store->uses);
}

static inline uint64_t ram_bytes(const struct store *store)
{
    return arena_footprint(&store->space.arena) + ram_overhead_bytes(store);
}

/* About how many different keys the journal has since the checkpoint. */
static inline uint64_t replay_keys(const struct store *store)
{
    return store->dirtied - store->drain.dirtied_checkpointed;
}

static inline bool may_evict(const struct store *store)
{
    return !store->config.no_eviction && store->evicts != STORE_EVICTS_NOTHING;
}

static inline bool evicts_by_itself(const struct store *store)
{
    return !store->config.memory_only || (store->evicts == STORE_EVICTS_ALONE && may_evict(store));
}

/* ---- rows.c: none of these journals ---- */

/* Brings the table's row of a key that is not in RAM there; NULL if the table has none. */
void rows_adopt(struct store *store, const struct store_key *key, const struct row *row);
/* Removes a key whose present row is `row`, in RAM or not. */
void rows_forget(struct store *store, const struct store_key *key, const struct row *row);
/* Takes a clean item out of RAM; if `memory_only`, its row out of the store. */
void rows_release(struct store *store, struct partition *partition, uint64_t hash,
                  struct slot slot);

/* ---- eviction.c ---- */

/* The queue that a key not in RAM enters. */
enum arena_queue eviction_queue_for(const struct store *store, uint64_t hash);
/* Compacts and evicts to stay within the limit. True if another turn would get further. */
bool eviction_run(struct store *store);

/* ---- ages.c ---- */

/* After the replay: all that the store has by then is one generation. */
void ages_open(struct store *store);
void ages_close(struct store *store);
/* Of a partition's rows, those stamped under `below` are older than all others, and no more are. */
void ages_restart(struct store *store, uint32_t number, uint64_t below);
/* Once a turn. */
void ages_review(struct store *store);
/* Whether the row is among the last to be put, provided that those come to at most `most_bytes`. */
bool ages_is_young(const struct store *store, uint32_t number, uint64_t stamp, uint64_t most_bytes);
/* A guess at the weight of the rows under the floors, which is not known until they are swept. */
uint64_t ages_sweep_yield(const struct store *store, const struct store_summary *summary);
/* A partition whose dead rows are worth a pass, which the caller must see to; or NULL. */
struct partition *ages_next_purge(struct store *store);

/* ---- records.c ---- */

void record_put(struct store *store, uint32_t partition, const struct row *row);
void record_drop(struct store *store, const struct store_key *key);
void record_state(struct store *store, uint32_t partition, const void *bytes, size_t size);
void record_floors(struct store *store, uint32_t partition, struct stamps floors);
void record_clear(struct store *store, uint32_t partition);
/* As disk_recovery's `replay`. */
bool records_replay(void *store, struct reader batch);
/* Hands this turn's batch to the disk, with a sync if one is due. */
void records_flush(struct store *store);

/* ---- load.c ---- */

/* The key enters RAM, so that what a read in flight finds may be out of date. */
void load_overtake(struct store *store, const struct store_key *key);
void load_finish(struct store *store, struct job *job);
void load_abandon_all(struct store *store);

/* ---- scan.c ---- */

/* As store_scan, with the rows under the floors too. */
void scan_everything(struct store *store, const struct store_scan *scan);
/* Runs a scan of a resident partition at once. */
void scan_everything_now(struct store *store, const struct store_scan *scan);
void scan_finish(struct store *store, struct job *job);

/* ---- survey.c ---- */

/* Call when a partition may have come to need a survey; it also sets `summary.sweeping`. */
void survey_review(struct store *store, struct partition *partition);
/* Notes that a row stays on disk alone. */
void survey_note_demotion(struct store *store, struct partition *partition, uint64_t hash);
/* Forgets the filters and the pass under way, for a partition that has no rows now. */
void survey_reset(struct store *store, struct partition *partition);
bool survey_can_step(const struct store *store);
/* Goes through about so many bytes of rows, and returns how many. */
uint64_t survey_run(struct store *store, uint64_t bytes);

/* ---- drain.c ---- */

/* Starts or continues a drain. True if it has more to do without waiting for the disk. */
bool drain_run(struct store *store);
void drain_finish(struct store *store, struct job *job);
bool drain_is_complete(const struct store *store);
bool compaction_is_due(const struct store *store);
void compaction_start(struct store *store);

/* ---- limits.c ---- */

/* Once a turn. */
void limits_review(struct store *store);
/* Learns, after a checkpoint, what rows cost on disk. */
void limits_calibrate(struct store *store);

#endif

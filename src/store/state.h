/*
 * The state that the store's modules share; each module's header says which part it changes.
 * Nothing outside this folder sees it.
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
#ifndef STORE_STATE_H
#define STORE_STATE_H

#include <sys/param.h>

#include "base/check.h"
#include "ram/filter.h"
#include "ram/index.h"
#include "ram/sketch.h"
#include "store/disk.h"
#include "store/summary.h"

#define LOAD_BUCKETS 1024
#define GENERATIONS_MAX 40
/* Two rather than one gain a point of hit rate, for a third more rewrites. */
#define USES_PER_READ 2
/* Replaying a key costs most the first time. Writers wait above so many; a drain starts at half. */
#define REPLAY_KEYS_MAX 4000000

/* One pass over a partition's rows: see crawl.c. */
struct store_crawl {
    TAILQ_ENTRY(store_partition) link;
    bool queued, reading, begun;
    bool purges;      /* it is to free tombstones and expired rows too */
    bool counts;      /* it is to count items by prefix too */
    bool all_in_ram;  /* every row seen so far is */
    bool filter_only; /* nothing else was owed when it began */
    uint64_t from;
    uint64_t below; /* the stamps seen so far are */
    uint64_t step_bytes;
    struct store *store; /* for the step in flight */
    struct filter filter;
};

struct store_partition {
    /* A get reads no other cache line of this. */
    _Alignas(64) struct index index;
    struct store_stamps floors;
    bool resident;

    uint32_t recent_expires_s; /* as `expires_s`, of the same rows as `recent` */
    struct store_stamps
        recent;     /* as `oldest`, of the rows put or seen since the last crawl began */
    uint64_t below; /* unless it is warming, all stamps are below this; UINT64_MAX if unknown */

    struct {
        uint64_t stamp, born;
    } first_value; /* of the `recent` rows that are no rewrites, the lowest stamped; or UINT64_MAX
                    */

    bool warming;       /* not crawled since the store opened */
    bool record_dirty;  /* the table lacks its state, floors or `oldest` */
    bool clear_pending; /* the table has rows from before a store_clear */
    uint32_t clears;
    struct filter filter;
    struct buffer draining; /* uint32_t positions of the rows in drain jobs in flight, in order */
    struct store_stamps oldest; /* no row is older */
    uint64_t purged;            /* the ages' `ended` at its last purge */
    uint32_t expires_s;         /* no row expires earlier, unless it is `warming` */
    struct store_summary summary;
    uint32_t blind[STORE_LEAVES], blind_count;
    uint64_t table_charge;     /* the summary_charge of its rows in the table */
    struct store_usage *usage; /* by prefix; NULL without any, and for the hints */
    uint64_t counted_until;    /* the position up to which that counts rows */
    struct store_crawl crawl;
    struct buffer state;
};

struct age_generation {
    uint64_t *below;                 /* each partition's, when it ended */
    uint64_t put_bytes, fresh_bytes; /* the ages', likewise */
    uint64_t born; /* their `latest_born` when the next one ended, as the first has seen no rows */
};

struct store_ages {
    struct age_generation generations[GENERATIONS_MAX]; /* oldest first */
    unsigned count;
    uint64_t ended;                           /* generations in all */
    uint64_t put_bytes;                       /* the row_charge of all rows ever put */
    uint64_t fresh_bytes;                     /* of those that were new values, not rewrites */
    uint64_t tombstones, tombstone_key_bytes; /* of those that were tombstones */
    uint64_t latest_born;                     /* of all rows put or seen */
    uint32_t purge_next, advised;             /* partitions */
};

struct store_locations {
    struct index_space space;
    struct index index;
};

struct store_prefixes {
    const struct prefix_table *table;
    struct store_prefix *each;
    size_t count;
    uint64_t unevictable_charge; /* of the items that are never evicted */
};

struct store_drain {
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
    uint64_t began_us, ended_us;
    uint64_t flight_bytes;
    uint64_t rows;            /* taken and not yet checkpointed */
    bool holds_spare_journal; /* the journal keeps space for reuse */
    bool cleared;             /* a partition has been, since the last one began */
    bool journal_stays;
};

struct store_reclaim {
    bool busy;         /* a job is in flight */
    bool cleaning;     /* a pass has more steps to go */
    uint64_t clean_us; /* no pass begins before this */
    uint64_t compacting_from_bytes;
    uint64_t stuck_bytes; /* reusable space that the last compaction could not give back */
};

struct store_staging {
    struct blob *value; /* that is wanted, or NULL */
    bool busy, done;    /* a job is in flight; that for `value` has ended */
    bool on_disk;       /* what the last job wrote is, and no batch has taken it */
    uint64_t batch_end; /* of the last staged batch */
};

struct store_limits {
    uint64_t ram_bytes;     /* for items, index and filters */
    uint64_t dirty_bytes;   /* writers wait above this; a drain starts at half */
    uint64_t journal_bytes; /* likewise, since the checkpoint */
    uint64_t queue_bytes;   /* writers wait above this, appended and not written */
    bool journal_short;     /* it is space that decides `journal_bytes` */
    double cost;            /* bytes of RAM or disk for each of `charge` */
    enum room room;         /* as far as space decides it */
    bool short_of_space;    /* space is short, so drains should not wait */
    bool awaits_drain;      /* it is the files that lack space, which a checkpoint may give */
    bool evicting;          /* rows are over the threshold, so sweeps should not wait */
    bool thrifty;           /* as in a drain_job */
    bool must_shrink;       /* the table's files should shrink */
    uint64_t swept_rows;    /* the counter, at the last review */
    bool in_excess;         /* by store_excess_bytes, likewise */
    bool low, full;         /* of the filesystem */
    uint64_t
        over_limit_since_us; /* since when writers have waited for an eviction; 0 if they do not */
};

struct store {
    struct index_space space;
    struct store_partition *partitions;
    struct buffer
        cleared; /* the indexes of cleared partitions, whose items are still to be freed */
    struct store_config config;
    struct instant now;
    uint32_t now_s, opened_s;
    enum store_evicts evicts;

    uint64_t charge;                /* the summary_charge of all partitions */
    uint64_t dirty_bytes;           /* the item_ram_bytes of dirty items */
    uint64_t dirtied;               /* times that a clean or new item became dirty */
    uint64_t journaled_value_bytes; /* about those of dirty items whose copy is in the journal */
    uint64_t filter_bytes;
    uint64_t changes, changes_seen, changed_us; /* to rows */
    uint64_t arrivals;                          /* items written in this turn */
    uint64_t arrived_us;                        /* when there last were any */
    struct sketch ghosts;                       /* the keys that lately left probation unused */
    uint64_t ghosts_until_fitted;               /* to add before their number is looked at again */
    struct sketch uses; /* of keys, beside those that their items count; see store_uses */
    struct store_ages ages;
    struct store_locations locations;
    struct store_prefixes prefixes;
    struct store_limits limits;
    struct store_drain drain;
    struct store_reclaim reclaim;
    struct store_staging staging;

    struct disk *disk;
    struct disk_status status;
    struct store_progress progress;
    struct journal_batch *batch;
    uint64_t large_bytes, large_end; /* of the last large value: its size and journal position */
    uint64_t batch_position;
    size_t last_batch_bytes;
    uint64_t sync_asked;  /* the position up to which the disk has been told to sync */
    uint64_t sync_wanted; /* and the one that it should be told */
    uint64_t unsynced_us; /* since when there has been more than that; 0 if there is not */
    bool replaying, stopping;

    struct disk_job_queue outbox, finished;
    LIST_HEAD(, store_load) loads[LOAD_BUCKETS];
    uint32_t load_count;
    const struct disk_job *header_job;   /* whose waiters are being told: see store_load_header */
    TAILQ_HEAD(, store_load) held_loads; /* see store_load_up_to */
    uint32_t held_count, started_count;  /* those; and those that were held and are under way */
    uint64_t cached_load_bytes;          /* that this turn may still read at once */
    uint64_t loads_finished, drains_finished; /* jobs */
    TAILQ_HEAD(, store_partition) crawls;     /* those that wait for their next step */
    uint64_t crawl_flight_bytes;

    struct store_metrics counters;
    struct store_latencies latencies;
};

static inline uint32_t partition_number(const struct store *store,
                                        const struct store_partition *partition)
{
    return (uint32_t)(partition - store->partitions);
}

static inline struct store_key key_of_row(uint32_t partition, const struct scanned_row *scanned)
{
    return (struct store_key){scanned->row.key, scanned->hash, partition, scanned->row.key_size};
}

static inline struct index_slot find_key(const struct store *store, const struct store_key *key)
{
    return index_find(&store->partitions[key->partition].index, &store->space, key->hash,
                      key->bytes, key->size);
}

static inline bool row_below(const struct row *row, struct store_stamps stamps)
{
    return row->stamp < stamps.rows ||
           (row->marks & ROW_TOMBSTONE && row->stamp < stamps.tombstones);
}

static inline void stamps_lower(struct store_stamps *stamps, const struct row *row)
{
    stamps->rows = MIN(stamps->rows, row->stamp);
    if (row->marks & ROW_TOMBSTONE)
        stamps->tombstones = MIN(stamps->tombstones, row->stamp);
}

/* For each row that is put, or that a crawl leaves. */
static inline void note_recent(struct store *store, struct store_partition *partition,
                               const struct row *row)
{
    store->ages.latest_born = MAX(store->ages.latest_born, row->born);
    /* A tombstone may be a rewrite whatever its token. */
    if (row->stamp < partition->first_value.stamp && row->cas == row->stamp &&
        !(row->marks & ROW_TOMBSTONE)) {
        partition->first_value.stamp = row->stamp;
        partition->first_value.born = row->born;
    }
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

static inline uint64_t location_bytes(const struct store *store)
{
    return arena_footprint(&store->locations.space.arena) + store->locations.space.pool.live_bytes;
}

static inline uint64_t ram_overhead_bytes(const struct store *store)
{
    return store->space.pool.live_bytes + store->filter_bytes + sketch_bytes(&store->ghosts) +
           sketch_bytes(&store->uses) + location_bytes(store);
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

static inline uint64_t idle_us(const struct store *store)
{
    return store->now.steady_us - store->changed_us;
}

static inline bool may_evict(const struct store *store)
{
    return !store->config.no_eviction && store->evicts != STORE_EVICTS_NOTHING;
}

/* So little else is left that to raise horizons would only write the same rows again. */
static inline bool nothing_to_evict(const struct store *store)
{
    uint64_t hints = summary_charge(&store->partitions[store->config.partitions].summary);
    return store->prefixes.unevictable_charge + hints > store->charge - store->charge / 16;
}

static inline bool evicts_by_itself(const struct store *store)
{
    return !store->config.memory_only || (store->evicts == STORE_EVICTS_ALONE && may_evict(store));
}

/* As store_capacity_bytes. */
static inline uint64_t capacity_bytes(const struct store *store)
{
    if (!store->config.memory_only)
        return store->config.disk_limit_bytes;
    return evicts_by_itself(store) ? 0 : store->limits.ram_bytes;
}

#endif

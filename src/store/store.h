/*
 * One node's rows: a RAM table in front of a journal and a sorted table on disk.
 *
 *   store_put -> RAM table (dirty) -> journal batch -> written -> synced
 *                      `-> seconds later, sorted and coalesced -> disk table -> checkpoint
 *
 * The store does no I/O and has no threads or clock: it hands jobs to a `struct disk` and takes
 * their results in store_poll(), so the simulator runs this same code. It knows nothing of
 * replication, and compares no stamps except against the floors: the last put wins.
 *
 * Calls that take a const store may run on many threads at once; all others need it alone.
 * Callbacks run only inside store_poll(), and may call the store. A row that the store hands out
 * is valid until the next call that takes a non-const store; such a row may be given to store_put.
 *
 * A key's hash is its key_hash under `hash_seed`, and its partition the hash_partition of that or
 * else number `partitions`, one past the ring's, which is the hint table.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "base/histogram.h"
#include "base/instant.h"
#include "base/metric.h"
#include "model/delta.h"
#include "model/evicted.h"
#include "model/prefix_table.h"
#include "model/room.h"
#include "model/row.h"

struct disk;
struct store;

struct store_config {
    uint32_t partitions;
    uint64_t hash_seed;
    uint64_t memory_bytes;     /* -m: items, index, write buffer, filters and the disk's cache */
    uint64_t disk_limit_bytes; /* 0 is none */
    uint32_t flush_interval_ms;
    bool memory_only; /* rows stay in RAM; partition states still go to the disk, if there is one */
    bool no_eviction; /* -M */
    /* Unless NULL, told of each fresh huge page shortly before items are put in it. */
    void (*prefault)(void *context, void *huge_page);
    void *prefault_context;
    const struct eviction_observer *evictions; /* may be NULL */
};

/*
 * Replays the journal before it returns, and makes what it replayed durable. `disk` may be NULL
 * with `memory_only`; it outlives the store.
 */
struct store *store_open(const struct store_config *config, struct disk *disk);
/* Frees at once, as a crash would; callbacks still owed are dropped. */
void store_close(struct store *store);

/* Starts a turn: takes in finished disk jobs and runs callbacks. */
void store_poll(struct store *store, struct instant now);
/*
 * Ends a turn: hands the journal batch and any due drain to the disk. True if callbacks are ready
 * or work remains that needs another turn at once. Turns come at least every 50 ms.
 */
bool store_flush(struct store *store);

/* ---- Rows ---- */

enum store_answer {
    STORE_ABSENT,
    STORE_FOUND, /* tombstones and expired rows included; rows under the floors excluded */
    STORE_ON_DISK,
};

struct store_key {
    const uint8_t *bytes;
    uint64_t hash;
    uint32_t partition;
    uint8_t size;
};

struct store_use {
    uint32_t now_s;  /* in */
    bool bump;       /* in: count this as a use */
    bool fetched;    /* out: used since it was put */
    uint32_t idle_s; /* out: since the last put or use */
};

/* For a batch: all the first, then all the second, then the gets and puts. */
void store_prefetch_bucket(const struct store *store, uint32_t partition, uint64_t hash);
void store_prefetch_item(const struct store *store, uint32_t partition, uint64_t hash);
/* What a put needs besides, with either step. */
void store_prefetch_put(const struct store *store, uint32_t partition, uint64_t hash);

/* `use` may be NULL. */
enum store_answer store_get(const struct store *store, const struct store_key *key, struct row *row,
                            struct store_use *use);

/* Copies the key. While `loaded` runs, and until it puts, the key is not STORE_ON_DISK. */
void store_load(struct store *store, const struct store_key *key, void (*loaded)(void *context),
                void *context);

/*
 * The same, but if the value proves larger than `max_bytes` the load is held: until
 * store_start_held_load, or until somebody else loads the key without that limit.
 */
void store_load_up_to(struct store *store, const struct store_key *key, uint32_t max_bytes,
                      void (*loaded)(void *context), void *context);
/* Since when, by the steady clock, the oldest has been held; UINT64_MAX if none is. */
uint64_t store_held_load_us(const struct store *store);
/* Of that one. */
void store_start_held_load(struct store *store);
/*
 * As store_load, but a value larger than `max_bytes` stays on disk. While `loaded` runs, and until
 * it puts, store_get_header does not answer STORE_ON_DISK for the key.
 */
void store_load_header(struct store *store, const struct store_key *key, uint32_t max_bytes,
                       void (*loaded)(void *context), void *context);
/* As store_get, but the row may have a NULL `value`, and a true `value_size`. */
enum store_answer store_get_header(const struct store *store, const struct store_key *key,
                                   struct row *row);
/*
 * For a key that is STORE_ON_DISK: loads it now, if that takes one short read from the page cache.
 * False if it must be left to store_load.
 */
bool store_load_cached(struct store *store, const struct store_key *key);

/*
 * Writes and syncs a value beside the journal, so that the put of a row with this blob adds only a
 * small write to it, and holds no other up. There is one such value at a time; NULL is none. Its
 * put ends that. A put that comes before store_staged is merely slow.
 */
void store_stage(struct store *store, struct blob *value);
bool store_staged(const struct store *store);

/* Journals and replaces, whether or not the key is in RAM. Never refuses: see store_room. */
void store_put(struct store *store, const struct store_key *key, const struct row *row);
/*
 * As store_put of the complete `row`, but journals only the delta. The key must be STORE_FOUND,
 * with the stamp `delta->base`, which is below the row's.
 */
void store_put_delta(struct store *store, const struct store_key *key, const struct row *row,
                     const struct delta *delta);
/* Journals and removes a key that is not STORE_ON_DISK, leaving no tombstone. */
void store_drop(struct store *store, const struct store_key *key);

struct scanned_row {
    struct row row; /* without values, `value` may be NULL while `value_size` is true */
    uint64_t hash;
    uint64_t copy;           /* this and the rest are the store's own */
    uint32_t replaced_bytes; /* see TRAIT_HIDES_COUNTED */
    uint8_t traits;
};

struct store_scan {
    uint32_t partition;
    uint64_t from, until; /* positions; `until` is exclusive and at most 2^32 */
    uint32_t max_bytes;   /* roughly, of what is returned; never splits a position */
    bool values;
    /*
     * All rows of [from, next) as they are at this moment, in order; next == until at the end.
     * They stay valid for the whole callback, whatever it puts.
     */
    void (*done)(void *context, const struct scanned_row *rows, size_t count, uint64_t next);
    void *context;
    uint32_t value_max_bytes; /* unless 0, larger values are left out, as all are without values */
};

void store_scan(struct store *store, const struct store_scan *scan);

/* ---- Partitions ---- */

#define STORE_STATE_MAX_BYTES 16384

/* Opaque bytes kept for each partition and journaled in order with its rows. Empty at first. */
void store_put_state(struct store *store, uint32_t partition, const void *bytes, size_t size);
struct reader store_get_state(const struct store *store, uint32_t partition);

/*
 * Rows stamped below `horizon`, and tombstones stamped below `tombstones`, are gone from now on;
 * store_maintain frees their space. Journaled. Floors only rise, until store_clear.
 */
void store_set_floors(struct store *store, uint32_t partition, uint64_t horizon,
                      uint64_t tombstones);
/* Removes every row of a partition at once and resets its floors; keeps its state. Journaled. */
void store_clear(struct store *store, uint32_t partition);

#define STORE_LEAVES 64
#define STORE_LEAF_SHIFT 26 /* a row's leaf is its position >> this */

/*
 * The leaves of a partition's Merkle tree and its totals, kept up by every change and stored with
 * the rows. A leaf is the sum of a hash of (key hash, stamp) over its rows, those that are under
 * the floors but not yet freed included. A put over a row that is only on disk leaves its leaf
 * `inexact`, and the totals high, until the drain has seen the old row.
 */
struct store_summary {
    uint64_t leaves[STORE_LEAVES];
    uint64_t inexact; /* a bit for each leaf */
    uint64_t items, tombstones, expiring;
    uint64_t bytes; /* keys and values */
    bool sweeping;  /* rows under the floors remain */
};

const struct store_summary *store_summary(const struct store *store, uint32_t partition);

/* ---- Prefixes ---- */

/* Of items, keys and values. Dead ones count until they are freed, as in a summary. */
struct store_usage {
    uint64_t items, bytes;
};

struct store_prefix {
    struct store_usage usage;
    uint64_t evictions; /* by the store itself */
    bool never_evicted;
};

/*
 * From now on, counts each item under its longest prefix in the table, which must last while it is
 * used. What the store has already is counted by store_maintain. An index keeps its evictions.
 */
void store_count_prefixes(struct store *store, const struct prefix_table *table, size_t count);
const struct store_prefix *store_prefix(const struct store *store, size_t index);
struct store_usage store_prefix_usage(const struct store *store, uint32_t partition, size_t index);
/* The store does not evict such items by itself, nor expect to be rid of them by horizons. */
void store_never_evict(struct store *store, size_t index, bool never);
/* Whether they take so much of it that more would leave too little for the rest. */
bool store_crowded(const struct store *store);
/* Whether writers have waited so long that eviction must itself be waiting, perhaps for a write. */
bool store_evicts_in_vain(const struct store *store);

/* ---- Durability ---- */

/*
 * Journal positions, which only rise. Everything up to `written` survives kill -9, and up to
 * `synced` a power cut; what survives is always a prefix. Changes that are not journaled do not
 * move `appended`. The last two move only in store_poll.
 */
struct store_progress {
    uint64_t appended, written, synced;
};

const struct store_progress *store_progress(const struct store *store);

/* While `awaited`, `steps` rises unless the disk hangs under the table. */
struct store_wait {
    bool awaited;
    uint64_t steps;
};

/* Of writers for a drain or a staging, and of readers for their loads. */
struct store_wait store_drain_wait(const struct store *store);
struct store_wait store_load_wait(const struct store *store);

/* Syncs all that is appended as soon as may be, rather than within the flush interval. */
void store_sync(struct store *store);
/* For a clean stop: drains everything. True once all is checkpointed; call it every turn. */
bool store_drain_all(struct store *store);

/* ---- Limits ---- */

/* Never ROOM_EVICTING: see store_excess_bytes. ROOM_NONE while the write buffer is far overfull. */
enum room store_room(const struct store *store);
/*
 * Whether to put another value of more than BUDGET_MEDIUM_MAX_BYTES now. The disk's progress alone
 * makes it true again. Large values that heed it leave store_room as it is, unless space is short.
 */
bool store_takes_large(const struct store *store);
/*
 * Whether it keeps a value of more than `bytes` beyond its RAM: for a drain, a staging or a load
 * that was held, or until this turn ends. The disk's progress alone ends that.
 */
bool store_holds_huge(const struct store *store, uint64_t bytes);

/*
 * About the bytes of rows that should go, by raising horizons, for the store to
 * keep within `disk_limit_bytes` or, if `memory_only`, within its RAM. It asks early enough to
 * stay out of ROOM_FULL, and counts rows already under the floors as gone.
 */
uint64_t store_excess_bytes(const struct store *store);
/* The bytes that rows must be evicted to stay within; 0 if none are, or not by horizons. */
uint64_t store_capacity_bytes(const struct store *store);
/* Hints are never evicted, and a store that was full of them could not take their delivery. */
uint64_t store_hint_limit_bytes(const struct store *store);

enum store_evicts {
    STORE_EVICTS_BY_HORIZONS, /* at first */
    STORE_EVICTS_ALONE,       /* `memory_only`, with no other replica: by itself, and no excess */
    STORE_EVICTS_NOTHING,     /* as with `no_eviction` */
};

void store_set_evicts(struct store *store, enum store_evicts evicts);

/* Advice to raise one partition's horizon, or else to purge it of tombstones and expired rows. */
struct store_eviction {
    uint32_t partition;
    uint64_t below; /* the rows under this stamp are the store's oldest; 0 for a purge */
    uint64_t bytes; /* a guess at how much of the excess that frees */
    uint8_t uses;   /* live rows with as many store_uses should stay */
};

struct store_evictor {
    void *context;
    bool purging; /* a purge is under way, so live rows can wait */
    bool (*can_evict)(void *context, uint32_t partition);
    /* False if it wants no more. */
    bool (*evict)(void *context, const struct store_eviction *eviction);
};

/* Dead rows first, then the oldest. */
void store_advise_evictions(struct store *store, const struct store_evictor *evictor);
/* How many more evictions the key has earned to outlast: reads add, and rewrites take away. */
unsigned store_uses(const struct store *store, const struct store_key *key);

void store_set_memory(struct store *store, uint64_t memory_bytes);

/* Background work: sweeps, warming RAM, rebuilding filters. store_flush gives disk space back. */
bool store_needs_maintenance(const struct store *store);
/* Starts on about so many bytes of it. */
void store_maintain(struct store *store, uint64_t bytes);

/* ---- Observation ---- */

#define STORE_METRICS(X)                                                                     \
    X(curr_items, METRIC_GAUGE, "Items that this node keeps, in RAM or on disk")             \
    X(bytes, METRIC_GAUGE, "Bytes of their keys and values, as far as they fit in RAM")      \
    X(tombstones, METRIC_GAUGE, "Deletions that this node still remembers")                  \
    X(evictions, METRIC_COUNTER, "Items that this node evicted, as a primary or alone")      \
    X(dirty_items, METRIC_GAUGE, "Items not yet drained to the disk table")                  \
    X(dirty_bytes, METRIC_GAUGE, "RAM held by items that await a drain")                     \
    X(ram_items, METRIC_GAUGE, "Items and tombstones in RAM")                                \
    X(ram_bytes, METRIC_GAUGE, "RAM taken by items, index and filters")                      \
    X(ram_limit_bytes, METRIC_GAUGE, "The share of -m that these may take")                  \
    X(index_bytes, METRIC_GAUGE, "RAM taken by the index")                                   \
    X(filter_bytes, METRIC_GAUGE, "RAM taken by the filters of keys on disk")                \
    X(location_bytes, METRIC_GAUGE, "RAM taken by the places of large values on disk")       \
    X(ram_demotions, METRIC_COUNTER, "Items that left RAM and remain on disk")               \
    X(partitions_warming, METRIC_GAUGE, "Partitions not yet read through since the start")   \
    X(partitions_sweeping, METRIC_GAUGE, "Partitions with dead rows still to be freed")      \
    X(swept_rows, METRIC_COUNTER, "Flushed, evicted and collected rows freed")               \
    X(disk_reads, METRIC_COUNTER, "Keys looked up on disk")                                  \
    X(disk_read_misses, METRIC_COUNTER, "Those that were not there")                         \
    X(disk_reads_cached, METRIC_COUNTER, "Those read from the page cache, without a thread") \
    X(disk_reads_shared, METRIC_COUNTER, "Lookups that joined a read already under way")     \
    X(journal_bytes, METRIC_COUNTER, "Bytes appended to the journal")                        \
    X(journal_syncs, METRIC_COUNTER, "Syncs of the journal")                                 \
    X(drained_rows, METRIC_COUNTER, "Rows written to or removed from the disk table")        \
    X(checkpoints, METRIC_COUNTER, "Drains completed")                                       \
    X(disk_bytes, METRIC_GAUGE, "Size of the data directory")                                \
    X(disk_reusable_bytes, METRIC_GAUGE, "Dead space inside the disk table's files")         \
    X(disk_log_bytes, METRIC_GAUGE, "Size of the data log, which holds rows and values")     \
    X(disk_log_written_bytes, METRIC_COUNTER, "Bytes that drains and cleaning added to it")  \
    X(disk_free_bytes, METRIC_GAUGE, "Free space on the data directory's filesystem")        \
    X(disk_low, METRIC_GAUGE, "1 while the filesystem is nearly full")                       \
    X(disk_full, METRIC_GAUGE, "1 while it takes no writes for want of disk space")          \
    X(writes_held, METRIC_GAUGE, "1 while writers wait for a drain or an eviction")

struct store_metrics {
    STORE_METRICS(METRIC_FIELD)
};

/* Since the store opened. */
struct store_latencies {
    struct histogram disk_read;  /* store_load to its callback */
    struct histogram queue_wait; /* the part of that spent waiting for a storage thread */
    struct histogram sync;
    uint64_t conflicts; /* disk jobs that had to be tried again */
};

void store_metrics(const struct store *store, struct store_metrics *metrics);
const struct store_latencies *store_latencies(const struct store *store);

#endif

/* Reads of one key from disk. All who ask for a key meanwhile share the read. */
#include "store/load.h"

#include "store/load_table.h"
#include "store/locations.h"
#include "store/rows.h"

/* Reads without a thread hold the node up, so these bound one of them and those of a turn. */
#define CACHED_MAX_BYTES (128u << 10)
#define CACHED_TURN_BYTES (2 * MEGABYTE)
#define CACHED_READ_BYTES 8192 /* take about as long to copy as the call does */

struct load_waiter {
    void (*loaded)(void *context);
    void *context;
    uint64_t since_us;
};

struct load_request {
    struct disk_job job;
    struct load_job arguments;
    struct store_load *load;
};

static bool is_on_disk(const struct store *store, const struct store_key *key)
{
    struct row row;
    return store_get(store, key, &row, NULL) == STORE_ON_DISK;
}

static void init_request(struct load_request *request, const struct store_key *key,
                         enum disk_job_kind kind)
{
    request->job =
        (struct disk_job){.kind = kind, .partition = key->partition, .load = &request->arguments};
    request->arguments.hash = key->hash;
    request->arguments.key_size = key->size;
    request->arguments.max_bytes = UINT32_MAX;
    request->arguments.raced = request->arguments.too_large = false;
    request->arguments.known.pointer.size = 0;
    memcpy(request->arguments.key, key->bytes, key->size);
}

static void adopt(struct store *store, const struct store_key *key, const struct row_list *found)
{
    rows_adopt(store, key, found->count ? &found->rows->row : NULL);
}

void load_now(struct store *store, const struct store_key *key)
{
    if (!is_on_disk(store, key))
        return;
    struct load_request request;
    init_request(&request, key, JOB_RELOAD);
    store->disk->load_now(store->disk, &request.job);
    adopt(store, key, &request.job.rows);
    job_empty(&request.job);
}

void load_begin_turn(struct store *store)
{
    store->cached_load_bytes = CACHED_TURN_BYTES;
}

/* Those who wait for the key already go first. After one failure the turn tries no more. */
bool store_load_cached(struct store *store, const struct store_key *key)
{
    struct load_request request;
    const struct row *known = &request.arguments.known.row;
    init_request(&request, key, JOB_LOAD);
    if (!store->cached_load_bytes || !locations_find(store, key, &request.arguments.known) ||
        known->value_size > CACHED_MAX_BYTES || load_table_find(store, key, false))
        return false;
    if (!store->disk->load_cached(store->disk, &request.job)) {
        store->cached_load_bytes = 0;
        return false;
    }
    store->cached_load_bytes -=
        MIN(store->cached_load_bytes, CACHED_READ_BYTES + known->value_size);
    store->counters.disk_reads++;
    store->counters.disk_reads_cached++;
    adopt(store, key, &request.job.rows);
    job_empty(&request.job);
    return true;
}

static void submit(struct store *store, struct store_load *load, enum disk_job_kind kind)
{
    struct load_request *request = must_malloc(sizeof *request);
    init_request(request, &load->key, kind);
    request->load = load;
    request->arguments.max_bytes = load->max_bytes;
    load->clears = store->partitions[load->key.partition].clears;
    load->overtaken = !is_on_disk(store, &load->key);
    if (load->overtaken) {
        STAILQ_INSERT_TAIL(&store->finished, &request->job, link);
    } else {
        if (kind == JOB_LOAD)
            locations_find(store, &load->key, &request->arguments.known);
        STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
        store->counters.disk_reads++;
    }
}

static void hold(struct store *store, struct store_load *load)
{
    load->held = true;
    load->held_us = store->now.steady_us;
    TAILQ_INSERT_TAIL(&store->held_loads, load, in_held);
    store->held_count++;
}

static void start_held(struct store *store, struct store_load *load)
{
    TAILQ_REMOVE(&store->held_loads, load, in_held);
    store->held_count--;
    store->started_count++;
    load->held = false;
    load->started = true;
    load->max_bytes = UINT32_MAX;
    submit(store, load, JOB_LOAD);
}

uint64_t store_held_load_us(const struct store *store)
{
    return store->held_count ? TAILQ_FIRST(&store->held_loads)->held_us : UINT64_MAX;
}

void store_start_held_load(struct store *store)
{
    start_held(store, TAILQ_FIRST(&store->held_loads));
}

static void await_load(struct store *store, const struct store_key *key, uint32_t max_bytes,
                       bool for_header, struct load_waiter waiter)
{
    struct store_load *load = load_table_find(store, key, for_header);
    if (load) {
        store->counters.disk_reads_shared++;
        if (load->held && max_bytes > load->max_bytes)
            start_held(store, load);
        load->max_bytes = MAX(load->max_bytes, max_bytes);
    } else {
        load = load_table_add(store, key);
        load->max_bytes = max_bytes;
        load->for_header = for_header;
        submit(store, load, JOB_LOAD);
    }
    waiter.since_us = store->now.steady_us;
    buffer_put(&load->waiters, &waiter, sizeof waiter);
}

void store_load_up_to(struct store *store, const struct store_key *key, uint32_t max_bytes,
                      void (*loaded)(void *context), void *context)
{
    await_load(store, key, max_bytes, false, (struct load_waiter){loaded, context, 0});
}

void store_load_header(struct store *store, const struct store_key *key, uint32_t max_bytes,
                       void (*loaded)(void *context), void *context)
{
    await_load(store, key, max_bytes, true, (struct load_waiter){loaded, context, 0});
}

enum store_answer store_get_header(const struct store *store, const struct store_key *key,
                                   struct row *row)
{
    enum store_answer answer = store_get(store, key, row, NULL);
    const struct disk_job *job = store->header_job;
    if (answer != STORE_ON_DISK || !job || job->partition != key->partition ||
        job->load->key_size != key->size || !keys_equal(job->load->key, key->bytes, key->size))
        return answer;
    *row = job->rows.rows->row;
    return row_below(row, store->partitions[key->partition].floors) ? STORE_ABSENT : STORE_FOUND;
}

void store_load(struct store *store, const struct store_key *key, void (*loaded)(void *context),
                void *context)
{
    store_load_up_to(store, key, UINT32_MAX, loaded, context);
}

static void tell_waiters(struct store *store, struct store_load *load)
{
    store->started_count -= load->started;
    load_table_remove(store, load);
    for (size_t at = 0; at < load->waiters.size; at += sizeof(struct load_waiter)) {
        struct load_waiter waiter;
        memcpy(&waiter, load->waiters.bytes + at, sizeof waiter);
        histogram_record(&store->latencies.disk_read, store->now.steady_us - waiter.since_us, 1);
        waiter.loaded(waiter.context);
    }
    load_free(load);
}

static void tell_header(struct store *store, struct store_load *load, const struct disk_job *job)
{
    store->header_job = job;
    tell_waiters(store, load);
    store->header_job = NULL;
}

void load_finish(struct store *store, struct disk_job *job)
{
    struct store_load *load = CONTAINER_OF(job, struct load_request, job)->load;
    histogram_record(&store->latencies.queue_wait, job->waited_us, 1);
    if (is_on_disk(store, &load->key)) {
        if (load->overtaken || job->load->raced ||
            load->clears != store->partitions[job->partition].clears) {
            store->latencies.conflicts++;
            submit(store, load, JOB_RELOAD);
            return;
        }
        if (job->load->too_large) {
            if (load->max_bytes > job->load->max_bytes)
                submit(store, load, JOB_LOAD);
            else if (load->for_header)
                tell_header(store, load, job);
            else
                hold(store, load);
            return;
        }
        store->counters.disk_read_misses += !job->rows.count;
        adopt(store, &load->key, &job->rows);
        locations_learn(store, job);
    }
    tell_waiters(store, load);
}

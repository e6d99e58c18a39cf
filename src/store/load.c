/* Reads of one key from disk. All who ask for a key meanwhile share the read. */
#include <stdlib.h>

#include "store/internal.h"

struct waiter {
    void (*loaded)(void *context);
    void *context;
    uint64_t since_us;
};

/* Kept apart from its job, which is the disk's when the store closes. */
struct load {
    LIST_ENTRY(load) link;
    struct store_key key;
    uint32_t generation;
    bool overtaken; /* the key has been in RAM since the read began, so it may have changed */
    struct buffer waiters;
    uint8_t key_bytes[];
};

struct load_request {
    struct job job;
    struct load_job arguments;
    struct load *load;
};

static size_t bucket_of(const struct store_key *key)
{
    return key->hash % LOAD_BUCKETS;
}

static struct load *find_load(const struct store *store, const struct store_key *key)
{
    struct load *load;
    LIST_FOREACH (load, &store->loads[bucket_of(key)], link)
        if (load->key.hash == key->hash && load->key.partition == key->partition &&
            load->key.size == key->size && keys_equal(load->key.bytes, key->bytes, key->size))
            break;
    return load;
}

static bool is_on_disk(const struct store *store, const struct store_key *key)
{
    struct row row;
    return store_get(store, key, &row, NULL) == STORE_ON_DISK;
}

static void submit(struct store *store, struct load *load, enum job_kind kind)
{
    struct load_request *request = must_malloc(sizeof *request);
    request->job =
        (struct job){.kind = kind, .partition = load->key.partition, .load = &request->arguments};
    request->arguments.hash = load->key.hash;
    request->arguments.key_size = load->key.size;
    request->arguments.torn = false;
    memcpy(request->arguments.key, load->key.bytes, load->key.size);
    request->load = load;
    load->generation = store->partitions[load->key.partition].generation;
    load->overtaken = !is_on_disk(store, &load->key);
    if (load->overtaken) {
        STAILQ_INSERT_TAIL(&store->finished, &request->job, link);
    } else {
        STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
        store->counters.disk_reads++;
    }
}

void store_load(struct store *store, const struct store_key *key, void (*loaded)(void *context),
                void *context)
{
    struct load *load = find_load(store, key);
    if (load) {
        store->counters.disk_reads_shared++;
    } else {
        load = must_malloc(sizeof *load + key->size);
        *load = (struct load){.key = *key};
        load->key.bytes = memcpy(load->key_bytes, key->bytes, key->size);
        LIST_INSERT_HEAD(&store->loads[bucket_of(key)], load, link);
        store->load_count++;
        submit(store, load, JOB_LOAD);
    }
    struct waiter waiter = {loaded, context, store->now.steady_us};
    buffer_put(&load->waiters, &waiter, sizeof waiter);
}

void load_overtake(struct store *store, const struct store_key *key)
{
    struct load *load = find_load(store, key);
    if (load)
        load->overtaken = true;
}

static void free_load(struct load *load)
{
    buffer_free(&load->waiters);
    free(load);
}

static void tell_waiters(struct store *store, struct load *load)
{
    LIST_REMOVE(load, link);
    store->load_count--;
    for (size_t at = 0; at < load->waiters.size; at += sizeof(struct waiter)) {
        struct waiter waiter;
        memcpy(&waiter, load->waiters.bytes + at, sizeof waiter);
        histogram_record(&store->latencies.disk_read, store->now.steady_us - waiter.since_us, 1);
        waiter.loaded(waiter.context);
    }
    free_load(load);
}

void load_finish(struct store *store, struct job *job)
{
    struct load *load = CONTAINER_OF(job, struct load_request, job)->load;
    histogram_record(&store->latencies.queue_wait, job->waited_us, 1);
    if (is_on_disk(store, &load->key)) {
        if (load->overtaken || job->load->torn ||
            load->generation != store->partitions[job->partition].generation) {
            store->latencies.conflicts++;
            submit(store, load, JOB_RELOAD);
            return;
        }
        store->counters.disk_read_misses += !job->rows.count;
        rows_adopt(store, &load->key, job->rows.count ? &job->rows.rows->row : NULL);
    }
    tell_waiters(store, load);
}

void load_abandon_all(struct store *store)
{
    for (size_t i = 0; i < LOAD_BUCKETS; i++)
        for (struct load *load = LIST_FIRST(&store->loads[i]), *next; load; load = next) {
            next = LIST_NEXT(load, link);
            free_load(load);
        }
}

/*
 * Where requests meet the node: reads that its RAM can answer are answered as they are parsed, and
 * the rest are hashed and submitted in batches.
 */
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "client/worker.h"

/* How many requests ahead each of the two steps of prefetching runs. */
#define PREFETCH_DISTANCE 8
/* A batch this small is served along with other connections'. */
#define GATHERED_READS_MAX 3

/* With the lock, shared or not. */
static uint64_t hash_key(struct worker *worker, const struct node *node,
                         const struct command *command)
{
    if (!worker->until_sample--) {
        /* A fixed stride could keep step with a client's pattern. */
        worker->until_sample = (unsigned)random_below(&worker->random, 2 * KEY_SAMPLE_ONE_IN - 1);
        struct key_sample *sample = &worker->samples[worker->next_sample++ % KEY_SAMPLES_KEPT];
        sample->steady_us = loop_woke_us(worker->loop);
        sample->size = command->key_size;
        memcpy(sample->bytes, command->key, command->key_size);
    }
    return node_hash(node, command->key, command->key_size);
}

static void hash_request(struct worker *worker, const struct node *node, struct request *request)
{
    request->hash = request->command.key_size ? hash_key(worker, node, &request->command) : 0;
}

void pipelines_submit(struct deferred *deferred)
{
    struct worker *worker = CONTAINER_OF(deferred, struct worker, submit);
    struct node *node = worker->config->turns->node;
    struct pending **starting = (struct pending **)(void *)worker->starting.bytes;
    size_t count = worker->starting.size / sizeof *starting;
    size_t hashed = 0, prefetched = 0;
    for (size_t i = 0; i < count; i++) {
        for (; hashed < MIN(count, i + 2 * PREFETCH_DISTANCE); hashed++)
            hash_request(worker, node, &starting[hashed]->submission.request);
        for (; prefetched < MIN(count, i + PREFETCH_DISTANCE); prefetched++)
            node_prefetch(node, starting[prefetched]->submission.request.hash);
        node_submit(node, &starting[i]->submission.request);
    }
    worker->starting.size = 0;
    worker->reads_locally = node_reads_locally(node);
}

/* ---- Taking requests in ---- */

size_t pipeline_room(const struct connection *connection)
{
    unsigned limit = connection->output.lean ? PIPELINE_LEAN_REQUESTS : PIPELINE_REQUESTS_MAX;
    if (connection->waiting || connection->count >= limit || output_full(&connection->output))
        return 0;
    return MIN(BATCH_REQUESTS_MAX, limit - connection->count);
}

static bool is_get(const struct proto_request *request)
{
    return request->kind == PROTO_COMMAND && request->command.verb == VERB_GET;
}

/* With the shared lock. False if the request needs more than this node's RAM, or has to wait. */
static inline bool answer_now(struct connection *connection, enum proto_kind kind,
                              const struct proto_context *context, const struct command *command,
                              uint64_t hash, struct instant now)
{
    struct worker *worker = connection->worker;
    struct result result;
    if (output_full(&connection->output) || connection->charges.queued)
        return false;
    if (kind == PROTO_FIXED) {
        proto_reply(connection_writer(connection), context, NULL, 0, NULL);
        return true;
    }
    if (kind != PROTO_COMMAND ||
        !node_read_now(worker->config->turns->node, command, hash, now, &result))
        return false;
    connection->charges.read_bytes = result.value_size;
    connection->charges.reads_large = result.value_size >= BLOB_MIN_BYTES;
    if (connection->charges.reads_large && !charge_large_reply(connection, result.value_size))
        return false;
    proto_reply(connection_writer(connection), context, command->key, command->key_size, &result);
    worker->local_reads++;
    return true;
}

static void record_local_reads(struct worker *worker, struct instant now)
{
    uint64_t arrived_us = MIN(loop_woke_us(worker->loop), now.steady_us);
    histogram_record(&worker->fresh.reads, now.steady_us - arrived_us, worker->local_reads);
    worker->local_reads = 0;
}

/* Answers the leading requests that need only this node's RAM, and returns how many they were. */
static size_t read_locally(struct connection *connection, const struct proto_request *requests,
                           size_t count)
{
    struct worker *worker = connection->worker;
    const struct node *node = turns_share(worker->config->turns);
    uint64_t hashes[BATCH_REQUESTS_MAX];
    size_t end = 0, done = 0;
    for (; end < count && (is_get(&requests[end]) || requests[end].kind == PROTO_FIXED); end++)
        hashes[end] = is_get(&requests[end]) ? hash_key(worker, node, &requests[end].command) : 0;
    /* The buckets are on their way while the clocks are read. */
    struct instant now = instant_now();
    for (size_t i = 0; i < end; i++)
        node_prefetch(node, hashes[i]);
    for (const struct proto_request *request = requests; done < end; request++, done++)
        if (!answer_now(connection, request->kind, &request->context, &request->command,
                        hashes[done], now))
            break;
    record_local_reads(worker, now);
    worker->reads_locally = node_reads_locally(node);
    turns_unshare(worker->config->turns);
    return done;
}

void pipeline_ungather(struct connection *connection)
{
    if (connection->gathered)
        LIST_REMOVE(connection, in_gathered);
    connection->gathered = false;
}

void pipelines_read_gathered(struct deferred *deferred)
{
    struct worker *worker = CONTAINER_OF(deferred, struct worker, read_gathered);
    const struct node *node = turns_share(worker->config->turns);
    struct connection *connection;
    struct pending *pending;
    LIST_FOREACH (connection, &worker->gathered, in_gathered)
        for (pending = connection->waiting; pending; pending = pending->next)
            hash_request(worker, node, &pending->submission.request);
    struct instant now = instant_now();
    LIST_FOREACH (connection, &worker->gathered, in_gathered)
        for (pending = connection->waiting; pending; pending = pending->next)
            node_prefetch(node, pending->submission.request.hash);

    while ((connection = LIST_FIRST(&worker->gathered))) {
        pipeline_ungather(connection);
        while ((pending = connection->head) && pending == connection->waiting &&
               answer_now(connection, pending->kind, &pending->context, command_of(pending),
                          pending->submission.request.hash, now)) {
            connection->waiting = pending->next;
            pipeline_pop(connection);
        }
    }
    record_local_reads(worker, now);
    worker->reads_locally = node_reads_locally(node);
    turns_unshare(worker->config->turns);
}

void pipeline_add(struct connection *connection, const struct proto_request *requests, size_t count)
{
    struct worker *worker = connection->worker;
    uint64_t arrived_us = loop_woke_us(worker->loop);
    bool local = !connection->head && worker->reads_locally && is_get(requests);
    size_t done =
        local && count > GATHERED_READS_MAX ? read_locally(connection, requests, count) : 0;
    for (; done < count; done++)
        pipeline_append(connection, &requests[done], arrived_us);
    if (local && count <= GATHERED_READS_MAX && !connection->gathered) {
        connection->gathered = true;
        LIST_INSERT_HEAD(&worker->gathered, connection, in_gathered);
        loop_after_turn(worker->loop, &worker->read_gathered);
        loop_after_turn(worker->loop, &connection->resume);
    } else {
        pipeline_advance(connection);
    }
}

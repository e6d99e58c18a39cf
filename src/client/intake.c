/*
 * Where requests meet the node: reads that its RAM can answer are answered as they are parsed, and
 * the rest are hashed and submitted in batches.
 */
#include <sys/param.h>

#include "base/check.h"
#include "client/worker.h"
#include "front/front.h"

/* A request that is offered to this node's RAM, or a fixed reply among such requests. */
struct local_read {
    struct connection *connection;
    const struct proto_context *context;
    const struct command *command; /* NULL for a fixed reply */
    uint64_t hash;
    bool answered;
};

/* How many requests ahead each of the two steps of prefetching runs. */
#define PREFETCH_DISTANCE 8
/* So few reads cannot hide the latency of memory, so they wait for other connections' reads. */
#define GATHERED_READS_MAX 3

static void hash_request(const struct node *node, struct request *request)
{
    const struct command *command = &request->command;
    request->hash = command->key_size ? node_hash(node, command->key, command->key_size) : 0;
}

static void prefetch_request(const struct node *node, const struct request *request)
{
    node_prefetch(node, request->hash);
    if (!only_reads(&request->command))
        node_prefetch_write(node, request->hash);
}

void pipelines_submit(struct deferred *deferred)
{
    struct client_worker *worker = CONTAINER_OF(deferred, struct client_worker, submit);
    struct node *node = worker->config->turns->node;
    struct pending_request **starting = (struct pending_request **)(void *)worker->starting.bytes;
    size_t count = worker->starting.size / sizeof *starting;
    size_t hashed = 0, prefetched = 0;
    uint64_t now_us = worker->config->turns->now.steady_us;
    for (size_t i = 0; i < count; i++) {
        for (; hashed < MIN(count, i + 2 * PREFETCH_DISTANCE); hashed++)
            hash_request(node, &starting[hashed]->submission.request);
        for (; prefetched < MIN(count, i + PREFETCH_DISTANCE); prefetched++)
            prefetch_request(node, &starting[prefetched]->submission.request);
        starting[i]->times.entered_us = now_us;
        if (worker->config->front)
            front_submit(worker->config->front, &starting[i]->submission);
        else
            node_submit(node, &starting[i]->submission.request);
    }
    worker->starting.size = 0;
    worker->reads_locally = node_reads_locally(node);
}

/* ---- Taking requests in ---- */

size_t pipeline_room(const struct connection *connection)
{
    unsigned limit = connection->output.lean ? PIPELINE_LEAN_REQUESTS : PIPELINE_REQUESTS_MAX;
    if (connection->waiting || connection->count >= limit || output_full(&connection->output) ||
        connection->worker->saving)
        return 0;
    return MIN(BATCH_REQUESTS_MAX, limit - connection->count);
}

static bool is_get(enum proto_kind kind, const struct command *command)
{
    return kind == PROTO_COMMAND && command->verb == VERB_GET;
}

/* False if the request is of a kind that always needs a turn. */
static bool local_read_init(struct local_read *read, struct connection *connection,
                            enum proto_kind kind, const struct proto_context *context,
                            const struct command *command)
{
    bool get = is_get(kind, command);
    *read = (struct local_read){connection, context, get ? command : NULL, 0, false};
    return get || kind == PROTO_FIXED;
}

/* With the shared lock. False if the request needs more than this node's RAM, or has to wait. */
static bool answer_now(const struct node *node, const struct local_read *read, struct instant now)
{
    struct connection *connection = read->connection;
    const struct command *command = read->command;
    struct result result;
    if (output_full(&connection->output) || connection->charges.queued)
        return false;
    if (!command) {
        proto_reply(connection_writer(connection), read->context, NULL, 0, NULL);
        answer_observe_fixed(connection, read->context);
        return true;
    }
    if (!node_read_now(node, command, read->hash, now, &result))
        return false;
    const struct front *front = connection->worker->config->front;
    if (result.status == STATUS_NOT_FOUND && front && front_covers(front, command))
        return false;
    connection->charges.read_bytes = result.value_size;
    connection->charges.reads_large = result.value_size >= BLOB_MIN_BYTES;
    if (connection->charges.reads_large && !charge_large_reply(connection, result.value_size))
        return false;
    proto_reply(connection_writer(connection), read->context, command->key, command->key_size,
                &result);
    prefix_count_answer(connection->worker, command, result.status);
    if (answer_count(connection->worker, result.value_size) || result.status > STATUS_NOT_FOUND)
        answer_observe(connection, read->context, command, &result);
    return true;
}

/*
 * Answers what it can under the shared lock. One connection's reads are adjacent and in order, and
 * since replies must keep that order, the first that fails ends those of its connection.
 */
static void read_locally(struct client_worker *worker, struct local_read *reads, size_t count)
{
    const struct node *node = turns_share(worker->config->turns);
    struct local_read *read, *end = reads + count;
    for (read = reads; read < end; read++)
        if (read->command)
            read->hash = node_hash(node, read->command->key, read->command->key_size);
    /* Hashing has prefetched the buckets; they arrive while the clocks are read. */
    struct instant now = instant_now();
    for (read = reads; read < end; read++)
        node_prefetch(node, read->hash);

    const struct connection *blocked = NULL;
    uint64_t keys = 0;
    for (read = reads; read < end; read++) {
        read->answered = read->connection != blocked && answer_now(node, read, now);
        if (!read->answered)
            blocked = read->connection;
        keys += read->answered && read->command;
    }
    uint64_t arrived_us = MIN(loop_woke_us(worker->loop), now.steady_us);
    histogram_record(&worker->recent.reads, now.steady_us - arrived_us, keys);
    worker->reads_locally = node_reads_locally(node);
    turns_unshare(worker->config->turns);
    if (now.steady_us - arrived_us >= worker->config->slow_us)
        for (read = reads; read < end; read++)
            if (read->answered && read->command)
                request_log_local(read->connection, read->command, now.steady_us - arrived_us);
}

/* For requests that are not queued yet. Returns how many of the first it has answered. */
static size_t read_parsed(struct connection *connection, const struct proto_request *requests,
                          size_t count)
{
    struct local_read reads[BATCH_REQUESTS_MAX];
    size_t offered = 0, answered = 0;
    for (const struct proto_request *request = requests; offered < count; request++, offered++)
        if (!local_read_init(&reads[offered], connection, request->kind, &request->context,
                             &request->command))
            break;
    read_locally(connection->worker, reads, offered);
    while (answered < offered && reads[answered].answered)
        answered++;
    return answered;
}

void pipeline_ungather(struct connection *connection)
{
    if (connection->gathered)
        LIST_REMOVE(connection, in_gathered);
    connection->gathered = false;
}

/* Takes as many connections off the worker's `gathered` as fit one batch. Returns its size. */
static size_t take_gathered(struct client_worker *worker,
                            struct local_read reads[BATCH_REQUESTS_MAX])
{
    struct connection *connection;
    size_t count = 0;
    while (count + GATHERED_READS_MAX <= BATCH_REQUESTS_MAX &&
           (connection = LIST_FIRST(&worker->gathered))) {
        pipeline_ungather(connection);
        struct pending_request *pending =
            connection->head == connection->waiting ? connection->head : NULL;
        for (; pending && count < BATCH_REQUESTS_MAX; pending = pending->next, count++)
            if (!local_read_init(&reads[count], connection, pending->kind, &pending->context,
                                 command_of(pending)))
                break;
    }
    return count;
}

void pipelines_read_gathered(struct deferred *deferred)
{
    struct client_worker *worker = CONTAINER_OF(deferred, struct client_worker, read_gathered);
    struct local_read reads[BATCH_REQUESTS_MAX];
    while (!LIST_EMPTY(&worker->gathered)) {
        size_t count = take_gathered(worker, reads);
        read_locally(worker, reads, count);
        for (const struct local_read *read = reads; read < reads + count; read++) {
            if (read->answered) {
                read->connection->waiting = read->connection->head->next;
                pipeline_pop(read->connection);
            }
        }
    }
}

void pipeline_add(struct connection *connection, const struct proto_request *requests, size_t count)
{
    struct client_worker *worker = connection->worker;
    uint64_t arrived_us = loop_woke_us(worker->loop);
    counter_add(&connection->counters.requests, count);
    worker->watched = worker->watchers->kinds;
    worker->observed = worker->watched || worker->config->detail->enabled;
    bool local =
        !connection->head && worker->reads_locally && is_get(requests->kind, &requests->command);
    size_t done =
        local && count > GATHERED_READS_MAX ? read_parsed(connection, requests, count) : 0;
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

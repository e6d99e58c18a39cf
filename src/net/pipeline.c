/*
 * A connection's requests, from parsed to answered. They run together and finish in any order, on
 * any thread; their replies are written in order, by the connection's worker.
 *
 * Memory stays bounded however the client behaves. Nothing is parsed while a request waits to
 * start; nothing starts while the output is full or the started ones may cost PIPELINE_BYTES; and
 * should reads bring more than was expected, their values are dropped and read again one by one.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "net/log.h"
#include "net/worker.h"
#include "proto/admin.h"

#define POOL_MAX 4096
/* How many requests ahead each of the two steps of prefetching runs. */
#define PREFETCH_DISTANCE 8
/* A batch this small is served along with other connections'. */
#define GATHERED_READS_MAX 3
/* A write that brings a value back, such as gat, cannot be repeated; so few run at once. */
#define FETCHING_WRITE_BYTES (PIPELINE_BYTES / 32)

static void on_complete(struct submission *submission, const struct result *result);

static struct command *command_of(struct pending *pending)
{
    return &pending->submission.request.command;
}

static bool fetches(const struct command *command)
{
    return command->verb == VERB_GET || command->verb == VERB_VERSIONS_GET;
}

static bool only_reads(const struct command *command)
{
    return fetches(command) && !(command->options & OPTION_TOUCH);
}

static bool stores(const struct command *command)
{
    return command->verb >= VERB_SET && command->verb <= VERB_PREPEND;
}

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

/* ---- The queue ---- */

/* Copies both runs into the request, and repoints them. */
static void keep(struct pending *pending, const uint8_t **first, size_t first_size,
                 const uint8_t **second, size_t second_size)
{
    uint8_t *room = pending->bytes;
    if (first_size + second_size > sizeof pending->bytes)
        room = pending->spilled = must_malloc(first_size + second_size);
    *first = first_size ? memcpy(room, *first, first_size) : room;
    if (second_size)
        *second = memcpy(room + first_size, *second, second_size);
}

static void append(struct connection *connection, const struct proto_request *request,
                   uint64_t arrived_us)
{
    struct worker *worker = connection->worker;
    struct pending *pending = worker->pool;
    if (pending) {
        worker->pool = pending->next;
        worker->pool_count--;
    } else {
        pending = must_malloc(sizeof *pending);
    }
    pending->submission.complete = on_complete;
    pending->submission.request.client = connection->client;
    pending->connection = connection;
    pending->next = NULL;
    pending->arrived_us = arrived_us;
    pending->charge_bytes = 0;
    pending->kind = request->kind;
    pending->state = PENDING_WAITING;
    pending->alone = pending->ends_input = pending->repeated = pending->won = false;
    atomic_init(&pending->retention, RETENTION_OPEN);
    pending->spilled = NULL;
    pending->context = request->context;

    struct command *command = command_of(pending);
    if (request->kind == PROTO_COMMAND) {
        *command = request->command;
        pending->alone = command->verb == VERB_FLUSH;
        keep(pending, &command->key, command->key_size, &command->value,
             command->blob ? 0 : command->value_size);
    } else {
        *command = (struct command){.verb = VERB_COUNT};
    }
    if (request->kind == PROTO_ADMIN) {
        struct proto_admin *admin = &pending->admin;
        *admin = request->admin;
        pending->alone = true;
        keep(pending, &admin->word.bytes, admin->word.size, &admin->password.bytes,
             admin->password.size);
    }

    *(connection->tail ? &connection->tail->next : &connection->head) = pending;
    connection->tail = pending;
    if (!connection->waiting)
        connection->waiting = pending;
    connection->count++;
}

static void pop(struct connection *connection)
{
    struct worker *worker = connection->worker;
    struct pending *pending = connection->head;
    connection->head = pending->next;
    if (!connection->head)
        connection->tail = NULL;
    connection->reads -= pending->state != PENDING_WAITING && only_reads(command_of(pending));
    connection->pinned -= pending->retention == RETENTION_PINNED;
    connection->count--;
    connection->charge_bytes -= pending->charge_bytes;
    connection->due |= pending->ends_input;
    if (command_of(pending)->blob)
        blob_release(command_of(pending)->blob);
    if (pending->spilled)
        free(pending->spilled);
    if (worker->pool_count == POOL_MAX) {
        free(pending);
        return;
    }
    pending->next = worker->pool;
    worker->pool = pending;
    worker->pool_count++;
}

void pipelines_free_pool(struct worker *worker)
{
    for (struct pending *pending; (pending = worker->pool); free(pending))
        worker->pool = pending->next;
}

/* ---- Results ---- */

/* On the completing thread. */
static void hold_result(struct pending *pending, const struct result *result)
{
    const struct command *command = command_of(pending);
    _Atomic size_t *held_bytes = &pending->connection->held_bytes;
    pending->result = *result;
    pending->spilled_result = NULL;
    uint8_t open = RETENTION_OPEN;
    bool dropped = result->value_size && *held_bytes >= PIPELINE_BYTES && !pending->repeated &&
                   only_reads(command) && !(result->marks & RESULT_WON) &&
                   atomic_compare_exchange_strong(&pending->retention, &open, RETENTION_DROPPED);
    if (!result->value_size || dropped) {
        pending->result.value_size = 0;
        pending->result.blob = NULL;
        return;
    }
    *held_bytes += result->value_size;
    if (result->blob) {
        blob_retain(result->blob);
        return;
    }
    uint8_t *room = pending->bytes + command->key_size;
    if (result->value_size > sizeof pending->bytes - command->key_size)
        room = pending->spilled_result = must_malloc(result->value_size);
    pending->result.value = memmove(room, result->value, result->value_size);
}

static void release_result(struct pending *pending)
{
    if (!pending->result.value_size)
        return;
    pending->connection->held_bytes -= pending->result.value_size;
    pending->result.value_size = 0;
    blob_release(pending->result.blob);
    free(pending->spilled_result);
}

static void reply(struct connection *connection, struct pending *pending,
                  const struct result *result)
{
    const struct command *command = command_of(pending);
    proto_reply(connection_writer(connection), &pending->context, command->key, command->key_size,
                result);
    if (!result)
        return;
    uint32_t expected = connection->value_bytes;
    connection->value_bytes = MAX(result->value_size, expected - expected / 16);
    if (stores(command) && result->status == STATUS_OK)
        counter_add(&connection->worker->counters.total_items, 1);
}

static void leave_node(struct pending *pending)
{
    struct connection *connection = pending->connection;
    connection->submitted--;
    connection->worker->submitted--;
    if (!connection->resume.queue)
        loop_after_turn(connection->worker->loop, &connection->resume);
}

static void finish(struct pending *pending)
{
    leave_node(pending);
    bool dropped = pending->retention == RETENTION_DROPPED;
    pending->state = dropped ? PENDING_DROPPED : PENDING_DONE;
    pending->connection->dropped += dropped;
}

static void on_complete(struct submission *submission, const struct result *result)
{
    struct pending *pending = CONTAINER_OF(submission, struct pending, submission);
    struct connection *connection = pending->connection;
    struct worker *worker = connection->worker;
    if (!pending->alone) {
        bool read = fetches(command_of(pending));
        histogram_record(read ? &worker->fresh.reads : &worker->fresh.writes,
                         worker->loop->turns->now.steady_us - pending->arrived_us, 1);
    }

    struct result won;
    if (pending->won) {
        won = *result;
        won.marks = (won.marks & ~RESULT_TAKEN) | RESULT_WON;
        result = &won;
    }

    if (worker != this_worker) {
        hold_result(pending, result);
        pending->next_finished = worker->finished;
        while (!atomic_compare_exchange_weak(&worker->finished, &pending->next_finished, pending))
            continue;
        worker_wake_later(worker);
    } else if (pending == connection->head && !pending->alone &&
               !output_full(&connection->output)) {
        leave_node(pending);
        reply(connection, pending, result);
        pop(connection);
    } else {
        hold_result(pending, result);
        finish(pending);
    }
}

void pipelines_collect(struct worker *worker)
{
    for (struct pending *pending = atomic_exchange(&worker->finished, NULL); pending;
         pending = pending->next_finished)
        finish(pending);
}

/* ---- Starting ---- */

static void submit(struct pending *pending)
{
    struct worker *worker = pending->connection->worker;
    pending->state = PENDING_SUBMITTED;
    pending->connection->submitted++;
    worker->submitted++;
    if (!worker->starting.size) {
        loop_in_turn(worker->loop, &worker->submit);
        worker->loop->wants_turn = true;
    }
    buffer_put(&worker->starting, &pending, sizeof pending);
}

void pipelines_submit(struct chore *chore)
{
    struct worker *worker = CONTAINER_OF(chore, struct worker, submit);
    struct node *node = worker->loop->turns->node;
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

static void log_in(struct connection *connection, struct pending *pending)
{
    struct logins *logins = connection->worker->config->logins;
    bool accepted = logins && logins_check(logins, pending->admin.word, pending->admin.password);
    connection->parser.authenticated = accepted;
    admin_reply_login(connection_writer(connection), &pending->context, accepted);
    if (!accepted && log_verbosity()) {
        char address[ADDRESS_TEXT_BYTES];
        stream_address(&connection->stream, true, address);
        log_line(LOG_LEVEL_WARNING, "refused a login from %s", address);
    }
}

static void administer(struct connection *connection, struct pending *pending)
{
    const struct clients_config *config = connection->worker->config;
    if (pending->admin.verb == ADMIN_DUMP) {
        key_dump_begin(pending);
        submit(pending);
        return;
    }
    if (pending->admin.verb == ADMIN_LOGIN) {
        log_in(connection, pending);
    } else {
        struct proto_request request = {
            .admin = pending->admin, .context = pending->context, .kind = PROTO_ADMIN};
        config->administer(config->context, connection_writer(connection), &request);
    }
    pop(connection);
}

static uint32_t charge_of(const struct connection *connection, const struct command *command)
{
    if (!fetches(command))
        return command->value_size;
    if (only_reads(command) || (command->options & OPTION_NO_VALUE))
        return connection->value_bytes;
    return MAX(connection->value_bytes, FETCHING_WRITE_BYTES);
}

static bool same_key(const struct command *first, const struct command *second)
{
    return first->key_size == second->key_size && !memcmp(first->key, second->key, first->key_size);
}

/* Makes sure that no earlier read of a write's key is dropped. False if the write must wait. */
static bool pin_earlier_reads(struct connection *connection, struct pending *write)
{
    const struct command *command = command_of(write);
    if (!connection->reads || write->kind != PROTO_COMMAND ||
        (only_reads(command) && !(command->options & OPTION_CREATE)))
        return true;
    for (struct pending *read = connection->head; read != write; read = read->next) {
        if (read->state != PENDING_SUBMITTED || read->retention == RETENTION_PINNED ||
            !only_reads(command_of(read)) || !same_key(command_of(read), command))
            continue;
        uint8_t open = RETENTION_OPEN;
        if (connection->pinned == PIPELINE_PINNED_MAX ||
            !atomic_compare_exchange_strong(&read->retention, &open, RETENTION_PINNED))
            return false;
        connection->pinned++;
    }
    return true;
}

/* The first request of a connection always may, so that each makes progress. */
static bool may_start(struct connection *connection, struct pending *pending)
{
    const struct worker *worker = connection->worker;
    if (pending == connection->head)
        return true;
    return !pending->alone && !connection->head->alone && !connection->dropped &&
           connection->charge_bytes < PIPELINE_BYTES &&
           worker->submitted * worker->config->workers < NODE_REQUESTS_MAX / 2 &&
           pin_earlier_reads(connection, pending);
}

static void start(struct connection *connection, struct pending *pending)
{
    connection->waiting = pending->next;
    if (pending->kind == PROTO_COMMAND) {
        pending->charge_bytes = charge_of(connection, command_of(pending));
        connection->charge_bytes += pending->charge_bytes;
        connection->reads += only_reads(command_of(pending));
        submit(pending);
    } else if (pending->kind == PROTO_ADMIN) {
        administer(connection, pending);
    } else {
        pending->state = PENDING_DONE;
        pending->result.value_size = 0;
    }
}

/*
 * Runs the dropped read at the head again. To keep program order, later reads of its key must then
 * run again too. No write of that key has started since, or the read would have been pinned.
 */
static void repeat(struct connection *connection, struct pending *head)
{
    connection->dropped--;
    for (struct pending *later = head->next; later != connection->waiting; later = later->next) {
        if (later->kind != PROTO_COMMAND || later->state != PENDING_DONE ||
            !same_key(command_of(later), command_of(head)))
            continue;
        later->won |= (later->result.marks & RESULT_WON) != 0;
        release_result(later);
        later->state = PENDING_DROPPED;
        connection->dropped++;
    }
    counter_add(&connection->worker->counters.repeated_reads, 1);
    head->repeated = true;
    head->retention = RETENTION_OPEN;
    submit(head);
}

static void answer(struct connection *connection, struct pending *head)
{
    bool again = false;
    if (head->kind == PROTO_ADMIN)
        again = key_dump_continue(head, &head->result);
    else
        reply(connection, head, head->kind == PROTO_COMMAND ? &head->result : NULL);
    release_result(head);
    if (again)
        submit(head);
    else
        pop(connection);
}

void pipeline_advance(struct connection *connection)
{
    struct pending *head;
    while ((head = connection->head) && !output_full(&connection->output)) {
        if (head->state == PENDING_DONE)
            answer(connection, head);
        else if (head->state == PENDING_DROPPED && !connection->submitted)
            repeat(connection, head);
        else if (connection->waiting && !head->repeated &&
                 may_start(connection, connection->waiting))
            start(connection, connection->waiting);
        else
            break;
    }
}

/* ---- Taking requests in ---- */

size_t pipeline_room(const struct connection *connection)
{
    if (connection->waiting || output_full(&connection->output))
        return 0;
    return MIN(BATCH_REQUESTS_MAX, PIPELINE_REQUESTS_MAX - connection->count);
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
    if (output_full(&connection->output))
        return false;
    if (kind == PROTO_FIXED) {
        proto_reply(connection_writer(connection), context, NULL, 0, NULL);
        return true;
    }
    if (kind != PROTO_COMMAND ||
        !node_read_now(worker->loop->turns->node, command, hash, now, &result))
        return false;
    proto_reply(connection_writer(connection), context, command->key, command->key_size, &result);
    connection->value_bytes = result.value_size;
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
    const struct node *node = turns_share(worker->loop->turns);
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
    turns_unshare(worker->loop->turns);
    return done;
}

static void ungather(struct connection *connection)
{
    if (connection->gathered)
        LIST_REMOVE(connection, in_gathered);
    connection->gathered = false;
}

void pipelines_read_gathered(struct chore *chore)
{
    struct worker *worker = CONTAINER_OF(chore, struct worker, read_gathered);
    const struct node *node = turns_share(worker->loop->turns);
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
        ungather(connection);
        while ((pending = connection->head) && pending == connection->waiting &&
               answer_now(connection, pending->kind, &pending->context, command_of(pending),
                          pending->submission.request.hash, now)) {
            connection->waiting = pending->next;
            pop(connection);
        }
    }
    record_local_reads(worker, now);
    worker->reads_locally = node_reads_locally(node);
    turns_unshare(worker->loop->turns);
}

void pipeline_add(struct connection *connection, const struct proto_request *requests, size_t count)
{
    struct worker *worker = connection->worker;
    uint64_t arrived_us = loop_woke_us(worker->loop);
    bool local = !connection->head && worker->reads_locally && is_get(requests);
    size_t done =
        local && count > GATHERED_READS_MAX ? read_locally(connection, requests, count) : 0;
    for (; done < count; done++)
        append(connection, &requests[done], arrived_us);
    if (local && count <= GATHERED_READS_MAX && !connection->gathered) {
        connection->gathered = true;
        LIST_INSERT_HEAD(&worker->gathered, connection, in_gathered);
        loop_after_turn(worker->loop, &worker->read_gathered);
        loop_after_turn(worker->loop, &connection->resume);
    } else {
        pipeline_advance(connection);
    }
}

void pipeline_clear(struct connection *connection)
{
    ungather(connection);
    while (connection->head) {
        if (connection->head->state == PENDING_DONE)
            release_result(connection->head);
        pop(connection);
    }
    connection->waiting = NULL;
}

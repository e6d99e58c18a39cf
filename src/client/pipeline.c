/*
 * A connection's requests, from parsed to answered. They run together and finish in any order, on
 * any thread; their replies are written in order, by the connection's worker.
 *
 * Memory stays bounded however the client behaves. Nothing is parsed while a request waits to
 * start; nothing starts while the output is full or the started ones may cost PIPELINE_BYTES, nor
 * without room in the node's budget (charges.c); and should reads bring more than there is room
 * for, their values are dropped and read again one by one.
 */
#include <stdlib.h>

#include "base/check.h"
#include "client/worker.h"
#include "proto/admin.h"

#define POOL_MAX 4096
/* The reads that start before the first of them has shown how large their values are. */
#define UNTRIED_READS_MAX 128

static void on_complete(struct submission *submission, const struct result *result);
static bool takes_value(struct submission *submission, const struct result *result);

/* ---- The queue ---- */

/* Copies two spans out of the parser's input into the request, and repoints them. */
static void copy_spans(struct pending_request *pending, const uint8_t **first, size_t first_size,
                       const uint8_t **second, size_t second_size)
{
    uint8_t *room = pending->bytes;
    if (first_size + second_size > sizeof pending->bytes) {
        room = pending->spilled = must_malloc(first_size + second_size);
        charge_buffer(pending, sizeof *pending + first_size + second_size);
    }
    *first = first_size ? memcpy(room, *first, first_size) : room;
    if (second_size)
        *second = memcpy(room + first_size, *second, second_size);
}

/* The request takes over the reservation, and the time: first the budget's, then the client's. */
static void take_upload(struct pending_request *pending)
{
    struct charges *charges = &pending->connection->charges;
    struct request_times *times = &pending->times;
    pending->value_bytes = charges->upload_bytes;
    if (charges->upload_bytes) {
        times->began_us = charges->upload_asked_us;
        times->waited.budget -= (uint32_t)(charges->upload_admitted_us - times->began_us);
        times->waited.client -= (uint32_t)(pending->arrived_us - charges->upload_admitted_us);
    }
    charges->upload_bytes = 0;
    charges->upload_asked_us = 0;
}

void pipeline_append(struct connection *connection, const struct proto_request *request,
                     uint64_t arrived_us)
{
    struct client_worker *worker = connection->worker;
    struct pending_request *pending = worker->pool;
    if (pending) {
        worker->pool = pending->next;
        worker->pool_count--;
    } else {
        pending = must_malloc(sizeof *pending);
    }
    pending->submission.complete = on_complete;
    pending->submission.takes_value = takes_value;
    pending->submission.park = charge_park;
    pending->parked = false;
    pending->submission.request.client = connection->client;
    pending->connection = connection;
    pending->next = NULL;
    pending->arrived_us = pending->times.began_us = arrived_us;
    pending->times.waited = connection->waited;
    pending->submission.request.waits = (struct request_waits){0};
    pending->charge_bytes = pending->value_bytes = pending->work_bytes = pending->buffer_bytes = 0;
    charge_buffer(pending, sizeof *pending);
    pending->kind = request->kind;
    pending->state = PENDING_WAITING;
    pending->exclusive = pending->ends_input = pending->repeated = pending->won = false;
    atomic_init(&pending->retention, RETENTION_OPEN);
    pending->spilled = NULL;
    pending->context = request->context;

    struct command *command = command_of(pending);
    if (request->kind == PROTO_COMMAND) {
        *command = request->command;
        pending->exclusive = command->verb == VERB_FLUSH;
        if (command->blob)
            take_upload(pending);
        copy_spans(pending, &command->key, command->key_size, &command->value,
                   command->blob ? 0 : command->value_size);
    } else {
        *command = (struct command){.verb = VERB_COUNT};
    }
    if (request->kind == PROTO_ADMIN) {
        struct proto_admin *admin = &pending->admin;
        *admin = request->admin;
        pending->exclusive = true;
        copy_spans(pending, &admin->word.bytes, admin->word.size, &admin->password.bytes,
                   admin->password.size);
    }

    *(connection->tail ? &connection->tail->next : &connection->head) = pending;
    connection->tail = pending;
    if (!connection->waiting)
        connection->waiting = pending;
    connection->count++;
}

void pipeline_pop(struct connection *connection)
{
    struct client_worker *worker = connection->worker;
    struct pending_request *pending = connection->head;
    connection->head = pending->next;
    if (!connection->head) {
        connection->tail = NULL;
        connection->charges.read_answered = connection->charges.rewrite_answered = false;
    }
    connection->reads -= pending->state != PENDING_WAITING && only_reads(command_of(pending));
    connection->pinned -= pending->retention == RETENTION_PINNED;
    connection->count--;
    connection->charge_bytes -= pending->charge_bytes;
    connection->charges.buffer_bytes -= pending->buffer_bytes;
    connection->due |= pending->ends_input;
    if (command_of(pending)->blob)
        blob_release(command_of(pending)->blob);
    if (pending->value_bytes || pending->work_bytes)
        charge_release(pending);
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

void pipelines_free_pool(struct client_worker *worker)
{
    for (struct pending_request *pending; (pending = worker->pool); free(pending))
        worker->pool = pending->next;
}

/* ---- Results ---- */

/* On the completing thread. False if the value is to be read again. */
static bool keeps_value(struct pending_request *pending, const struct result *result)
{
    bool room = !result->value_size || pending->connection->held_bytes < PIPELINE_BYTES;
    if (room && charge_result(pending, result->value_size, false))
        return true;
    uint8_t open = RETENTION_OPEN;
    bool dropped = !pending->repeated && only_reads(command_of(pending)) &&
                   !(result->marks & RESULT_WON) &&
                   atomic_compare_exchange_strong(&pending->retention, &open, RETENTION_DROPPED);
    charge_result(pending, dropped ? 0 : result->value_size, true);
    return !dropped;
}

static bool takes_value(struct submission *submission, const struct result *result)
{
    return keeps_value(CONTAINER_OF(submission, struct pending_request, submission), result);
}

/* On the completing thread. */
static void hold_result(struct pending_request *pending, const struct result *result)
{
    const struct command *command = command_of(pending);
    _Atomic size_t *held_bytes = &pending->connection->held_bytes;
    pending->result = *result;
    pending->spilled_result = NULL;
    if (!keeps_value(pending, result) || !result->value_size) {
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

static void release_result(struct pending_request *pending)
{
    if (!pending->result.value_size)
        return;
    pending->connection->held_bytes -= pending->result.value_size;
    pending->result.value_size = 0;
    blob_release(pending->result.blob);
    free(pending->spilled_result);
}

static void write_reply(struct connection *connection, struct pending_request *pending,
                        const struct result *result)
{
    const struct command *command = command_of(pending);
    proto_reply(connection_writer(connection), &pending->context, command->key, command->key_size,
                result);
    if (!result) {
        answer_observe_fixed(connection, &pending->context);
        return;
    }
    prefix_count_answer(connection->worker, command, result->status);
    bool unusual = answer_unusual(&pending->context, result);
    if (answer_count(connection->worker, command->value_size + result->value_size) || unusual)
        answer_observe(connection, &pending->context, command, result);
    if (unusual || request_age_us(pending) >= connection->worker->config->slow_us)
        request_log_answer(pending, result);
    if (result->value_size >= BLOB_MIN_BYTES)
        charge_output(pending);
    if (stores(command) && result->status == STATUS_OK)
        counter_add(&connection->worker->counters.total_items, 1);
}

static void note_returned(struct pending_request *pending, const struct result *result)
{
    struct connection *connection = pending->connection;
    charge_finish(pending, result);
    connection->submitted--;
    connection->worker->submitted--;
    if (!connection->resume.queue)
        loop_after_turn(connection->worker->loop, &connection->resume);
}

static void collect_result(struct pending_request *pending)
{
    note_returned(pending, &pending->result);
    if (pending->result.value_size < BLOB_MIN_BYTES)
        charge_buffer(pending, sizeof *pending + pending->result.value_size);
    bool dropped = pending->retention == RETENTION_DROPPED;
    pending->state = dropped ? PENDING_DROPPED : PENDING_DONE;
    pending->connection->dropped += dropped;
}

static void on_complete(struct submission *submission, const struct result *result)
{
    struct pending_request *pending = CONTAINER_OF(submission, struct pending_request, submission);
    struct connection *connection = pending->connection;
    struct client_worker *worker = connection->worker;
    pending->times.finished_us = worker->config->turns->now.steady_us;
    if (!pending->exclusive) {
        bool read = fetches(command_of(pending));
        histogram_record(read ? &worker->recent.reads : &worker->recent.writes,
                         pending->times.finished_us - pending->arrived_us, 1);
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
    } else if (pending == connection->head && !pending->exclusive &&
               pending->retention != RETENTION_DROPPED && !output_full(&connection->output) &&
               charge_result(pending, result->value_size, false)) {
        note_returned(pending, result);
        write_reply(connection, pending, result);
        pipeline_pop(connection);
    } else {
        hold_result(pending, result);
        collect_result(pending);
    }
}

void pipelines_collect(struct client_worker *worker)
{
    for (struct pending_request *pending = atomic_exchange(&worker->finished, NULL); pending;
         pending = pending->next_finished)
        collect_result(pending);
}

/* ---- Starting ---- */

static void submit(struct pending_request *pending)
{
    struct client_worker *worker = pending->connection->worker;
    pending->state = PENDING_SUBMITTED;
    pending->times.started_us = loop_woke_us(worker->loop);
    pending->connection->submitted++;
    worker->submitted++;
    if (!worker->starting.size) {
        loop_in_turn(worker->loop, &worker->submit);
        worker->loop->wants_turn = true;
    }
    buffer_put(&worker->starting, &pending, sizeof pending);
}

static bool logs_in(const struct pending_request *pending)
{
    return pending->kind == PROTO_ADMIN && pending->admin.verb == ADMIN_LOGIN;
}

static void administer(struct connection *connection, struct pending_request *pending)
{
    const struct clients_config *config = connection->worker->config;
    if (pending->admin.verb == ADMIN_DUMP) {
        key_dump_begin(pending);
        submit(pending);
        return;
    }
    if (pending->admin.verb == ADMIN_WATCH) {
        watch_begin(connection, pending);
    } else if (!logs_in(pending)) {
        struct proto_request request = {
            .admin = pending->admin, .context = pending->context, .kind = PROTO_ADMIN};
        config->administer(config->context, connection_writer(connection), &request,
                           &connection->access);
    }
    pipeline_pop(connection);
}

static bool same_key(const struct command *first, const struct command *second)
{
    return first->key_size == second->key_size && !memcmp(first->key, second->key, first->key_size);
}

static bool may_write(const struct command *command)
{
    return !only_reads(command) || (command->options & OPTION_CREATE);
}

/* A pinned value is kept whatever its size, so not if it may be large and find no room. */
static bool may_pin(const struct connection *connection, const struct pending_request *read)
{
    const struct budget *budget = connection->worker->config->budget;
    return connection->pinned < PIPELINE_PINNED_MAX && !read->work_bytes &&
           !budget_overdrawn(budget, BUDGET_LARGE);
}

/* Makes sure that no earlier read of a write's key is dropped. False if the write must wait. */
static bool pin_earlier_reads(struct connection *connection, struct pending_request *write)
{
    const struct command *command = command_of(write);
    if (!connection->reads || write->kind != PROTO_COMMAND || !may_write(command))
        return true;
    for (struct pending_request *read = connection->head; read != write; read = read->next) {
        if (read->state != PENDING_SUBMITTED || read->retention == RETENTION_PINNED ||
            !only_reads(command_of(read)) || !same_key(command_of(read), command))
            continue;
        uint8_t open = RETENTION_OPEN;
        if (!may_pin(connection, read) ||
            !atomic_compare_exchange_strong(&read->retention, &open, RETENTION_PINNED))
            return false;
        connection->pinned++;
    }
    return true;
}

/* A connection's first request waits only for the budget, so every connection makes progress. */
static bool may_start(struct connection *connection, struct pending_request *pending)
{
    const struct client_worker *worker = connection->worker;
    if (pending == connection->head)
        return true;
    return !pending->exclusive && !connection->head->exclusive && !connection->dropped &&
           connection->charge_bytes <
               (connection->output.lean ? PIPELINE_LEAN_BYTES : PIPELINE_BYTES) &&
           (connection->charges.read_answered || connection->reads < UNTRIED_READS_MAX) &&
           worker->submitted * worker->config->workers < NODE_REQUESTS_MAX / 2 &&
           pin_earlier_reads(connection, pending);
}

/* False if it has to wait. */
static bool start_request(struct connection *connection, struct pending_request *pending)
{
    if (!may_start(connection, pending) ||
        (pending->kind == PROTO_COMMAND && !charge_start(pending)) ||
        (logs_in(pending) && !identity_log_in(connection, pending)))
        return false;
    connection->waiting = pending->next;
    if (pending->kind == PROTO_COMMAND) {
        connection->reads += only_reads(command_of(pending));
        submit(pending);
    } else if (pending->kind == PROTO_ADMIN) {
        administer(connection, pending);
    } else {
        pending->state = PENDING_DONE;
        pending->result.value_size = 0;
    }
    return true;
}

/* Only of a read that is done, and that no write of its key has followed. */
static void drop_result(struct pending_request *read)
{
    read->won |= (read->result.marks & RESULT_WON) != 0;
    release_result(read);
    charge_release(read);
    read->state = PENDING_DROPPED;
    read->connection->dropped++;
}

/* So that a connection that queues for the budget holds as little of it as can be. */
static void drop_large_results(struct connection *connection)
{
    struct pending_request *pending, *after_writes = connection->head;
    for (pending = connection->head; pending != connection->waiting; pending = pending->next)
        if (pending->kind == PROTO_COMMAND && may_write(command_of(pending)))
            after_writes = pending->next;
    for (pending = after_writes; pending != connection->waiting; pending = pending->next)
        if (pending->value_bytes)
            drop_result(pending);
}

/*
 * Runs the dropped read at the head again. To keep program order, later reads of its key must then
 * run again too. No write of that key has started since, or the read would have been pinned.
 * False if it has to wait for the budget.
 */
static bool repeat_read(struct connection *connection, struct pending_request *head)
{
    if (!charge_repeat(head, false)) {
        drop_large_results(connection);
        if (!charge_repeat(head, true))
            return false;
    }
    connection->dropped--;
    for (struct pending_request *later = head->next; later != connection->waiting;
         later = later->next)
        if (later->kind == PROTO_COMMAND && later->state == PENDING_DONE &&
            same_key(command_of(later), command_of(head)))
            drop_result(later);
    counter_add(&connection->worker->counters.repeated_reads, 1);
    head->repeated = true;
    connection->pinned -= atomic_exchange(&head->retention, RETENTION_OPEN) == RETENTION_PINNED;
    submit(head);
    return true;
}

static void answer_head(struct connection *connection, struct pending_request *head)
{
    bool again = false;
    if (head->kind == PROTO_ADMIN)
        again = key_dump_continue(head, &head->result);
    else
        write_reply(connection, head, head->kind == PROTO_COMMAND ? &head->result : NULL);
    release_result(head);
    if (again)
        submit(head);
    else
        pipeline_pop(connection);
}

void pipeline_advance(struct connection *connection)
{
    struct pending_request *head;
    bool moved = true;
    while (moved && (head = connection->head) && !output_full(&connection->output)) {
        if (head->state == PENDING_DONE)
            answer_head(connection, head);
        else if (head->state == PENDING_DROPPED && !connection->submitted)
            moved = repeat_read(connection, head);
        else
            moved = connection->waiting && !head->repeated &&
                    start_request(connection, connection->waiting);
    }
}

void pipeline_clear(struct connection *connection)
{
    while (connection->head) {
        if (connection->head->state == PENDING_DONE)
            release_result(connection->head);
        pipeline_pop(connection);
    }
    connection->waiting = NULL;
}

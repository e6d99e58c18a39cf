/*
 * What a connection owes the node's budget. Values of BLOB_MIN_BYTES and more are reserved one by
 * one, and a reservation goes with its value: from the upload to its request, or from a read to the
 * output. All that is smaller is counted in bulk, as buffers.
 *
 * A connection queues for the budget only with its first unanswered request, and so with nothing
 * in the node. Later requests take what is free, or wait until they are the first. Connections
 * are therefore served in rotation while the budget is short.
 *
 * Nobody knows the size of a value before it is read. A request is charged what its connection's
 * earlier ones met, and the charge is corrected when the result comes.
 */
#include <sys/param.h>

#include "base/check.h"
#include "client/worker.h"

/* Buffers up to this size are not charged, so most connections never touch the budget. */
#define FREE_BUFFER_BYTES (8u << 10)
/* A small value may be this much larger than expected, however short the budget is. */
#define ESTIMATE_SLACK_BYTES 1024
/* For a request with nothing to go by. */
#define GUESS_BYTES (512u << 10)
/* These bound the rewrites that a connection runs at once, should its rows suddenly be large. */
#define REWRITE_MIN_BYTES (PIPELINE_BYTES / 128)
#define FETCHING_REWRITE_MIN_BYTES (PIPELINE_BYTES / 32)

static struct budget *budget_of(const struct connection *connection)
{
    return connection->worker->config->budget;
}

static void give_value(const struct connection *connection, uint32_t *bytes)
{
    if (*bytes)
        budget_give(budget_of(connection), budget_share_of_value(*bytes), *bytes);
    *bytes = 0;
}

static void give_work(struct pending_request *pending)
{
    if (pending->work_bytes && !pending->parked)
        budget_give(budget_of(pending->connection), BUDGET_WORK, pending->work_bytes);
    pending->work_bytes = 0;
}

/* ---- Waiting ---- */

/* Adds the values that are neither in the node nor in the output. */
static void count_held(const struct connection *connection, size_t held[BUDGET_SHARES])
{
    uint32_t upload_bytes = connection->charges.upload_bytes;
    held[budget_share_of_value(upload_bytes)] += upload_bytes;
    for (const struct pending_request *pending = connection->head; pending; pending = pending->next)
        if (pending->state != PENDING_SUBMITTED)
            held[budget_share_of_value(pending->value_bytes)] += pending->value_bytes;
}

static void wake(struct budget_claim *claim)
{
    event_active(CONTAINER_OF(claim, struct charges, claim)->granted, 0, 0);
}

/* With `first`, a failure queues the connection, which is resumed and must then ask the same. */
static bool take(struct connection *connection, enum budget_share share, size_t bytes, bool first)
{
    struct charges *charges = &connection->charges;
    if (charges->queued) {
        if (!first || !charges->claim.granted)
            return false;
        CHECK(charges->claim.share == share && charges->claim.bytes == bytes);
        charges->queued = false;
        connection->waited.budget +=
            (uint32_t)(loop_woke_us(connection->worker->loop) - charges->queued_us);
        return true;
    }
    if (budget_try(budget_of(connection), share, bytes))
        return true;
    if (!first)
        return false;
    if (!charges->granted)
        charges->granted = loop_event(connection->worker->loop, connection_on_grant, connection);
    charges->claim.share = share;
    charges->claim.bytes = bytes;
    charges->claim.wake = wake;
    memset(charges->claim.held, 0, sizeof charges->claim.held);
    count_held(connection, charges->claim.held);
    charges->queued = true;
    charges->queued_us = loop_woke_us(connection->worker->loop);
    budget_wait(budget_of(connection), &charges->claim);
    return false;
}

bool charge_blocks_others(const struct connection *connection)
{
    const struct charges *charges = &connection->charges;
    size_t held[BUDGET_SHARES];
    memcpy(held, charges->output_bytes, sizeof held);
    count_held(connection, held);
    if (charges->queued && charges->claim.granted)
        held[charges->claim.share] += charges->claim.bytes;
    for (int share = 0; share < BUDGET_SHARES; share++) {
        if (held[share] && budget_awaited(budget_of(connection), share)) {
            /* Claims queued with this one may stall too: do not make a new client wait for each. */
            budget_promote_latest(budget_of(connection), share);
            return true;
        }
    }
    return false;
}

/* ---- Uploads ---- */

bool charge_upload(struct proto_parser *parser, size_t size)
{
    struct connection *connection = CONTAINER_OF(parser, struct connection, parser);
    struct charges *charges = &connection->charges;
    if (!charges->upload_asked_us)
        charges->upload_asked_us = loop_woke_us(connection->worker->loop);
    if (!charges->upload_bytes &&
        take(connection, budget_share_of_value(size), size, !connection->head)) {
        charges->upload_bytes = (uint32_t)size;
        charges->upload_admitted_us = loop_woke_us(connection->worker->loop);
    }
    charges->upload_refused = !charges->upload_bytes;
    return charges->upload_bytes;
}

void charge_resume_upload(struct connection *connection, size_t size)
{
    if (size < BLOB_MIN_BYTES)
        return;
    budget_force(budget_of(connection), budget_share_of_value(size), size);
    connection->charges.upload_bytes = (uint32_t)size;
    connection->charges.upload_asked_us = connection->charges.upload_admitted_us =
        loop_woke_us(connection->worker->loop);
}

void charge_end_upload(struct connection *connection)
{
    give_value(connection, &connection->charges.upload_bytes);
    connection->charges.upload_asked_us = 0;
}

/* ---- Requests ---- */

/* Whether the command writes the whole of a row that it does not carry. */
static bool rewrites(const struct command *command)
{
    return command->verb == VERB_APPEND || command->verb == VERB_PREPEND ||
           (fetches(command) && !only_reads(command));
}

static bool shows_value(const struct command *command)
{
    return fetches(command) && !(command->options & OPTION_NO_VALUE);
}

static uint32_t expected(uint32_t learned)
{
    return learned == BYTES_UNKNOWN ? GUESS_BYTES : learned;
}

static bool reserve_value(struct pending_request *pending, uint32_t bytes, bool first)
{
    if (!take(pending->connection, budget_share_of_value(bytes), bytes, first))
        return false;
    pending->value_bytes = bytes;
    return true;
}

bool charge_start(struct pending_request *pending)
{
    struct connection *connection = pending->connection;
    const struct charges *charges = &connection->charges;
    const struct command *command = command_of(pending);
    bool first = pending == connection->head, for_client = shows_value(command);
    uint32_t bytes = 0, least_bytes = 0;
    if (rewrites(command)) {
        bytes = expected(charges->row_bytes);
        if (!first && !charges->rewrite_answered)
            bytes = MAX(bytes, GUESS_BYTES);
        least_bytes = for_client ? FETCHING_REWRITE_MIN_BYTES : REWRITE_MIN_BYTES;
    } else if (fetches(command)) {
        bytes = expected(charges->read_bytes);
        /* A read that may well be small does not queue behind slow clients. */
        for_client = for_client && charges->reads_large;
    }

    if (bytes < BLOB_MIN_BYTES) {
        charge_buffer(pending, pending->buffer_bytes + bytes);
    } else if (for_client) {
        if (!reserve_value(pending, bytes, first))
            return false;
    } else {
        if (!take(connection, BUDGET_WORK, bytes, first))
            return false;
        pending->work_bytes = bytes;
    }
    pending->charge_bytes = MAX(command->value_size + bytes, least_bytes);
    connection->charge_bytes += pending->charge_bytes;
    return true;
}

bool charge_repeat(struct pending_request *head, bool may_queue)
{
    uint32_t bytes = head->result.item_size;
    return bytes < BLOB_MIN_BYTES || reserve_value(head, bytes, may_queue);
}

bool charge_result(struct pending_request *pending, uint32_t size, bool forced)
{
    struct budget *budget = budget_of(pending->connection);
    if (size < BLOB_MIN_BYTES) {
        if (!command_of(pending)->blob)
            give_value(pending->connection, &pending->value_bytes);
        return size <= pending->charge_bytes + ESTIMATE_SLACK_BYTES ||
               !budget_overdrawn(budget, BUDGET_BUFFERS);
    }
    enum budget_share share = budget_share_of_value(size);
    if (budget_share_of_value(pending->value_bytes) != share)
        give_value(pending->connection, &pending->value_bytes);
    if (size < pending->value_bytes)
        budget_give(budget, share, pending->value_bytes - size);
    else if (size > pending->value_bytes && forced)
        budget_force(budget, share, size - pending->value_bytes);
    else if (size > pending->value_bytes && !budget_try(budget, share, size - pending->value_bytes))
        return false;
    pending->value_bytes = size;
    return true;
}

/* Rises at once, and falls slowly. */
static void learn(uint32_t *learned, uint32_t size)
{
    *learned = *learned == BYTES_UNKNOWN ? size : MAX(size, *learned - *learned / 16);
}

void charge_finish(struct pending_request *pending, const struct result *result)
{
    struct charges *charges = &pending->connection->charges;
    const struct command *command = command_of(pending);
    give_work(pending);
    if (rewrites(command)) {
        learn(&charges->row_bytes, result->item_size);
        charges->rewrite_answered = true;
    } else if (fetches(command)) {
        learn(&charges->read_bytes, result->item_size);
        charges->reads_large = result->item_size >= BLOB_MIN_BYTES;
        charges->read_answered = true;
    }
}

void charge_park(struct submission *submission)
{
    struct pending_request *pending = CONTAINER_OF(submission, struct pending_request, submission);
    /* Its worker may be reading `work_bytes`. */
    if (pending->work_bytes && !pending->parked)
        budget_give(budget_of(pending->connection), BUDGET_WORK, pending->work_bytes);
    pending->parked = true;
    give_value(pending->connection, &pending->value_bytes);
}

void charge_release(struct pending_request *pending)
{
    give_work(pending);
    give_value(pending->connection, &pending->value_bytes);
}

/* ---- Output and buffers ---- */

void charge_output(struct pending_request *pending)
{
    uint32_t bytes = pending->value_bytes;
    pending->connection->charges.output_bytes[budget_share_of_value(bytes)] += bytes;
    pending->value_bytes = 0;
}

bool charge_large_reply(struct connection *connection, uint32_t size)
{
    enum budget_share share = budget_share_of_value(size);
    if (!take(connection, share, size, false))
        return false;
    connection->charges.output_bytes[share] += size;
    return true;
}

void charge_release_output(struct connection *connection)
{
    size_t *bytes = connection->charges.output_bytes;
    for (int share = 0; share < BUDGET_SHARES; share++) {
        if (bytes[share])
            budget_give(budget_of(connection), share, bytes[share]);
        bytes[share] = 0;
    }
}

static void set_buffers(struct connection *connection, size_t bytes)
{
    size_t *charged = &connection->charges.charged_buffer_bytes;
    if (bytes > *charged)
        budget_force(budget_of(connection), BUDGET_BUFFERS, bytes - *charged);
    else if (bytes < *charged)
        budget_give(budget_of(connection), BUDGET_BUFFERS, *charged - bytes);
    *charged = bytes;
}

void charge_update(struct connection *connection)
{
    const struct charges *charges = &connection->charges;
    struct output *output = &connection->output;
    size_t values = charges->output_bytes[BUDGET_MEDIUM] + charges->output_bytes[BUDGET_LARGE];
    if (values && output_empty(output))
        charge_release_output(connection);
    size_t bytes = connection->input.capacity + charges->buffer_bytes;
    if (!connection->watcher)
        bytes += MAX(output->writer.bytes.size, values) - values;
    set_buffers(connection, MAX(bytes, FREE_BUFFER_BYTES) - FREE_BUFFER_BYTES);
    /* An output that is full must stay so until it has left, which is what resumes its requests. */
    output->lean = budget_overdrawn(budget_of(connection), BUDGET_BUFFERS) ||
                   (output->lean && !output_empty(output));
}

void charges_close(struct connection *connection)
{
    struct charges *charges = &connection->charges;
    if (charges->queued)
        budget_cancel(budget_of(connection), &charges->claim);
    if (charges->granted)
        event_free(charges->granted);
    charge_end_upload(connection);
    charge_release_output(connection);
    set_buffers(connection, 0);
}

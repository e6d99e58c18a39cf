#include "client/request_log.h"

#include <inttypes.h>
#include <sys/param.h>

#include "client/worker.h"
#include "front/front.h"
#include "log/log.h"
#include "proto/admin.h"

/* Where a request's time went. The node's come first, as in enum request_wait. */
enum request_phase {
    PHASE_TURN = WAIT_KINDS,
    PHASE_BUDGET,
    PHASE_CLIENT,
    PHASE_ORIGIN,
    PHASE_OTHER,
    REQUEST_PHASES,
};

static const char *const phase_names[REQUEST_PHASES] = {
    [WAIT_ORDER] = "pipeline", [WAIT_PRIMARY] = "primary", [WAIT_PEERS] = "peers",
    [WAIT_DISK] = "disk",      [PHASE_TURN] = "turn",      [PHASE_BUDGET] = "budget",
    [PHASE_CLIENT] = "client", [PHASE_ORIGIN] = "origin",  [PHASE_OTHER] = "other"};

struct timed_request {
    const struct connection *connection;
    const struct command *command; /* NULL if it was refused as it was parsed */
    const char *error;             /* NULL if there was none */
    uint32_t value_bytes;
    uint64_t peer, total_us, us[REQUEST_PHASES];
};

/* ---- Wording ---- */

static void put_phases(struct buffer *out, const struct timed_request *request)
{
    uint64_t left_us[REQUEST_PHASES];
    memcpy(left_us, request->us, sizeof left_us);
    unsigned shown = 0;
    for (;; shown++) {
        size_t most = 0;
        for (size_t i = 1; i < REQUEST_PHASES; i++)
            most = left_us[i] > left_us[most] ? i : most;
        if (left_us[most] < MILLISECOND_US)
            break;
        buffer_printf(out, "%s%s %" PRIu64, shown ? ", " : " (", phase_names[most],
                      left_us[most] / MILLISECOND_US);
        if (most == WAIT_PEERS && request->peer)
            buffer_printf(out, " at node " RING_ID_FORMAT, request->peer);
        left_us[most] = 0;
    }
    buffer_printf(out, "%s", shown ? ")" : "");
}

/* The key comes last, so that a line that is cut off loses nothing else. */
static void put_request(struct buffer *out, const struct timed_request *request)
{
    const struct command *command = request->command;
    if (command) {
        buffer_printf(out, "%s took %" PRIu64 " ms", admin_command_name(command),
                      request->total_us / MILLISECOND_US);
        put_phases(out, request);
    }
    if (request->error)
        buffer_printf(out, "%s%s", command ? " and got " : "got ", request->error);
    char address[ADDRESS_TEXT_BYTES];
    identity_address_text(request->connection, address);
    buffer_printf(out, "; client %s", address);
    if (request->connection->user) {
        buffer_printf(out, ", user ");
        log_put_quoted(out, request->connection->user, strlen(request->connection->user));
    }
    if (request->value_bytes)
        buffer_printf(out, ", %" PRIu32 " bytes", request->value_bytes);
    if (command && command->key_size) {
        buffer_printf(out, ", %s ", command->verb == VERB_FLUSH ? "prefix" : "key");
        log_put_quoted(out, command->key, command->key_size);
    }
}

/* ---- On each worker ---- */

static void note(struct connection *connection, const struct timed_request *request)
{
    struct client_worker *worker = connection->worker;
    uint64_t slow_us = worker->config->slow_us;
    bool slow = request->total_us >= slow_us;
    if (slow) {
        counter_add(&worker->counters.slow_requests, 1);
        counter_add(&connection->counters.slow_requests, 1);
    }
    enum request_log_kind kind = LOGGED_SLOW;
    if (request->error && strncmp(request->error, "SERVER_ERROR", strlen("SERVER_ERROR")) == 0)
        kind = LOGGED_FAILED;
    else if (request->error && log_verbosity())
        kind = LOGGED_REFUSED;
    if (slow_us == REQUEST_LOG_OFF || (kind == LOGGED_SLOW && !slow))
        return;

    /* The one that held a pipeline up says more than those behind it. */
    uint64_t rank_us = request->total_us - request->us[WAIT_ORDER];
    struct worst_request *worst = &worker->request_log.worst[kind];
    pthread_mutex_lock(&worker->request_log.mutex);
    if (!worst->count++ || rank_us > worst->rank_us) {
        worst->rank_us = rank_us;
        worst->text.size = 0;
        put_request(&worst->text, request);
    }
    pthread_mutex_unlock(&worker->request_log.mutex);
}

/* Gives a phase up to `us` of the time that is `left`. */
static void spend(struct timed_request *request, size_t phase, uint64_t us, uint64_t *left_us)
{
    us = MIN(us, *left_us);
    request->us[phase] += us;
    *left_us -= us;
}

/* Some of these times are read once for many requests, so their order may be slightly off. */
static uint64_t between_us(uint64_t from_us, uint64_t until_us)
{
    return until_us - MIN(from_us, until_us);
}

static void spend_in_node(struct timed_request *request, const struct pending_request *pending,
                          uint64_t *left_us)
{
    const struct request_times *times = &pending->times;
    const struct request_waits *waits = &pending->submission.request.waits;
    uint64_t node_us = MIN(between_us(times->entered_us, times->finished_us), *left_us);
    *left_us -= node_us;
    spend(request, PHASE_TURN, between_us(times->started_us, times->entered_us), left_us);
    for (size_t i = 0; i < WAIT_KINDS; i++)
        spend(request, i, waits->us[i], &node_us);
    request->peer = waits->peer;

    /* But for a flush, more than a step is left only if the front had it, or turns were late. */
    const struct front *front = pending->connection->worker->config->front;
    size_t rest = front && front_covers(front, request->command) ? PHASE_ORIGIN : PHASE_TURN;
    if (node_us <= REQUEST_WAIT_STEP_MAX_US || request->command->verb == VERB_FLUSH)
        rest = PHASE_OTHER;
    request->us[rest] += node_us;
}

void request_log_answer(const struct pending_request *pending, const struct result *result)
{
    struct connection *connection = pending->connection;
    const struct command *command = &pending->submission.request.command;
    struct timed_request request = {.connection = connection,
                                    .command = command,
                                    .error = admin_error_line(&pending->context, result),
                                    .value_bytes = command->value_size + result->value_size,
                                    .total_us = request_age_us(pending)};
    uint64_t left_us = request.total_us;
    spend_in_node(&request, pending, &left_us);
    struct waited_us before = pending->times.waited, now = connection->waited;
    spend(&request, PHASE_BUDGET, (uint32_t)(now.budget - before.budget), &left_us);
    spend(&request, PHASE_CLIENT, (uint32_t)(now.client - before.client), &left_us);
    spend(&request, WAIT_ORDER, left_us, &left_us);
    note(connection, &request);
}

void request_log_fixed(struct connection *connection, const char *error)
{
    note(connection, &(struct timed_request){.connection = connection, .error = error});
}

void request_log_local(struct connection *connection, const struct command *command, uint64_t us)
{
    note(connection,
         &(struct timed_request){
             .connection = connection, .command = command, .total_us = us, .us[PHASE_TURN] = us});
}

/* ---- On the first ---- */

static struct worst_request take_worst(struct client_worker *const *workers, unsigned count,
                                       enum request_log_kind kind)
{
    struct worst_request worst = {0};
    uint64_t total = 0;
    for (unsigned i = 0; i < count; i++) {
        struct request_log *log = &workers[i]->request_log;
        pthread_mutex_lock(&log->mutex);
        struct worst_request own = log->worst[kind];
        log->worst[kind] = (struct worst_request){0};
        pthread_mutex_unlock(&log->mutex);
        total += own.count;
        if (own.count && own.rank_us >= worst.rank_us) {
            buffer_free(&worst.text);
            worst = own;
        } else {
            buffer_free(&own.text);
        }
    }
    worst.count = total;
    return worst;
}

static void write_line(enum request_log_kind kind, const struct worst_request *worst)
{
    static const char *const names[] = {"slow", "failed", "refused"};
    enum log_level level = kind == LOGGED_FAILED ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO;
    const char *text = (const char *)worst->text.bytes;
    if (worst->count == 1)
        log_line(level, "%s request: %s", names[kind], text);
    else
        log_line(level, "%s request (slowest of %" PRIu64 "): %s", names[kind], worst->count, text);
}

void request_log_write(struct client_worker *const *workers, unsigned count,
                       struct request_log_pace *pace)
{
    struct request_log_pace unpaced = {0};
    for (size_t kind = 0; kind < LOGGED_KINDS; kind++) {
        unsigned *owed_s = &(pace ? pace : &unpaced)->owed_s[kind];
        *owed_s -= *owed_s > 0;
        if (*owed_s > (REQUEST_LOG_BURST_LINES - 1) * (REQUEST_LOG_PERIOD_S - 1))
            continue;
        struct worst_request worst = take_worst(workers, count, kind);
        if (worst.count) {
            write_line(kind, &worst);
            *owed_s += REQUEST_LOG_PERIOD_S;
        }
        buffer_free(&worst.text);
    }
}

void request_log_destroy(struct request_log *log)
{
    for (size_t kind = 0; kind < LOGGED_KINDS; kind++)
        buffer_free(&log->worst[kind].text);
    pthread_mutex_destroy(&log->mutex);
}

/*
 * memcached's `watch`. A worker collects events in a buffer of its own, and once in an iteration
 * words them for each watcher that may see them and has room. The watcher's own worker sends those
 * lines. Nobody waits for a watcher, and its buffers are no part of the budget.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "client/worker.h"
#include "proto/admin.h"
#include "proto/watch.h"

/* A worker publishes its events early when they take this much. */
#define EVENTS_MAX_BYTES (32u << 10)

/* All under the watchers' mutex, and so is the connection's `access`. */
struct watcher {
    LIST_ENTRY(watcher) in_all;
    struct client_access *access;
    struct event *wake;
    unsigned kinds;
    struct buffer lines;
    /* Each numbers its own lines, or the gaps would tell of keys that it may not see. */
    uint64_t serial;
    uint64_t skipped; /* behind `lines` */
};

/* ---- Events ---- */

static size_t record_bytes(const struct watch_event *event)
{
    return sizeof *event + roundup(event->subject_size, alignof(struct watch_event));
}

static bool may_see(const struct watcher *watcher, const struct watch_event *event,
                    const uint8_t *subject)
{
    return (watcher->kinds & event->kind) &&
           (!watcher->access->user ||
            (event->kind != WATCH_CONNECTIONS &&
             access_to_key(watcher->access, subject, event->subject_size) == ACCESS_ADMIN));
}

static void publish_to(struct client_worker *worker, struct watcher *watcher, uint64_t wall_us)
{
    const struct buffer *events = &worker->watch_events;
    if (watcher->access->version != access_list_version(worker->config->grants))
        access_refresh(watcher->access, worker->config->grants);
    bool was_empty = !watcher->lines.size;
    uint64_t sent = 0, skipped = 0;
    for (size_t at = 0; at < events->size;) {
        const struct watch_event *event = (const void *)(events->bytes + at);
        const uint8_t *subject = (const uint8_t *)(event + 1);
        at += record_bytes(event);
        if (!may_see(watcher, event, subject))
            continue;
        watcher->serial++;
        if (watcher->lines.size >= WATCHER_BUFFER_BYTES - WATCH_LINE_MAX_BYTES) {
            skipped++;
            continue;
        }
        watch_put_line(&watcher->lines, event, subject, wall_us, watcher->serial);
        sent++;
    }
    watcher->skipped += skipped;
    counter_add(&worker->counters.log_watcher_sent, sent);
    counter_add(&worker->counters.log_watcher_skipped, skipped);
    if (was_empty && sent)
        event_active(watcher->wake, 0, 0);
}

void watch_publish(struct deferred *deferred)
{
    struct client_worker *worker = CONTAINER_OF(deferred, struct client_worker, publish);
    uint64_t wall_us = instant_now().wall_us;
    struct watcher *watcher;
    pthread_mutex_lock(&worker->watchers->mutex);
    LIST_FOREACH (watcher, &worker->watchers->all, in_all)
        publish_to(worker, watcher, wall_us);
    pthread_mutex_unlock(&worker->watchers->mutex);
    worker->watch_events.size = 0;
}

static void add_event(struct client_worker *worker, const struct watch_event *event,
                      const void *subject)
{
    struct buffer *events = &worker->watch_events;
    uint8_t *record = buffer_reserve(events, record_bytes(event));
    memcpy(mempcpy(record, event, sizeof *event), subject, event->subject_size);
    events->size += record_bytes(event);
    if (events->size >= EVENTS_MAX_BYTES)
        watch_publish(&worker->publish);
    else
        loop_after_turn(worker->loop, &worker->publish);
}

void watch_answer(const struct connection *connection, const struct proto_context *context,
                  const struct command *command, const struct result *result)
{
    struct watch_event event = watch_event_of(context, command, result);
    event.descriptor = connection->descriptor;
    if (event.kind & connection->worker->watched)
        add_event(connection->worker, &event, command->key);
}

void watch_connection(const struct connection *connection, const char *close_reason)
{
    if (!(connection->worker->watchers->kinds & WATCH_CONNECTIONS))
        return;
    struct address address;
    bool tcp = identity_address(connection, &address);
    add_event(connection->worker,
              &(struct watch_event){.kind = WATCH_CONNECTIONS,
                                    .command = tcp ? "tcp" : "local",
                                    .status = close_reason,
                                    .descriptor = connection->descriptor,
                                    .port = (uint16_t)address.port,
                                    .subject_size = (uint8_t)strlen(address.host)},
              address.host);
}

static void on_evicted(const struct evicted_item *item)
{
    int64_t ttl_s = item->expires_s - MIN(item->expires_s, item->now_s);
    add_event(this_worker,
              &(struct watch_event){.kind = WATCH_EVICTIONS,
                                    .ttl_s = item->expires_s ? ttl_s : -1,
                                    .value_size = item->value_size,
                                    .idle_s = item->idle_s,
                                    .found = item->fetched,
                                    .subject_size = item->key_size},
              item->key);
}

/* ---- Watchers ---- */

/* With the mutex. */
static void recount(const struct client_worker *worker)
{
    unsigned kinds = 0, count = 0;
    const struct watcher *watcher;
    LIST_FOREACH (watcher, &worker->watchers->all, in_all) {
        kinds |= watcher->kinds;
        count++;
    }
    worker->watchers->kinds = kinds;
    worker->watchers->count = count;
    worker->config->evictions->tell = kinds & WATCH_EVICTIONS ? on_evicted : NULL;
}

static void on_lines(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct connection *connection = context;
    loop_after_turn(connection->worker->loop, &connection->resume);
}

void watch_begin(struct connection *connection, const struct pending_request *request)
{
    struct client_worker *worker = connection->worker;
    /* A later reload may bring the first grant, and then this thread cannot be asked. */
    identity_find_grants(connection);
    /* What came before this command is not for it. */
    watch_publish(&worker->publish);
    pthread_mutex_lock(&worker->watchers->mutex);
    if (worker->watchers->count < WATCHERS_MAX) {
        connection->watcher = must_malloc(sizeof *connection->watcher);
        *connection->watcher =
            (struct watcher){.access = &connection->access,
                             .wake = loop_event(worker->loop, on_lines, connection),
                             .kinds = request->admin.number};
        LIST_INSERT_HEAD(&worker->watchers->all, connection->watcher, in_all);
        recount(worker);
    }
    pthread_mutex_unlock(&worker->watchers->mutex);
    if (!connection->watcher) {
        admin_reply_error(connection_writer(connection), &request->context,
                          "WATCHER_TOO_MANY log watcher limit reached");
        return;
    }
    admin_reply_done(connection_writer(connection), &request->context);
    /* From here on its input is read only to see its end. */
    proto_parser_close(&connection->parser);
}

void watch_take_lines(struct connection *connection)
{
    struct watcher *watcher = connection->watcher;
    struct buffer *output = &connection->output.writer.bytes;
    buffer_free(output);
    pthread_mutex_lock(&connection->worker->watchers->mutex);
    *output = watcher->lines;
    if (watcher->skipped)
        watch_put_skipped(output, watcher->skipped);
    watcher->lines = (struct buffer){0};
    watcher->skipped = 0;
    pthread_mutex_unlock(&connection->worker->watchers->mutex);
}

void watch_end(struct connection *connection)
{
    struct watcher *watcher = connection->watcher;
    if (!watcher)
        return;
    pthread_mutex_lock(&connection->worker->watchers->mutex);
    LIST_REMOVE(watcher, in_all);
    recount(connection->worker);
    pthread_mutex_unlock(&connection->worker->watchers->mutex);
    event_free(watcher->wake);
    buffer_free(&watcher->lines);
    free(watcher);
    connection->watcher = NULL;
}

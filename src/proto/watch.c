#include "proto/watch.h"

#include <inttypes.h>

#include "base/check.h"
#include "base/instant.h"
#include "proto/admin.h"
#include "proto/reply.h"

/* As in memcached, a word stands for the first stream that starts with it. Some are silent here. */
bool watch_add_stream(struct proto_span word, uint32_t *kinds)
{
    static const struct {
        const char *name;
        unsigned kind;
    } streams[] = {{"rawcmds", 0},
                   {"evictions", WATCH_EVICTIONS},
                   {"fetchers", WATCH_FETCHERS},
                   {"mutations", WATCH_MUTATIONS},
                   {"sysevents", 0},
                   {"connevents", WATCH_CONNECTIONS},
                   {"proxyreqs", 0},
                   {"proxyevents", 0},
                   {"proxyuser", 0},
                   {"deletions", WATCH_DELETIONS}};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        if (word.size <= strlen(streams[i].name) &&
            !memcmp(word.bytes, streams[i].name, word.size)) {
            *kinds |= streams[i].kind;
            return true;
        }
    }
    return false;
}

static const char *store_status(const struct command *command, enum status status)
{
    static const char *const names[STATUS_COUNT] = {
        [STATUS_OK] = "stored",           [STATUS_NOT_FOUND] = "not_found",
        [STATUS_EXISTS] = "exists",       [STATUS_NOT_STORED] = "not_stored",
        [STATUS_TOO_LARGE] = "too_large", [STATUS_NO_SPACE] = "no_memory",
        [STATUS_OVER_QUOTA] = "no_memory"};
    if (command->options & OPTION_TOO_LARGE)
        status = STATUS_TOO_LARGE;
    return names[status] ? names[status] : "failed";
}

static const char *fetch_status(enum status status)
{
    if (status == STATUS_NOT_FOUND)
        return "not_found";
    return status <= STATUS_NOT_NUMERIC ? "found" : "failed";
}

struct watch_event watch_event_of(const struct proto_context *context,
                                  const struct command *command, const struct result *result)
{
    struct watch_event event = {.subject_size = command->key_size,
                                .value_size = result->item_size,
                                .found = result->status == STATUS_OK};
    if ((command->verb >= VERB_SET && command->verb <= VERB_PREPEND) ||
        command->verb == VERB_VERSIONS_SET || command->options & OPTION_TOO_LARGE) {
        event.kind = WATCH_MUTATIONS;
        event.command = admin_command_name(command);
        event.status = store_status(command, result->status);
        if (!event.found || (command->verb != VERB_APPEND && command->verb != VERB_PREPEND))
            event.value_size = command->value_size;
        event.ttl_s = command->exptime;
    } else if (command->verb == VERB_DELETE) {
        event.kind = event.found ? WATCH_DELETIONS : 0;
        event.command = context->traits & TRAIT_META ? "md" : "delete";
    } else if (command->verb != VERB_FLUSH) {
        event.kind = WATCH_FETCHERS;
        event.status = fetch_status(result->status);
    }
    return event;
}

static uint8_t *put_text(uint8_t *next, const char *text)
{
    return put_bytes(next, text, strlen(text));
}

/* With all six digits of the fraction, so that it also reads as a decimal number. */
static uint8_t *put_time(uint8_t *next, uint64_t wall_us)
{
    uint8_t *point = decimal_put(next, wall_us / SECOND_US);
    next = decimal_put(point, SECOND_US + wall_us % SECOND_US);
    *point = '.';
    return next;
}

static uint8_t *put_fetch(uint8_t *next, const struct watch_event *event)
{
    next = put_text(PUT_TEXT(next, " status="), event->status);
    next = decimal_put(PUT_TEXT(next, " clsid="), event->found ? ADMIN_SLAB_CLASS : 0);
    return decimal_put(PUT_TEXT(next, " cfd="), (unsigned)event->descriptor);
}

static uint8_t *put_store(uint8_t *next, const struct watch_event *event, uint64_t wall_us)
{
    int64_t ttl_s = event->ttl_s;
    if (ttl_s > EXPTIME_RELATIVE_MAX_S)
        ttl_s -= (int64_t)(wall_us / SECOND_US);
    next = put_text(PUT_TEXT(next, " status="), event->status);
    next = put_text(PUT_TEXT(next, " cmd="), event->command);
    next = decimal_put(PUT_TEXT(next, " ttl="), ttl_s > 0 ? (uint64_t)ttl_s : 0);
    next = decimal_put(PUT_TEXT(next, " clsid="), ADMIN_SLAB_CLASS);
    return decimal_put(PUT_TEXT(next, " cfd="), (unsigned)event->descriptor);
}

static uint8_t *put_deletion(uint8_t *next, const struct watch_event *event)
{
    next = put_text(PUT_TEXT(next, " cmd="), event->command);
    return decimal_put(PUT_TEXT(next, " clsid="), ADMIN_SLAB_CLASS);
}

static uint8_t *put_eviction(uint8_t *next, const struct watch_event *event)
{
    next = PUT_TEXT(put_text(PUT_TEXT(next, " fetch="), event->found ? "yes" : "no"), " ttl=");
    next = event->ttl_s < 0 ? PUT_TEXT(next, "-1") : decimal_put(next, (uint64_t)event->ttl_s);
    next = decimal_put(PUT_TEXT(next, " la="), event->idle_s);
    return decimal_put(PUT_TEXT(next, " clsid="), ADMIN_SLAB_CLASS);
}

static uint8_t *put_item(uint8_t *next, const struct watch_event *event, const uint8_t *key,
                         uint64_t wall_us)
{
    static const char *const types[] = {[WATCH_FETCHERS] = "item_get",
                                        [WATCH_MUTATIONS] = "item_store",
                                        [WATCH_DELETIONS] = "deleted",
                                        [WATCH_EVICTIONS] = "eviction"};
    next = put_uri(PUT_TEXT(put_text(next, types[event->kind]), " key="), key, event->subject_size);
    if (event->kind == WATCH_FETCHERS)
        next = put_fetch(next, event);
    else if (event->kind == WATCH_MUTATIONS)
        next = put_store(next, event, wall_us);
    else if (event->kind == WATCH_DELETIONS)
        next = put_deletion(next, event);
    else
        next = put_eviction(next, event);
    return decimal_put(PUT_TEXT(next, " size="), event->value_size);
}

static uint8_t *put_connection(uint8_t *next, const struct watch_event *event, const uint8_t *host)
{
    next = put_text(next, event->status ? "conn_close" : "conn_new");
    next = put_bytes(PUT_TEXT(next, " rip="), host, event->subject_size);
    next = decimal_put(PUT_TEXT(next, " rport="), event->port);
    next = put_text(PUT_TEXT(next, " transport="), event->command);
    if (event->status)
        next = put_text(PUT_TEXT(next, " reason="), event->status);
    return decimal_put(PUT_TEXT(next, " cfd="), (unsigned)event->descriptor);
}

void watch_put_line(struct buffer *out, const struct watch_event *event, const uint8_t *subject,
                    uint64_t wall_us, uint64_t serial)
{
    uint8_t *next = buffer_reserve(out, WATCH_LINE_MAX_BYTES);
    next = decimal_put(PUT_TEXT(put_time(PUT_TEXT(next, "ts="), wall_us), " gid="), serial);
    next = PUT_TEXT(next, " type=");
    next = event->kind == WATCH_CONNECTIONS ? put_connection(next, event, subject)
                                            : put_item(next, event, subject, wall_us);
    out->size = (size_t)(PUT_TEXT(next, "\n") - out->bytes);
}

void watch_put_skipped(struct buffer *out, uint64_t lines)
{
    buffer_printf(out, "skipped=%" PRIu64 "\n", lines);
}

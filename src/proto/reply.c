/* Counts each reply, words the fixed ones, and hands the rest to their dialect. */
#include "proto/reply.h"

#include <stdatomic.h>

#include "proto/admin.h"

#define MESSAGE_ROW(name, line, status, body) {line, body, BINARY_##status},

static const struct {
    const char *line;
    const char *body;
    enum binary_status status;
} messages[] = {MESSAGES(MESSAGE_ROW)};

const char *admin_status_line(enum status status)
{
    return messages[status].line;
}

const char *admin_error_line(const struct proto_context *context, const struct result *result)
{
    const char *line =
        messages[context->message || !result ? context->message : result->status].line;
    return strstr(line, "ERROR") ? line : NULL;
}

/* There is one writer, so no locked instruction is needed. */
static inline void add_one(_Atomic uint64_t *counter)
{
    uint64_t count = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, count + 1, memory_order_relaxed);
}

/* A failure is neither a hit nor a miss. */
static inline void count_lookup(enum status status, _Atomic uint64_t *hits,
                                _Atomic uint64_t *misses)
{
    if (status == STATUS_OK)
        add_one(hits);
    else if (status == STATUS_NOT_FOUND)
        add_one(misses);
}

/* What a client brings on itself, such as by exceeding a quota, is no server error. */
static void count_failure(struct proto_counters *counters, enum status status)
{
    if (status <= STATUS_OVERLOADED || status == STATUS_ORIGIN_FAILED)
        add_one(&counters->server_errors);
    if (status == STATUS_NO_SPACE)
        add_one(&counters->space_failed);
    if (status_lacks_space(status))
        add_one(&counters->store_no_memory);
    if (status == STATUS_ORIGIN_FAILED)
        add_one(&counters->origin_failed);
}

static void count_result(struct proto_counters *counters, enum form form, enum status status)
{
    add_one(&counters->requests);
    if (status >= STATUS_NO_SPACE)
        count_failure(counters, status);
    switch (form) {
    case FORM_GET:
    case FORM_VERSIONS:
        add_one(&counters->cmd_get);
        count_lookup(status, &counters->get_hits, &counters->get_misses);
        break;
    case FORM_GET_AND_TOUCH:
    case FORM_TOUCH:
        add_one(&counters->cmd_touch);
        count_lookup(status, &counters->touch_hits, &counters->touch_misses);
        break;
    case FORM_CAS:
        add_one(&counters->cmd_set);
        count_lookup(status, &counters->cas_hits, &counters->cas_misses);
        if (status == STATUS_EXISTS)
            add_one(&counters->cas_badval);
        break;
    case FORM_DELETE:
        count_lookup(status, &counters->delete_hits, &counters->delete_misses);
        break;
    case FORM_INCREMENT:
        count_lookup(status, &counters->incr_hits, &counters->incr_misses);
        break;
    case FORM_DECREMENT:
        count_lookup(status, &counters->decr_hits, &counters->decr_misses);
        break;
    case FORM_FLUSH:
        add_one(&counters->cmd_flush);
        break;
    case FORM_DEBUG:
        add_one(&counters->cmd_meta);
        break;
    default:
        add_one(&counters->cmd_set);
    }
}

static void count_message(struct proto_counters *counters, enum proto_message message)
{
    if (message == MESSAGE_TOO_LARGE)
        add_one(&counters->store_too_large);
    if (message == MESSAGE_NO_FLUSH)
        add_one(&counters->cmd_flush);
    if (message == MESSAGE_LOGGED_IN || message == MESSAGE_LOGIN_FAILED)
        add_one(&counters->auth_cmds);
    if (message == MESSAGE_LOGIN_FAILED)
        add_one(&counters->auth_errors);
}

void reply_line(struct proto_writer *writer, const struct proto_context *context, const char *line)
{
    if ((context->traits & (TRAIT_QUIET | TRAIT_META)) == TRAIT_QUIET)
        return;
    buffer_put(&writer->bytes, line, strlen(line));
    buffer_put(&writer->bytes, "\r\n", 2);
}

void reply_message(struct proto_writer *writer, const struct proto_context *context,
                   enum proto_message message)
{
    count_message(writer->counters, message);
    if (context->traits & TRAIT_BINARY)
        reply_packet(writer, context, messages[message].status, (struct proto_span){0},
                     messages[message].body);
    else
        reply_line(writer, context, messages[message].line);
}

void proto_reply(struct proto_writer *writer, const struct proto_context *context,
                 const uint8_t *key, size_t key_size, const struct result *result)
{
    if (context->form == FORM_KEYS_END) {
        text_reply_keys_end(writer, context);
        return;
    }
    if (context->message) {
        bool gets = context->form == FORM_GET || context->form == FORM_GET_AND_TOUCH;
        if (gets && !(context->traits & (TRAIT_BINARY | TRAIT_META)))
            text_reply_key_failed(writer, context, context->message);
        else
            reply_message(writer, context, context->message);
        return;
    }
    count_result(writer->counters, context->form, result->status);
    struct proto_outcome outcome = {context, key, key_size, result};
    if (context->traits & TRAIT_BINARY)
        binary_reply(writer, &outcome);
    else if (context->traits & TRAIT_META)
        meta_reply(writer, &outcome);
    else
        text_reply(writer, &outcome);
}

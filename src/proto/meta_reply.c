/* Meta replies: a status, the flags that were asked for, and perhaps a value. */
#include <inttypes.h>

#include "proto/admin.h"
#include "proto/base64.h"
#include "proto/reply.h"

#define BIT(echo) (1U << (echo))

/* Which of the flags asked for a reply returns. */
enum {
    ALWAYS = BIT(ECHO_KEY) | BIT(ECHO_OPAQUE),
    OF_STORE = ALWAYS | BIT(ECHO_CAS) | BIT(ECHO_SIZE),
    OF_COUNTER = ALWAYS | BIT(ECHO_CAS) | BIT(ECHO_TTL),
    OF_HIT = OF_STORE | OF_COUNTER | BIT(ECHO_FLAGS) | BIT(ECHO_FETCHED) | BIT(ECHO_IDLE),
};

static uint8_t *put_key(uint8_t *next, const struct proto_outcome *outcome)
{
    if (outcome->context->traits & TRAIT_BASE64)
        return base64_put(next, outcome->key, outcome->key_size);
    return put_bytes(next, outcome->key, outcome->key_size);
}

static uint8_t *put_echo(uint8_t *next, const struct proto_outcome *outcome, enum echo echo)
{
    const struct proto_context *context = outcome->context;
    const struct result *result = outcome->result;
    switch (echo) {
    case ECHO_KEY:
        next = put_key(PUT_TEXT(next, " k"), outcome);
        return context->traits & TRAIT_BASE64 ? PUT_TEXT(next, " b") : next;
    case ECHO_OPAQUE:
        return put_bytes(PUT_TEXT(next, " O"), context->opaque, context->opaque_size);
    case ECHO_CAS:
        return decimal_put(PUT_TEXT(next, " c"), result->cas);
    case ECHO_SIZE:
        return decimal_put(PUT_TEXT(next, " s"), result->item_size);
    case ECHO_TTL:
        return result->ttl_s < 0 ? PUT_TEXT(next, " t-1")
                                 : decimal_put(PUT_TEXT(next, " t"), (uint64_t)result->ttl_s);
    case ECHO_FLAGS:
        return decimal_put(PUT_TEXT(next, " f"), result->flags);
    case ECHO_FETCHED:
        return decimal_put(PUT_TEXT(next, " h"), result->fetched);
    default:
        return decimal_put(PUT_TEXT(next, " l"), result->idle_s);
    }
}

/* The rest of the first line. */
static inline uint8_t *put_flags(uint8_t *next, const struct proto_outcome *outcome,
                                 unsigned returned)
{
    for (uint32_t echoes = outcome->context->echo; echoes; echoes >>= ECHO_BITS) {
        enum echo echo = echoes & ((1U << ECHO_BITS) - 1);
        if (returned & BIT(echo))
            next = put_echo(next, outcome, echo);
    }
    unsigned marks = outcome->result->marks;
    if (marks) {
        next = marks & RESULT_TAKEN ? PUT_TEXT(next, " Z") : next;
        next = marks & RESULT_STALE ? PUT_TEXT(next, " X") : next;
        next = marks & RESULT_WON ? PUT_TEXT(next, " W") : next;
    }
    return PUT_TEXT(next, "\r\n");
}

static void reply_code(struct proto_writer *writer, const struct proto_outcome *outcome,
                       const char *code, unsigned returned)
{
    reply_end(writer, put_flags(put_bytes(reply_begin(writer, NULL), code, 2), outcome, returned));
}

static void reply_value(struct proto_writer *writer, const struct proto_outcome *outcome,
                        const struct result *item, unsigned returned)
{
    uint8_t *next = put_number(PUT_TEXT(reply_begin(writer, item), "VA"), item->value_size);
    next = put_value(writer, put_flags(next, outcome, returned), item);
    reply_end(writer, PUT_TEXT(next, "\r\n"));
}

static void reply_get(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct result *result = outcome->result;
    unsigned traits = outcome->context->traits;
    if (result->status != STATUS_OK) {
        if (!(traits & TRAIT_QUIET))
            reply_code(writer, outcome, "EN", ALWAYS);
    } else if (traits & TRAIT_VALUE && !(result->marks & RESULT_UNCHANGED)) {
        reply_value(writer, outcome, result, OF_HIT);
    } else {
        reply_code(writer, outcome, "HD", OF_HIT);
    }
}

static void reply_debug(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct result *result = outcome->result;
    if (result->status != STATUS_OK) {
        reply_message(writer, outcome->context, MESSAGE_META_END);
        return;
    }
    reply_end(writer, put_key(PUT_TEXT(reply_begin(writer, NULL), "ME "), outcome));
    buffer_printf(&writer->bytes,
                  " exp=%" PRId32 " la=%" PRIu32 " cas=%" PRIu64 " fetch=%s cls=%d size=%zu\r\n",
                  result->ttl_s, result->idle_s, result->cas, result->fetched ? "yes" : "no",
                  ADMIN_SLAB_CLASS, outcome->key_size + result->item_size);
}

static void reply_change(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    static const char *const codes[] = {[STATUS_OK] = "HD",
                                        [STATUS_NOT_FOUND] = "NF",
                                        [STATUS_EXISTS] = "EX",
                                        [STATUS_NOT_STORED] = "NS"};
    const struct proto_context *context = outcome->context;
    enum status status = outcome->result->status;
    if (status == STATUS_OK && context->traits & TRAIT_QUIET)
        return;
    if (context->form == FORM_STORE || context->form == FORM_CAS) {
        reply_code(writer, outcome, codes[status], OF_STORE);
    } else if (context->form == FORM_DELETE || status != STATUS_OK) {
        reply_code(writer, outcome, codes[status], ALWAYS);
    } else if (context->traits & TRAIT_VALUE) {
        uint8_t digits[DECIMAL_MAX_BYTES];
        uint8_t *end = decimal_put(digits, outcome->result->number);
        struct result item = {.value = digits, .value_size = (uint32_t)(end - digits)};
        reply_value(writer, outcome, &item, OF_COUNTER);
    } else {
        reply_code(writer, outcome, codes[status], OF_COUNTER);
    }
}

void meta_reply(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct proto_context *context = outcome->context;
    if (outcome->result->status > STATUS_NOT_STORED)
        reply_message(writer, context, (enum proto_message)outcome->result->status);
    else if (context->form == FORM_GET || context->form == FORM_GET_AND_TOUCH)
        reply_get(writer, outcome);
    else if (context->form == FORM_DEBUG)
        reply_debug(writer, outcome);
    else
        reply_change(writer, outcome);
}

/*
 * Binary replies, big-endian:
 *
 *   magic:1 opcode:1 key_size:2 extras_size:1 unused:1 status:2 body_size:4 opaque:4 cas:8
 *       extras key value
 */
#include "proto/reply.h"

struct binary_header {
    uint64_t cas;
    size_t key_size;
    size_t value_size;
    uint32_t extras_size;
    enum binary_status status;
};

static inline uint8_t *put_u32(uint8_t *next, uint32_t value)
{
    value = htobe32(value);
    return put_bytes(next, &value, sizeof value);
}

static inline uint8_t *put_u64(uint8_t *next, uint64_t value)
{
    return put_u32(put_u32(next, (uint32_t)(value >> 32)), (uint32_t)value);
}

static inline uint8_t *put_header(uint8_t *next, const struct proto_context *context,
                                  struct binary_header header)
{
    next = put_u32(next, (uint32_t)BINARY_REPLY_MAGIC << 24 | (uint32_t)context->opcode << 16 |
                             (uint32_t)header.key_size);
    next = put_u32(next, header.extras_size << 24 | header.status);
    next = put_u32(next, (uint32_t)(header.extras_size + header.key_size + header.value_size));
    return put_u64(put_u32(next, context->echo), header.cas);
}

void reply_packet(struct proto_writer *writer, const struct proto_context *context,
                  enum binary_status status, struct proto_span key, const char *body)
{
    if (status == BINARY_OK && context->traits & TRAIT_QUIET)
        return;
    struct binary_header header = {
        .status = status, .key_size = key.size, .value_size = strlen(body)};
    reply_end(writer, put_header(reply_begin(writer, NULL), context, header));
    buffer_put(&writer->bytes, key.bytes, key.size);
    buffer_put(&writer->bytes, body, header.value_size);
}

static void reply_hit(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct result *result = outcome->result;
    struct binary_header header = {.cas = result->cas,
                                   .extras_size = sizeof result->flags,
                                   .key_size =
                                       outcome->context->traits & TRAIT_KEY ? outcome->key_size : 0,
                                   .value_size = result->value_size};
    uint8_t *next = put_header(reply_begin(writer, result), outcome->context, header);
    next = put_u32(next, result->flags);
    if (header.key_size)
        next = put_bytes(next, outcome->key, header.key_size);
    reply_end(writer, put_value(writer, next, result));
}

static void reply_get(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct proto_context *context = outcome->context;
    enum status status = outcome->result->status;
    if (status == STATUS_OK)
        reply_hit(writer, outcome);
    else if (status != STATUS_NOT_FOUND || !(context->traits & (TRAIT_QUIET | TRAIT_KEY)))
        reply_message(writer, context, (enum proto_message)status);
    else if (!(context->traits & TRAIT_QUIET))
        reply_packet(writer, context, BINARY_NOT_FOUND,
                     (struct proto_span){outcome->key, outcome->key_size}, "");
}

static void reply_changed(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct proto_context *context = outcome->context;
    const struct result *result = outcome->result;
    bool counted = context->form == FORM_INCREMENT || context->form == FORM_DECREMENT;
    bool removed = context->form == FORM_DELETE || context->form == FORM_FLUSH;
    struct binary_header header = {.cas = removed ? 0 : result->cas,
                                   .value_size = counted ? sizeof result->number : 0};
    uint8_t *next = put_header(reply_begin(writer, NULL), context, header);
    reply_end(writer, counted ? put_u64(next, result->number) : next);
}

void binary_reply(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct proto_context *context = outcome->context;
    enum status status = outcome->result->status;
    enum form form = context->form;
    if (form == FORM_GET || form == FORM_GET_AND_TOUCH || form == FORM_TOUCH)
        reply_get(writer, outcome);
    else if (status == STATUS_NOT_STORED && form != FORM_STORE)
        reply_message(writer, context, form == FORM_ADD ? MESSAGE_EXISTS : MESSAGE_NOT_FOUND);
    else if (status != STATUS_OK)
        reply_message(writer, context, (enum proto_message)status);
    else if (!(context->traits & TRAIT_QUIET))
        reply_changed(writer, outcome);
}

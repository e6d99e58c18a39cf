/* Replies to the classic text commands. */
#include "model/versions.h"
#include "proto/base64.h"
#include "proto/reply.h"

static inline void reply_value(struct proto_writer *writer, const struct proto_outcome *outcome,
                               const struct result *item)
{
    uint8_t *next = PUT_TEXT(reply_begin(writer, item), "VALUE ");
    next = put_bytes(next, outcome->key, outcome->key_size);
    next = put_number(next, item->flags);
    next = put_number(next, item->value_size);
    if (outcome->context->traits & TRAIT_CAS)
        next = put_number(next, item->cas);
    next = put_value(writer, PUT_TEXT(next, "\r\n"), item);
    reply_end(writer, PUT_TEXT(next, "\r\n"));
}

void text_reply_keys_end(struct proto_writer *writer, const struct proto_context *context)
{
    enum proto_message failure = context->message ? context->message : writer->failure;
    writer->failure = 0;
    if (failure)
        reply_message(writer, context, failure);
    else
        buffer_put(&writer->bytes, "END\r\n", 5);
}

void text_reply_key_failed(struct proto_writer *writer, const struct proto_context *context,
                           enum proto_message failure)
{
    if (!writer->failure)
        writer->failure = (uint8_t)failure;
    if (context->traits & TRAIT_LAST)
        text_reply_keys_end(writer, &(struct proto_context){.form = FORM_KEYS_END});
}

static void reply_key(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    enum status status = outcome->result->status;
    if (status > STATUS_NOT_FOUND) {
        text_reply_key_failed(writer, outcome->context, (enum proto_message)status);
        return;
    }
    if (status == STATUS_OK)
        reply_value(writer, outcome, outcome->result);
    if (outcome->context->traits & TRAIT_LAST)
        text_reply_keys_end(writer, outcome->context);
}

static void reply_versions(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    struct row row = versions_of_result(outcome->key, outcome->key_size, outcome->result);
    struct versions versions = versions_of(&row);
    for (struct version version; versions_next(&versions, &version);) {
        struct result item = {
            .value = version.value, .value_size = version.value_size, .flags = version.flags};
        reply_value(writer, outcome, &item);
    }

    struct buffer context = {0};
    versions_context(&row, &context);
    uint8_t *next =
        buffer_reserve(&writer->bytes, REPLY_HEAD_MAX_BYTES + BASE64_BYTES(context.size));
    next = base64_put(PUT_TEXT(next, "CONTEXT "), context.bytes, context.size);
    reply_end(writer, PUT_TEXT(next, "\r\nEND\r\n"));
    buffer_free(&context);
}

static uint8_t *put_success(uint8_t *next, const struct proto_outcome *outcome)
{
    switch (outcome->context->form) {
    case FORM_DELETE:
        return PUT_TEXT(next, "DELETED");
    case FORM_TOUCH:
        return PUT_TEXT(next, "TOUCHED");
    case FORM_INCREMENT:
    case FORM_DECREMENT:
        return decimal_put(next, outcome->result->number);
    case FORM_FLUSH:
        return PUT_TEXT(next, "OK");
    default:
        return PUT_TEXT(next, "STORED");
    }
}

void text_reply(struct proto_writer *writer, const struct proto_outcome *outcome)
{
    const struct proto_context *context = outcome->context;
    enum status status = outcome->result->status;
    if (context->form == FORM_GET || context->form == FORM_GET_AND_TOUCH)
        reply_key(writer, outcome);
    else if (context->form == FORM_VERSIONS && status <= STATUS_NOT_FOUND)
        reply_versions(writer, outcome);
    else if (status != STATUS_OK)
        reply_message(writer, context, (enum proto_message)status);
    else if (!(context->traits & TRAIT_QUIET))
        reply_end(writer, PUT_TEXT(put_success(reply_begin(writer, NULL), outcome), "\r\n"));
}

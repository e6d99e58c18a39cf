/*
 * A parser's place in its stream, as bytes that another release can read:
 *
 *   authenticated:1 state:1 dialect:1 failure:1 keys_traits:1 keys_exptime:4 discard:8
 *   in a large value:  form:1 traits:1 opcode:1 echo:4 opaque_size:1 opaque size:4 command
 *
 * The command has as much of its value as has come. All this is part of the restart state, so a new
 * meaning for any of these numbers needs a new version of that.
 */
#include <stdlib.h>

#include "base/check.h"
#include "proto/parse.h"

/* A multi-get fails with a status, or by a grant. */
#define SAVED_DENIED UINT8_MAX

_Static_assert(STATE_BODY == 3 && PROTO_BINARY == 2 && FORM_VERSIONS == 14 && ECHO_IDLE == 8 &&
                   TRAIT_KEY == 128 && STATUS_NO_QUORUM == 9,
               "these numbers are saved across a restart");

static void save_body(const struct proto_body *body, struct buffer *out)
{
    const struct proto_context *context = &body->request.context;
    /* The parsers set an opaque only where the reply has one. */
    bool has_opaque = false;
    for (uint32_t echo = context->traits & TRAIT_META ? context->echo : 0; echo; echo >>= ECHO_BITS)
        has_opaque |= echo % (1u << ECHO_BITS) == ECHO_OPAQUE;
    buffer_put_u8(out, context->form);
    buffer_put_u8(out, context->traits);
    buffer_put_u8(out, context->opcode);
    buffer_put_u32(out, context->echo);
    buffer_put_u8(out, has_opaque ? context->opaque_size : 0);
    buffer_put(out, context->opaque, has_opaque ? context->opaque_size : 0);
    struct command arrived = body->request.command;
    buffer_put_u32(out, arrived.value_size);
    arrived.value_size = (uint32_t)body->filled;
    command_encode(out, &arrived);
}

void proto_save(const struct proto_parser *parser, const struct proto_writer *writer,
                struct buffer *out)
{
    buffer_put_u8(out, parser->authenticated);
    buffer_put_u8(out, parser->state);
    buffer_put_u8(out, parser->dialect);
    buffer_put_u8(out, writer->failure < STATUS_COUNT ? writer->failure : SAVED_DENIED);
    buffer_put_u8(out, parser->keys_traits);
    buffer_put_u32(out, (uint32_t)parser->keys_exptime);
    buffer_put_u64(out, parser->discard);
    if (parser->state == STATE_BODY)
        save_body(parser->body, out);
}

bool proto_saved_authenticated(struct reader saved)
{
    return reader_u8(&saved);
}

static bool carries_value(const struct command *command)
{
    return (command->verb >= VERB_SET && command->verb <= VERB_PREPEND) ||
           command->verb == VERB_VERSIONS_SET;
}

/* NULL if it is malformed. */
static struct proto_body *restore_body(struct reader *in)
{
    struct proto_request request = {.kind = PROTO_COMMAND};
    struct proto_context *context = &request.context;
    context->form = reader_u8(in);
    context->traits = reader_u8(in);
    context->opcode = reader_u8(in);
    context->echo = reader_u32(in);
    context->opaque_size = reader_u8(in);
    const uint8_t *opaque = reader_bytes(in, context->opaque_size);
    uint32_t size = reader_u32(in);
    if (!command_decode(in, &request.command) || !carries_value(&request.command) ||
        context->form >= FORM_LOGIN || context->opaque_size > PROTO_OPAQUE_MAX_BYTES ||
        size < request.command.value_size || size > VALUE_MAX_BYTES + PROTO_LINE_MAX_BYTES)
        return NULL;
    memcpy(context->opaque, opaque, context->opaque_size);
    struct reader arrived = reader_of(request.command.value, request.command.value_size);
    return parse_body_new(&request, size, arrived);
}

bool proto_restore(struct proto_parser *parser, struct proto_writer *writer, struct reader saved)
{
    parser->authenticated |= reader_u8(&saved) != 0;
    unsigned state = reader_u8(&saved), dialect = reader_u8(&saved), failure = reader_u8(&saved);
    parser->keys_traits = reader_u8(&saved);
    parser->keys_exptime = (int32_t)reader_u32(&saved);
    parser->discard = reader_u64(&saved);
    if (saved.failed || state > STATE_CLOSED || dialect >= PROTO_DIALECT_COUNT ||
        (state == STATE_BODY && !(parser->body = restore_body(&saved))))
        return false;
    parser->state = (uint8_t)state;
    parser->dialect = (uint8_t)dialect;
    writer->failure = (uint8_t)(failure < STATUS_COUNT ? failure : MESSAGE_DENIED);
    return true;
}

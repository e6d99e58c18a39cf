/* The parser's loop, and the values that follow a request in any dialect. */
#include "proto/parse.h"

#include <stdlib.h>

#include "base/check.h"

void proto_parser_open(struct proto_parser *parser, const struct proto_config *config)
{
    *parser = (struct proto_parser){
        .config = config, .dialect = config->dialect, .authenticated = !config->login};
}

void proto_parser_close(struct proto_parser *parser)
{
    if (parser->state == STATE_BODY)
        blob_release(parser->body->request.command.blob);
    free(parser->body);
    parser->body = NULL;
    parser->state = STATE_CLOSED;
}

bool parse_fixed(struct parse *parse, enum proto_message message, uint8_t *next)
{
    parse->request->command = (struct command){0};
    parse->request->context.message = (uint8_t)message;
    return parse_emit(parse, PROTO_FIXED, next);
}

bool parse_close(struct parse *parse, enum proto_message message)
{
    parse_fixed(parse, message, parse->end);
    parse->request[-1].kind = PROTO_CLOSE;
    parse->parser->state = STATE_CLOSED;
    return false;
}

bool parse_flush(struct parse *parse, int32_t delay, uint8_t *next)
{
    parse->request->context.form = FORM_FLUSH;
    if (parse->parser->config->refuse_flush)
        return parse_fixed(parse, MESSAGE_NO_FLUSH, next);
    parse->request->command.verb = VERB_FLUSH;
    parse->request->command.exptime = delay > 0 ? delay : 0;
    return parse_emit(parse, PROTO_COMMAND, next);
}

bool parse_detail(struct parse *parse, struct proto_span action, uint8_t *next)
{
    bool on = span_equals(action, "on"), dump = span_equals(action, "dump");
    if (parse->parser->config->refuse_dumps)
        return parse_fixed(parse, MESSAGE_NO_DETAIL, next);
    if (!on && !dump && !span_equals(action, "off"))
        return parse_fixed(parse, MESSAGE_BAD_DETAIL, next);
    parse->request->admin =
        (struct proto_admin){.verb = dump ? ADMIN_DETAIL_DUMP : ADMIN_DETAIL, .number = on};
    return parse_emit(parse, PROTO_ADMIN, next);
}

enum proto_subject proto_fixed_subject(const struct proto_context *context)
{
    enum form form = context->form;
    if (form == FORM_CACHEDUMP || form == FORM_METADUMP || form == FORM_MGDUMP)
        return SUBJECT_KEYS;
    return form >= FORM_SERVER || form == FORM_FLUSH ? SUBJECT_SERVER : SUBJECT_NONE;
}

void proto_deny(struct proto_request *request)
{
    if (request->kind == PROTO_COMMAND)
        blob_release(request->command.blob);
    request->command = (struct command){0};
    request->context.message = MESSAGE_DENIED;
    request->kind = PROTO_FIXED;
}

/* The CR LF after a value. */
static size_t trailer_size(const struct proto_parser *parser)
{
    return parser->dialect == PROTO_BINARY ? 0 : 2;
}

bool parse_refuse(struct parse *parse, enum proto_message message, uint8_t *value, size_t size)
{
    parse->parser->discard = size + trailer_size(parse->parser);
    return parse_fixed(parse, message, value);
}

/* The client meant to replace the value, so the old one must not be served as if it were current.
 */
static bool refuse_too_large(struct parse *parse, uint8_t *value, size_t size)
{
    struct proto_request *request = parse->request;
    struct command set = request->command;
    parse_refuse(parse, MESSAGE_TOO_LARGE, value, size);
    if (set.verb == VERB_SET && !(set.options & OPTION_COMPARE)) {
        request->kind = PROTO_COMMAND;
        request->command = (struct command){.key = set.key,
                                            .key_size = set.key_size,
                                            .verb = VERB_DELETE,
                                            .options = OPTION_TOO_LARGE};
    }
    return true;
}

static bool finish_value(struct parse *parse, uint8_t *trailer)
{
    size_t size = trailer_size(parse->parser);
    if (!size || (trailer[0] == '\r' && trailer[1] == '\n'))
        return parse_emit(parse, PROTO_COMMAND, trailer + size);
    blob_release(parse->request->command.blob);
    return parse_fixed(parse, MESSAGE_BAD_CHUNK, trailer + size);
}

struct proto_body *parse_body_new(const struct proto_request *request, size_t size,
                                  struct reader start)
{
    struct proto_body *body = must_malloc(sizeof *body);
    body->request = *request;
    body->filled = start.left;

    struct command *command = &body->request.command;
    command->key = memcpy(body->key, command->key, command->key_size);
    command->blob = blob_new(size);
    command->value = command->blob->bytes;
    command->value_size = command->blob->size;
    if (start.left)
        memcpy(command->blob->bytes, start.next, start.left);
    return body;
}

static void start_body(struct parse *parse, size_t size, const struct buffer *prefix)
{
    struct reader start = prefix ? reader_of(prefix->bytes, prefix->size) : (struct reader){0};
    parse->parser->body = parse_body_new(parse->request, start.left + size, start);
    parse->parser->state = STATE_BODY;
}

bool parse_value_waits(const struct parse *parse, const uint8_t *value, size_t size)
{
    struct proto_parser *parser = parse->parser;
    const struct proto_config *config = parser->config;
    if (size > config->value_max_bytes)
        return false;
    if (size >= BLOB_MIN_BYTES)
        return parse->request != parse->first ||
               (config->admit_value && !config->admit_value(parser, size));
    if (parse->request->command.verb == VERB_VERSIONS_SET)
        return parser->body; /* this batch still points into it */
    return (size_t)(parse->end - value) < size + trailer_size(parser);
}

bool parse_value(struct parse *parse, uint8_t *value, size_t size, const struct buffer *prefix)
{
    if (parse_value_waits(parse, value, size))
        return false;
    if (size > parse->parser->config->value_max_bytes)
        return refuse_too_large(parse, value, size);
    if (size >= BLOB_MIN_BYTES || prefix) {
        start_body(parse, size, prefix);
        parse->next = value;
        return true;
    }
    parse->request->command.value = value;
    parse->request->command.value_size = (uint32_t)size;
    return finish_value(parse, value + size);
}

size_t proto_body_room(const struct proto_parser *parser, uint8_t **room)
{
    if (parser->state != STATE_BODY)
        return 0;
    struct blob *blob = parser->body->request.command.blob;
    *room = blob->bytes + parser->body->filled;
    return blob->size - parser->body->filled;
}

void proto_body_filled(struct proto_parser *parser, size_t size)
{
    parser->body->filled += size;
}

size_t proto_body_size(const struct proto_parser *parser)
{
    return parser->state == STATE_BODY ? parser->body->request.command.value_size : 0;
}

bool proto_in_body(const struct proto_parser *parser)
{
    return parser->state == STATE_BODY;
}

/* Consumes up to `wanted` bytes, and returns how many. */
static size_t take(struct parse *parse, uint64_t wanted)
{
    size_t size = (size_t)(parse->end - parse->next);
    size = size < wanted ? size : (size_t)wanted;
    if (size)
        parse->next += size;
    return size;
}

static bool continue_body(struct parse *parse)
{
    struct proto_parser *parser = parse->parser;
    CHECK(parser->body);
    uint8_t *room = NULL;
    const uint8_t *arrived = parse->next;
    size_t missing = proto_body_room(parser, &room);
    size_t size = take(parse, missing);
    if (size) {
        memcpy(room, arrived, size);
        proto_body_filled(parser, size);
    }
    if (size < missing || (size_t)(parse->end - parse->next) < trailer_size(parser))
        return false;
    *parse->request = parser->body->request;
    parser->state = STATE_REQUEST;
    return finish_value(parse, parse->next);
}

static bool skip_line(struct parse *parse)
{
    uint8_t *newline = memchr(parse->next, '\n', (size_t)(parse->end - parse->next));
    parse->next = newline ? newline + 1 : parse->end;
    if (newline)
        parse->parser->state = STATE_REQUEST;
    return true;
}

static bool step(struct parse *parse)
{
    struct proto_parser *parser = parse->parser;
    if (parser->state == STATE_BODY)
        return continue_body(parse);
    if (parse->next == parse->end)
        return false;
    if (parser->discard) {
        parser->discard -= take(parse, parser->discard);
        return true;
    }
    switch (parser->state) {
    case STATE_REQUEST:
        return parser->dialect == PROTO_BINARY ? binary_parse(parse) : text_parse(parse);
    case STATE_KEYS:
        return text_parse_keys(parse);
    case STATE_SKIP_LINE:
        return skip_line(parse);
    default:
        parse->next = parse->end;
        return false;
    }
}

struct proto_batch proto_parse(struct proto_parser *parser, uint8_t *input, size_t size,
                               struct proto_request *requests, size_t capacity)
{
    if (parser->body && parser->state != STATE_BODY) {
        free(parser->body);
        parser->body = NULL;
    }
    if (parser->dialect == PROTO_AUTO && size)
        parser->dialect = input[0] == BINARY_REQUEST_MAGIC ? PROTO_BINARY : PROTO_TEXT;

    struct parse parse = {.parser = parser,
                          .next = input,
                          .end = size ? input + size : input,
                          .request = requests,
                          .first = requests,
                          .limit = requests + capacity};
    while (parse.request < parse.limit && step(&parse))
        continue;
    return (struct proto_batch){.count = (size_t)(parse.request - requests),
                                .consumed = (size_t)(parse.next - input)};
}

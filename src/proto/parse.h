/* What the parsers of the dialects share. */
#ifndef PROTO_PARSE_H
#define PROTO_PARSE_H

#include "proto/context.h"

enum parser_state {
    STATE_REQUEST,
    STATE_KEYS,      /* among the keys of a multi-get */
    STATE_SKIP_LINE, /* in what is left of a refused one */
    STATE_BODY,
    STATE_CLOSED,
};

/* A request whose value goes into a blob. It outlives its batch, which points at its key. */
struct proto_body {
    struct proto_request request;
    size_t filled;
    uint8_t key[KEY_MAX_BYTES];
};

/* For a value of `size` bytes, of which `start` has come. */
struct proto_body *parse_body_new(const struct proto_request *request, size_t size,
                                  struct reader start);

/*
 * One call of proto_parse. A step builds `*request` in place, and returns false if the batch ends
 * there. It moves `next` only past what it has dealt with, and changes no input beyond that.
 */
struct parse {
    struct proto_parser *parser;
    uint8_t *next;
    uint8_t *end;
    struct proto_request *request;
    struct proto_request *first, *limit;
};

static inline struct proto_request *parse_begin(struct parse *parse, enum form form,
                                                unsigned traits)
{
    struct proto_request *request = parse->request;
    request->command = (struct command){0};
    request->context.form = (uint8_t)form;
    request->context.traits = (uint8_t)traits;
    request->context.opcode = 0;
    request->context.message = MESSAGE_NONE;
    request->context.echo = 0;
    return request;
}

/* Adds the request to the batch. The input goes on at `next`. */
static inline bool parse_emit(struct parse *parse, enum proto_kind kind, uint8_t *next)
{
    parse->request++->kind = (uint8_t)kind;
    parse->next = next;
    return kind != PROTO_ADMIN;
}

bool parse_fixed(struct parse *parse, enum proto_message message, uint8_t *next);
bool parse_close(struct parse *parse, enum proto_message message);
bool parse_flush(struct parse *parse, int32_t delay, uint8_t *next);
/* `stats detail ACTION`. */
bool parse_detail(struct parse *parse, struct proto_span action, uint8_t *next);
/* Like parse_fixed, and then skips a value of `size` bytes. */
bool parse_refuse(struct parse *parse, enum proto_message message, uint8_t *value, size_t size);

/* Whether parse_value would leave the request for a later batch. */
bool parse_value_waits(const struct parse *parse, const uint8_t *value, size_t size);
/*
 * Completes the request with the `size` bytes from `value` on, which need not have arrived.
 * `prefix` may be NULL; otherwise it goes before them, and they always come as a blob.
 */
bool parse_value(struct parse *parse, uint8_t *value, size_t size, const struct buffer *prefix);

bool text_parse(struct parse *parse);
bool text_parse_keys(struct parse *parse);
bool binary_parse(struct parse *parse);

#endif

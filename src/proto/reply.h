/*
 * What the writers of the dialects share. A reply reserves room once, is written through a bare
 * pointer, and is counted by reply_end.
 */
#ifndef PROTO_REPLY_H
#define PROTO_REPLY_H

#include "model/decimal.h"
#include "proto/context.h"

/* Holds any reply but for its value: a key in base64, an opaque, and every number at full width. */
#define REPLY_HEAD_MAX_BYTES 640

#define PUT_TEXT(next, literal) put_bytes(next, literal, sizeof(literal) - 1)

/* A keyed command and what came of it. */
struct proto_outcome {
    const struct proto_context *context;
    const uint8_t *key;
    size_t key_size;
    const struct result *result;
};

static inline uint8_t *put_bytes(uint8_t *next, const void *bytes, size_t size)
{
    memcpy(next, bytes, size);
    return next + size;
}

/* A space, then the number. */
static inline uint8_t *put_number(uint8_t *next, uint64_t number)
{
    *next = ' ';
    return decimal_put(next + 1, number);
}

/* With room for one put_value of the result, which may be NULL. */
static inline uint8_t *reply_begin(struct proto_writer *writer, const struct result *result)
{
    size_t copied = result && !result->blob ? result->value_size : 0;
    return buffer_reserve(&writer->bytes, REPLY_HEAD_MAX_BYTES + copied);
}

static inline void reply_end(struct proto_writer *writer, const uint8_t *next)
{
    writer->bytes.size = (size_t)(next - writer->bytes.bytes);
}

static inline uint8_t *put_value(struct proto_writer *writer, uint8_t *next,
                                 const struct result *result)
{
    if (!result->value_size)
        return next;
    if (!result->blob)
        return put_bytes(next, result->value, result->value_size);
    struct proto_splice splice = {(size_t)(next - writer->bytes.bytes), blob_retain(result->blob)};
    buffer_put(&writer->splices, &splice, sizeof splice);
    return next;
}

/* A fixed reply in the context's dialect, unless that keeps it quiet. */
void reply_message(struct proto_writer *writer, const struct proto_context *context,
                   enum proto_message message);
/* The same for a text line or a binary status that is not in the table. */
void reply_line(struct proto_writer *writer, const struct proto_context *context, const char *line);
void reply_packet(struct proto_writer *writer, const struct proto_context *context,
                  enum binary_status status, struct proto_span key, const char *body);

/* Percent-encoded, in up to three times its size. */
uint8_t *put_uri(uint8_t *next, const uint8_t *key, size_t size);

void text_reply(struct proto_writer *writer, const struct proto_outcome *outcome);
/* END, or the error that takes its place. */
void text_reply_keys_end(struct proto_writer *writer, const struct proto_context *context);
/* Of one key of a multi-get, whose first failure will take the place of END. */
void text_reply_key_failed(struct proto_writer *writer, const struct proto_context *context,
                           enum proto_message failure);
void meta_reply(struct proto_writer *writer, const struct proto_outcome *outcome);
void binary_reply(struct proto_writer *writer, const struct proto_outcome *outcome);

#endif

#include "core/protocol/intent.h"

#define ENCODED_BYTES 38

void intent_encode(struct buffer *out, const struct intent *intent)
{
    buffer_put_u64(out, intent->hash);
    buffer_put_u64(out, intent->coordinator);
    buffer_put_u64(out, intent->origin);
    buffer_put_u64(out, intent->tag);
    buffer_put_u32(out, intent->client);
    buffer_put_u8(out, intent->attempt);
    buffer_put_u8(out, intent->exclusive);
}

struct intent intent_decode(struct reader *in)
{
    struct intent intent = {.hash = reader_u64(in)};
    intent.coordinator = reader_u64(in);
    intent.origin = reader_u64(in);
    intent.tag = reader_u64(in);
    intent.client = reader_u32(in);
    intent.attempt = reader_u8(in);
    intent.exclusive = reader_u8(in);
    return intent;
}

void intent_list_encode(struct buffer *out, const struct intent *intents, unsigned count)
{
    buffer_put_u16(out, (uint16_t)count);
    for (unsigned i = 0; i < count; i++)
        intent_encode(out, &intents[i]);
}

struct reader intent_list_decode(struct reader *in)
{
    size_t count = reader_u16(in);
    in->failed |= count > INTENTS_MAX;
    const uint8_t *bytes = reader_bytes(in, count * ENCODED_BYTES);
    return reader_of(bytes, in->failed ? 0 : count * ENCODED_BYTES);
}

#include "core/protocol/message.h"

#include "base/check.h"

void message_send_local_value(struct peer *to)
{
    peer_end(to, peer_begin(to, MESSAGE_LOCAL_VALUE));
}

struct message message_next(struct reader *frames)
{
    size_t size = reader_u32(frames);
    struct message message = {.type = reader_u8(frames)};
    message.body = reader_of(reader_bytes(frames, size), size);
    CHECK(!frames->failed);
    return message;
}

struct buffer message_take_all(struct peer *outbox)
{
    struct buffer frames = outbox->out;
    outbox->out = (struct buffer){0};
    return frames;
}

void message_move(struct peer *outbox, size_t count, struct peer *to)
{
    struct reader frames = reader_of(outbox->out.bytes, outbox->out.size);
    while (count--)
        message_next(&frames);
    size_t size = outbox->out.size - frames.left;
    buffer_put(&to->out, outbox->out.bytes, size);
    buffer_consume(&outbox->out, size);
    to->urgent = true;
}

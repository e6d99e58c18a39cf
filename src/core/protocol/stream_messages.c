#include "core/protocol/stream_messages.h"

#include "core/protocol/message.h"

void message_send_reservation(struct peer *to, const struct message_reservation *message)
{
    size_t start = peer_begin(to, MESSAGE_RESERVATION);
    buffer_put_u8(&to->out, message->step);
    buffer_put_u64(&to->out, message->serial);
    buffer_put_u32(&to->out, message->size);
    buffer_put_u32(&to->out, message->spare_size);
    peer_end(to, start);
}

bool message_decode_reservation(struct reader *in, struct message_reservation *message)
{
    message->step = reader_u8(in);
    message->serial = reader_u64(in);
    message->size = reader_u32(in);
    message->spare_size = reader_u32(in);
    return !in->failed && message->step <= RESERVE_END && message->spare_size <= VALUE_MAX_BYTES;
}

void message_send_value_ahead(struct peer *to, uint64_t tag)
{
    size_t start = peer_begin(to, MESSAGE_VALUE_AHEAD);
    buffer_put_u64(&to->out, tag);
    peer_end(to, start);
}

bool message_decode_value_ahead(struct reader *in, uint64_t *tag)
{
    *tag = reader_u64(in);
    return !in->failed;
}

void message_send_write(struct peer *to, const struct row *row, const struct request_id *id)
{
    size_t start = peer_begin(to, MESSAGE_WRITE);
    row_encode(&to->out, row);
    request_id_encode(&to->out, id);
    peer_end(to, start);
}

bool message_decode_write(struct reader *in, struct row *row, struct request_id *id)
{
    return row_decode(in, row) && request_id_decode(in, id);
}

void message_send_delta(struct peer *to, const struct message_delta *message)
{
    size_t start = peer_begin(to, MESSAGE_DELTA);
    delta_encode(&to->out, &message->row, &message->delta);
    buffer_put_u8(&to->out, message->prepends);
    request_id_encode(&to->out, &message->id);
    peer_end(to, start);
}

bool message_decode_delta(struct reader *in, struct message_delta *message)
{
    delta_decode(in, &message->row, &message->delta);
    message->prepends = reader_u8(in);
    return request_id_decode(in, &message->id);
}

void message_send_state(struct peer *to, uint32_t partition, const struct message_state *message,
                        const struct intent *intents, unsigned intent_count)
{
    size_t start = message_begin(to, MESSAGE_STATE, partition);
    buffer_put_u8(&to->out, message->attachment);
    state_encode(&to->out, &message->state);
    intent_list_encode(&to->out, intents, intent_count);
    request_id_encode(&to->out, &message->id);
    peer_end(to, start);
}

bool message_decode_state(struct reader *in, struct message_state *message, struct reader *intents)
{
    message->attachment = reader_u8(in);
    state_decode(in, &message->state);
    *intents = intent_list_decode(in);
    return request_id_decode(in, &message->id) && message->attachment <= ATTACHMENT_RESUMED;
}

void message_send_refused(struct peer *to, uint32_t partition, uint64_t stamp,
                          const struct request_id *id)
{
    size_t start = message_begin(to, MESSAGE_REFUSED, partition);
    buffer_put_u64(&to->out, stamp);
    request_id_encode(&to->out, id);
    peer_end_lazily(to, start);
}

bool message_decode_refused(struct reader *in, uint64_t *stamp, struct request_id *id)
{
    *stamp = reader_u64(in);
    return request_id_decode(in, id);
}

void message_send_skipped(struct peer *to, uint32_t partition, const struct request_id *id)
{
    size_t start = message_begin(to, MESSAGE_SKIPPED, partition);
    request_id_encode(&to->out, id);
    peer_end(to, start);
}

bool message_decode_skipped(struct reader *in, struct request_id *id)
{
    return request_id_decode(in, id);
}

void message_send_committed(struct peer *to, uint32_t partition, uint64_t stamp)
{
    size_t start = message_begin(to, MESSAGE_COMMITTED, partition);
    buffer_put_u64(&to->out, stamp);
    peer_end_lazily(to, start);
}

bool message_decode_committed(struct reader *in, uint64_t *stamp)
{
    *stamp = reader_u64(in);
    return !in->failed;
}

void message_send_intent(struct peer *to, const struct intent *intent)
{
    size_t start = peer_begin(to, MESSAGE_INTENT);
    intent_encode(&to->out, intent);
    peer_end_lazily(to, start);
}

bool message_decode_intent(struct reader *in, struct intent *intent)
{
    *intent = intent_decode(in);
    return !in->failed;
}

void message_send_barrier(struct peer *to, const struct message_barrier *barrier)
{
    size_t start = peer_begin(to, MESSAGE_BARRIER);
    buffer_put_u64(&to->out, barrier->offset);
    buffer_put_u8(&to->out, barrier->flags);
    peer_end(to, start);
}

bool message_decode_barrier(struct reader *in, struct message_barrier *barrier)
{
    barrier->offset = reader_u64(in);
    barrier->flags = reader_u8(in);
    return !in->failed;
}

void message_send_received(struct peer *to, uint64_t offset)
{
    size_t start = peer_begin(to, MESSAGE_RECEIVED);
    buffer_put_u64(&to->out, offset);
    peer_end(to, start);
}

bool message_decode_received(struct reader *in, uint64_t *offset)
{
    *offset = reader_u64(in);
    return !in->failed;
}

void message_send_ack(struct peer *to, const struct message_ack *ack, bool urgent)
{
    size_t start = peer_begin(to, MESSAGE_ACK);
    buffer_put_u64(&to->out, ack->written);
    buffer_put_u64(&to->out, ack->synced);
    peer_end_lazily(to, start);
    to->urgent |= urgent;
}

bool message_decode_ack(struct reader *in, struct message_ack *ack)
{
    ack->written = reader_u64(in);
    ack->synced = reader_u64(in);
    return !in->failed && ack->synced <= ack->written;
}

void message_send_reject(struct peer *to, uint32_t partition, const struct message_reject *reject)
{
    size_t start = message_begin(to, MESSAGE_REJECT, partition);
    buffer_put_u64(&to->out, reject->attached);
    buffer_put_u32(&to->out, reject->promised);
    peer_end(to, start);
}

bool message_decode_reject(struct reader *in, struct message_reject *reject)
{
    reject->attached = reader_u64(in);
    reject->promised = reader_u32(in);
    return !in->failed;
}

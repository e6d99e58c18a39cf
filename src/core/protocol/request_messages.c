#include "core/protocol/request_messages.h"

#include "core/api/policy.h"

enum {
    FETCH_REPLY_OWNER = 1 << 0,
    FETCH_REPLY_UNSURE = 1 << 1,
    FETCH_REPLY_LEFT_OUT = 1 << 2,
};

void message_send_read(struct peer *to, const struct message_read *read)
{
    size_t start = peer_begin(to, MESSAGE_READ);
    message_put_key(&to->out, read->key);
    buffer_put_u64(&to->out, read->tag);
    buffer_put_u64(&to->out, read->changed);
    buffer_put_u64(&to->out, read->stamp);
    buffer_put_u8(&to->out, read->flags);
    peer_end(to, start);
}

bool message_decode_read(struct reader *in, struct message_read *read)
{
    read->key = message_decode_key(in);
    read->tag = reader_u64(in);
    read->changed = reader_u64(in);
    read->stamp = reader_u64(in);
    read->flags = reader_u8(in);
    return !in->failed;
}

void message_send_read_reply(struct peer *to, const struct message_read_reply *reply)
{
    size_t start = peer_begin(to, MESSAGE_READ_REPLY);
    buffer_put_u64(&to->out, reply->tag);
    buffer_put_u8(&to->out, reply->flags);
    buffer_put_u64(&to->out, reply->row.stamp);
    if ((reply->flags & READ_REPLY_ROW) && reply->row.stamp) {
        buffer_put_u32(&to->out, reply->idle_s);
        row_encode(&to->out, &reply->row);
    }
    peer_end(to, start);
}

bool message_decode_read_reply(struct reader *in, struct message_read_reply *reply)
{
    reply->tag = reader_u64(in);
    reply->flags = reader_u8(in);
    uint64_t stamp = reply->row.stamp = reader_u64(in);
    reply->idle_s = 0;
    if ((reply->flags & READ_REPLY_ROW) && stamp) {
        reply->idle_s = reader_u32(in);
        return row_decode(in, &reply->row) && reply->row.stamp == stamp;
    }
    return !in->failed;
}

void message_send_forward(struct peer *to, const struct message_forward *forward)
{
    size_t start = peer_begin(to, MESSAGE_FORWARD);
    command_encode(&to->out, &forward->command);
    buffer_put_u64(&to->out, forward->tag);
    buffer_put_u32(&to->out, forward->epoch);
    buffer_put_u8(&to->out, forward->attempt);
    buffer_put_u32(&to->out, forward->client);
    buffer_put_u8(&to->out, forward->intent);
    buffer_put_u8(&to->out, forward->write_quorum);
    buffer_put_u8(&to->out, forward->durability);
    buffer_put_u8(&to->out, forward->waited);
    if (forward->first_epoch) {
        buffer_put_u32(&to->out, forward->first_epoch);
        buffer_put_u64(&to->out, forward->since);
    }
    peer_end(to, start);
}

bool message_decode_forward(struct reader *in, struct message_forward *forward)
{
    if (!command_decode(in, &forward->command))
        return false;
    forward->tag = reader_u64(in);
    forward->epoch = reader_u32(in);
    forward->attempt = reader_u8(in);
    forward->client = reader_u32(in);
    forward->intent = reader_u8(in);
    forward->write_quorum = reader_u8(in);
    forward->durability = reader_u8(in);
    forward->waited = reader_u8(in);
    bool retried = in->left;
    forward->first_epoch = retried ? reader_u32(in) : 0;
    forward->since = retried ? reader_u64(in) : 0;
    bool keyless = forward->command.verb >= VERB_FLUSH;
    return !in->failed && keyless == !forward->command.key_size &&
           forward->durability <= DURABILITY_QUORUM;
}

void message_send_result(struct peer *to, const struct message_result *message)
{
    size_t start = peer_begin(to, MESSAGE_RESULT);
    buffer_put_u64(&to->out, message->tag);
    buffer_put_u8(&to->out, message->attempt);
    buffer_put_u8(&to->out, message->outcome);
    if (message->result)
        result_encode(&to->out, message->result);
    peer_end(to, start);
}

bool message_decode_result(struct reader *in, struct message_result *message, struct result *result)
{
    message->tag = reader_u64(in);
    message->attempt = reader_u8(in);
    message->outcome = reader_u8(in);
    message->result = message->outcome == OUTCOME_ANSWERED ? result : NULL;
    return !in->failed && message->outcome <= OUTCOME_UNDECIDED &&
           (message->outcome != OUTCOME_ANSWERED || result_decode(in, result));
}

void message_send_fetch(struct peer *to, const struct message_fetch *fetch)
{
    size_t start = peer_begin(to, MESSAGE_FETCH);
    message_put_key(&to->out, fetch->key);
    buffer_put_u64(&to->out, fetch->tag);
    buffer_put_u8(&to->out, fetch->purpose);
    buffer_put_u8(&to->out, fetch->with_huge);
    if (fetch->has_query) {
        buffer_put_u64(&to->out, fetch->query.id.origin);
        buffer_put_u64(&to->out, fetch->query.id.tag);
        buffer_put_u64(&to->out, fetch->query.since);
    }
    peer_end(to, start);
}

bool message_decode_fetch(struct reader *in, struct message_fetch *fetch)
{
    *fetch = (struct message_fetch){.key = message_decode_key(in)};
    fetch->tag = reader_u64(in);
    fetch->purpose = reader_u8(in);
    fetch->with_huge = reader_u8(in);
    fetch->has_query = in->left;
    if (fetch->has_query) {
        fetch->query.id.origin = reader_u64(in);
        fetch->query.id.tag = reader_u64(in);
        fetch->query.since = reader_u64(in);
    }
    return !in->failed && fetch->purpose <= FETCH_LOCATE;
}

void message_send_fetch_reply(struct peer *to, const struct message_fetch_reply *reply)
{
    size_t start = peer_begin(to, MESSAGE_FETCH_REPLY);
    buffer_put_u64(&to->out, reply->tag);
    buffer_put_u8(&to->out, reply->purpose);
    buffer_put_u8(&to->out, (reply->owner ? FETCH_REPLY_OWNER : 0) |
                                (reply->seen.unsure ? FETCH_REPLY_UNSURE : 0) |
                                (reply->left_out ? FETCH_REPLY_LEFT_OUT : 0));
    buffer_put_u64(&to->out, reply->seen.stamp);
    buffer_put_u8(&to->out, reply->seen.status);
    if (reply->row.stamp)
        (reply->left_out ? row_encode_without_value : row_encode)(&to->out, &reply->row);
    peer_end(to, start);
}

bool message_decode_fetch_reply(struct reader *in, struct message_fetch_reply *reply)
{
    *reply = (struct message_fetch_reply){.tag = reader_u64(in)};
    reply->purpose = reader_u8(in);
    unsigned flags = reader_u8(in);
    reply->owner = flags & FETCH_REPLY_OWNER;
    reply->seen.unsure = flags & FETCH_REPLY_UNSURE;
    reply->seen.stamp = reader_u64(in);
    reply->seen.status = reader_u8(in);
    reply->left_out = flags & FETCH_REPLY_LEFT_OUT;
    if (in->left)
        (reply->left_out ? row_decode_without_value : row_decode)(in, &reply->row);
    return !in->failed && reply->purpose <= FETCH_LOCATE && reply->seen.status < STATUS_COUNT &&
           !(reply->left_out && reply->purpose == FETCH_DEGRADED);
}

void message_send_hint(struct peer *to, const struct message_hint *hint)
{
    size_t start = peer_begin(to, MESSAGE_HINT);
    row_encode(&to->out, &hint->row);
    buffer_put_u64(&to->out, hint->tag);
    buffer_put_u8(&to->out, hint->durability);
    peer_end(to, start);
}

bool message_decode_hint(struct reader *in, struct message_hint *hint)
{
    row_decode(in, &hint->row);
    hint->tag = reader_u64(in);
    hint->durability = reader_u8(in);
    return !in->failed && hint->row.stamp && hint->durability <= DURABILITY_QUORUM;
}

void message_send_hint_reply(struct peer *to, const struct message_hint_reply *reply)
{
    size_t start = peer_begin(to, MESSAGE_HINT_REPLY);
    buffer_put_u64(&to->out, reply->tag);
    buffer_put_u8(&to->out, reply->status);
    buffer_put_u32(&to->out, reply->wait_us);
    peer_end(to, start);
}

bool message_decode_hint_reply(struct reader *in, struct message_hint_reply *reply)
{
    reply->tag = reader_u64(in);
    reply->status = reader_u8(in);
    reply->wait_us = reader_u32(in);
    return !in->failed && reply->status < STATUS_COUNT;
}

void message_send_intent_ask(struct peer *to, const struct message_intent_ask *ask)
{
    size_t start = peer_begin(to, MESSAGE_INTENT_ASK);
    intent_encode(&to->out, &ask->intent);
    buffer_put_u32(&to->out, ask->epoch);
    peer_end(to, start);
}

bool message_decode_intent_ask(struct reader *in, struct message_intent_ask *ask)
{
    ask->intent = intent_decode(in);
    ask->epoch = reader_u32(in);
    return !in->failed && ask->intent.attempt;
}

void message_send_verdict(struct peer *to, uint32_t partition,
                          const struct message_verdict *verdict)
{
    size_t start = message_begin(to, MESSAGE_VERDICT, partition);
    buffer_put_u64(&to->out, verdict->tag);
    buffer_put_u8(&to->out, verdict->attempt);
    buffer_put_u8(&to->out, verdict->verdict);
    peer_end(to, start);
}

bool message_decode_verdict(struct reader *in, struct message_verdict *verdict)
{
    verdict->tag = reader_u64(in);
    verdict->attempt = reader_u8(in);
    verdict->verdict = reader_u8(in);
    return !in->failed && verdict->verdict <= VERDICT_QUERY;
}

void message_send_release(struct peer *to, uint32_t partition,
                          const struct message_release *release, bool urgent)
{
    size_t start = message_begin(to, MESSAGE_RELEASE, partition);
    buffer_put_u64(&to->out, release->origin);
    buffer_put_u64(&to->out, release->tag);
    buffer_put_u8(&to->out, release->attempt);
    peer_end_lazily(to, start);
    to->urgent |= urgent;
}

bool message_decode_release(struct reader *in, struct message_release *release)
{
    release->origin = reader_u64(in);
    release->tag = reader_u64(in);
    release->attempt = reader_u8(in);
    return !in->failed;
}

#include "core/protocol/control_messages.h"

#include "core/protocol/message.h"
#include "model/room.h"

enum {
    STATUS_FLAG_STOPPING = 1 << 0,
    STATUS_FLAG_STALLED = 1 << 1,
    STATUS_FLAG_MEMORY_ONLY = 1 << 2,
    STATUS_FLAG_SHOWS_ORPHANS = 1 << 3,
    STATUS_FLAG_LARGE_BACKLOGGED = 1 << 4,
    STATUS_FLAG_SINGLE_HINTS = 1 << 5,
    STATUS_FLAG_CROWDED = 1 << 6,
    STATUS_FLAG_SLOW = 1 << 7,
};

void message_send_status(struct peer *to, const struct message_status *status)
{
    size_t start = peer_begin(to, MESSAGE_STATUS);
    buffer_put_u64(&to->out, status->incarnation);
    buffer_put_u8(&to->out, status->room);
    buffer_put_u8(&to->out, (status->stopping ? STATUS_FLAG_STOPPING : 0) |
                                (status->stalled ? STATUS_FLAG_STALLED : 0) |
                                (status->memory_only ? STATUS_FLAG_MEMORY_ONLY : 0) |
                                (status->shows_orphans ? STATUS_FLAG_SHOWS_ORPHANS : 0) |
                                (status->large_backlogged ? STATUS_FLAG_LARGE_BACKLOGGED : 0) |
                                (status->crowded ? STATUS_FLAG_CROWDED : 0) |
                                (status->slow ? STATUS_FLAG_SLOW : 0) |
                                (status->single_hints ? STATUS_FLAG_SINGLE_HINTS : 0));
    buffer_put_u64(&to->out, status->leased_keys);
    buffer_put_u32(&to->out, status->window_bytes);
    peer_end(to, start);
}

bool message_decode_status(struct reader *in, struct message_status *status)
{
    status->incarnation = reader_u64(in);
    status->room = reader_u8(in);
    unsigned flags = reader_u8(in);
    status->stopping = flags & STATUS_FLAG_STOPPING;
    status->stalled = flags & STATUS_FLAG_STALLED;
    status->memory_only = flags & STATUS_FLAG_MEMORY_ONLY;
    status->shows_orphans = flags & STATUS_FLAG_SHOWS_ORPHANS;
    status->large_backlogged = flags & STATUS_FLAG_LARGE_BACKLOGGED;
    status->slow = flags & STATUS_FLAG_SLOW;
    status->crowded = flags & STATUS_FLAG_CROWDED;
    status->single_hints = flags & STATUS_FLAG_SINGLE_HINTS;
    status->leased_keys = reader_u64(in);
    status->window_bytes = reader_u32(in);
    return !in->failed && status->room <= ROOM_NONE;
}

void message_send_position(struct peer *to, uint8_t type, const struct message_position *position)
{
    size_t start = peer_begin(to, type);
    buffer_put_u64(&to->out, position->run);
    buffer_put_u64(&to->out, position->synced);
    peer_end_lazily(to, start);
}

bool message_decode_position(struct reader *in, struct message_position *position)
{
    position->run = reader_u64(in);
    position->synced = reader_u64(in);
    return !in->failed && position->run <= RUN_MAX;
}

void message_send_route(struct peer *to, uint32_t partition, uint64_t committed,
                        const struct state_record *state)
{
    size_t start = message_begin(to, MESSAGE_ROUTE, partition);
    buffer_put_u64(&to->out, committed);
    state_encode(&to->out, state);
    peer_end(to, start);
}

bool message_decode_route(struct reader *in, uint64_t *committed, struct state_record *state)
{
    *committed = reader_u64(in);
    return state_decode(in, state);
}

void message_send_superseded(struct peer *to, uint32_t partition, const struct state_record *state)
{
    size_t start = message_begin(to, MESSAGE_SUPERSEDED, partition);
    state_encode(&to->out, state);
    peer_end(to, start);
}

bool message_decode_superseded(struct reader *in, struct state_record *state)
{
    return state_decode(in, state);
}

void message_send_resign(struct peer *to, uint32_t partition, const struct message_resign *resign)
{
    size_t start = message_begin(to, MESSAGE_RESIGN, partition);
    buffer_put_u32(&to->out, resign->epoch);
    buffer_put_u64(&to->out, resign->successor);
    peer_end(to, start);
}

bool message_decode_resign(struct reader *in, struct message_resign *resign)
{
    resign->epoch = reader_u32(in);
    resign->successor = reader_u64(in);
    return !in->failed;
}

void message_send_campaign(struct peer *to, uint32_t partition,
                           const struct message_campaign *campaign)
{
    size_t start = message_begin(to, MESSAGE_CAMPAIGN, partition);
    buffer_put_u32(&to->out, campaign->epoch);
    buffer_put_u32(&to->out, campaign->round);
    buffer_put_u8(&to->out, campaign->prepare);
    peer_end(to, start);
}

bool message_decode_campaign(struct reader *in, struct message_campaign *campaign)
{
    campaign->epoch = reader_u32(in);
    campaign->round = reader_u32(in);
    campaign->prepare = reader_u8(in);
    return !in->failed && campaign->epoch <= EPOCH_MAX;
}

void message_send_vote(struct peer *to, uint32_t partition, const struct message_vote *vote,
                       const struct intent *intents, unsigned intent_count)
{
    size_t start = message_begin(to, MESSAGE_VOTE, partition);
    buffer_put_u32(&to->out, vote->round);
    buffer_put_u8(&to->out, vote->granted);
    buffer_put_u8(&to->out, vote->filled);
    buffer_put_u8(&to->out, vote->lost_rows);
    buffer_put_u32(&to->out, vote->promised);
    buffer_put_u32(&to->out, vote->wait_us);
    state_encode(&to->out, &vote->state);
    buffer_put_u32(&to->out, vote->intents_version);
    intent_list_encode(&to->out, intents, intent_count);
    peer_end(to, start);
}

bool message_decode_vote(struct reader *in, struct message_vote *vote, struct reader *intents)
{
    vote->round = reader_u32(in);
    vote->granted = reader_u8(in);
    vote->filled = reader_u8(in);
    vote->lost_rows = reader_u8(in);
    vote->promised = reader_u32(in);
    vote->wait_us = reader_u32(in);
    state_decode(in, &vote->state);
    vote->intents_version = reader_u32(in);
    *intents = intent_list_decode(in);
    return !in->failed;
}

void message_send_lease_ask(struct peer *to, const struct message_lease_ask *ask)
{
    size_t start = peer_begin(to, MESSAGE_LEASE_ASK);
    buffer_put_u64(&to->out, ask->asked_us);
    buffer_put_u8(&to->out, ask->wants_leases);
    peer_end(to, start);
}

bool message_decode_lease_ask(struct reader *in, struct message_lease_ask *ask)
{
    ask->asked_us = reader_u64(in);
    ask->wants_leases = reader_u8(in);
    return !in->failed;
}

size_t message_begin_lease_grant(struct peer *to, uint64_t asked_us)
{
    size_t start = peer_begin(to, MESSAGE_LEASE_GRANT);
    buffer_put_u64(&to->out, asked_us);
    return start;
}

bool message_decode_lease_grant(struct reader *in, struct message_lease_grant *grant)
{
    grant->asked_us = reader_u64(in);
    grant->items = *in;
    return !in->failed;
}

void message_add_lease_item(struct peer *to, struct lease_item item)
{
    buffer_put_u16(&to->out, (uint16_t)item.partition);
    buffer_put_u16(&to->out, item.duration_ms);
}

bool message_decode_lease_item(struct reader *items, uint32_t partitions, struct lease_item *item)
{
    item->partition = message_decode_partition(items, partitions);
    item->duration_ms = reader_u16(items);
    return !items->failed;
}

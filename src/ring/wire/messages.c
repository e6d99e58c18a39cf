#include "ring/wire/messages.h"

#include "ring/wire/fields.h"

#define HELLO_MAGIC 0x50524352 /* "RCRP" */

enum hello_flag {
    HELLO_ROUTER = 1 << 0,
    HELLO_CANDIDATE = 1 << 1,
    HELLO_SEEKS_MEMBER = 1 << 2,
};

/* Not peer_end: `urgent` would count the frame as traffic of the layer above. */
static size_t end_frame(struct peer *peer, size_t start)
{
    peer_end_lazily(peer, start);
    return peer->out.size - start + RING_FRAME_HEADER_BYTES;
}

static void encode_number(struct peer *peer, enum frame_type type, uint64_t number)
{
    size_t start = peer_begin(peer, type);
    buffer_put_u64(&peer->out, number);
    end_frame(peer, start);
}

static bool decode_number(struct reader *in, uint64_t *number)
{
    *number = reader_u64(in);
    return !in->failed;
}

/* ---- Handshake ---- */

void hello_encode(struct peer *peer, const struct ring_hello *hello, const char *address,
                  const char *settings)
{
    struct buffer *out = &peer->out;
    size_t start = peer_begin(peer, FRAME_HELLO);
    buffer_put_u32(out, HELLO_MAGIC);
    buffer_put_u16(out, PEER_PROTOCOL_VERSION);
    wire_put_identity(out, &hello->identity);
    buffer_put_u64(out, hello->incarnation);
    buffer_put_u64(out, hello->ballot);
    buffer_put_u8(out, (hello->router ? HELLO_ROUTER : 0) |
                           (hello->candidate ? HELLO_CANDIDATE : 0) |
                           (hello->seeks_member ? HELLO_SEEKS_MEMBER : 0));
    wire_put_text(out, address, RING_NAME_MAX_BYTES);
    wire_put_text(out, settings, SETTINGS_MAX_BYTES);
    end_frame(peer, start);
}

bool hello_decode(struct reader *in, struct hello_received *received)
{
    uint32_t magic = reader_u32(in);
    received->version = reader_u16(in);
    if (magic != HELLO_MAGIC || in->failed)
        return false;
    if (received->version != PEER_PROTOCOL_VERSION)
        return true;
    struct ring_hello *hello = &received->hello;
    wire_get_identity(in, &hello->identity);
    hello->incarnation = reader_u64(in);
    hello->ballot = reader_u64(in);
    uint8_t flags = reader_u8(in);
    hello->router = flags & HELLO_ROUTER;
    hello->candidate = flags & HELLO_CANDIDATE;
    hello->seeks_member = flags & HELLO_SEEKS_MEMBER;
    wire_get_text(in, received->address, RING_NAME_MAX_BYTES);
    wire_get_text(in, received->settings, SETTINGS_MAX_BYTES);
    return !in->failed;
}

void settings_encode(struct peer *peer, const char *settings)
{
    size_t start = peer_begin(peer, FRAME_SETTINGS);
    wire_put_text(&peer->out, settings, SETTINGS_MAX_BYTES);
    end_frame(peer, start);
}

bool settings_decode(struct reader *in, char settings[SETTINGS_MAX_BYTES + 1])
{
    wire_get_text(in, settings, SETTINGS_MAX_BYTES);
    return !in->failed;
}

void refuse_encode(struct peer *peer, enum refusal refusal)
{
    size_t start = peer_begin(peer, FRAME_REFUSE);
    buffer_put_u8(&peer->out, refusal);
    end_frame(peer, start);
}

bool refuse_decode(struct reader *in, enum refusal *refusal)
{
    *refusal = reader_u8(in);
    return *refusal >= REFUSAL_REMOVED && *refusal <= REFUSAL_CLONE;
}

void link_offer_encode(struct peer *peer)
{
    end_frame(peer, peer_begin(peer, FRAME_OFFER));
}

void link_select_encode(struct peer *peer, uint64_t number)
{
    encode_number(peer, FRAME_SELECT, number);
}

bool link_select_decode(struct reader *in, uint64_t *number)
{
    return decode_number(in, number);
}

/* ---- Heartbeats ---- */

void clock_readings_encode(struct buffer *out, const struct clock_readings *readings)
{
    buffer_put_u64(out, readings->wall_us);
    buffer_put_u64(out, readings->time_us);
    buffer_put_u64(out, readings->floor_us);
    buffer_put_u64(out, readings->birth_us);
    buffer_put_u8(out, readings->synchronized);
}

bool clock_readings_decode(struct reader *in, struct clock_readings *readings)
{
    readings->wall_us = reader_u64(in);
    readings->time_us = reader_u64(in);
    readings->floor_us = reader_u64(in);
    readings->birth_us = reader_u64(in);
    readings->synchronized = reader_u8(in);
    if ((readings->wall_us | readings->time_us | readings->floor_us | readings->birth_us) >> 60)
        in->failed = true;
    return !in->failed;
}

static void report_encode(struct buffer *out, const struct ring_report *report)
{
    buffer_put_u64(out, report->hint_floor);
    buffer_put_u32(out, report->partitions_owned);
    buffer_put_u32(out, report->partitions_led);
    buffer_put_u32(out, report->partitions_unsettled);
    buffer_put_u64(out, report->items);
    buffer_put_u64(out, report->bytes);
    buffer_put_u64(out, report->hints);
    buffer_put_u32(out, report->faults);
    buffer_put_u8(out, report->expects_hints);
    buffer_put_u8(out, report->importing);
    buffer_put_u32(out, report->carried);
    buffer_put_u8(out, report->migrating);
}

static void report_decode(struct reader *in, struct ring_report *report)
{
    report->hint_floor = reader_u64(in);
    report->partitions_owned = reader_u32(in);
    report->partitions_led = reader_u32(in);
    report->partitions_unsettled = reader_u32(in);
    report->items = reader_u64(in);
    report->bytes = reader_u64(in);
    report->hints = reader_u64(in);
    report->faults = reader_u32(in);
    report->expects_hints = reader_u8(in);
    report->importing = reader_u8(in);
    report->carried = reader_u32(in);
    report->migrating = reader_u8(in);
}

size_t heartbeat_encode(struct peer *peer, enum frame_type type, const struct heartbeat *heartbeat)
{
    struct buffer *out = &peer->out;
    size_t start = peer_begin(peer, type);
    if (type == FRAME_PONG)
        clock_readings_encode(out, &heartbeat->clocks);
    buffer_put_u64(out, heartbeat->uptime_us);
    buffer_put_u64(out, heartbeat->digest);
    buffer_put_u64(out, heartbeat->version);
    if (heartbeat->has_report)
        report_encode(out, &heartbeat->report);
    return end_frame(peer, start);
}

bool heartbeat_decode(struct reader *in, enum frame_type type, struct heartbeat *heartbeat)
{
    if (type == FRAME_PONG)
        clock_readings_decode(in, &heartbeat->clocks);
    heartbeat->uptime_us = reader_u64(in);
    heartbeat->digest = reader_u64(in);
    heartbeat->version = reader_u64(in);
    heartbeat->has_report = in->left != 0;
    if (heartbeat->has_report)
        report_decode(in, &heartbeat->report);
    return !in->failed && !(heartbeat->uptime_us >> 62);
}

size_t vitals_encode(struct peer *peer, const struct ring_vitals *vitals)
{
    size_t start = peer_begin(peer, FRAME_VITALS);
    wire_put_varint(&peer->out, vitals->symptoms);
    wire_put_varint(&peer->out, vitals->quorums);
#define PUT_FIGURE(name, metric) wire_put_varint(&peer->out, vitals->name);
    VITALS_FIGURES(PUT_FIGURE)
    return end_frame(peer, start);
}

bool vitals_decode(struct reader *in, struct ring_vitals *vitals)
{
    vitals->symptoms = wire_get_varint(in);
    vitals->quorums = wire_get_varint(in);
#define GET_FIGURE(name, metric) vitals->name = wire_get_varint(in);
    VITALS_FIGURES(GET_FIGURE)
    return !in->failed;
}

void details_request_encode(struct peer *peer)
{
    end_frame(peer, peer_begin(peer, FRAME_DETAILS_REQUEST));
}

void details_encode(struct peer *peer, const struct buffer *details)
{
    size_t start = peer_begin(peer, FRAME_DETAILS);
    buffer_put(&peer->out, details->bytes, details->size);
    end_frame(peer, start);
}

/* ---- Gossip ---- */

size_t pull_encode(struct peer *peer, const uint64_t digests[DIGEST_BUCKETS])
{
    size_t start = peer_begin(peer, FRAME_PULL);
    for (size_t i = 0; i < DIGEST_BUCKETS; i++)
        buffer_put_u64(&peer->out, digests[i]);
    return end_frame(peer, start);
}

bool pull_decode(struct reader *in, uint64_t digests[DIGEST_BUCKETS])
{
    for (size_t i = 0; i < DIGEST_BUCKETS; i++)
        digests[i] = reader_u64(in);
    return !in->failed;
}

size_t updates_encode(struct peer *peer, const struct buffer *updates)
{
    size_t start = peer_begin(peer, FRAME_UPDATES);
    buffer_put(&peer->out, updates->bytes, updates->size);
    return end_frame(peer, start);
}

/* ---- Relaying ---- */

void relay_encode(struct peer *peer, enum frame_type type, const struct relay_message *message)
{
    struct buffer *out = &peer->out;
    size_t start = peer_begin(peer, type);
    buffer_put_u64(out, message->node);
    buffer_put_u64(out, message->circuit);
    buffer_put_u8(out, message->step);
    if (message->step == RELAY_DATA)
        buffer_put(out, message->data.next, message->data.left);
    else if (message->step == RELAY_ACK)
        buffer_put_u32(out, message->acked_bytes);
    end_frame(peer, start);
}

bool relay_decode(struct reader *in, struct relay_message *message)
{
    message->node = reader_u64(in);
    message->circuit = reader_u64(in);
    message->step = reader_u8(in);
    message->acked_bytes = message->step == RELAY_ACK ? reader_u32(in) : 0;
    message->data = *in;
    return !in->failed && message->step <= RELAY_CLOSE && in->left <= RELAY_CHUNK_BYTES;
}

/* ---- Transfers of large values ---- */

void transfer_message_encode(struct peer *peer, const struct transfer_message *message)
{
    size_t start = peer_begin(peer, FRAME_TRANSFER);
    buffer_put_u8(&peer->out, message->step);
    buffer_put_u32(&peer->out, message->id);
    buffer_put_u32(&peer->out, message->size);
    if (message->step == TRANSFER_CHUNK)
        buffer_put(&peer->out, message->chunk, message->size);
    peer_end(peer, start);
}

bool transfer_message_decode(struct reader *in, struct transfer_message *message)
{
    message->step = reader_u8(in);
    message->id = reader_u32(in);
    message->size = reader_u32(in);
    message->chunk = message->step == TRANSFER_CHUNK ? reader_bytes(in, message->size) : NULL;
    return !in->failed && message->step <= TRANSFER_DECLINE;
}

/* ---- Taking a node out ---- */

void poll_request_encode(struct peer *peer, struct poll_request request)
{
    size_t start = peer_begin(peer, FRAME_POLL);
    buffer_put_u64(&peer->out, request.subject);
    buffer_put_u64(&peer->out, request.number);
    end_frame(peer, start);
}

bool poll_request_decode(struct reader *in, struct poll_request *request)
{
    request->subject = reader_u64(in);
    request->number = reader_u64(in);
    return !in->failed;
}

void poll_reply_encode(struct peer *peer, struct poll_reply reply)
{
    size_t start = peer_begin(peer, FRAME_POLL_REPLY);
    buffer_put_u64(&peer->out, reply.request.subject);
    buffer_put_u64(&peer->out, reply.request.number);
    buffer_put_u8(&peer->out, reply.up);
    buffer_put_u8(&peer->out, reply.needed);
    end_frame(peer, start);
}

bool poll_reply_decode(struct reader *in, struct poll_reply *reply)
{
    poll_request_decode(in, &reply->request);
    reply->up = reader_u8(in);
    reply->needed = reader_u8(in);
    return !in->failed;
}

void replace_request_encode(struct peer *peer, uint64_t id)
{
    encode_number(peer, FRAME_REPLACE, id);
}

bool replace_request_decode(struct reader *in, uint64_t *id)
{
    return decode_number(in, id);
}

void replace_reply_encode(struct peer *peer, struct replace_reply reply)
{
    size_t start = peer_begin(peer, FRAME_REPLACE_REPLY);
    buffer_put_u64(&peer->out, reply.id);
    buffer_put_u8(&peer->out, reply.verdict);
    end_frame(peer, start);
}

bool replace_reply_decode(struct reader *in, struct replace_reply *reply)
{
    reply->id = reader_u64(in);
    reply->verdict = reader_u8(in);
    return !in->failed && reply->verdict < RING_VERDICT_COUNT;
}

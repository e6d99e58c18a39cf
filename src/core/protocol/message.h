/*
 * What nodes say to each other. Each message has one encoder, message_send_X, and one decoder,
 * message_decode_X, side by side in one of the four *_messages.c. Only this folder writes to a
 * peer's `out`, and it touches nothing else.
 *
 * A decoder takes untrusted bytes, and returns false if they are malformed. What it gives points
 * into those bytes. An encoder that takes a `partition` puts it first; message_decode_partition
 * reads that, and the message's own decoder the rest.
 *
 * In the layouts, a number after a colon is a size in bytes, a `key` is size:1 and its bytes, `p`
 * is a partition:2, and a `tag` is 8 bytes that name a question of the asking node. A row, command
 * or result is encoded as if it had no value where that is large, and moves by a transfer.
 */
#ifndef CORE_PROTOCOL_MESSAGE_H
#define CORE_PROTOCOL_MESSAGE_H

#include "model/row.h"
#include "ring/api/peer.h"

enum message_type {
    /* These start with a key, by which a batch is prefetched. */
    MESSAGE_READ = RING_FIRST_USER_MESSAGE,
    MESSAGE_FORWARD,
    MESSAGE_WRITE,
    MESSAGE_DELTA,
    MESSAGE_FETCH,
    MESSAGE_HINT,
    MESSAGE_READ_REPAIR,
    MESSAGE_COPY,

    MESSAGE_READ_REPLY,
    MESSAGE_RESULT,
    MESSAGE_FETCH_REPLY,
    MESSAGE_HINT_REPLY,

    MESSAGE_RESERVATION,
    MESSAGE_VALUE_AHEAD,
    MESSAGE_LOCAL_VALUE, /* never on a link */

    MESSAGE_INTENT_ASK,
    MESSAGE_INTENT,
    MESSAGE_VERDICT,
    MESSAGE_RELEASE,

    MESSAGE_STATUS,
    MESSAGE_POSITION,
    MESSAGE_REMEMBERED,
    MESSAGE_RECEIVED,
    MESSAGE_BARRIER,
    MESSAGE_ACK,
    MESSAGE_STATE,
    MESSAGE_REJECT,
    MESSAGE_REFUSED,
    MESSAGE_SKIPPED,
    MESSAGE_COMMITTED,
    MESSAGE_ROUTE,
    MESSAGE_SUPERSEDED,
    MESSAGE_RESIGN,
    MESSAGE_CAMPAIGN,
    MESSAGE_VOTE,

    MESSAGE_LEASE_ASK,
    MESSAGE_LEASE_GRANT,

    MESSAGE_COMPARE,
    MESSAGE_LEAVES,
    MESSAGE_LIST,
    MESSAGE_LISTING,
    MESSAGE_COPIES,
    MESSAGE_COPIES_TAKEN,
    MESSAGE_FINISH,
    MESSAGE_FINISH_REPLY,
    MESSAGE_COMPARE_ALL,
    MESSAGE_HINTED,

    MESSAGE_EVICT,
    MESSAGE_USED_ASK,
    MESSAGE_USED,

    MESSAGE_END,
};

#define MESSAGE_LAST_KEYED MESSAGE_COPY

struct message_key {
    const uint8_t *bytes;
    uint8_t size;
};

static inline void message_put_key(struct buffer *out, struct message_key key)
{
    buffer_put_u8(out, key.size);
    buffer_put(out, key.bytes, key.size);
}

/* It may be empty. */
static inline struct message_key message_decode_key(struct reader *in)
{
    struct message_key key = {.size = reader_u8(in)};
    key.bytes = reader_bytes(in, key.size);
    in->failed |= key.size > KEY_MAX_BYTES;
    return key;
}

/* peer_begin for a message that starts with a partition. */
static inline size_t message_begin(struct peer *to, uint8_t type, uint32_t partition)
{
    size_t start = peer_begin(to, type);
    buffer_put_u16(&to->out, (uint16_t)partition);
    return start;
}

static inline uint32_t message_decode_partition(struct reader *in, uint32_t partitions)
{
    uint32_t partition = reader_u16(in);
    in->failed |= partition >= partitions;
    return partition;
}

/* Ends a message, to be sent with this turn. Returns the bytes of its frame. */
static inline size_t message_end(struct peer *to, size_t start)
{
    peer_end(to, start);
    return to->out.size - start + RING_FRAME_HEADER_BYTES;
}

/* To this node itself: the next message has a transfer. */
void message_send_local_value(struct peer *to);
/* Reads one frame of those that this node has encoded itself. */
struct message message_next(struct reader *frames);
/* Takes the frames of a peer that has no link behind it. The caller frees them. */
struct buffer message_take_all(struct peer *outbox);
/* Sends the first `count` frames of such a peer to another. */
void message_move(struct peer *outbox, size_t count, struct peer *to);

#endif

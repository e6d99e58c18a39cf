#include "quorum/peek.h"

#include "quorum/coordinator.h"
#include "quorum/lead.h"
#include "quorum/locate.h"
#include "repair/hints.h"

enum {
    REPLY_OWNER = 1 << 0,
    REPLY_UNSURE = 1 << 1,
};

void peek_send(struct contact *to, const struct store_key *key, uint64_t tag,
               enum peek_purpose purpose, const struct inquiry *inquiry)
{
    struct buffer *out = &to->peer->out;
    size_t start = peer_begin(to->peer, MESSAGE_PEEK);
    message_put_key(out, key->bytes, key->size);
    buffer_put_u64(out, tag);
    buffer_put_u8(out, purpose);
    if (inquiry) {
        buffer_put_u64(out, inquiry->ticket.origin);
        buffer_put_u64(out, inquiry->ticket.tag);
        buffer_put_u64(out, inquiry->since);
    }
    peer_end(to->peer, start);
}

struct testimony peek_testify(const struct node *node, const struct partition *partition,
                              const struct inquiry *inquiry)
{
    struct testimony testimony = witness_ask(node, &inquiry->ticket);
    testimony.unsure |= !testimony.stamp && inquiry->since < partition->gap;
    return testimony;
}

/* Folds the key's hint into `row`. False if the message had to be parked. */
static bool consider_hint(struct node *node, const struct delivery *delivery, struct row *row)
{
    struct store_key key = hints_key(node, &delivery->key);
    struct row hint, later;
    enum store_answer answer = store_get(node->store, &key, &hint, NULL);
    if (answer == STORE_ON_DISK) {
        core_park(node, delivery, &key);
        return false;
    }
    if (answer == STORE_FOUND && hint.born >= delivery->partition->known.born_floor &&
        hints_supersede(node, row, &hint, &later))
        *row = later;
    return true;
}

bool peek_on_peek(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    const struct partition *partition = delivery->partition;
    message_skip_key(delivery);
    uint64_t tag = reader_u64(in);
    unsigned purpose = reader_u8(in);
    struct testimony testimony = {0};
    if (in->left) {
        struct inquiry inquiry = {0};
        inquiry.ticket.origin = reader_u64(in);
        inquiry.ticket.tag = reader_u64(in);
        inquiry.since = reader_u64(in);
        testimony = peek_testify(node, partition, &inquiry);
    }
    if (in->failed)
        return false;

    struct row row;
    if (core_get(node, &delivery->key, &row, NULL) == STORE_ON_DISK) {
        core_park(node, delivery, &delivery->key);
        return true;
    }
    if (purpose == PEEK_DEGRADED && !consider_hint(node, delivery, &row))
        return true;

    struct peer *peer = delivery->from->peer;
    size_t start = peer_begin(peer, MESSAGE_PEEK_REPLY);
    buffer_put_u64(&peer->out, tag);
    buffer_put_u8(&peer->out, (uint8_t)purpose);
    buffer_put_u8(&peer->out, (partition->voter && partition->filled ? REPLY_OWNER : 0) |
                                  (testimony.unsure ? REPLY_UNSURE : 0));
    buffer_put_u64(&peer->out, testimony.stamp);
    buffer_put_u8(&peer->out, testimony.status);
    if (row.stamp)
        row_encode(&peer->out, &row);
    peer_end(peer, start);
    return true;
}

bool peek_on_reply(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct peeked peeked = {.from = delivery->from, .tag = reader_u64(in)};
    unsigned purpose = reader_u8(in), flags = reader_u8(in);
    peeked.owner = flags & REPLY_OWNER;
    peeked.testimony.unsure = flags & REPLY_UNSURE;
    peeked.testimony.stamp = reader_u64(in);
    peeked.testimony.status = reader_u8(in);
    peeked.encoded_row = *in;
    if (in->left)
        row_decode(in, &peeked.row);
    if (in->failed || peeked.testimony.status >= STATUS_COUNT)
        return false;

    switch (purpose) {
    case PEEK_SETTLE:
        operation_on_peeked(node, &peeked);
        return true;
    case PEEK_DEGRADED:
        degraded_on_peeked(node, &peeked);
        return true;
    case PEEK_LOCATE:
        locate_on_peeked(node, &peeked);
        return true;
    default:
        return false;
    }
}

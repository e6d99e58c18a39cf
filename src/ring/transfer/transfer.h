/*
 * Large values on a link. A message leaves such a value out, and the value moves by reference, in
 * chunks between the other frames, once its receiver has room for it.
 *
 *   offered  The message goes first. Its receiver accepts the value when it likes, or never.
 *   ahead    The same, but the value then stays with the link, for a later message to attach.
 *   pushed   A message attaches a value that was not sent ahead. The chunks start unasked, and
 *            that message and all after it wait for the last. The ring's own frames pass them.
 *
 * So messages keep their order in every case, and only a push delays any.
 *
 * The receiver confirms each chunk, and the sender has no more unconfirmed than the link carries in
 * two round trips and 5 ms. That is all that another frame can find before it, in any buffer.
 */
#ifndef RING_TRANSFER_TRANSFER_H
#define RING_TRANSFER_TRANSFER_H

#include <sys/queue.h>

#include "base/blob.h"
#include "base/budget.h"
#include "ring/api/peer.h"

/* On one link, towards one node. A sender's budget keeps it far below this. */
#define TRANSFERS_INBOUND_MAX 8192
/* For a value that the request which it belongs to has reserved. */
#define TRANSFER_UNCHARGED BUDGET_SHARES

struct transfer {
    TAILQ_ENTRY(transfer) in_link;
    struct peer *peer; /* NULL once the link has no more to do with it */
    struct blob *blob; /* at the receiver, from its acceptance on */
    uint32_t id, size, moved;
    unsigned holds;
    uint8_t share;
    bool outbound, accepted;
    bool pushed;         /* at the receiver, which accepts it at its first chunk */
    bool ahead;          /* and not yet attached */
    bool holds_messages; /* it was attached before it had been sent */
};

TAILQ_HEAD(transfer_list, transfer);

/* Those of one link. */
struct transfers {
    /* For the layer above to set. */
    uint32_t chunk_bytes, window_max_bytes;
    /* For it to read. */
    size_t charged_bytes[BUDGET_SHARES + 1]; /* of values offered from here, or accepted here */
    size_t unconfirmed_bytes;
    size_t held_bytes; /* of pushed values, and the frames that wait for them */
    bool changed;      /* one was accepted, has arrived, has been sent or has ended; it may clear */

    struct transfer_list outbound, inbound;
    size_t inbound_count;
    struct transfer *attached; /* to the next message that arrives */
    uint32_t last_id;
    struct buffer held;
    bool holding; /* frames have to be put in order */
    uint32_t least_round_trip_us;
    uint64_t period_start_us;
    size_t confirmed_bytes, confirmed_before_bytes; /* in this period, and in the last */
};

/* ---- Sending. The first three come just before the message's peer_begin, and retain. ---- */

void transfer_offer(struct peer *peer, struct blob *blob, enum budget_share share);
void transfer_offer_ahead(struct peer *peer, struct blob *blob);
void transfer_attach(struct peer *peer, struct blob *blob);

/* NULL unless it is being sent ahead, or has been. */
const struct transfer *transfer_find_ahead(const struct peer *peer, const struct blob *blob);
/* No message will attach it. Does nothing unless it was offered ahead. */
void transfer_cancel_ahead(struct peer *peer, const struct blob *blob);

/* Whether more than so many bytes wait to be sent, besides the chunks that the window allows. */
static inline bool transfers_backlog_exceeds(const struct peer *peer, size_t bytes)
{
    return peer->backlog_bytes + peer->out.size + peer->transfers->held_bytes >
           bytes + peer->transfers->unconfirmed_bytes;
}

/* ---- Receiving ---- */

/* A message's transfer lasts while the message is delivered, or while it is held. */
struct transfer *transfer_hold(struct transfer *transfer);
/* Accepts NULL. An offer that nobody holds is declined, unless it is ahead. */
void transfer_release(struct transfer *transfer);

/* Only while it has a peer. */
void transfer_accept(struct transfer *transfer, enum budget_share share);
/* Accepts a value that this node has already, so that no byte moves. */
void transfer_supply(struct transfer *transfer, struct blob *blob);
/* One that has arrived, and is held: for a node's messages to itself. */
struct transfer *transfer_local(struct blob *blob);

/* All its bytes have been sent, or have arrived. */
static inline bool transfer_complete(const struct transfer *transfer)
{
    return transfer->moved == transfer->size;
}

/* Nothing more of it will arrive. */
static inline bool transfer_lost(const struct transfer *transfer)
{
    return !transfer_complete(transfer) && (!transfer->peer || !transfer->peer->connected);
}

/* ---- For the link ---- */

struct transfers *transfers_new(void);
/* Sends nothing. Those that are held stay valid, without a peer. */
void transfers_free(struct transfers *transfers);
/* Before `peer->out` is sent: keeps back what waits for a push, and adds what no longer does. */
void transfers_order(struct peer *peer);
/* The transfer of the message that arrives next, held; or NULL. */
struct transfer *transfers_take_attached(struct transfers *transfers);
/* False if the frame is malformed. */
bool transfers_on_frame(struct peer *peer, struct reader *in, uint64_t now_us);

#endif

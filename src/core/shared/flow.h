/*
 * Flow control between nodes. Nothing is refused for backlog: the work that would add to it waits,
 * so its request is not answered, so its client's connection holds its budget and is read no more.
 *
 * A large value moves as a transfer (ring/transfer/transfer.h), under a share of the budget:
 *
 *   to the primary    FORWARDED, there, from when its command is next on its key until it has run
 *   to a follower     REPLICATED, there, until the row is in the store
 *   to a reader       SERVED, at the sender; the reader accepts at once, on its client's
 *                     reservation, or declines
 *   as a repair       COPIED at the sender, and REPLICATED at the receiver
 *
 * A share admits work while it is under its limit, and gives one link no more than a window of it.
 * What a peer that is down holds does not count. Smaller values travel in their messages, and wait
 * while the link has a window's worth unsent.
 *
 * No deadlock: whoever holds a share waits only for one that comes later in the order client's,
 * reservation.h's, FORWARDED or COPIED, REPLICATED by rising node id, SERVED; or for a disk or a
 * socket.
 */
#ifndef CORE_SHARED_FLOW_H
#define CORE_SHARED_FLOW_H

#include "core/shared/context.h"
#include "ring/transfer/transfer.h"

/* Values below this size never wait to be answered with, and pass larger ones that wait. */
#define FLOW_SMALL_BYTES 1024

enum flow_need_kind {
    NEED_CHANGE, /* any progress of a transfer, or room in a store */
    NEED_LINK,   /* less backlog on the contact's link */
    NEED_SERVED, /* room for it in that share */
    NEED_VALUE,  /* the arrival of the transfer, or its loss */
};

struct flow_need {
    enum flow_need_kind kind;
    enum budget_share share;
    struct contact *contact;
    struct transfer *transfer; /* the waiter holds it */
};

/* All zeroes does not wait. */
struct flow_waiter {
    TAILQ_ENTRY(flow_waiter) in_queue;
    struct flow_queue *queue;
    struct flow_need need;
    uint64_t run; /* the one in which it began to wait */
    void (*resume)(struct flow_waiter *waiter);
};

struct node_flow {
    struct flow_need need;
    struct flow_queue waiting; /* for all but NEED_LINK */
    struct flow_waiter *next;  /* that flow_run will look at */
    size_t waiters, links;
    uint64_t runs;
    uint32_t window_bytes;
    bool changed, resuming;
    bool serving;       /* false only if the share SERVED is empty */
    bool store_awaited; /* somebody has found the store without room */
    struct transfer_list local;
};

void flow_open(struct node *node);
/* After all that could wait is gone. */
void flow_close(struct node *node);
/* After `contact->peer` is set, and cleared. True if peers must be told a new window. */
bool flow_connect(struct node *node, struct contact *contact);
bool flow_disconnect(struct node *node, struct contact *contact);
/* The peer has told its own window. */
void flow_agree_window(struct node *node, struct contact *contact, uint32_t window_bytes);
/* Resumes those whose wait is over. */
void flow_run(struct node *node);
void flow_tick(struct node *node);
/* Whether flow_run has work. */
bool flow_due(const struct node *node);
/* Whether a value is still to be sent to a peer that answers. */
bool flow_sending(const struct node *node);
/* Whether a huge one is, to a reader or as a push. */
bool flow_serves_huge(const struct node *node);

static inline bool flow_is_large(const struct node *node, size_t value_size)
{
    return value_size > node->config->large_value_bytes;
}

/* A value above this is huge: see reservation.h. */
static inline uint32_t flow_huge_bytes(const struct node *node)
{
    const struct node_config *config = node->config;
    size_t share_bytes = config->budget->shares[BUDGET_REPLICATED].limit;
    return share_bytes > config->large_value_bytes ? (uint32_t)share_bytes
                                                   : config->large_value_bytes;
}

static inline bool flow_is_huge(const struct node *node, size_t value_size)
{
    return value_size > flow_huge_bytes(node);
}

static inline bool flow_congested(const struct contact *contact)
{
    return transfers_backlog_exceeds(contact->peer, contact->flow.window_bytes);
}

/* Nothing waits for the link, or would have to. */
static inline bool flow_link_free(const struct contact *contact)
{
    return TAILQ_EMPTY(&contact->flow.waiting) && !flow_congested(contact);
}

/* ---- Whether to go on. Where one is false, `node->flow->need` says what to wait for. ---- */

bool flow_may_pass(struct node *node, struct contact *to, size_t size);

/* Of a message that carries so many bytes of a value, to another node. */
static inline bool flow_may_send(struct node *node, struct contact *to, size_t size)
{
    return flow_link_free(to) || flow_may_pass(node, to, size);
}

/* Of an answer with the key's row, which may be on disk or absent. */
bool flow_may_serve_key(struct node *node, struct contact *to, const struct store_key *key);

static inline bool flow_may_serve(struct node *node, struct contact *to,
                                  const struct store_key *key)
{
    return to == &node->self ||
           (!node->flow->serving && !node->flow->waiters && !flow_congested(to)) ||
           flow_may_serve_key(node, to, key);
}

/* Whether the store of this node, or another's, takes a large row. */
bool flow_may_store(struct node *node, const struct contact *owner);
/* Whether the value has arrived. The wait for it accepts it, when the share has room. */
bool flow_has_value(struct node *node, struct transfer *transfer, enum budget_share share);
/* Always false: for those who wait for any progress of a transfer. */
bool flow_not_yet(struct node *node);

/* Whether a share has room for one more value of that link. It sets no need. */
bool flow_has_room(const struct node *node, const struct contact *contact, enum budget_share share);

/* Waits for `node->flow->need`. One that waits for the like already keeps its place. */
void flow_wait(struct node *node, struct flow_waiter *waiter,
               void (*resume)(struct flow_waiter *waiter));
/* Does nothing to one that does not wait. */
void flow_cancel(struct node *node, struct flow_waiter *waiter);

/* ---- Values in messages ---- */

/* Just before a message begins: offers its value, which is large. `blob` may be NULL. */
void flow_offer(struct node *node, struct contact *to, const uint8_t *value, uint32_t size,
                struct blob *blob, enum budget_share share);
/* The same if the row is large, and then takes the value out of the row. */
void flow_offer_row(struct node *node, struct contact *to, struct row *row,
                    enum budget_share share);
/* The transfer that a MESSAGE_LOCAL_VALUE stands for. It is held. */
struct transfer *flow_take_local(struct node *node);

/* Gives a decoded row, command or result the value of a transfer: only its size, until it is here.
 */
#define FLOW_ATTACH(carrier, transfer) \
    flow_attach(transfer, &(carrier)->value, &(carrier)->value_size, &(carrier)->blob)

static inline void flow_attach(const struct transfer *transfer, const uint8_t **value,
                               uint32_t *size, struct blob **blob)
{
    if (!transfer)
        return;
    *size = transfer->size;
    *blob = transfer_complete(transfer) ? transfer->blob : NULL;
    *value = *blob ? (*blob)->bytes : NULL;
}

#endif

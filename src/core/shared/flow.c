#include "core/shared/flow.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/protocol/message.h"

/* A link's window is its part of BUDGET_LINKS, from one chunk to so many. */
#define WINDOW_CHUNKS_MAX 32
/* Small values may add this part of a window to a backlog for each larger one that waits. */
#define PASSING_PART 8
#define MESSAGE_OVERHEAD_BYTES 64

static uint32_t chunk_bytes(const struct node *node)
{
    return node->config->large_value_bytes / 2;
}

static size_t limit_of(const struct node *node, enum budget_share share)
{
    return node->config->budget->shares[share].limit;
}

/* ---- Links ---- */

static void set_window(const struct node *node, struct contact *contact)
{
    struct contact_flow *flow = &contact->flow;
    flow->window_bytes =
        MAX(MIN(flow->told_window_bytes, node->flow->window_bytes), chunk_bytes(node));
    contact->peer->transfers->chunk_bytes = chunk_bytes(node);
    contact->peer->transfers->window_max_bytes = flow->window_bytes;
}

/* It moves in powers of two, as every peer has to be told. */
static bool share_out_windows(struct node *node)
{
    uint32_t before = node->flow->window_bytes, window = chunk_bytes(node) * WINDOW_CHUNKS_MAX;
    while (window > chunk_bytes(node) && window * node->flow->links > limit_of(node, BUDGET_LINKS))
        window /= 2;
    node->flow->window_bytes = window;
    if (window == before)
        return false;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        set_window(node, contact);
    return true;
}

void flow_open(struct node *node)
{
    CHECK(node->config->large_value_bytes >= BLOB_MIN_BYTES);
    node->flow = must_calloc(1, sizeof *node->flow);
    TAILQ_INIT(&node->flow->waiting);
    TAILQ_INIT(&node->flow->local);
    share_out_windows(node);
}

bool flow_connect(struct node *node, struct contact *contact)
{
    TAILQ_INIT(&contact->flow.waiting);
    flow_agree_window(node, contact, 0);
    node->flow->links++;
    return share_out_windows(node);
}

bool flow_disconnect(struct node *node, struct contact *contact)
{
    struct node_flow *flow = node->flow;
    struct flow_waiter *waiter;
    TAILQ_FOREACH (waiter, &contact->flow.waiting, in_queue) {
        waiter->need.kind = NEED_CHANGE;
        waiter->queue = &flow->waiting;
    }
    TAILQ_CONCAT(&flow->waiting, &contact->flow.waiting, in_queue);
    flow->changed = true;
    flow->links--;
    return share_out_windows(node);
}

void flow_agree_window(struct node *node, struct contact *contact, uint32_t window_bytes)
{
    contact->flow.told_window_bytes = window_bytes;
    set_window(node, contact);
    node->flow->changed = true;
}

bool flow_sending(const struct node *node)
{
    const struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact_up(contact) && !TAILQ_EMPTY(&contact->peer->transfers->outbound))
            return true;
    return false;
}

bool flow_serves_huge(const struct node *node)
{
    const struct contact *contact;
    const struct transfer *transfer;
    LIST_FOREACH (contact, &node->contacts, link)
        TAILQ_FOREACH (transfer, &contact->peer->transfers->outbound, in_link)
            if (contact_up(contact) && flow_is_huge(node, transfer->size) &&
                (transfer->share == BUDGET_SERVED || transfer->holds_messages))
                return true;
    return false;
}

/* ---- Shares ---- */

static size_t used_bytes(const struct node *node, enum budget_share share, bool by_those_up)
{
    size_t bytes = 0;
    const struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact->peer->up || !by_those_up)
            bytes += share == BUDGET_LINKS ? contact->peer->backlog_bytes
                                           : contact->peer->transfers->charged_bytes[share];
    return bytes;
}

bool flow_has_room(const struct node *node, const struct contact *contact, enum budget_share share)
{
    return contact->peer->transfers->charged_bytes[share] < contact->flow.window_bytes &&
           used_bytes(node, share, true) < limit_of(node, share);
}

void flow_tick(struct node *node)
{
    for (enum budget_share share = BUDGET_FIRST_OF_PEERS; share < BUDGET_SHARES; share++)
        budget_set(node->config->budget, share, used_bytes(node, share, false));
    node->flow->serving = used_bytes(node, BUDGET_SERVED, false);
    node->flow->changed = true;
}

void flow_close(struct node *node)
{
    CHECK(!node->flow->waiters);
    while (!TAILQ_EMPTY(&node->flow->local))
        transfer_release(flow_take_local(node));
    for (enum budget_share share = BUDGET_FIRST_OF_PEERS; share < BUDGET_SHARES; share++)
        budget_set(node->config->budget, share, 0);
    free(node->flow);
}

/* ---- Whether to go on ---- */

static bool lacks(struct node *node, struct flow_need need)
{
    node->flow->need = need;
    return false;
}

bool flow_not_yet(struct node *node)
{
    return lacks(node, (struct flow_need){.kind = NEED_CHANGE});
}

bool flow_may_pass(struct node *node, struct contact *to, size_t size)
{
    struct contact_flow *flow = &to->flow;
    if (node->flow->resuming && !flow_congested(to))
        return true;
    if (size >= FLOW_SMALL_BYTES || flow->passed_bytes > flow->window_bytes / PASSING_PART)
        return lacks(node, (struct flow_need){.kind = NEED_LINK, .contact = to});
    flow->passed_bytes += size + MESSAGE_OVERHEAD_BYTES;
    return true;
}

bool flow_may_serve_key(struct node *node, struct contact *to, const struct store_key *key)
{
    struct row row;
    if (store_get(node->store, key, &row, NULL) != STORE_FOUND || row.value_size < FLOW_SMALL_BYTES)
        return true;
    if (!flow_is_large(node, row.value_size))
        return flow_may_send(node, to, row.value_size);
    bool first = node->flow->resuming || TAILQ_EMPTY(&node->flow->waiting);
    return (first && flow_has_room(node, to, BUDGET_SERVED)) ||
           lacks(node, (struct flow_need){.kind = NEED_SERVED, .contact = to});
}

static bool store_has_room(struct node *node)
{
    bool room = store_takes_large(node->store);
    node->flow->store_awaited |= !room;
    return room;
}

bool flow_may_store(struct node *node, const struct contact *owner)
{
    return (owner == &node->self ? store_has_room(node) : !owner->large_backlogged) ||
           flow_not_yet(node);
}

bool flow_has_value(struct node *node, struct transfer *transfer, enum budget_share share)
{
    return !transfer || transfer_complete(transfer) ||
           lacks(node,
                 (struct flow_need){.kind = NEED_VALUE, .share = share, .transfer = transfer});
}

/* ---- Waiting ---- */

void flow_cancel(struct node *node, struct flow_waiter *waiter)
{
    if (!waiter->queue)
        return;
    if (node->flow->next == waiter)
        node->flow->next = TAILQ_NEXT(waiter, in_queue);
    TAILQ_REMOVE(waiter->queue, waiter, in_queue);
    waiter->queue = NULL;
    node->flow->waiters--;
}

void flow_wait(struct node *node, struct flow_waiter *waiter,
               void (*resume)(struct flow_waiter *waiter))
{
    struct node_flow *flow = node->flow;
    struct flow_queue *queue =
        flow->need.kind == NEED_LINK ? &flow->need.contact->flow.waiting : &flow->waiting;
    waiter->need = flow->need;
    waiter->resume = resume;
    /* These two are met only in their turn, which may be now. */
    flow->changed |= flow->need.kind == NEED_SERVED || flow->need.kind == NEED_VALUE;
    if (waiter->queue == queue)
        return;
    flow_cancel(node, waiter);
    waiter->queue = queue;
    waiter->run = flow->runs;
    TAILQ_INSERT_TAIL(queue, waiter, in_queue);
    flow->waiters++;
}

static bool may_accept(struct node *node, const struct flow_need *need)
{
    return need->share == TRANSFER_UNCHARGED ||
           (flow_has_room(node, need->transfer->peer->user, need->share) &&
            (need->share != BUDGET_REPLICATED || store_has_room(node)));
}

static bool is_met(struct node *node, const struct flow_need *need)
{
    if (need->kind == NEED_CHANGE)
        return true;
    if (need->kind == NEED_SERVED)
        return !need->contact->peer || flow_has_room(node, need->contact, BUDGET_SERVED);
    if (transfer_complete(need->transfer) || transfer_lost(need->transfer))
        return true;
    if (!need->transfer->accepted && may_accept(node, need))
        transfer_accept(need->transfer, need->share);
    return false;
}

static void resume(struct node *node, struct flow_waiter *waiter)
{
    flow_cancel(node, waiter);
    node->flow->resuming = true;
    waiter->resume(waiter);
    node->flow->resuming = false;
}

static bool link_is_due(const struct contact *contact)
{
    return !TAILQ_EMPTY(&contact->flow.waiting) && !flow_congested(contact);
}

static bool store_is_due(const struct node *node)
{
    return node->flow->store_awaited && store_takes_large(node->store);
}

bool flow_due(const struct node *node)
{
    if (!node->flow->waiters)
        return false;
    const struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact->peer->transfers->changed || link_is_due(contact))
            return true;
    return node->flow->changed || store_is_due(node);
}

void flow_run(struct node *node)
{
    struct node_flow *flow = node->flow;
    if (!flow->waiters)
        return;
    bool changed = flow->changed || store_is_due(node);
    flow->changed = false;
    flow->store_awaited &= !changed;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link) {
        changed |= contact->peer->transfers->changed;
        contact->peer->transfers->changed = false;
        while (link_is_due(contact)) {
            contact->flow.passed_bytes = 0;
            resume(node, TAILQ_FIRST(&contact->flow.waiting));
        }
    }
    if (!changed)
        return;
    flow->runs++;
    flow->next = TAILQ_FIRST(&flow->waiting);
    for (struct flow_waiter *waiter; (waiter = flow->next);) {
        flow->next = TAILQ_NEXT(waiter, in_queue);
        if (waiter->run != flow->runs && is_met(node, &waiter->need))
            resume(node, waiter);
    }
}

/* ---- Values in messages ---- */

void flow_offer(struct node *node, struct contact *to, const uint8_t *value, uint32_t size,
                struct blob *blob, enum budget_share share)
{
    blob = blob ? blob_retain(blob) : blob_copy(value, size);
    if (to == &node->self) {
        struct transfer *transfer = transfer_local(blob);
        TAILQ_INSERT_TAIL(&node->flow->local, transfer, in_link);
        message_send_local_value(to->peer);
    } else {
        transfer_offer(to->peer, blob, share);
        node->flow->serving |= share == BUDGET_SERVED;
    }
    blob_release(blob);
}

void flow_offer_row(struct node *node, struct contact *to, struct row *row, enum budget_share share)
{
    if (!flow_is_large(node, row->value_size))
        return;
    flow_offer(node, to, row->value, row->value_size, row->blob, share);
    row->value_size = 0;
}

struct transfer *flow_take_local(struct node *node)
{
    struct transfer *transfer = TAILQ_FIRST(&node->flow->local);
    TAILQ_REMOVE(&node->flow->local, transfer, in_link);
    return transfer;
}

#include "core/background/eviction_ask.h"

#include <stdlib.h>

#include "core/primary/primary.h"
#include "core/protocol/repair_messages.h"
#include "core/shared/continuation.h"
#include "ring/ring.h"

#define ASKS_MAX 128
#define ASK_TIMEOUT_US (2 * SECOND_US)
/* A primary ignores an ask until it has reconciled the partition, and while it works on one. */
#define ASK_AGAIN_US (100 * MILLISECOND_US)
#define ASK_PURGES (UINT64_C(1) << 32) /* beside the partition, in `open` */

struct eviction_asks {
    struct fifo open; /* partition, and the bytes that it should free */
    struct eviction_ask {
        struct message_evict message;
        uint64_t asked_us; /* 0 for none */
        uint64_t sent_us;
        uint64_t records; /* the route's count of them by then */
    } last[];             /* for each partition */
};

struct eviction_shortage {
    struct node *node;
    uint64_t excess; /* that no ask covers yet */
};

void eviction_ask_open(struct node *node)
{
    node->eviction_asks =
        must_calloc(1, sizeof *node->eviction_asks +
                           node->identity.partitions * sizeof node->eviction_asks->last[0]);
}

void eviction_ask_close(struct node *node)
{
    fifo_free(&node->eviction_asks->open);
    free(node->eviction_asks);
    node->eviction_asks = NULL;
}

/* The partition's next state record is the answer to an ask. */
static bool unanswered(const struct node *node, uint32_t index)
{
    const struct eviction_ask *last = &node->eviction_asks->last[index];
    return last->asked_us && last->records == node->partitions[index].route.records;
}

static bool can_ask(void *context, uint32_t index)
{
    const struct node *node = ((struct eviction_shortage *)context)->node;
    return !unanswered(node, index) && contact_up(node->partitions[index].route.primary);
}

static void send_ask(const struct node *node, uint32_t index)
{
    struct eviction_ask *last = &node->eviction_asks->last[index];
    message_send_evict(node->partitions[index].route.primary->peer, index, &last->message);
    last->sent_us = node->now.steady_us;
}

static bool ask(void *context, const struct store_eviction *eviction)
{
    struct eviction_shortage *shortage = context;
    struct node *node = shortage->node;
    struct eviction_asks *asks = node->eviction_asks;
    const struct partition *partition = &node->partitions[eviction->partition];
    asks->last[partition->index] = (struct eviction_ask){
        .message = {partition->route.known.horizon,
                    MIN(eviction->below, partition->replica.committed + 1), eviction->uses},
        .asked_us = node->now.steady_us,
        .records = partition->route.records,
    };
    send_ask(node, partition->index);
    fifo_push(&asks->open, partition->index | (eviction->below ? 0 : ASK_PURGES), eviction->bytes);
    shortage->excess -= MIN(shortage->excess, eviction->bytes);
    return shortage->excess && asks->open.count < ASKS_MAX;
}

void eviction_ask_run(struct node *node)
{
    struct eviction_asks *asks = node->eviction_asks;
    struct eviction_shortage shortage = {node, store_excess_bytes(node->store)};
    struct store_evictor evictor = {&shortage, false, can_ask, ask};
    bool shortage_lasts = shortage.excess;
    for (size_t left = asks->open.count; left; left--) {
        struct fifo_entry asked = fifo_pop(&asks->open);
        uint32_t index = (uint32_t)asked.key;
        if (!unanswered(node, index) ||
            node->now.steady_us - asks->last[index].asked_us >= ASK_TIMEOUT_US) {
            asks->last[index].asked_us = 0;
            continue;
        }
        if (shortage_lasts && node->now.steady_us - asks->last[index].sent_us >= ASK_AGAIN_US &&
            contact_up(node->partitions[index].route.primary))
            send_ask(node, index);
        fifo_push(&asks->open, asked.key, asked.value);
        shortage.excess -= MIN(shortage.excess, asked.value);
        evictor.purging |= (asked.key & ASK_PURGES) != 0;
    }
    if (shortage.excess && asks->open.count <= ASKS_MAX / 2)
        store_advise_evictions(node->store, &evictor);
}

bool eviction_agreed(const struct node *node)
{
    return ring_all_evict(node->ring);
}

static enum store_evicts how_to_evict(const struct node *node)
{
    if (!eviction_agreed(node))
        return STORE_EVICTS_NOTHING;
    bool alone = node->config->memory_only && ring_member_count(node->ring) == 1;
    for (uint32_t i = 0; alone && i < node->identity.partitions; i++)
        alone = primary_sole_voter(&node->partitions[i]) &&
                node->partitions[i].replica.accepted.phase == PHASE_STABLE;
    return alone ? STORE_EVICTS_ALONE : STORE_EVICTS_BY_HORIZONS;
}

void eviction_ask_tick(struct node *node)
{
    store_set_evicts(node->store, how_to_evict(node));
}

uint8_t eviction_uses_of(const struct node *node, const struct partition *partition,
                         const struct scanned_row *scanned, uint64_t below)
{
    struct store_key key = scanned_key(scanned, partition->index);
    return scanned->row.stamp < below ? (uint8_t)store_uses(node->store, &key) : 0;
}

struct usage_scan {
    struct continuation continuation;
    struct partition *partition;
    struct contact *to;
    uint64_t tag, below;
};

static void counted(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct usage_scan *scan = context;
    struct contact *to = scan->to;
    if (scan->partition->replica.source != to) {
        continuation_free(&scan->continuation);
        return;
    }
    size_t start =
        message_begin_used(to->peer, scan->partition->index, scan->tag, next == SCAN_END);
    for (size_t i = 0; i < count; i++) {
        uint8_t uses =
            eviction_uses_of(scan->continuation.node, scan->partition, &rows[i], scan->below);
        if (uses)
            message_add_used_item(to->peer, (struct used_item){hash_position(rows[i].hash), uses});
    }
    message_end(to->peer, start);
    if (next == SCAN_END)
        continuation_free(&scan->continuation);
    else
        context_scan(scan->continuation.node, scan->partition->index, next, SCAN_END, 0, counted,
                     scan);
}

bool eviction_on_used_ask(struct node *node, const struct delivery *delivery)
{
    struct message_used_ask message;
    if (!message_decode_used_ask(delivery->in, &message))
        return false;
    struct usage_scan *scan = continuation_new(node, sizeof *scan, NULL);
    scan->partition = delivery->partition;
    scan->to = delivery->from;
    scan->tag = message.tag;
    scan->below = message.below;
    context_scan(node, scan->partition->index, 0, SCAN_END, 0, counted, scan);
    return true;
}

#include "core/background/handoff.h"

#include <stdlib.h>

#include "core/coordinator/coordinator.h"
#include "core/coordinator/progress.h"
#include "core/protocol/repair_messages.h"
#include "core/replica/hints.h"
#include "core/replica/partition.h"
#include "core/shared/continuation.h"
#include "ring/ring.h"

#define ROUND_PAUSE_US (250 * MILLISECOND_US)
#define TELL_EVERY_US SECOND_US

struct handoff {
    uint64_t cursor, round_at_us;
    unsigned in_flight; /* offers, and the scan that makes them */
    /* The HINTED message that this round leads to. */
    uint64_t tell_at_us, floor;
    uint8_t hinted[];
};

struct handoff_offer {
    struct continuation continuation;
    struct buffer row; /* encoded */
    struct request request;
    uint64_t stamp;
};

void handoff_open(struct node *node)
{
    node->handoff = must_calloc(1, sizeof *node->handoff + hinted_bytes(node->identity.partitions));
}

void handoff_close(struct node *node)
{
    free(node->handoff);
    node->handoff = NULL;
}

static void release(void *self)
{
    buffer_free(&((struct handoff_offer *)self)->row);
}

static void end_offer(struct handoff_offer *offer)
{
    offer->continuation.node->handoff->in_flight--;
    continuation_free(&offer->continuation);
}

/* Drops the hint, unless a later one has taken its place meanwhile. */
static void drop_delivered(void *context)
{
    struct handoff_offer *offer = context;
    struct node *node = offer->continuation.node;
    struct store_key key = request_key(&offer->request);
    key = hints_key(node, &key);
    struct row row;
    enum store_answer answer = store_get(node->store, &key, &row, NULL);
    if (answer == STORE_ON_DISK) {
        store_load(node->store, &key, drop_delivered, offer);
        return;
    }
    if (answer == STORE_FOUND && row.stamp == offer->stamp)
        store_drop(node->store, &key);
    end_offer(offer);
}

static void offered(struct node *node, struct request *request, const struct result *result)
{
    struct handoff_offer *offer = CONTAINER_OF(request, struct handoff_offer, request);
    if (result->status != STATUS_OK && result->status != STATUS_NOT_STORED) {
        end_offer(offer);
        return;
    }
    node->counters.hints_delivered++;
    /* Not at once: whoever answered may still be holding a row of the store. */
    struct store_key key = request_key(request);
    key = hints_key(node, &key);
    store_load(node->store, &key, drop_delivered, offer);
}

static void offer_hint(struct node *node, const struct scanned_row *hint)
{
    struct handoff_offer *offer = continuation_new(node, sizeof *offer, release);
    struct buffer *encoded = &offer->row;
    row_encode(encoded, &hint->row);
    offer->stamp = hint->row.stamp;
    offer->request.hash = hint->hash;
    offer->request.command = (struct command){.verb = VERB_OFFER,
                                              .options = OPTION_HINT,
                                              .key = encoded->bytes + 1,
                                              .key_size = hint->row.key_size,
                                              .value = encoded->bytes,
                                              .value_size = (uint32_t)encoded->size};
    node->handoff->in_flight++;
    coordinator_submit(node, &offer->request, offered, node->now.steady_us);
}

/* A hint that cannot be delivered must not keep the tombstones of other partitions. */
static void end_round(struct node *node)
{
    struct handoff *handoff = node->handoff;
    handoff->round_at_us = node->now.steady_us + ROUND_PAUSE_US;
    if (hints_held(node) || node->now.steady_us < handoff->tell_at_us)
        return;
    handoff->tell_at_us = node->now.steady_us + TELL_EVERY_US;
    const struct message_hinted message = {handoff->floor, handoff->hinted};
    message_send_hinted(node->self.peer, node->identity.partitions, &message);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        message_send_hinted(contact->peer, node->identity.partitions, &message);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct node *node = context;
    struct handoff *handoff = node->handoff;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = hash_partition(rows[i].hash, node->identity.partitions);
        setbit(handoff->hinted, index);
        if (contact_up(node->partitions[index].route.primary)) {
            offer_hint(node, &rows[i]);
            bytes += rows[i].row.value_size;
        }
    }
    /* Each is written on every owner. */
    unsigned replicas = ring_replicas(node->ring);
    context_refund(node, count * replicas, bytes * replicas);
    handoff->in_flight--;
    handoff->cursor = next % SCAN_END;
    if (!handoff->cursor)
        end_round(node);
}

void handoff_run(struct node *node)
{
    struct handoff *handoff = node->handoff;
    if (handoff->in_flight || node->self.stopping || node->now.steady_us < handoff->round_at_us ||
        !hints_count(node) || !admission_reserve(node->admission, TASK_HINTS, node->now.steady_us))
        return;
    if (!handoff->cursor) {
        handoff->floor = hints_oldest_taken(node);
        memset(handoff->hinted, 0, hinted_bytes(node->identity.partitions));
    }
    handoff->in_flight++;
    context_scan(node, node->identity.partitions, handoff->cursor, SCAN_END, UINT32_MAX, scanned,
                 node);
}

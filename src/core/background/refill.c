#include "core/background/refill.h"

#include <stdlib.h>

#include "core/background/anti_entropy.h"
#include "core/protocol/repair_messages.h"
#include "core/protocol/state_record.h"
#include "core/replica/acks.h"
#include "core/replica/partition.h"
#include "core/replica/replica.h"
#include "core/shared/continuation.h"
#include "core/shared/reservation.h"

struct refill {
    uint32_t deferred_copies; /* rows that wait for the disk or their value */
    /*
     * The tombstone floor when the first one since the last FINISH began to wait. If that has
     * risen, a copy may have put back a deleted row, or a copied tombstone been ignored.
     */
    bool has_deferred;
    uint64_t floor;
};

struct refills {
    struct fifo taken; /* COPIES to be answered: size:32 | partition:32, and the tag */
    struct refill partitions[];
};

struct refill_listing {
    struct continuation continuation;
    struct partition *partition;
    struct contact *to;
    uint64_t tag;
};

void refill_open(struct node *node)
{
    node->refills = must_calloc(1, sizeof *node->refills + node->identity.partitions *
                                                               sizeof node->refills->partitions[0]);
}

void refill_close(struct node *node)
{
    fifo_free(&node->refills->taken);
    free(node->refills);
    node->refills = NULL;
}

static bool from_source(const struct delivery *delivery)
{
    return delivery->partition->replica.source == delivery->from;
}

bool refill_on_compare(struct node *node, const struct delivery *delivery)
{
    struct message_compare compare;
    if (!message_decode_compare(delivery->in, &compare))
        return false;
    if (!from_source(delivery))
        return true;

    uint32_t index = delivery->partition->index;
    const struct store_summary *summary = store_summary(node->store, index);
    struct message_leaves leaves = {
        .tag = compare.tag, .verdict = LEAVES_FOLLOW, .inexact = summary->inexact};
    memcpy(leaves.leaves, summary->leaves, sizeof leaves.leaves);
    if (compare.root && compare.root == anti_entropy_root(summary))
        leaves.verdict = LEAVES_SAME;
    else if (compare.patient && summary->inexact)
        leaves.verdict = LEAVES_UNSURE;
    node->counters.repair_bytes += message_send_leaves(delivery->from->peer, index, &leaves);
    return true;
}

static void listed(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct refill_listing *listing = context;
    if (listing->partition->replica.source == listing->to) {
        struct peer *to = listing->to->peer;
        size_t start = message_begin_listing(to, listing->partition->index, listing->tag, next);
        for (size_t i = 0; i < count; i++) {
            const struct row *row = &rows[i].row;
            message_add_listing_item(to, &(struct listing_item){{row->key, row->key_size},
                                                                row->stamp,
                                                                row->marks & ROW_TOMBSTONE});
        }
        listing->continuation.node->counters.repair_bytes += message_end(to, start);
    }
    continuation_free(&listing->continuation);
}

bool refill_on_list(struct node *node, const struct delivery *delivery)
{
    struct message_list list;
    if (!message_decode_list(delivery->in, &list))
        return false;
    if (from_source(delivery)) {
        struct refill_listing *listing = continuation_new(node, sizeof *listing, NULL);
        listing->partition = delivery->partition;
        listing->to = delivery->from;
        listing->tag = list.tag;
        context_scan(node, delivery->partition->index, list.from, list.until, 0, listed, listing);
    }
    return true;
}

static bool take_copy(struct node *node, const struct delivery *delivery, uint32_t *deferred)
{
    struct partition *partition = delivery->partition;
    struct row row, own;
    if (!message_decode_copy(delivery->in, &row))
        return false;
    if (!from_source(delivery) || stamp_epoch(row.stamp) > partition->replica.promised)
        return true;
    if (delivery->transfer && !delivery->transfer->accepted && !partition->replica.voter)
        node->counters.transfer_bytes += delivery->transfer->size;
    if (delivery_awaits_value(node, delivery, BUDGET_REPLICATED, deferred))
        return true;
    FLOW_ATTACH(&row, delivery->transfer);
    if (node->self.room == ROOM_NONE)
        replica_detach(node, partition);
    else if (row.blob && reservation_stages_copy(node, delivery->from, row.blob))
        delivery_defer_for_flow(node, delivery, deferred);
    else if (replica_get_header(node, &delivery->key, &own) == STORE_ON_DISK)
        delivery_defer_for_header(node, delivery, deferred);
    else if (row.stamp > own.stamp && state_keeps(&partition->replica.accepted, &row))
        store_put(node->store, &delivery->key, &row);
    return true;
}

bool refill_on_copy(struct node *node, const struct delivery *delivery)
{
    struct refill *refill = &node->refills->partitions[delivery->partition->index];
    bool valid = take_copy(node, delivery, &refill->deferred_copies);
    if (refill->deferred_copies && !refill->has_deferred) {
        refill->has_deferred = true;
        refill->floor = delivery->partition->replica.accepted.tombstones;
    }
    return valid;
}

/* Each row is taken as a COPY of its own, which can wait for the disk by itself. */
static bool take_copies(struct node *node, struct contact *from, struct reader in)
{
    struct message copies[32];
    size_t count = 0;
    while (in.left) {
        struct reader start = in;
        struct row row;
        if (!message_decode_copy(&in, &row))
            return false;
        copies[count++] =
            (struct message){reader_of(start.next, start.left - in.left), MESSAGE_COPY, NULL};
        if (count == COUNT_OF(copies) || !in.left) {
            if (!node->dispatch(node, from, copies, count))
                return false;
            count = 0;
        }
    }
    return true;
}

bool refill_on_copies(struct node *node, const struct delivery *delivery)
{
    struct message_copies copies;
    struct buffer unpacked = {0};
    bool valid = message_decode_copies(delivery->in, &copies, &unpacked);
    if (valid && from_source(delivery)) {
        size_t size = copies.rows.left;
        fifo_push(&node->refills->taken, (uint64_t)size << 32 | delivery->partition->index,
                  copies.tag);
        node->counters.transfer_bytes += delivery->partition->replica.voter ? 0 : size;
        valid = take_copies(node, delivery->from, copies.rows);
    }
    buffer_free(&unpacked);
    return valid;
}

void refill_run(struct node *node)
{
    /* The large values of a batch come apart from it, and later. */
    while (node->refills->taken.count &&
           !node->refills->partitions[(uint32_t)fifo_head(&node->refills->taken)->key]
                .deferred_copies &&
           admission_reserve(node->admission, TASK_TRANSFER, node->now.steady_us)) {
        struct fifo_entry taken = fifo_pop(&node->refills->taken);
        const struct partition *partition = &node->partitions[(uint32_t)taken.key];
        admission_refund(node->admission, taken.key >> 32);
        if (partition->replica.source)
            node->counters.repair_bytes +=
                message_send_tag(partition->replica.source->peer, MESSAGE_COPIES_TAKEN,
                                 partition->index, taken.value);
    }
}

bool refill_on_finish(struct node *node, const struct delivery *delivery)
{
    uint64_t tag;
    if (!message_decode_tag(delivery->in, &tag))
        return false;
    if (!from_source(delivery))
        return true;
    uint32_t index = delivery->partition->index;
    struct refill *refill = &node->refills->partitions[index];
    bool finished = !refill->deferred_copies &&
                    (!refill->has_deferred ||
                     refill->floor == delivery->partition->replica.accepted.tombstones);
    refill->has_deferred &= refill->deferred_copies > 0;
    if (finished)
        replica_set_up_to_date(node, delivery->partition);
    message_send_finish_reply(acks_after_journal(node, delivery->from, true), index, tag, finished);
    return true;
}

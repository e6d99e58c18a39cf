/* The follower's side of a comparison. It answers only the primary whose stream it follows. */
#include <lz4.h>

#include "quorum/replica.h"
#include "repair/compare.h"

struct listing {
    struct errand errand;
    struct partition *partition;
    struct contact *to;
    uint64_t tag;
};

static bool from_source(const struct delivery *delivery)
{
    return delivery->partition->source == delivery->from;
}

static size_t begin_reply(struct contact *to, uint8_t type, const struct partition *partition,
                          uint64_t tag)
{
    size_t start = message_begin(to, type, partition);
    buffer_put_u64(&to->peer->out, tag);
    return start;
}

bool compare_on_compare(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in), root = reader_u64(delivery->in);
    bool patient = reader_u8(delivery->in);
    if (delivery->in->failed || !from_source(delivery))
        return !delivery->in->failed;

    const struct store_summary *summary = store_summary(node->store, delivery->partition->index);
    enum leaves_verdict verdict = LEAVES_FOLLOW;
    if (root && root == compare_root(summary))
        verdict = LEAVES_SAME;
    else if (patient && summary->unsure)
        verdict = LEAVES_UNSURE;
    struct buffer *out = &delivery->from->peer->out;
    size_t start = begin_reply(delivery->from, MESSAGE_LEAVES, delivery->partition, tag);
    buffer_put_u8(out, verdict);
    if (verdict == LEAVES_FOLLOW) {
        buffer_put_u64(out, summary->unsure);
        for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
            buffer_put_u64(out, summary->leaves[leaf]);
    }
    compare_end_message(node, delivery->from, start);
    return true;
}

static void listed(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct listing *listing = context;
    struct contact *to = listing->to;
    if (listing->partition->source == to) {
        size_t start = begin_reply(to, MESSAGE_LISTING, listing->partition, listing->tag);
        buffer_put_u64(&to->peer->out, next);
        for (size_t i = 0; i < count; i++) {
            message_put_key(&to->peer->out, rows[i].row.key, rows[i].row.key_size);
            buffer_put_u64(&to->peer->out, rows[i].row.stamp);
            buffer_put_u8(&to->peer->out, (rows[i].row.marks & ROW_TOMBSTONE) != 0);
        }
        compare_end_message(listing->errand.node, to, start);
    }
    errand_free(&listing->errand);
}

bool compare_on_list(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in);
    uint64_t from = reader_u64(delivery->in), until = reader_u64(delivery->in);
    if (delivery->in->failed || from >= until || until > SCAN_END)
        return false;
    if (from_source(delivery)) {
        struct listing *listing = errand_new(node, sizeof *listing);
        listing->partition = delivery->partition;
        listing->to = delivery->from;
        listing->tag = tag;
        core_scan(node, delivery->partition->index, from, until, false, listed, listing);
    }
    return true;
}

bool compare_on_copy(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct row row, own;
    if (!row_decode(delivery->in, &row))
        return false;
    if (!from_source(delivery) || stamp_epoch(row.stamp) > partition->promised)
        return true;
    if (node->self.room == ROOM_NONE)
        replica_detach(node, partition);
    else if (core_get(node, &delivery->key, &own, NULL) == STORE_ON_DISK)
        core_park(node, delivery, &delivery->key);
    else if (row.stamp > own.stamp && state_keeps(&partition->accepted, &row))
        store_put(node->store, &delivery->key, &row);
    return true;
}

/* Each row is taken as a COPY of its own, which can wait for the disk by itself. */
static bool take_copies(struct node *node, struct contact *from, struct reader in)
{
    struct message copies[32];
    size_t count = 0;
    while (in.left) {
        struct reader start = in;
        struct row row;
        if (!row_decode(&in, &row))
            return false;
        copies[count++] =
            (struct message){reader_of(start.next, start.left - in.left), MESSAGE_COPY};
        if (count == COUNT_OF(copies) || !in.left) {
            if (!core_dispatch(node, from, copies, count))
                return false;
            count = 0;
        }
    }
    return true;
}

bool compare_on_copies(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    uint64_t tag = reader_u64(in);
    size_t size = reader_u32(in);
    /* LZ4 expands by at most 255 times, which bounds what a false size can make us allocate. */
    if (in->failed || size > RING_FRAME_MAX_BYTES || size < in->left || size / 256 > in->left)
        return false;
    if (!from_source(delivery))
        return true;
    fifo_push(&node->copies_taken, (uint64_t)size << 32 | delivery->partition->index, tag);
    node->counters.transfer_bytes += delivery->partition->voter ? 0 : size;
    if (size == in->left)
        return take_copies(node, delivery->from, *in);

    struct buffer rows = {0};
    char *bytes = (char *)buffer_reserve(&rows, size);
    bool valid =
        LZ4_decompress_safe((const char *)in->next, bytes, (int)in->left, (int)size) == (int)size &&
        take_copies(node, delivery->from, reader_of(bytes, size));
    buffer_free(&rows);
    return valid;
}

void refill_run(struct node *node)
{
    while (node->copies_taken.count &&
           admission_reserve(node->admission, TASK_TRANSFER, node->now.steady_us)) {
        struct fifo_entry taken = fifo_pop(&node->copies_taken);
        const struct partition *partition = &node->partitions[(uint32_t)taken.key];
        admission_refund(node->admission, taken.key >> 32);
        if (partition->source)
            compare_end_message(
                node, partition->source,
                begin_reply(partition->source, MESSAGE_COPIES_TAKEN, partition, taken.value));
    }
}

bool compare_on_finish(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in);
    if (delivery->in->failed || !from_source(delivery))
        return !delivery->in->failed;
    bool finished = !delivery->partition->parked_copies;
    if (finished)
        replica_set_filled(node, delivery->partition);
    size_t start = begin_reply(delivery->from, MESSAGE_FINISH_REPLY, delivery->partition, tag);
    buffer_put_u8(&delivery->from->peer->out, finished);
    replica_end_after_journal(node, delivery->from, start, true);
    return true;
}

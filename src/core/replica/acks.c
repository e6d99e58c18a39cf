#include "core/replica/acks.h"

#include "core/protocol/stream_messages.h"
#include "core/replica/node_record.h"

void acks_take_barrier(struct node *node, struct contact *from, uint64_t offset, unsigned flags)
{
    if ((flags & BARRIER_UNSYNCED) && !node->record->acks_unsynced && !node->draining) {
        node->record->acks_unsynced = true;
        node_record_save(node);
        node->record->unsynced_acks_from = store_progress(node->store)->appended;
    }
    if (flags & BARRIER_SYNC)
        from->from.sync_awaited = offset;
    if ((flags & BARRIER_SYNC) || !node->record->acks_unsynced)
        node_record_sync(node);
    node->record->relied = store_progress(node->store)->appended;
    fifo_push(&from->from.unwritten, node->record->relied, offset);
}

bool acks_on_barrier(struct node *node, const struct delivery *delivery)
{
    struct message_barrier barrier;
    if (!message_decode_barrier(delivery->in, &barrier))
        return false;
    if (barrier.flags & BARRIER_ACK)
        acks_take_barrier(node, delivery->from, barrier.offset, barrier.flags);
    if (barrier.flags & BARRIER_RECEIPT)
        message_send_received(delivery->from->peer, barrier.offset);
    return true;
}

struct peer *acks_after_journal(struct node *node, struct contact *to, bool synced)
{
    node->record->relied = store_progress(node->store)->appended;
    fifo_push(&to->from.held_until, node->record->relied, synced);
    if (synced)
        node_record_sync(node);
    return &to->from.held;
}

static void release_held(struct contact *to, const struct store_progress *progress)
{
    size_t count = 0;
    for (const struct fifo_entry *until; (until = fifo_head(&to->from.held_until)); count++) {
        if (until->key > (until->value ? progress->synced : progress->written))
            break;
        fifo_pop(&to->from.held_until);
    }
    if (count)
        message_move(&to->from.held, count, to->peer);
}

bool acks_send(struct node *node, struct contact *to)
{
    struct contact_stream_in *stream = &to->from;
    if (!stream->unwritten.count && !stream->unsynced.count && !stream->held_until.count)
        return false;
    const struct store_progress *progress = store_progress(node->store);
    release_held(to, progress);

    /* Nothing unsynced is acknowledged until it is on disk that this may happen. */
    bool may_be_early =
        node->record->acks_unsynced && progress->synced >= node->record->unsynced_acks_from;
    uint64_t reached = may_be_early ? progress->written : progress->synced;
    struct message_ack ack = {stream->acked_written, stream->acked_synced};
    while (stream->unwritten.count && fifo_head(&stream->unwritten)->key <= reached) {
        struct fifo_entry barrier = fifo_pop(&stream->unwritten);
        ack.written = barrier.value;
        fifo_push(&stream->unsynced, barrier.key, barrier.value);
    }
    while (stream->unsynced.count && fifo_head(&stream->unsynced)->key <= progress->synced)
        ack.synced = fifo_pop(&stream->unsynced).value;
    if (ack.written == stream->acked_written && ack.synced == stream->acked_synced)
        return false;

    bool awaited =
        ack.written != stream->acked_written || stream->acked_synced < stream->sync_awaited;
    stream->acked_written = ack.written;
    stream->acked_synced = ack.synced;
    if (to != &node->self)
        message_send_ack(to->peer, &ack, awaited);
    return true;
}

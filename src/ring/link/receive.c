#include "ring/link/receive.h"

#include "ring/link/heartbeat.h"
#include "ring/transfer/transfer.h"

#define RECEIVE_BATCH 64
#define HELLO_MAX_BYTES (64u << 10)

static bool deliver(struct link *link, struct message *messages, size_t count)
{
    struct links *links = link->links;
    const struct ring_local *local = link->links->local;
    if (messages->type < RING_FIRST_USER_MESSAGE)
        return links->hooks.receive(links->hooks.context, link, messages);
    messages->transfer = transfers_take_attached(link->peer.transfers);
    bool valid = link->peer.connected &&
                 local->user.receive(local->user.context, &link->peer, messages, count);
    transfer_release(messages->transfer);
    return valid;
}

/* Takes whole frames: one of the ring's own, or a run of the layer above's. */
static size_t take_frames(struct reader *in, struct message *messages)
{
    size_t count = 0;
    while (count < RECEIVE_BATCH) {
        struct reader rest = *in;
        uint32_t size = reader_u32(&rest);
        uint8_t type = reader_u8(&rest);
        const uint8_t *body = reader_bytes(&rest, size);
        if (rest.failed || size > RING_FRAME_MAX_BYTES || (count && type < RING_FIRST_USER_MESSAGE))
            break;
        messages[count++] = (struct message){.body = reader_of(body, size), .type = type};
        *in = rest;
        if (type < RING_FIRST_USER_MESSAGE)
            break;
    }
    return count;
}

static void note_progress(struct link *link, size_t size, struct reader rest)
{
    struct ring_local *local = link->links->local;
    size_t arrived = size > link->partial_bytes ? size - link->partial_bytes : 0;
    link->partial_bytes = rest.left;
    link->bulk_bytes += arrived;
    local->metrics.peer_bytes_received += link->circuit ? 0 : arrived;
    uint32_t next_size = reader_u32(&rest);
    if (next_size > (link->greeted ? RING_FRAME_MAX_BYTES : HELLO_MAX_BYTES)) {
        link_close(link, "it sent a frame that is too large");
    } else if (link->greeted && arrived &&
               (next_size >= LINK_BULK_BYTES || link->bulk_bytes >= LINK_BULK_BYTES)) {
        link->bulk_bytes = 0;
        heartbeat_note_life(link);
    }
}

size_t link_receive(struct link *link, const uint8_t *bytes, size_t size)
{
    struct reader in = reader_of(bytes, size);
    struct message messages[RECEIVE_BATCH];
    while (!link->closing && !link->links->local->stopped) {
        size_t count = take_frames(&in, messages);
        if (!count) {
            note_progress(link, size, in);
            return size - in.left;
        }
        if (!deliver(link, messages, count))
            link_close(link, "it sent a malformed frame");
        links_notify(link->links);
    }
    return size;
}

void link_drained(struct link *link, uint64_t backlog_bytes)
{
    /* The peer is taking what stands before the ping, so it cannot have answered yet. */
    if (backlog_bytes < link->peer.backlog_bytes && link->pinging &&
        link->sent_bytes - link->peer.backlog_bytes + LINK_BULK_BYTES < link->ping_end_bytes)
        link->heard_us = link->links->local->awake_us;
    link->peer.backlog_bytes = backlog_bytes;
}

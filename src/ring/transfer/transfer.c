#include "ring/transfer/transfer.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/instant.h"
#include "ring/wire/messages.h"

#define QUEUE_DELAY_US (5 * MILLISECOND_US) /* a small write meets it on each of four hops */

static void send_step(struct peer *peer, enum transfer_step step, uint32_t id, uint32_t size)
{
    transfer_message_encode(peer, &(struct transfer_message){.step = step, .id = id, .size = size});
}

/* ---- A transfer's life ---- */

static struct transfer *find(const struct transfer_list *list, uint32_t id)
{
    struct transfer *transfer;
    TAILQ_FOREACH (transfer, list, in_link)
        if (transfer->id == id)
            break;
    return transfer;
}

static struct transfer_list *list_of(struct transfers *transfers, const struct transfer *transfer)
{
    return transfer->outbound ? &transfers->outbound : &transfers->inbound;
}

static struct transfer *begin(struct peer *peer, struct transfer fields)
{
    struct transfer *transfer = must_malloc(sizeof *transfer);
    *transfer = fields;
    transfer->peer = peer;
    transfer->share = TRANSFER_UNCHARGED;
    peer->transfers->inbound_count += !transfer->outbound;
    TAILQ_INSERT_TAIL(list_of(peer->transfers, transfer), transfer, in_link);
    return transfer;
}

static void charge(struct transfer *transfer, enum budget_share share)
{
    transfer->share = share;
    transfer->peer->transfers->charged_bytes[share] += transfer->size;
}

static void free_if_unused(struct transfer *transfer)
{
    if (transfer->peer || transfer->holds)
        return;
    blob_release(transfer->blob);
    free(transfer);
}

static void end(struct transfers *transfers, struct transfer *transfer)
{
    TAILQ_REMOVE(list_of(transfers, transfer), transfer, in_link);
    CHECK(TAILQ_FIRST(&transfers->outbound) != transfer);
    transfers->inbound_count -= !transfer->outbound;
    if (transfer->blob)
        transfers->charged_bytes[transfer->share] -= transfer->size;
    transfers->changed = true;
    transfer->peer = NULL;
    free_if_unused(transfer);
}

struct transfers *transfers_new(void)
{
    struct transfers *transfers = must_calloc(1, sizeof *transfers);
    TAILQ_INIT(&transfers->outbound);
    TAILQ_INIT(&transfers->inbound);
    transfers->least_round_trip_us = UINT32_MAX;
    return transfers;
}

static void end_all(struct transfers *transfers, struct transfer_list *list)
{
    for (struct transfer *transfer = TAILQ_FIRST(list), *next; transfer; transfer = next) {
        next = TAILQ_NEXT(transfer, in_link);
        end(transfers, transfer);
    }
}

void transfers_free(struct transfers *transfers)
{
    end_all(transfers, &transfers->outbound);
    end_all(transfers, &transfers->inbound);
    transfer_release(transfers->attached);
    buffer_free(&transfers->held);
    free(transfers);
}

/* ---- Sending ---- */

static size_t window_bytes(const struct transfers *transfers)
{
    size_t carried = MAX(transfers->confirmed_bytes, transfers->confirmed_before_bytes);
    return MIN(carried + transfers->chunk_bytes, transfers->window_max_bytes);
}

/* They take turns, so that a value does not wait for all of a larger one. A push goes first. */
static struct transfer *next_to_send(const struct transfers *transfers)
{
    struct transfer *transfer, *first = NULL;
    TAILQ_FOREACH (transfer, &transfers->outbound, in_link) {
        if (transfer->holds_messages)
            return transfer;
        if (!first && transfer->accepted && !transfer_complete(transfer))
            first = transfer;
    }
    return first;
}

static void note_sent(struct transfers *transfers, struct transfer *transfer, uint32_t size)
{
    transfer->moved += size;
    transfers->held_bytes -= transfer->holds_messages ? size : 0;
    transfers->changed |= transfer_complete(transfer);
    if (transfer_complete(transfer) && !transfer->ahead)
        end(transfers, transfer);
}

static void send_chunks(struct peer *peer)
{
    struct transfers *transfers = peer->transfers;
    struct transfer *transfer;
    /* The chunks themselves lengthen the round trips that are measured later. */
    if (peer->round_trip_us)
        transfers->least_round_trip_us = MIN(transfers->least_round_trip_us, peer->round_trip_us);
    while (transfers->unconfirmed_bytes < window_bytes(transfers) &&
           (transfer = next_to_send(transfers))) {
        uint32_t size = MIN(transfer->size - transfer->moved, transfers->chunk_bytes);
        transfer_message_encode(
            peer, &(struct transfer_message){TRANSFER_CHUNK, transfer->id, size,
                                             transfer->blob->bytes + transfer->moved});
        transfers->unconfirmed_bytes += size;
        if (!transfer->holds_messages) {
            TAILQ_REMOVE(&transfers->outbound, transfer, in_link);
            TAILQ_INSERT_TAIL(&transfers->outbound, transfer, in_link);
        }
        note_sent(transfers, transfer, size);
    }
}

static struct transfer *announce(struct peer *peer, enum transfer_step step, struct blob *blob,
                                 enum budget_share share)
{
    CHECK(blob->size && peer->transfers->chunk_bytes);
    struct transfer *transfer = begin(peer, (struct transfer){.blob = blob_retain(blob),
                                                              .id = ++peer->transfers->last_id,
                                                              .size = blob->size,
                                                              .outbound = true,
                                                              .accepted = step == TRANSFER_PUSH,
                                                              .ahead = step != TRANSFER_OFFER});
    charge(transfer, share);
    send_step(peer, step, transfer->id, transfer->size);
    return transfer;
}

void transfer_offer(struct peer *peer, struct blob *blob, enum budget_share share)
{
    announce(peer, TRANSFER_OFFER, blob, share);
}

void transfer_offer_ahead(struct peer *peer, struct blob *blob)
{
    announce(peer, TRANSFER_OFFER_AHEAD, blob, TRANSFER_UNCHARGED);
}

static struct transfer *find_ahead(const struct peer *peer, const struct blob *blob)
{
    struct transfer *transfer;
    TAILQ_FOREACH (transfer, &peer->transfers->outbound, in_link)
        if (transfer->ahead && transfer->blob == blob)
            break;
    return transfer;
}

const struct transfer *transfer_find_ahead(const struct peer *peer, const struct blob *blob)
{
    return find_ahead(peer, blob);
}

void transfer_cancel_ahead(struct peer *peer, const struct blob *blob)
{
    struct transfer *transfer = find_ahead(peer, blob);
    if (!transfer)
        return;
    send_step(peer, TRANSFER_CANCEL, transfer->id, 0);
    end(peer->transfers, transfer);
}

void transfer_attach(struct peer *peer, struct blob *blob)
{
    struct transfer *transfer = find_ahead(peer, blob);
    /* Messages must never wait for the receiver's room, which it may take a message to free. */
    if (!transfer || !transfer->accepted)
        transfer = announce(peer, TRANSFER_PUSH, blob, TRANSFER_UNCHARGED);
    uint32_t id = transfer->id;
    transfer->ahead = false;
    transfer->holds_messages = true;
    peer->transfers->held_bytes += transfer->size - transfer->moved;
    note_sent(peer->transfers, transfer, 0);
    send_chunks(peer);
    peer->transfers->holding |= peer->transfers->held_bytes != 0;
    send_step(peer, TRANSFER_ATTACH, id, 0);
}

struct outgoing_frame {
    const uint8_t *bytes;
    size_t size;
    bool ordered;
    struct transfer_message message; /* all zeroes unless it is one */
};

static struct outgoing_frame next_frame(struct reader *in)
{
    struct outgoing_frame frame = {.bytes = in->next};
    size_t size = reader_u32(in);
    uint8_t type = reader_u8(in);
    struct reader body = reader_of(reader_bytes(in, size), size);
    CHECK(!in->failed &&
          (type != FRAME_TRANSFER || transfer_message_decode(&body, &frame.message)));
    frame.size = RING_FRAME_HEADER_BYTES + size;
    frame.ordered = type == FRAME_TRANSFER ? frame.message.step < TRANSFER_PUSH
                                           : type >= RING_FIRST_USER_MESSAGE;
    return frame;
}

void transfers_order(struct peer *peer)
{
    struct transfers *transfers = peer->transfers;
    struct buffer *out = &peer->out, *held = &transfers->held;
    if (!transfers->holding)
        return;
    transfers->held_bytes -= held->size;
    struct reader in = reader_of(out->bytes, out->size);
    for (out->size = 0; in.left;) {
        struct outgoing_frame frame = next_frame(&in);
        if (frame.ordered) {
            buffer_put(held, frame.bytes, frame.size);
        } else {
            memmove(out->bytes + out->size, frame.bytes, frame.size);
            out->size += frame.size;
        }
    }

    size_t released = 0;
    for (in = reader_of(held->bytes, held->size); in.left;) {
        struct outgoing_frame frame = next_frame(&in);
        if (frame.message.step == TRANSFER_ATTACH && find(&transfers->outbound, frame.message.id))
            break;
        released += frame.size;
    }
    buffer_put(out, held->bytes, released);
    buffer_consume(held, released);
    transfers->held_bytes += held->size;
    transfers->holding = held->size;
    if (!held->size)
        buffer_free(held);
}

static bool on_confirm(struct transfers *transfers, uint32_t size, uint64_t now_us)
{
    if (size > transfers->unconfirmed_bytes)
        return false;
    uint64_t round_trip_us =
        transfers->least_round_trip_us == UINT32_MAX ? 0 : transfers->least_round_trip_us;
    if (now_us - transfers->period_start_us > 2 * round_trip_us + QUEUE_DELAY_US) {
        transfers->period_start_us = now_us;
        transfers->confirmed_before_bytes = transfers->confirmed_bytes;
        transfers->confirmed_bytes = 0;
    }
    transfers->confirmed_bytes += size;
    transfers->unconfirmed_bytes -= size;
    return true;
}

/* An answer may cross a cancellation, and then finds no transfer. */
static bool on_answer(struct peer *peer, enum transfer_step step, uint32_t id, uint32_t size,
                      uint64_t now_us)
{
    struct transfers *transfers = peer->transfers;
    struct transfer *transfer = step == TRANSFER_CONFIRM ? NULL : find(&transfers->outbound, id);
    if (step == TRANSFER_CONFIRM && !on_confirm(transfers, size, now_us))
        return false;
    if (transfer && step == TRANSFER_DECLINE) {
        if (transfer->ahead || transfer->holds_messages)
            return false;
        end(transfers, transfer);
    } else if (transfer) {
        if (transfer->accepted || (size && size != transfer->size))
            return false;
        transfer->accepted = transfers->changed = true;
        note_sent(transfers, transfer, size);
    }
    send_chunks(peer);
    return true;
}

/* ---- Receiving ---- */

struct transfer *transfer_hold(struct transfer *transfer)
{
    if (transfer)
        transfer->holds++;
    return transfer;
}

void transfer_release(struct transfer *transfer)
{
    if (!transfer || --transfer->holds)
        return;
    if (!transfer->peer) {
        free_if_unused(transfer);
    } else if (!transfer->ahead) {
        if (!transfer_complete(transfer))
            send_step(transfer->peer, TRANSFER_DECLINE, transfer->id, 0);
        end(transfer->peer->transfers, transfer);
    }
}

static void make_room(struct transfer *transfer, struct blob *blob, enum budget_share share)
{
    CHECK(!transfer->accepted && blob->size == transfer->size);
    transfer->accepted = true;
    transfer->blob = blob;
    charge(transfer, share);
}

void transfer_accept(struct transfer *transfer, enum budget_share share)
{
    make_room(transfer, blob_new(transfer->size), share);
    send_step(transfer->peer, TRANSFER_ACCEPT, transfer->id, 0);
}

void transfer_supply(struct transfer *transfer, struct blob *blob)
{
    make_room(transfer, blob_retain(blob), TRANSFER_UNCHARGED);
    transfer->moved = transfer->size;
    send_step(transfer->peer, TRANSFER_ACCEPT, transfer->id, transfer->size);
}

struct transfer *transfer_local(struct blob *blob)
{
    struct transfer *transfer = must_malloc(sizeof *transfer);
    *transfer = (struct transfer){.blob = blob_retain(blob),
                                  .size = blob->size,
                                  .moved = blob->size,
                                  .holds = 1,
                                  .accepted = true};
    return transfer;
}

struct transfer *transfers_take_attached(struct transfers *transfers)
{
    struct transfer *transfer = transfers->attached;
    transfers->attached = NULL;
    return transfer;
}

static bool on_announcement(struct peer *peer, enum transfer_step step, uint32_t id, uint32_t size)
{
    struct transfers *transfers = peer->transfers;
    if (size < BLOB_MIN_BYTES || size > RING_FRAME_MAX_BYTES ||
        transfers->inbound_count == TRANSFERS_INBOUND_MAX || find(&transfers->inbound, id) ||
        (step != TRANSFER_PUSH && transfers->attached))
        return false;
    struct transfer *transfer =
        begin(peer, (struct transfer){.id = id, .size = size, .ahead = step != TRANSFER_OFFER});
    if (step == TRANSFER_PUSH)
        transfer->pushed = true;
    else
        transfers->attached = transfer_hold(transfer);
    return true;
}

/* Pushes are sent one after another, so only one at a time takes memory for bytes yet to come. */
static bool begin_push(const struct transfers *transfers, struct transfer *push)
{
    const struct transfer *other;
    TAILQ_FOREACH (other, &transfers->inbound, in_link)
        if (other->pushed && other->accepted && !transfer_complete(other))
            return false;
    make_room(push, blob_new(push->size), BUDGET_REPLICATED);
    return true;
}

/* Chunks may cross a decline, and are confirmed all the same. */
static bool on_chunk(struct peer *peer, uint32_t id, struct reader chunk)
{
    struct transfer *transfer = find(&peer->transfers->inbound, id);
    send_step(peer, TRANSFER_CONFIRM, id, (uint32_t)chunk.left);
    if (!transfer)
        return true;
    if (!(transfer->accepted || (transfer->pushed && begin_push(peer->transfers, transfer))) ||
        chunk.left > transfer->size - transfer->moved)
        return false;
    memcpy(transfer->blob->bytes + transfer->moved, chunk.next, chunk.left);
    transfer->moved += (uint32_t)chunk.left;
    peer->transfers->changed |= transfer_complete(transfer);
    return true;
}

static bool on_attach_or_cancel(struct transfers *transfers, enum transfer_step step, uint32_t id)
{
    struct transfer *transfer = find(&transfers->inbound, id);
    if (!transfer || !transfer->ahead || transfers->attached)
        return false;
    if (step == TRANSFER_CANCEL) {
        end(transfers, transfer);
        return true;
    }
    transfer->ahead = false;
    transfers->attached = transfer_hold(transfer);
    return transfer_complete(transfer);
}

bool transfers_on_frame(struct peer *peer, struct reader *in, uint64_t now_us)
{
    struct transfer_message message;
    if (!peer->connected || !transfer_message_decode(in, &message))
        return false;
    if (message.step >= TRANSFER_ACCEPT)
        return on_answer(peer, message.step, message.id, message.size, now_us);
    if (message.step == TRANSFER_CHUNK)
        return on_chunk(peer, message.id, reader_of(message.chunk, message.size));
    if (message.step == TRANSFER_ATTACH || message.step == TRANSFER_CANCEL)
        return on_attach_or_cancel(peer->transfers, message.step, message.id);
    return on_announcement(peer, message.step, message.id, message.size);
}

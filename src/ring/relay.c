/*
 * A circuit runs over two legs, which are direct links in use: from each end to the member between.
 *
 *   relay    to:8 circuit:8 step:1 rest      from an end to that member
 *   relayed  from:8 circuit:8 step:1 rest    from it to the other end
 *
 * The member between keeps no record of circuits. It passes each frame on in order, or else answers
 * with a close, which it also sends when it loses a leg. An end closes its circuits when it loses
 * its own leg, and answers with a close for one that it does not know. So no bytes follow a gap.
 * The ends tell each other what they have taken, which bounds what waits between them.
 *
 * Nobody knows who hears whom: a node tries members at random, and a wrong one says so at once.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/internal.h"

#define WINDOW_BYTES (2u << 20) /* sent on a circuit, and not known to be taken */
#define CHUNK_BYTES (64u << 10)
#define ALL_CIRCUITS 0
/* A link that has closed is given this long to be dialed again. */
#define REDIAL_PATIENCE_US (100 * MILLISECOND_US)
#define START_PATIENCE_US SECOND_US
#define START_PATIENCE_PER_MEMBER_US (10 * MILLISECOND_US)
#define HELLO_PATIENCE_US (400 * MILLISECOND_US)
/* Each change of link loses what is in flight, so a way that comes and goes is not used at once. */
#define HOLD_US (2 * SECOND_US)

enum relay_step {
    STEP_OPEN,
    STEP_DATA,  /* bytes */
    STEP_TAKEN, /* size:4 */
    STEP_CLOSE,
};

struct circuit {
    LIST_ENTRY(circuit) in_relay;
    struct link *link;
    struct link *leg; /* NULL once the circuit is closed */
    uint64_t via, far, number;
    uint64_t opened_us;
    struct buffer outbox, inbox;
    size_t sent;       /* of the outbox */
    size_t in_flight;  /* sent, and not known to be taken */
    size_t unreported; /* taken, and the far end not told */
};

struct relay_header {
    uint64_t node, number;
    uint8_t step;
};

static void put_frame(struct link *leg, enum frame_type type, struct relay_header header,
                      const void *rest, size_t size)
{
    struct buffer *out = &leg->peer.out;
    size_t start = peer_begin(&leg->peer, type);
    buffer_put_u64(out, header.node);
    buffer_put_u64(out, header.number);
    buffer_put_u8(out, header.step);
    buffer_put(out, rest, size);
    link_end(leg, start);
}

static bool is_up(const struct link *link)
{
    return link && link->peer.up;
}

static bool is_leg(const struct link *link)
{
    return link && link->peer.connected && !link->doomed && !link->circuit;
}

static bool take_header(const struct link *leg, struct reader *in, struct relay_header *header)
{
    header->node = reader_u64(in);
    header->number = reader_u64(in);
    header->step = reader_u8(in);
    return !in->failed && header->step <= STEP_CLOSE && is_leg(leg);
}

static void answer_closed(struct link *leg, enum frame_type type, struct relay_header header)
{
    if (header.step != STEP_CLOSE)
        put_frame(leg, type, (struct relay_header){header.node, header.number, STEP_CLOSE}, NULL,
                  0);
}

/* ---- The member between ---- */

bool relay_on_relay(struct ring *ring, struct link *link, struct reader *in)
{
    struct relay_header header;
    if (!take_header(link, in, &header) || in->left > CHUNK_BYTES)
        return false;
    struct link *onward = link_chosen(ring, header.node);
    if (!is_leg(onward) || (header.step == STEP_OPEN && !onward->peer.up)) {
        answer_closed(link, FRAME_RELAYED, header);
        return true;
    }
    link->relays = onward->relays = true;
    header.node = link->peer.id;
    put_frame(onward, FRAME_RELAYED, header, in->next, in->left);
    return true;
}

/* ---- The ends ---- */

static void tell(const struct circuit *circuit, enum relay_step step, const void *rest, size_t size)
{
    put_frame(circuit->leg, FRAME_RELAY, (struct relay_header){circuit->far, circuit->number, step},
              rest, size);
}

static struct circuit *circuit_new(struct ring *ring, struct link *link, struct link *leg,
                                   struct relay_header header)
{
    struct circuit *circuit = link->circuit = must_calloc(1, sizeof *circuit);
    *circuit = (struct circuit){.link = link,
                                .leg = leg,
                                .via = leg->peer.id,
                                .far = header.node,
                                .number = header.number,
                                .opened_us = ring->awake_us};
    LIST_INSERT_HEAD(&ring->relay.circuits, circuit, in_relay);
    /* Links are flushed in order, and this one writes to its leg. */
    TAILQ_REMOVE(&ring->links, link, in_ring);
    TAILQ_INSERT_HEAD(&ring->links, link, in_ring);
    ring_link_opened(ring, link);
    return circuit;
}

static void circuit_close(struct ring *ring, struct circuit *circuit)
{
    struct link *link = circuit->link;
    circuit->leg = NULL;
    link_doom(ring, link, link->peer.connected ? "the way through another member closed" : NULL);
}

void relay_hang_up(struct circuit *circuit)
{
    if (circuit->leg)
        tell(circuit, STEP_CLOSE, NULL, 0);
}

void relay_free(struct circuit *circuit)
{
    LIST_REMOVE(circuit, in_relay);
    buffer_free(&circuit->outbox);
    buffer_free(&circuit->inbox);
    free(circuit);
}

void relay_retire(struct ring *ring, const struct link *link)
{
    struct circuit *circuit;
    LIST_FOREACH (circuit, &ring->relay.circuits, in_relay)
        if (circuit->leg == link)
            circuit_close(ring, circuit);
    struct relay_header lost = {link->peer.id, ALL_CIRCUITS, STEP_CLOSE};
    for (size_t i = 0; link->relays && i < ring->chosen_count; i++)
        if (ring->chosen[i]->relays)
            put_frame(ring->chosen[i], FRAME_RELAYED, lost, NULL, 0);
}

/* Sends what the window allows. Returns the backlog, less what is too little to be reported. */
static uint64_t pump(struct circuit *circuit)
{
    struct buffer *outbox = &circuit->outbox;
    while (circuit->leg && circuit->sent < outbox->size && circuit->in_flight < WINDOW_BYTES) {
        size_t size = MIN(outbox->size - circuit->sent, CHUNK_BYTES);
        tell(circuit, STEP_DATA, outbox->bytes + circuit->sent, size);
        circuit->sent += size;
        circuit->in_flight += size;
    }
    if (circuit->sent >= outbox->size - circuit->sent) {
        buffer_consume(outbox, circuit->sent);
        circuit->sent = 0;
    }
    if (!outbox->size && outbox->capacity > WINDOW_BYTES)
        buffer_free(outbox);
    return outbox->size - circuit->sent + circuit->in_flight / CHUNK_BYTES * CHUNK_BYTES;
}

uint64_t relay_send(struct circuit *circuit, struct buffer *out)
{
    buffer_put(&circuit->outbox, out->bytes, out->size);
    out->size = 0;
    if (out->capacity > WINDOW_BYTES)
        buffer_free(out);
    return pump(circuit);
}

static void take_data(struct ring *ring, struct circuit *circuit, struct reader data)
{
    circuit->unreported += data.left;
    if (circuit->unreported >= CHUNK_BYTES) {
        tell(circuit, STEP_TAKEN, &(uint32_t){htole32((uint32_t)circuit->unreported)},
             sizeof(uint32_t));
        circuit->unreported = 0;
    }
    struct buffer *inbox = &circuit->inbox;
    buffer_put(inbox, data.next, data.left);
    buffer_consume(inbox, ring_link_receive(ring, circuit->link, inbox->bytes, inbox->size));
    if (!inbox->size && inbox->capacity > WINDOW_BYTES)
        buffer_free(inbox);
}

static void take_step(struct ring *ring, struct circuit *circuit, enum relay_step step,
                      struct reader *in)
{
    /* A peer that only paused answers the direct link first, and is not to be asked for this one.
     */
    struct link *link = circuit->link;
    if (link->dialer && !link->asked && is_up(link_chosen(ring, circuit->far)))
        link_doom(ring, link, NULL);
    if (step == STEP_DATA) {
        take_data(ring, circuit, *in);
        return;
    }
    uint32_t taken = reader_u32(in);
    if (step != STEP_TAKEN || in->failed || taken > circuit->in_flight) {
        link_doom(ring, link, "it sent a malformed frame");
        return;
    }
    circuit->in_flight -= taken;
    ring_link_drained(ring, link, pump(circuit));
}

/* A node that has just started lacks links only because it is still dialing. */
static bool may_relay(const struct ring *ring, uint64_t id)
{
    return link_chosen(ring, id) ||
           (ring->relay.ready_us && ring->awake_us >= ring->relay.ready_us);
}

bool relay_on_relayed(struct ring *ring, struct link *link, struct reader *in)
{
    struct relay_header header;
    if (!take_header(link, in, &header))
        return false;
    struct circuit *circuit;
    LIST_FOREACH (circuit, &ring->relay.circuits, in_relay) {
        if (circuit->leg != link || circuit->far != header.node)
            continue;
        bool meant = circuit->number == header.number;
        if (header.step == STEP_CLOSE && (meant || header.number == ALL_CIRCUITS)) {
            circuit_close(ring, circuit);
        } else if (meant) {
            take_step(ring, circuit, header.step, in);
            return true;
        }
    }
    if (header.step == STEP_OPEN && may_relay(ring, header.node))
        circuit_new(ring, link_new(ring), link, header);
    else
        answer_closed(link, FRAME_RELAY, header);
    return true;
}

/* ---- When to relay ---- */

static struct link *some_leg(struct ring *ring)
{
    size_t count = ring->chosen_count, first = count ? random_below(&ring->random, count) : 0;
    for (size_t i = 0; i < count; i++) {
        struct link *link = ring->chosen[(first + i) % count];
        if (is_leg(link) && link->peer.up && !link->hello.router)
            return link;
    }
    return NULL;
}

static void seek_member(struct ring *ring, const struct member *member)
{
    struct dialer *dialer = &member->contact->relay_dialer;
    struct link *attempt = dialer->link;
    const struct link *chosen = link_chosen(ring, member->id);
    bool up = is_up(chosen);
    if (attempt &&
        (up || (!attempt->greeted && ring->awake_us - attempt->life_us >= HELLO_PATIENCE_US)))
        link_doom(ring, attempt, NULL);
    if (up) {
        *dialer = (struct dialer){.due_us = ring->awake_us + REDIAL_PATIENCE_US};
        return;
    }
    bool just_silent = chosen && !dialer->backoff_us;
    if (dialer->link || (ring->awake_us < dialer->due_us && !just_silent))
        return;
    struct link *leg = some_leg(ring);
    if (!leg)
        return;
    struct link *link = dial_begin(ring, dialer, member->card.address, dial_backoff_max_us(ring));
    struct relay_header header = {member->id, random_next(&ring->random) | 1, STEP_OPEN};
    tell(circuit_new(ring, link, leg, header), STEP_OPEN, NULL, 0);
}

void relay_tick(struct ring *ring)
{
    if (!ring->joined || ring->left_acknowledged)
        return;
    if (!ring->relay.ready_us)
        ring->relay.ready_us = ring->awake_us + START_PATIENCE_US +
                               ring_member_count(ring) * START_PATIENCE_PER_MEMBER_US;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (member_present(member) && member->id != ring->shape.self && may_relay(ring, member->id))
            seek_member(ring, member);
    }
}

uint64_t relay_via(const struct link *link)
{
    return link && link->circuit ? link->circuit->via : 0;
}

/* Whoever opened a circuit has found the direct link silent, which this side may not know yet. */
bool relay_supersedes(const struct link *offered, const struct link *old)
{
    return offered->circuit ? !old->circuit && !offered->outbound : old->circuit != NULL;
}

bool relay_seeks_direct(const struct ring *ring, const struct link *link)
{
    return link->circuit && ring->awake_us - link->circuit->opened_us >= HOLD_US;
}

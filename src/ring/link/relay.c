/*
 * A circuit runs over two legs, which are active, direct links: from each end to the member
 * between.
 *
 * The member between keeps no record of circuits. It passes each frame on in order, or else answers
 * with a close, which it also sends when it loses a leg. An end closes its circuits when it loses
 * its own leg, and answers with a close for one that it does not know. So no bytes follow a gap.
 * The ends acknowledge what they have received, which bounds what waits between them.
 *
 * Nobody knows who hears whom: a node tries members at random, and a wrong one says so at once.
 */
#include "ring/link/relay.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/link/dial.h"
#include "ring/link/receive.h"

#define WINDOW_BYTES (2u << 20) /* sent on a circuit, and not acknowledged */
#define ALL_CIRCUITS 0
/* A link that has closed is given this long to be dialed again. */
#define REDIAL_WAIT_US (100 * MILLISECOND_US)
#define START_WAIT_US SECOND_US
#define START_WAIT_PER_MEMBER_US (10 * MILLISECOND_US)
#define HELLO_WAIT_US (400 * MILLISECOND_US)

struct circuit {
    LIST_ENTRY(circuit) in_relay;
    struct link *link;
    struct link *leg; /* NULL once the circuit is closed */
    uint64_t via, far, number;
    struct buffer outbox, inbox;
    size_t sent;      /* of the outbox */
    size_t in_flight; /* sent, and not acknowledged */
    size_t unacked;   /* received, and not acknowledged */
};

static bool is_up(const struct link *link)
{
    return link && link->peer.up;
}

static bool is_leg(const struct link *link)
{
    return link && link->peer.connected && !link->closing && !link->circuit;
}

static void answer_closed(struct link *leg, enum frame_type type, const struct relay_message *to)
{
    struct relay_message close = {.node = to->node, .circuit = to->circuit, .step = RELAY_CLOSE};
    if (to->step != RELAY_CLOSE)
        relay_encode(link_out(leg), type, &close);
}

/* ---- The member between ---- */

bool relay_on_relay(struct link *link, struct reader *in)
{
    struct links *links = link->links;
    struct relay_message message;
    if (!relay_decode(in, &message) || !is_leg(link))
        return false;
    struct link *onward = links_find(links, message.node);
    if (!is_leg(onward) || (message.step == RELAY_OPEN && !onward->peer.up)) {
        answer_closed(link, FRAME_RELAYED, &message);
        return true;
    }
    link->relays = onward->relays = true;
    message.node = link->peer.id;
    relay_encode(link_out(onward), FRAME_RELAYED, &message);
    return true;
}

/* ---- The ends ---- */

static void tell(const struct circuit *circuit, struct relay_message message)
{
    message.node = circuit->far;
    message.circuit = circuit->number;
    relay_encode(link_out(circuit->leg), FRAME_RELAY, &message);
}

static struct circuit *circuit_new(struct link *link, struct link *leg, uint64_t far,
                                   uint64_t number)
{
    struct links *links = link->links;
    struct circuit *circuit = link->circuit = must_calloc(1, sizeof *circuit);
    *circuit = (struct circuit){
        .link = link, .leg = leg, .via = leg->peer.id, .far = far, .number = number};
    link->relayed_us = link->links->local->awake_us;
    LIST_INSERT_HEAD(&links->circuits, circuit, in_relay);
    /* Links are flushed in order, and this one writes to its leg. */
    TAILQ_REMOVE(&links->all, link, in_links);
    TAILQ_INSERT_HEAD(&links->all, link, in_links);
    link_open(link);
    return circuit;
}

static void circuit_close(struct circuit *circuit)
{
    struct link *link = circuit->link;
    circuit->leg = NULL;
    link_close(link, link->peer.connected ? "the way through another member closed" : NULL);
}

void relay_hang_up(struct circuit *circuit)
{
    if (circuit->leg)
        tell(circuit, (struct relay_message){.step = RELAY_CLOSE});
}

void relay_free(struct circuit *circuit)
{
    LIST_REMOVE(circuit, in_relay);
    buffer_free(&circuit->outbox);
    buffer_free(&circuit->inbox);
    free(circuit);
}

void relay_retire(const struct link *link)
{
    struct links *links = link->links;
    struct circuit *circuit;
    LIST_FOREACH (circuit, &links->circuits, in_relay)
        if (circuit->leg == link)
            circuit_close(circuit);
    struct relay_message lost = {
        .node = link->peer.id, .circuit = ALL_CIRCUITS, .step = RELAY_CLOSE};
    for (size_t i = 0; link->relays && i < links->active_count; i++)
        if (links->active[i]->relays)
            relay_encode(link_out(links->active[i]), FRAME_RELAYED, &lost);
}

/* Sends what the window allows. Returns the backlog, less what is too little to be reported. */
static uint64_t pump(struct circuit *circuit)
{
    struct buffer *outbox = &circuit->outbox;
    while (circuit->leg && circuit->sent < outbox->size && circuit->in_flight < WINDOW_BYTES) {
        size_t size = MIN(outbox->size - circuit->sent, RELAY_CHUNK_BYTES);
        struct reader data = reader_of(outbox->bytes + circuit->sent, size);
        tell(circuit, (struct relay_message){.step = RELAY_DATA, .data = data});
        circuit->sent += size;
        circuit->in_flight += size;
    }
    if (circuit->sent >= outbox->size - circuit->sent) {
        buffer_consume(outbox, circuit->sent);
        circuit->sent = 0;
    }
    if (!outbox->size && outbox->capacity > WINDOW_BYTES)
        buffer_free(outbox);
    return outbox->size - circuit->sent +
           circuit->in_flight / RELAY_CHUNK_BYTES * RELAY_CHUNK_BYTES;
}

uint64_t relay_send(struct circuit *circuit, struct buffer *out)
{
    buffer_put(&circuit->outbox, out->bytes, out->size);
    out->size = 0;
    if (out->capacity > WINDOW_BYTES)
        buffer_free(out);
    return pump(circuit);
}

static void take_data(struct circuit *circuit, struct reader data)
{
    circuit->unacked += data.left;
    if (circuit->unacked >= RELAY_CHUNK_BYTES) {
        tell(circuit,
             (struct relay_message){.step = RELAY_ACK, .acked_bytes = (uint32_t)circuit->unacked});
        circuit->unacked = 0;
    }
    struct buffer *inbox = &circuit->inbox;
    buffer_put(inbox, data.next, data.left);
    buffer_consume(inbox, link_receive(circuit->link, inbox->bytes, inbox->size));
    if (!inbox->size && inbox->capacity > WINDOW_BYTES)
        buffer_free(inbox);
}

static void take_step(struct circuit *circuit, const struct relay_message *message)
{
    /* A peer that only paused answers the direct link first. Then this one is not offered. */
    struct link *link = circuit->link;
    if (link->dialer && !link->offered && is_up(links_find(link->links, circuit->far)))
        link_close(link, NULL);
    if (message->step == RELAY_DATA) {
        take_data(circuit, message->data);
        return;
    }
    if (message->step != RELAY_ACK || message->acked_bytes > circuit->in_flight) {
        link_close(link, "it sent a malformed frame");
        return;
    }
    circuit->in_flight -= message->acked_bytes;
    link_drained(link, pump(circuit));
}

/* A node that has just started lacks links only because it is still dialing. */
static bool may_relay(const struct links *links, uint64_t id)
{
    return links_find(links, id) ||
           (links->relay_from_us && links->local->awake_us >= links->relay_from_us);
}

bool relay_on_relayed(struct link *link, struct reader *in)
{
    struct links *links = link->links;
    struct relay_message message;
    if (!relay_decode(in, &message) || !is_leg(link))
        return false;
    struct circuit *circuit;
    LIST_FOREACH (circuit, &links->circuits, in_relay) {
        if (circuit->leg != link || circuit->far != message.node)
            continue;
        bool meant = circuit->number == message.circuit;
        if (message.step == RELAY_CLOSE && (meant || message.circuit == ALL_CIRCUITS)) {
            circuit_close(circuit);
        } else if (meant) {
            take_step(circuit, &message);
            return true;
        }
    }
    if (message.step == RELAY_OPEN && may_relay(links, message.node))
        circuit_new(link_new(links), link, message.node, message.circuit);
    else
        answer_closed(link, FRAME_RELAY, &message);
    return true;
}

/* ---- When to relay ---- */

static struct link *some_leg(struct links *links)
{
    size_t count = links->active_count,
           first = count ? random_below(&links->local->random, count) : 0;
    for (size_t i = 0; i < count; i++) {
        struct link *link = links->active[(first + i) % count];
        if (is_leg(link) && link->peer.up && !link->hello.router)
            return link;
    }
    return NULL;
}

static void seek_member(struct links *links, const struct member *member)
{
    struct ring_local *local = links->local;
    struct dialer *dialer = &member->link->relay_dialer;
    struct link *attempt = dialer->link;
    const struct link *active = links_find(links, member->id);
    bool up = is_up(active);
    if (attempt &&
        (up || (!attempt->greeted && local->awake_us - attempt->heard_us >= HELLO_WAIT_US)))
        link_close(attempt, NULL);
    if (up) {
        *dialer = (struct dialer){.due_us = local->awake_us + REDIAL_WAIT_US};
        return;
    }
    bool just_silent = active && !dialer->backoff_us;
    if (dialer->link || (local->awake_us < dialer->due_us && !just_silent))
        return;
    struct link *leg = some_leg(links);
    if (!leg)
        return;
    struct link *link = dial_begin(links, dialer, member->info.address, dial_backoff_max_us(links));
    uint64_t number = random_next(&local->random) | 1;
    tell(circuit_new(link, leg, member->id, number), (struct relay_message){.step = RELAY_OPEN});
}

void relay_tick(struct links *links)
{
    const struct ring_local *local = links->local;
    if (!local->joined || local->has_left)
        return;
    if (!links->relay_from_us)
        links->relay_from_us =
            local->awake_us + START_WAIT_US + local_member_count(local) * START_WAIT_PER_MEMBER_US;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        if (member_present(member) && member->id != local->identity.self &&
            may_relay(links, member->id))
            seek_member(links, member);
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

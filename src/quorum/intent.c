#include "quorum/intent.h"

#include <stdlib.h>

#include "quorum/pipelining.h"
#include "quorum/replica.h"

#define ENCODED_BYTES 38
/* An intent lasts for two round trips. Its coordinator may have forgotten one that is older. */
#define QUERY_AFTER_US (20 * MILLISECOND_US)
/* How long a coordinator may be down before an intent that holds somebody up is broken. */
#define BREAK_AFTER_US (250 * MILLISECOND_US)
/* Any intent is, once its request must have timed out. */
#define ABANDONED_US (10 * SECOND_US)
/* A node that has just started may not have been dialed yet. */
#define DIAL_US SECOND_US

/* An intent that awaits its majority. */
struct grant {
    struct asker asker;
    uint64_t ordinal;
    uint32_t partition, epoch;
};

bool intent_search(const struct partition *partition, uint64_t hash)
{
    for (unsigned i = 0; i < partition->intent_count; i++)
        if (partition->intents[i].hash == hash)
            return true;
    return false;
}

static struct intent *find(const struct partition *partition, uint64_t origin, uint64_t tag)
{
    for (unsigned i = 0; i < partition->intent_count; i++)
        if (partition->intents[i].tag == tag && partition->intents[i].origin == origin)
            return &partition->intents[i];
    return NULL;
}

static void erase(struct partition *partition, struct intent *intent)
{
    struct intent *end = partition->intents + --partition->intent_count;
    partition->intents_version++;
    if (intent < end)
        memmove(intent, intent + 1, (size_t)(end - intent) * sizeof *intent);
}

/* A request has one intent at a time, so this replaces that of an earlier attempt. */
static void add(struct node *node, struct partition *partition, const struct intent *intent)
{
    struct intent *stale = find(partition, intent->origin, intent->tag);
    if (stale)
        erase(partition, stale);
    if (!partition->intents || partition->intent_count >> partition->intent_capacity_log2)
        partition->intents =
            must_realloc(partition->intents, sizeof *intent << ++partition->intent_capacity_log2);
    struct intent *added = &partition->intents[partition->intent_count++];
    *added = *intent;
    added->place = ++node->arrivals;
    added->since_us = node->now.steady_us;
    partition->intents_version++;
}

bool intent_held(const struct node *node, const struct partition *partition, uint64_t tag,
                 uint8_t attempt)
{
    const struct intent *intent = find(partition, node->incarnation, tag);
    return intent && intent->attempt == attempt;
}

void intent_fulfil(struct partition *partition, const struct ticket *ticket)
{
    struct intent *intent = find(partition, ticket->origin, ticket->tag);
    if (intent)
        erase(partition, intent);
}

static void encode(struct buffer *out, const struct intent *intent)
{
    buffer_put_u64(out, intent->hash);
    buffer_put_u64(out, intent->coordinator);
    buffer_put_u64(out, intent->origin);
    buffer_put_u64(out, intent->tag);
    buffer_put_u32(out, intent->client);
    buffer_put_u8(out, intent->attempt);
    buffer_put_u8(out, intent->exclusive);
}

static struct intent decode(struct reader *in)
{
    struct intent intent = {.hash = reader_u64(in)};
    intent.coordinator = reader_u64(in);
    intent.origin = reader_u64(in);
    intent.tag = reader_u64(in);
    intent.client = reader_u32(in);
    intent.attempt = reader_u8(in);
    intent.exclusive = reader_u8(in);
    return intent;
}

void intents_encode(struct buffer *out, const struct partition *partition)
{
    buffer_put_u16(out, partition->intent_count);
    for (unsigned i = 0; i < partition->intent_count; i++)
        encode(out, &partition->intents[i]);
}

struct reader intents_read(struct reader *in)
{
    size_t count = reader_u16(in);
    in->failed |= count > INTENTS_MAX;
    const uint8_t *bytes = reader_bytes(in, count * ENCODED_BYTES);
    return reader_of(bytes, in->failed ? 0 : count * ENCODED_BYTES);
}

void intents_replace(struct node *node, struct partition *partition, struct reader list)
{
    partition->intent_count = 0;
    while (list.left) {
        struct intent intent = decode(&list);
        add(node, partition, &intent);
    }
}

void intents_close(struct node *node)
{
    for (uint32_t i = 0; node->partitions && i < node->shape.partitions; i++)
        free(node->partitions[i].intents);
    buffer_free(&node->grants);
}

/* ---- At the primary ---- */

static void give_verdict(struct node *node, const struct asker *asker,
                         const struct partition *partition, enum intent_verdict verdict)
{
    struct contact *to = asker->contact;
    if (to == &node->self) {
        pipelining_answer(node, to, partition, asker->tag, asker->attempt, verdict);
    } else if (to->session == asker->session) {
        size_t start = message_begin(to, MESSAGE_VERDICT, partition);
        buffer_put_u64(&to->peer->out, asker->tag);
        buffer_put_u8(&to->peer->out, asker->attempt);
        buffer_put_u8(&to->peer->out, verdict);
        peer_end(to->peer, start);
    }
}

static bool conflicts(const struct partition *partition, const struct intent *intent)
{
    for (unsigned i = 0; i < partition->intent_count; i++) {
        const struct intent *other = &partition->intents[i];
        if (other->hash == intent->hash && (other->exclusive || intent->exclusive) &&
            (other->client != intent->client || other->origin != intent->origin))
            return true;
    }
    return false;
}

bool intent_ask(struct node *node, struct contact *from, uint32_t epoch, struct intent intent)
{
    struct partition *partition =
        &node->partitions[hash_partition(intent.hash, node->shape.partitions)];
    struct lead *lead = lead_of(partition, epoch);
    intent.coordinator = from->id;
    intent.origin = from->incarnation;
    if (!lead || node->self.stopping || partition->intent_count >= INTENTS_MAX ||
        conflicts(partition, &intent))
        return false;

    add(node, partition, &intent);
    FOR_EACH_BIT (slot, lead->remote) {
        struct peer *peer = lead->followers[slot].contact->peer;
        size_t start = peer_begin(peer, MESSAGE_INTENT);
        encode(&peer->out, &intent);
        peer_end_lazily(peer, start);
    }
    struct asker asker = {from, intent.tag, from->session, intent.attempt};
    unsigned slot = lead_slot(lead, from);
    if (slot != NO_SLOT && commit_covered(lead, 1u << slot)) {
        give_verdict(node, &asker, partition, VERDICT_GRANTED_IF_HELD);
        return true;
    }
    struct grant grant = {asker, commit_ask_followers(lead, MARK_RECEIPT), partition->index, epoch};
    buffer_put(&node->grants, &grant, sizeof grant);
    node->grants_due |= partition->sole;
    return true;
}

void intents_grant(struct node *node)
{
    struct grant *grants = (struct grant *)(void *)node->grants.bytes;
    size_t count = node->grants.size / sizeof *grants, kept = 0;
    node->grants_due = false;
    for (size_t i = 0; i < count; i++)
        core_prefetch_partition(&node->partitions[grants[i].partition]);
    for (size_t i = 0; i < count; i++)
        lead_prefetch(node->partitions[grants[i].partition].lead);
    for (size_t i = 0; i < count; i++) {
        const struct partition *partition = &node->partitions[grants[i].partition];
        const struct lead *lead = lead_of(partition, grants[i].epoch);
        if (lead && !commit_covered(lead, commit_received(lead, grants[i].ordinal)))
            grants[kept++] = grants[i];
        else
            give_verdict(node, &grants[i].asker, partition,
                         lead ? VERDICT_GRANTED : VERDICT_DENIED);
    }
    node->grants.size = kept * sizeof *grants;
}

bool intent_stands(const struct lead *lead, const struct order *order)
{
    const struct intent *intent =
        order->intent ? find(lead->partition, order->asker.contact->incarnation, order->asker.tag)
                      : NULL;
    return intent && intent->attempt == order->intent;
}

uint64_t intent_place(const struct lead *lead, const struct order *order)
{
    for (unsigned i = 0; i < lead->partition->intent_count; i++) {
        const struct intent *intent = &lead->partition->intents[i];
        /* One that its coordinator has given up holds no place. */
        bool own = intent->tag == order->asker.tag && intent->attempt == order->intent;
        if (intent->hash == order->key.hash && intent->client == order->client &&
            intent->origin == order->asker.contact->incarnation &&
            (own || intent->tag > order->asker.tag))
            return intent->place;
    }
    return ++lead->node->arrivals;
}

bool intent_precedes(struct lead *lead, const struct order *order)
{
    bool found = false;
    for (unsigned i = 0; i < lead->partition->intent_count; i++) {
        struct intent *intent = &lead->partition->intents[i];
        if ((!order->key.size || intent->hash == order->key.hash) && intent->place < order->place)
            found = intent->awaited = true;
    }
    return found;
}

static size_t begin_release(struct contact *to, const struct partition *partition, uint64_t origin,
                            uint64_t tag, uint8_t attempt)
{
    size_t start = message_begin(to, MESSAGE_RELEASE, partition);
    buffer_put_u64(&to->peer->out, origin);
    buffer_put_u64(&to->peer->out, tag);
    buffer_put_u8(&to->peer->out, attempt);
    return start;
}

/* Until a follower hears of it, that merely leaves the key's reads to the primary. */
static void release(struct lead *lead, struct intent *intent)
{
    FOR_EACH_BIT (slot, lead->remote) {
        struct contact *to = lead->followers[slot].contact;
        peer_end_lazily(to->peer, begin_release(to, lead->partition, intent->origin, intent->tag,
                                                intent->attempt));
    }
    erase(lead->partition, intent);
}

void intent_drop(struct lead *lead, const struct order *order)
{
    if (intent_stands(lead, order))
        release(lead, find(lead->partition, order->asker.contact->incarnation, order->asker.tag));
}

static bool must_break(const struct node *node, const struct intent *intent,
                       const struct contact *coordinator)
{
    uint64_t now_us = node->now.steady_us;
    if (coordinator->incarnation && coordinator->incarnation != intent->origin)
        return true;
    uint64_t heard_us = coordinator->up_us ? coordinator->up_us : node->started_us + DIAL_US;
    return !contact_up(coordinator) && now_us > heard_us + BREAK_AFTER_US &&
           (intent->awaited || now_us - intent->since_us > ABANDONED_US);
}

void intents_review(struct lead *lead)
{
    struct node *node = lead->node;
    struct partition *partition = lead->partition;
    unsigned count = partition->intent_count;
    for (unsigned i = count; i--;) {
        struct intent *intent = &partition->intents[i];
        struct contact *coordinator = core_contact(node, intent->coordinator);
        struct asker asker = {coordinator, intent->tag, coordinator->session, intent->attempt};
        if (must_break(node, intent, coordinator))
            erase(partition, intent);
        else if (contact_up(coordinator) && node->now.steady_us - intent->since_us > QUERY_AFTER_US)
            give_verdict(node, &asker, partition, VERDICT_QUERY);
    }
    if (partition->intent_count < count)
        commit_state(lead, partition->accepted, true, 0, (struct answer){0});
}

/* ---- Messages ---- */

void intent_send(struct contact *to, uint32_t epoch, const struct intent *intent)
{
    size_t start = peer_begin(to->peer, MESSAGE_INTENT_ASK);
    encode(&to->peer->out, intent);
    buffer_put_u32(&to->peer->out, epoch);
    peer_end(to->peer, start);
}

bool intent_on_ask(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    struct intent intent = decode(delivery->in);
    uint32_t epoch = reader_u32(delivery->in);
    if (delivery->in->failed || !intent.attempt)
        return false;
    if (!intent_ask(node, from, epoch, intent))
        give_verdict(node, &(struct asker){from, intent.tag, from->session, intent.attempt},
                     delivery->partition, VERDICT_DENIED);
    return true;
}

bool intent_on_intent(struct node *node, const struct delivery *delivery)
{
    struct intent intent = decode(delivery->in);
    struct partition *partition = delivery->partition;
    if (delivery->in->failed || partition->source != delivery->from)
        return !delivery->in->failed;
    if (partition->intent_count >= INTENTS_MAX)
        return false;
    add(node, partition, &intent);
    return true;
}

void intent_release(struct node *node, struct contact *to, const struct partition *partition,
                    uint64_t tag, uint8_t attempt)
{
    peer_end(to->peer, begin_release(to, partition, node->incarnation, tag, attempt));
}

bool intent_on_release(struct node *node, const struct delivery *delivery)
{
    (void)node;
    struct partition *partition = delivery->partition;
    uint64_t origin = reader_u64(delivery->in), tag = reader_u64(delivery->in);
    uint8_t attempt = reader_u8(delivery->in);
    struct intent *intent = find(partition, origin, tag);
    if (delivery->in->failed || !intent || intent->attempt != attempt)
        return !delivery->in->failed;
    if (partition->lead) {
        uint64_t hash = intent->hash;
        release(partition->lead, intent);
        operation_wake(partition->lead, hash);
    } else if (partition->source == delivery->from) {
        erase(partition, intent);
    }
    return true;
}

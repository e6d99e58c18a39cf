#include "core/primary/grants.h"

#include <stdlib.h>

#include "core/primary/quorum.h"
#include "core/primary/replication.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/intents.h"
#include "core/shared/contacts.h"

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
    struct reply_to reply_to;
    uint64_t offset;
    uint32_t partition, epoch;
};

struct grants {
    struct buffer waiting; /* of struct grant */
    bool due;
};

void grants_open(struct node *node)
{
    node->grants = must_calloc(1, sizeof *node->grants);
}

void grants_close(struct node *node)
{
    buffer_free(&node->grants->waiting);
    free(node->grants);
}

void grants_reconsider(struct node *node)
{
    node->grants->due |= node->grants->waiting.size > 0;
}

bool grants_busy(const struct node *node)
{
    return node->grants->due;
}

static void give_verdict(struct node *node, const struct reply_to *reply_to,
                         const struct partition *partition, enum intent_verdict verdict)
{
    struct contact *to = reply_to->contact;
    struct message_verdict message = {reply_to->tag, reply_to->attempt, verdict};
    if (to == &node->self)
        node->primaries->callbacks->verdict(node, to, partition, &message);
    else if (to->session == reply_to->session)
        message_send_verdict(to->peer, partition->index, &message);
}

static bool conflicts(const struct partition *partition, const struct intent *intent)
{
    for (unsigned i = 0; i < partition->replica.intents.count; i++) {
        const struct intent *other = &partition->replica.intents.items[i];
        if (other->hash == intent->hash && (other->exclusive || intent->exclusive) &&
            (other->client != intent->client || other->origin != intent->origin))
            return true;
    }
    return false;
}

bool grants_ask(struct node *node, struct contact *from, uint32_t epoch, struct intent intent)
{
    struct partition *partition =
        &node->partitions[hash_partition(intent.hash, node->identity.partitions)];
    struct primary *primary = primary_of(partition, epoch);
    intent.coordinator = from->id;
    intent.origin = from->incarnation;
    if (!primary || node->self.stopping || partition->replica.intents.count >= INTENTS_MAX ||
        conflicts(partition, &intent))
        return false;

    intents_add(node, partition, &intent);
    FOR_EACH_BIT (slot, primary->remote)
        message_send_intent(primary->followers[slot].contact->peer, &intent);
    struct reply_to reply_to = {from, intent.tag, from->session, intent.attempt};
    unsigned slot = primary_slot(primary, from);
    if (slot != NO_SLOT && quorum_covered(primary, 1u << slot)) {
        give_verdict(node, &reply_to, partition, VERDICT_GRANTED_IF_HELD);
        return true;
    }
    struct grant grant = {reply_to, replication_ask_followers(primary, BARRIER_RECEIPT),
                          partition->index, epoch};
    buffer_put(&node->grants->waiting, &grant, sizeof grant);
    node->grants->due |= primary_sole_voter(partition);
    return true;
}

bool grants_on_ask(struct node *node, const struct delivery *delivery)
{
    struct contact *from = delivery->from;
    struct message_intent_ask ask;
    if (!message_decode_intent_ask(delivery->in, &ask))
        return false;
    if (!grants_ask(node, from, ask.epoch, ask.intent))
        give_verdict(node,
                     &(struct reply_to){from, ask.intent.tag, from->session, ask.intent.attempt},
                     delivery->partition, VERDICT_DENIED);
    return true;
}

bool grants_on_received(struct node *node, const struct delivery *delivery)
{
    uint64_t offset;
    if (!message_decode_received(delivery->in, &offset) || offset > node->primaries->offset)
        return false;
    delivery->from->to.received = offset;
    node->grants->due = true;
    return true;
}

void grants_run(struct node *node)
{
    struct grant *grants = BUFFER_ITEMS(&node->grants->waiting, struct grant);
    size_t count = BUFFER_COUNT(&node->grants->waiting, struct grant), kept = 0;
    node->grants->due = false;
    for (size_t i = 0; i < count; i++)
        partition_prefetch(&node->partitions[grants[i].partition]);
    for (size_t i = 0; i < count; i++)
        primary_prefetch(node->partitions[grants[i].partition].primary);
    for (size_t i = 0; i < count; i++) {
        const struct partition *partition = &node->partitions[grants[i].partition];
        const struct primary *primary = primary_of(partition, grants[i].epoch);
        if (primary && !quorum_covered(primary, quorum_received(primary, grants[i].offset)))
            grants[kept++] = grants[i];
        else
            give_verdict(node, &grants[i].reply_to, partition,
                         primary ? VERDICT_GRANTED : VERDICT_DENIED);
    }
    node->grants->waiting.size = kept * sizeof *grants;
}

struct intent *grants_intent_of(const struct primary *primary, const struct proposal *proposal)
{
    if (!proposal->intent)
        return NULL;
    return intents_find_attempt(primary->partition, proposal->reply_to.contact->incarnation,
                                proposal->reply_to.tag, proposal->intent);
}

uint64_t grants_place(const struct primary *primary, const struct proposal *proposal)
{
    for (unsigned i = 0; i < primary->partition->replica.intents.count; i++) {
        const struct intent *intent = &primary->partition->replica.intents.items[i];
        /* One that its coordinator has given up holds no place. */
        bool own = intent->tag == proposal->reply_to.tag && intent->attempt == proposal->intent;
        if (intent->hash == proposal->key.hash && intent->client == proposal->client &&
            intent->origin == proposal->reply_to.contact->incarnation &&
            (own || intent->tag > proposal->reply_to.tag))
            return intent->place;
    }
    return intents_next_place(primary->partition);
}

void grants_release(struct primary *primary, struct intent *intent)
{
    struct message_release release = {intent->origin, intent->tag, intent->attempt};
    FOR_EACH_BIT (slot, primary->remote)
        message_send_release(primary->followers[slot].contact->peer, primary->partition->index,
                             &release, false);
    intents_erase(primary->partition, intent);
}

void grants_drop(struct primary *primary, const struct proposal *proposal)
{
    struct intent *intent = grants_intent_of(primary, proposal);
    if (intent)
        grants_release(primary, intent);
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

void grants_review(struct primary *primary)
{
    struct node *node = primary->node;
    struct partition *partition = primary->partition;
    unsigned count = partition->replica.intents.count;
    for (unsigned i = count; i--;) {
        struct intent *intent = &partition->replica.intents.items[i];
        struct contact *coordinator = contacts_find(node, intent->coordinator);
        struct reply_to reply_to = {coordinator, intent->tag, coordinator->session,
                                    intent->attempt};
        if (must_break(node, intent, coordinator))
            intents_erase(partition, intent);
        else if (contact_up(coordinator) && node->now.steady_us - intent->since_us > QUERY_AFTER_US)
            give_verdict(node, &reply_to, partition, VERDICT_QUERY);
    }
    if (partition->replica.intents.count < count)
        replicate_state(primary, partition->replica.accepted, true, 0, (struct primary_reply){0});
}

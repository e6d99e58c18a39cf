/* Hands each message to its handler, prefetching the keys of a batch first. */
#include "quorum/coordinator.h"
#include "quorum/election.h"
#include "quorum/lead.h"
#include "quorum/lease.h"
#include "quorum/peek.h"
#include "quorum/pipelining.h"
#include "quorum/replica.h"
#include "quorum/rollback.h"
#include "quorum/route.h"
#include "repair/compare.h"
#include "repair/evict.h"
#include "repair/hints.h"

#define BATCH_MESSAGES 32

enum {
    STARTS_WITH_PARTITION = 1 << 0,
    NEEDS_STORE = 1 << 1,
    STARTS_WITH_INTENT = 1 << 2,
    OF_PARTITION = STARTS_WITH_PARTITION | NEEDS_STORE,
};

#define HANDLER(type) [MESSAGE_##type - RING_FIRST_USER_MESSAGE]

static const struct handler {
    bool (*handle)(struct node *node, const struct delivery *delivery);
    unsigned traits;
} handlers[MESSAGE_END - RING_FIRST_USER_MESSAGE] = {
    HANDLER(READ) = {read_on_read, NEEDS_STORE},
    HANDLER(FORWARD) = {operation_on_forward, NEEDS_STORE},
    HANDLER(WRITE) = {replica_on_write, NEEDS_STORE},
    HANDLER(PEEK) = {peek_on_peek, NEEDS_STORE},
    HANDLER(HINT) = {hints_on_hint, NEEDS_STORE},
    HANDLER(MEND) = {compare_on_mend, NEEDS_STORE},
    HANDLER(COPY) = {compare_on_copy, NEEDS_STORE},
    HANDLER(READ_REPLY) = {read_on_reply, 0},
    HANDLER(RESULT) = {coordinator_on_result, 0},
    HANDLER(PEEK_REPLY) = {peek_on_reply, 0},
    HANDLER(HINT_REPLY) = {degraded_on_hint_reply, 0},
    HANDLER(INTENT_ASK) = {intent_on_ask, STARTS_WITH_INTENT | NEEDS_STORE},
    HANDLER(INTENT) = {intent_on_intent, STARTS_WITH_INTENT | NEEDS_STORE},
    HANDLER(VERDICT) = {pipelining_on_verdict, STARTS_WITH_PARTITION},
    HANDLER(RELEASE) = {intent_on_release, OF_PARTITION},
    HANDLER(STATUS) = {route_on_status, 0},
    HANDLER(POSITION) = {rollback_on_position, 0},
    HANDLER(REMEMBERED) = {rollback_on_remembered, 0},
    HANDLER(RECEIVED) = {commit_on_received, NEEDS_STORE},
    HANDLER(MARK) = {replica_on_mark, NEEDS_STORE},
    HANDLER(ACK) = {commit_on_ack, NEEDS_STORE},
    HANDLER(STATE) = {replica_on_state, OF_PARTITION},
    HANDLER(REJECT) = {lead_on_reject, OF_PARTITION},
    HANDLER(REFUSED) = {replica_on_refused, OF_PARTITION},
    HANDLER(SKIPPED) = {replica_on_skipped, OF_PARTITION},
    HANDLER(COMMITTED) = {replica_on_committed, OF_PARTITION},
    HANDLER(ROUTE) = {route_on_route, STARTS_WITH_PARTITION},
    HANDLER(SUPERSEDED) = {route_on_superseded, OF_PARTITION},
    HANDLER(RESIGN) = {route_on_resign, STARTS_WITH_PARTITION},
    HANDLER(CAMPAIGN) = {election_on_campaign, OF_PARTITION},
    HANDLER(VOTE) = {election_on_vote, OF_PARTITION},
    HANDLER(LEASE_ASK) = {lease_on_ask, NEEDS_STORE},
    HANDLER(LEASE_GRANT) = {lease_on_grant, NEEDS_STORE},
    HANDLER(COMPARE) = {compare_on_compare, OF_PARTITION},
    HANDLER(LEAVES) = {compare_on_leaves, OF_PARTITION},
    HANDLER(LIST) = {compare_on_list, OF_PARTITION},
    HANDLER(LISTING) = {compare_on_listing, OF_PARTITION},
    HANDLER(COPIES) = {compare_on_copies, OF_PARTITION},
    HANDLER(COPIES_TAKEN) = {compare_on_copies_taken, OF_PARTITION},
    HANDLER(FINISH) = {compare_on_finish, OF_PARTITION},
    HANDLER(FINISH_REPLY) = {compare_on_finish_reply, OF_PARTITION},
    HANDLER(COMPARE_ALL) = {compare_on_compare_all, 0},
    HANDLER(EVICT) = {evict_on_evict, OF_PARTITION},
    HANDLER(USED_ASK) = {evict_on_used_ask, OF_PARTITION},
    HANDLER(USED) = {evict_on_used, OF_PARTITION},
};

/* Only a forwarded command may have an empty key. */
static bool find_key(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    uint8_t size = reader_u8(&in);
    const uint8_t *bytes = reader_bytes(&in, size);
    if (in.failed || size > KEY_MAX_BYTES || (!size && delivery->type != MESSAGE_FORWARD))
        return false;
    delivery->key = core_hash_key(node, bytes, size);
    delivery->partition = &node->partitions[delivery->key.partition];
    core_prefetch(node, delivery->key.partition, delivery->key.hash);
    if (delivery->type == MESSAGE_WRITE || delivery->type == MESSAGE_FORWARD)
        store_prefetch_put(node->store, delivery->key.partition, delivery->key.hash);
    return true;
}

/* A read's own row is looked up again when its partner has answered, long after it was in cache. */
static void find_read(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    const struct request *request = coordinator_find(node, reader_u64(&in));
    if (request && request->progress.local) {
        delivery->key = request_key(request);
        delivery->partition = &node->partitions[delivery->key.partition];
        core_prefetch(node, delivery->key.partition, delivery->key.hash);
    }
}

static void find_intent(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    delivery->partition =
        &node->partitions[hash_partition(reader_u64(&in), node->shape.partitions)];
    core_prefetch_partition(delivery->partition);
}

static bool prepare(struct node *node, struct delivery *delivery)
{
    if (delivery->type < RING_FIRST_USER_MESSAGE || delivery->type >= MESSAGE_END)
        return false;
    unsigned traits = handlers[delivery->type - RING_FIRST_USER_MESSAGE].traits;
    if ((traits & NEEDS_STORE) && !node->store)
        return false;
    if (delivery->type <= MESSAGE_LAST_KEYED)
        return find_key(node, delivery);
    if (delivery->type == MESSAGE_READ_REPLY)
        find_read(node, delivery);
    if (traits & STARTS_WITH_INTENT)
        find_intent(node, delivery);
    if (traits & STARTS_WITH_PARTITION) {
        unsigned index = reader_u16(delivery->in);
        if (delivery->in->failed || index >= node->shape.partitions)
            return false;
        delivery->partition = &node->partitions[index];
        core_prefetch_partition(delivery->partition);
    }
    return true;
}

static bool dispatch_batch(struct node *node, struct contact *from, struct message *messages,
                           size_t count)
{
    struct delivery deliveries[BATCH_MESSAGES];
    for (size_t i = 0; i < count; i++) {
        deliveries[i].from = from;
        deliveries[i].in = &messages[i].body;
        deliveries[i].whole = messages[i].body;
        deliveries[i].type = messages[i].type;
        deliveries[i].key.size = 0;
        if (!prepare(node, &deliveries[i]))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (deliveries[i].key.size) {
            node_prefetch(node, deliveries[i].key.hash);
        } else if (deliveries[i].type >= MESSAGE_INTENT_ASK &&
                   deliveries[i].type <= MESSAGE_VERDICT) {
            intents_prefetch(deliveries[i].partition);
            lead_prefetch(deliveries[i].partition->lead);
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!handlers[deliveries[i].type - RING_FIRST_USER_MESSAGE].handle(node, &deliveries[i]))
            return false;
    return true;
}

bool core_dispatch(struct node *node, struct contact *from, struct message *messages, size_t count)
{
    for (size_t done = 0; done < count; done += BATCH_MESSAGES)
        if (!dispatch_batch(node, from, messages + done, MIN(count - done, BATCH_MESSAGES)))
            return false;
    return true;
}

struct parked {
    struct errand errand;
    struct contact *from;
    struct partition *copy_into;
    uint32_t session;
    uint8_t type;
    size_t size;
    uint8_t body[];
};

static void unpark(void *context)
{
    struct parked *parked = context;
    struct message message = {reader_of(parked->body, parked->size), parked->type};
    if (parked->copy_into)
        parked->copy_into->parked_copies--;
    if (parked->from->session == parked->session)
        core_dispatch(parked->errand.node, parked->from, &message, 1);
    errand_free(&parked->errand);
}

void core_park(struct node *node, const struct delivery *delivery, const struct store_key *key)
{
    struct parked *parked = errand_new(node, sizeof *parked + delivery->whole.left);
    parked->from = delivery->from;
    parked->session = delivery->from->session;
    parked->type = delivery->type;
    parked->size = delivery->whole.left;
    memcpy(parked->body, delivery->whole.next, parked->size);
    if (delivery->type == MESSAGE_COPY) {
        parked->copy_into = delivery->partition;
        parked->copy_into->parked_copies++;
    }
    store_load(node->store, key, unpark, parked);
}

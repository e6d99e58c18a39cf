#include "core/node/dispatch.h"

#include "core/background/anti_entropy.h"
#include "core/background/eviction.h"
#include "core/background/eviction_ask.h"
#include "core/background/refill.h"
#include "core/coordinator/coordinator.h"
#include "core/coordinator/degraded.h"
#include "core/coordinator/locate.h"
#include "core/coordinator/pipelining.h"
#include "core/election/election.h"
#include "core/primary/commit.h"
#include "core/primary/grants.h"
#include "core/primary/lease.h"
#include "core/primary/lifecycle.h"
#include "core/primary/operation.h"
#include "core/primary/primary.h"
#include "core/protocol/message.h"
#include "core/protocol/request_messages.h"
#include "core/replica/acks.h"
#include "core/replica/hint_watch.h"
#include "core/replica/hints.h"
#include "core/replica/intents.h"
#include "core/replica/lookup.h"
#include "core/replica/partition.h"
#include "core/replica/positions.h"
#include "core/replica/replica.h"
#include "core/replica/status.h"
#include "core/role/follow.h"
#include "core/role/rollback.h"
#include "core/shared/reservation.h"

#define BATCH_MESSAGES 32
#define HANDLER(type) [MESSAGE_##type - RING_FIRST_USER_MESSAGE]

enum {
    STARTS_WITH_PARTITION = 1 << 0,
    NEEDS_STORE = 1 << 1,
    STARTS_WITH_INTENT = 1 << 2,
    CARRIES_ROW = 1 << 3,
    OF_PARTITION = STARTS_WITH_PARTITION | NEEDS_STORE,
};

static bool on_fetch_reply(struct node *node, const struct delivery *delivery)
{
    struct message_fetch_reply reply;
    if (!message_decode_fetch_reply(delivery->in, &reply))
        return false;
    if (delivery_awaits_value(node, delivery, TRANSFER_UNCHARGED, NULL))
        return true;
    FLOW_ATTACH(&reply.row, delivery->transfer);
    if (reply.purpose == FETCH_DEGRADED) {
        degraded_take_fetched(node, &reply);
    } else if (reply.purpose == FETCH_LOCATE) {
        locate_take_fetched(node, delivery->from, &reply);
    } else {
        struct partition *deposed = operation_take_fetched(node, delivery->from, &reply);
        if (deposed)
            election_hand_over(node, deposed);
    }
    return true;
}

static const struct message_handler {
    bool (*handle)(struct node *node, const struct delivery *delivery);
    unsigned traits;
} handlers[MESSAGE_END - RING_FIRST_USER_MESSAGE] = {
    HANDLER(READ) = {lookup_on_read, NEEDS_STORE},
    HANDLER(FORWARD) = {operation_on_forward, NEEDS_STORE},
    HANDLER(WRITE) = {replica_on_write, NEEDS_STORE | CARRIES_ROW},
    HANDLER(DELTA) = {replica_on_delta, NEEDS_STORE | CARRIES_ROW},
    HANDLER(FETCH) = {lookup_on_fetch, NEEDS_STORE},
    HANDLER(HINT) = {hints_on_hint, NEEDS_STORE | CARRIES_ROW},
    HANDLER(READ_REPAIR) = {anti_entropy_on_read_repair, NEEDS_STORE},
    HANDLER(COPY) = {refill_on_copy, NEEDS_STORE | CARRIES_ROW},
    HANDLER(READ_REPLY) = {coordinator_on_read_reply, CARRIES_ROW},
    HANDLER(RESULT) = {coordinator_on_result, 0},
    HANDLER(FETCH_REPLY) = {on_fetch_reply, CARRIES_ROW},
    HANDLER(HINT_REPLY) = {degraded_on_hint_reply, 0},
    HANDLER(RESERVATION) = {reservation_on_message, NEEDS_STORE},
    HANDLER(VALUE_AHEAD) = {coordinator_on_value_ahead, NEEDS_STORE | CARRIES_ROW},
    HANDLER(INTENT_ASK) = {grants_on_ask, STARTS_WITH_INTENT | NEEDS_STORE},
    HANDLER(INTENT) = {intents_on_intent, STARTS_WITH_INTENT | NEEDS_STORE},
    HANDLER(VERDICT) = {pipelining_on_verdict, STARTS_WITH_PARTITION},
    HANDLER(RELEASE) = {operation_on_release, OF_PARTITION},
    HANDLER(STATUS) = {status_on_status, 0},
    HANDLER(POSITION) = {positions_on_position, 0},
    HANDLER(REMEMBERED) = {rollback_on_remembered, 0},
    HANDLER(RECEIVED) = {grants_on_received, NEEDS_STORE},
    HANDLER(BARRIER) = {acks_on_barrier, NEEDS_STORE},
    HANDLER(ACK) = {commit_on_ack, NEEDS_STORE},
    HANDLER(STATE) = {follow_on_state, OF_PARTITION},
    HANDLER(REJECT) = {primary_on_reject, OF_PARTITION},
    HANDLER(REFUSED) = {replica_on_refused, OF_PARTITION},
    HANDLER(SKIPPED) = {replica_on_skipped, OF_PARTITION},
    HANDLER(COMMITTED) = {replica_on_committed, OF_PARTITION},
    HANDLER(ROUTE) = {follow_on_route, STARTS_WITH_PARTITION},
    HANDLER(SUPERSEDED) = {follow_on_superseded, OF_PARTITION},
    HANDLER(RESIGN) = {follow_on_resign, STARTS_WITH_PARTITION},
    HANDLER(CAMPAIGN) = {election_on_campaign, OF_PARTITION},
    HANDLER(VOTE) = {follow_on_vote, OF_PARTITION},
    HANDLER(LEASE_ASK) = {lease_on_ask, NEEDS_STORE},
    HANDLER(LEASE_GRANT) = {lease_on_grant, NEEDS_STORE},
    HANDLER(COMPARE) = {refill_on_compare, OF_PARTITION},
    HANDLER(LEAVES) = {anti_entropy_on_leaves, OF_PARTITION},
    HANDLER(LIST) = {refill_on_list, OF_PARTITION},
    HANDLER(LISTING) = {anti_entropy_on_listing, OF_PARTITION},
    HANDLER(COPIES) = {refill_on_copies, OF_PARTITION},
    HANDLER(COPIES_TAKEN) = {anti_entropy_on_copies_taken, OF_PARTITION},
    HANDLER(FINISH) = {refill_on_finish, OF_PARTITION},
    HANDLER(FINISH_REPLY) = {anti_entropy_on_finish_reply, OF_PARTITION},
    HANDLER(COMPARE_ALL) = {anti_entropy_on_compare_all, 0},
    HANDLER(HINTED) = {hint_watch_on_hinted, 0},
    HANDLER(EVICT) = {eviction_on_evict, OF_PARTITION},
    HANDLER(USED_ASK) = {eviction_on_used_ask, OF_PARTITION},
    HANDLER(USED) = {eviction_on_used, OF_PARTITION},
};

/* Only a forwarded command may have an empty key. */
static bool find_key(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    struct message_key key = message_decode_key(&in);
    if (in.failed || (!key.size && delivery->type != MESSAGE_FORWARD))
        return false;
    delivery->key = context_hash_key(node, key.bytes, key.size);
    delivery->partition = &node->partitions[delivery->key.partition];
    partition_prefetch_key(node, delivery->key.partition, delivery->key.hash);
    if (delivery->type == MESSAGE_WRITE || delivery->type == MESSAGE_FORWARD)
        store_prefetch_put(node->store, delivery->key.partition, delivery->key.hash);
    return true;
}

/* A read's own row is looked up again when its partner has answered, long after it was in cache. */
static void find_read(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    if (coordinator_rereads(node, reader_u64(&in), &delivery->key)) {
        delivery->partition = &node->partitions[delivery->key.partition];
        partition_prefetch_key(node, delivery->key.partition, delivery->key.hash);
    }
}

/* An intent starts with its key's hash. */
static void find_intent(struct node *node, struct delivery *delivery)
{
    struct reader in = delivery->whole;
    delivery->partition =
        &node->partitions[hash_partition(reader_u64(&in), node->identity.partitions)];
    partition_prefetch(delivery->partition);
}

/* A write cannot wait for its value: the stream behind it would pass it. */
static bool may_have_transfer(const struct delivery *delivery, unsigned traits)
{
    bool writes = delivery->type == MESSAGE_WRITE || delivery->type == MESSAGE_DELTA;
    if (traits & CARRIES_ROW)
        return delivery->transfer->size <= VALUE_MAX_BYTES &&
               (!writes || transfer_complete(delivery->transfer));
    return (delivery->type == MESSAGE_FORWARD || delivery->type == MESSAGE_RESULT) &&
           !delivery->transfer->ahead;
}

static bool prepare(struct node *node, struct delivery *delivery)
{
    if (delivery->type < RING_FIRST_USER_MESSAGE || delivery->type >= MESSAGE_END ||
        delivery->type == MESSAGE_LOCAL_VALUE)
        return false;
    unsigned traits = handlers[delivery->type - RING_FIRST_USER_MESSAGE].traits;
    if (((traits & NEEDS_STORE) && !node->store) ||
        (delivery->transfer && !may_have_transfer(delivery, traits)))
        return false;
    if (delivery->type <= MESSAGE_LAST_KEYED)
        return find_key(node, delivery);
    if (delivery->type == MESSAGE_READ_REPLY)
        find_read(node, delivery);
    if (traits & STARTS_WITH_INTENT)
        find_intent(node, delivery);
    if (traits & STARTS_WITH_PARTITION) {
        uint32_t index = message_decode_partition(delivery->in, node->identity.partitions);
        if (delivery->in->failed)
            return false;
        delivery->partition = &node->partitions[index];
        partition_prefetch(delivery->partition);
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
        deliveries[i].transfer = messages[i].transfer;
        deliveries[i].key.size = 0;
        deliveries[i].partition = NULL;
        if (!prepare(node, &deliveries[i]))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (deliveries[i].key.size) {
            primaries_prefetch(node, deliveries[i].key.hash);
        } else if (deliveries[i].partition && deliveries[i].type >= MESSAGE_INTENT_ASK &&
                   deliveries[i].type <= MESSAGE_VERDICT) {
            intents_prefetch(deliveries[i].partition);
            primary_prefetch(deliveries[i].partition->primary);
        }
    }
    for (size_t i = 0; i < count; i++)
        if (!handlers[deliveries[i].type - RING_FIRST_USER_MESSAGE].handle(node, &deliveries[i]))
            return false;
    return true;
}

bool dispatch_messages(struct node *node, struct contact *from, struct message *messages,
                       size_t count)
{
    for (size_t done = 0; done < count; done += BATCH_MESSAGES)
        if (!dispatch_batch(node, from, messages + done, MIN(count - done, BATCH_MESSAGES)))
            return false;
    return true;
}

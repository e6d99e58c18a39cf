#include "core/replica/lookup.h"

#include "core/protocol/repair_messages.h"
#include "core/protocol/request_messages.h"
#include "core/replica/dedup.h"
#include "core/replica/hints.h"
#include "core/replica/intents.h"

bool lookup_may_answer(const struct node *node, const struct store_key *key, uint64_t changed)
{
    const struct partition *partition = &node->partitions[key->partition];
    const struct state_record *state = &partition->replica.accepted;
    if (!partition->replica.voter || !replica_filled(partition) ||
        state_flush_due(state, node->now_s))
        return false;
    if (changed == READ_ANY_STATE)
        return replica_up_to_date(partition);
    /*
     * It may have missed an intent. Once all that it may have missed has committed, that cannot
     * matter.
     */
    return state->changed == changed &&
           MAX(changed, partition->replica.missed_below) <= partition->replica.committed &&
           !intents_on(partition, key->hash);
}

void lookup_repair(struct node *node, const struct partition *partition,
                   const struct store_key *key)
{
    if (replica_up_to_date(partition) || !contact_up(partition->replica.source))
        return;
    message_send_read_repair(partition->replica.source->peer, message_key_of(key));
    node->counters.read_repairs++;
}

/* False if the message had to be deferred. */
static inline bool may_serve(struct node *node, const struct delivery *delivery)
{
    if (flow_may_serve(node, delivery->from, &delivery->key))
        return true;
    delivery_defer_for_flow(node, delivery, NULL);
    return false;
}

bool lookup_on_read(struct node *node, const struct delivery *delivery)
{
    const struct partition *partition = delivery->partition;
    struct message_read read;
    if (!message_decode_read(delivery->in, &read))
        return false;
    if ((read.flags & READ_ROW) && !may_serve(node, delivery))
        return true;
    node->foreground_requests++;

    struct message_read_reply reply;
    struct store_use use = {.now_s = node->now_s, .bump = read.flags & READ_BUMP};
    unsigned up_to_date = replica_up_to_date(partition) ? READ_REPLY_UP_TO_DATE : 0;
    if (lookup_may_answer(node, &delivery->key, read.changed)) {
        if (replica_load_cached(node, replica_read, &delivery->key, &reply.row,
                                read.flags ? &use : NULL) == STORE_ON_DISK) {
            delivery_defer_read(node, delivery);
            return true;
        }
        reply.flags = READ_REPLY_VALID | up_to_date |
                      (reply.row.stamp <= partition->replica.committed ? READ_REPLY_COMMITTED : 0) |
                      (read.flags & READ_ROW ? READ_REPLY_ROW : 0) |
                      (use.fetched ? READ_REPLY_FETCHED : 0);
        if (read.stamp != READ_NO_STAMP && read.stamp > reply.row.stamp)
            lookup_repair(node, partition, &delivery->key);
    } else {
        /* An intent holds up one key for a moment, which is no reason to avoid this replica. */
        reply.flags = intents_on(partition, delivery->key.hash) ? up_to_date : 0;
        reply.row.stamp = 0;
    }
    reply.tag = read.tag;
    reply.idle_s = use.idle_s;
    if ((reply.flags & READ_REPLY_ROW) && reply.row.stamp &&
        flow_is_large(node, reply.row.value_size))
        flow_offer_row(node, delivery->from, &reply.row, BUDGET_SERVED);
    message_send_read_reply(delivery->from->peer, &reply);
    return true;
}

/* Folds the key's hint into `row`. False if the message had to be deferred. */
static bool consider_hint(struct node *node, const struct delivery *delivery, struct row *row)
{
    struct store_key key = hints_key(node, &delivery->key);
    struct row hint, later;
    enum store_answer answer = store_get(node->store, &key, &hint, NULL);
    if (answer == STORE_ON_DISK) {
        delivery_defer(node, delivery, &key, NULL);
        return false;
    }
    const struct state_record *state = &delivery->partition->route.known;
    if (answer == STORE_FOUND && hint.born >= state_born_floor(state, key.bytes, key.size) &&
        hint.born >= partition_flush_over(node, state, key.bytes, key.size).born &&
        hints_supersede(node, row, &hint, &later))
        *row = later;
    return true;
}

bool lookup_on_fetch(struct node *node, const struct delivery *delivery)
{
    const struct partition *partition = delivery->partition;
    struct message_fetch fetch;
    if (!message_decode_fetch(delivery->in, &fetch))
        return false;
    if (!may_serve(node, delivery))
        return true;
    struct message_fetch_reply reply = {.tag = fetch.tag,
                                        .purpose = fetch.purpose,
                                        .owner =
                                            partition->replica.voter && replica_filled(partition)};
    if (fetch.has_query)
        reply.seen = dedup_ask(node, partition, &fetch.query);
    bool with_huge = fetch.with_huge || fetch.purpose == FETCH_DEGRADED;
    if (with_huge && replica_get(node, &delivery->key, &reply.row, NULL) == STORE_ON_DISK) {
        delivery_defer(node, delivery, &delivery->key, NULL);
        return true;
    }
    if (!with_huge && replica_get_header(node, &delivery->key, &reply.row) == STORE_ON_DISK) {
        delivery_defer_for_header(node, delivery, NULL);
        return true;
    }
    if (fetch.purpose != FETCH_RECONCILE && replica_flushed(node, &delivery->key, &reply.row))
        reply.row.stamp = 0;
    if (fetch.purpose == FETCH_DEGRADED && !consider_hint(node, delivery, &reply.row))
        return true;
    reply.left_out = reply.row.stamp && !with_huge && flow_is_huge(node, reply.row.value_size);
    if (reply.row.stamp && !reply.left_out)
        flow_offer_row(node, delivery->from, &reply.row, BUDGET_SERVED);
    message_send_fetch_reply(delivery->from->peer, &reply);
    return true;
}

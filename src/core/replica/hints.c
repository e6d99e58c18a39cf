#include "core/replica/hints.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/protocol/request_messages.h"
#include "core/replica/acks.h"
#include "model/versions.h"
#include "ring/ring_time.h"

/* A degraded write may be this old on arrival: its journey, and the clocks' disagreement. */
#define HINT_AGE_MAX (10 * SECOND_US / BORN_TICK_US)
#define HINT_OVERHEAD_BYTES 40 /* beyond key and value */

struct hints {
    uint64_t floor;
    unsigned holds;
};

void hints_open(struct node *node)
{
    node->hints = must_calloc(1, sizeof *node->hints);
}

void hints_close(struct node *node)
{
    free(node->hints);
    node->hints = NULL;
}

uint64_t hints_count(const struct node *node)
{
    if (!node->store)
        return 0;
    const struct store_summary *summary = store_summary(node->store, node->identity.partitions);
    return summary->items + summary->tombstones;
}

bool hints_outstanding(const struct node *node)
{
    return node->hints->holds || hints_count(node);
}

uint64_t hints_floor(struct node *node)
{
    if (!hints_outstanding(node))
        node->hints->floor = node->now_born - HINT_AGE_MAX;
    return node->hints->floor;
}

void hints_hold(struct node *node)
{
    node->hints->holds++;
}

void hints_release(struct node *node)
{
    if (node->hints->holds)
        node->hints->holds--;
}

bool hints_supersede(struct node *node, const struct row *current, const struct row *offered,
                     struct row *later)
{
    if (row_alive(current) && (offered->marks & ROW_SIBLINGS) &&
        !row_expired(current, node->now_s)) {
        struct buffer merged = {0}; /* either row may lie in the scratch buffer */
        bool changed = versions_merge(current, offered, &merged, later);
        if (changed) {
            buffer_free(&node->scratch);
            node->scratch = merged;
            later->stamp++; /* a hint that has changed must not pass for the one delivered */
        } else {
            buffer_free(&merged);
        }
        return changed;
    }
    *later = *offered;
    return !current->stamp || offered->born > current->born;
}

/* Hints are never evicted, and a store that was full of them could not take their delivery. */
static uint64_t limit_bytes(const struct node *node)
{
    uint64_t capacity = store_capacity_bytes(node->store);
    return MIN(node->config->hint_limit_bytes, capacity ? capacity / 4 : UINT64_MAX);
}

static bool has_room(struct node *node, const struct row *row)
{
    const struct store_summary *summary = store_summary(node->store, node->identity.partitions);
    return !node->draining && node->self.room != ROOM_NONE &&
           (node->self.room != ROOM_FULL || (row->marks & ROW_TOMBSTONE)) &&
           summary->bytes + hints_count(node) * HINT_OVERHEAD_BYTES + row->key_size +
                   row->value_size <=
               limit_bytes(node);
}

static enum status keep(struct node *node, const struct store_key *key, const struct row *current,
                        const struct row *row)
{
    struct row later;
    if (row->born < hints_floor(node))
        return STATUS_NO_QUORUM;
    if (!has_room(node, row))
        return STATUS_NO_SPACE;
    if (!hints_supersede(node, current, row, &later))
        return STATUS_OK;
    if ((later.marks & ROW_SIBLINGS) && !versions_within(&later, VERSIONS_MAX))
        return STATUS_TOO_MANY_VERSIONS;
    store_put(node->store, key, &later);
    ring_birth_seen(node->ring, row->born);
    node->counters.hints_stored++;
    return STATUS_OK;
}

bool hints_on_hint(struct node *node, const struct delivery *delivery)
{
    struct message_hint hint;
    struct row current;
    if (!message_decode_hint(delivery->in, &hint))
        return false;
    if (delivery_awaits_value(node, delivery, BUDGET_REPLICATED, NULL))
        return true;
    FLOW_ATTACH(&hint.row, delivery->transfer);
    struct store_key key = hints_key(node, &delivery->key);
    enum store_answer answer = store_get(node->store, &key, &current, NULL);
    if (answer == STORE_ON_DISK) {
        delivery_defer(node, delivery, &key, NULL);
        return true;
    }
    if (answer == STORE_ABSENT)
        current.stamp = 0;

    enum status status = keep(node, &key, &current, &hint.row);
    if (hint.durability == DURABILITY_ONE_ASYNC)
        store_sync(node->store);
    message_send_hint_reply(
        acks_after_journal(node, delivery->from, hint.durability >= DURABILITY_ONE),
        &(struct message_hint_reply){hint.tag, status});
    return true;
}

#include "core/replica/hints.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/protocol/request_messages.h"
#include "core/replica/acks.h"
#include "model/versions.h"
#include "ring/ring.h"
#include "ring/ring_time.h"

#define HINT_OVERHEAD_BYTES 40         /* beyond key and value */
#define EXPECT_MORE_US (5 * SECOND_US) /* after a hint has come */

struct hints {
    uint64_t floor;
    uint64_t leased_until_us, expected_until_us;
    unsigned holds;
    bool expected; /* as reported */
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

static bool outstanding(const struct node *node)
{
    return node->hints->holds || hints_count(node);
}

static void report_expectation(struct node *node)
{
    struct hints *hints = node->hints;
    if (!hints->expected && ring_member_count(node->ring) > 1)
        hints->leased_until_us = node->now.steady_us + HINT_LEASE_HONOURED_US;
    hints->expected = outstanding(node) || node->now.steady_us < hints->expected_until_us;
    ring_report_hints(node->ring, hints->expected, hints->holds);
}

static void expect_for(struct node *node, uint64_t span_us)
{
    node->hints->expected_until_us =
        MAX(node->hints->expected_until_us, node->now.steady_us + span_us);
    report_expectation(node);
}

void hints_tick(struct node *node)
{
    /* With two members down, writes may soon degrade, and need not then wait for the leases. */
    bool two_down = ring_members_up(node->ring) + 2 <= ring_member_count(node->ring);
    expect_for(node, two_down ? SECOND_US : 0);
}

bool hints_expected(const struct node *node)
{
    return node->hints->expected;
}

uint32_t hints_lease_left_us(const struct node *node)
{
    return (uint32_t)(MAX(node->hints->leased_until_us, node->now.steady_us) - node->now.steady_us);
}

uint64_t hints_oldest_taken(const struct node *node)
{
    return node->now_born - node->config->hint_age_us / BORN_TICK_US;
}

uint64_t hints_floor(struct node *node)
{
    if (!outstanding(node))
        node->hints->floor = hints_oldest_taken(node);
    return node->hints->floor;
}

void hints_hold(struct node *node)
{
    node->hints->holds++;
    report_expectation(node);
}

bool hints_held(const struct node *node)
{
    return node->hints->holds;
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

static bool has_room(struct node *node, const struct row *row)
{
    const struct store_summary *summary = store_summary(node->store, node->identity.partitions);
    return !node->draining && node->self.room != ROOM_NONE &&
           (node->self.room != ROOM_FULL || (row->marks & ROW_TOMBSTONE)) &&
           summary->bytes + hints_count(node) * HINT_OVERHEAD_BYTES + row->key_size +
                   row->value_size <=
               MIN(node->config->hint_limit_bytes, store_hint_limit_bytes(node->store));
}

static enum status keep(struct node *node, const struct store_key *key, const struct row *current,
                        const struct row *row)
{
    struct row later;
    if (row->born < MAX(hints_floor(node), hints_oldest_taken(node)))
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

    expect_for(node, EXPECT_MORE_US);
    enum status status = keep(node, &key, &current, &hint.row);
    if (hint.durability == DURABILITY_ONE_ASYNC)
        store_sync(node->store);
    message_send_hint_reply(
        acks_after_journal(node, delivery->from, hint.durability >= DURABILITY_ONE),
        &(struct message_hint_reply){hint.tag, status, hints_lease_left_us(node)});
    return true;
}

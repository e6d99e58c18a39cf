#include "core/primary/quota.h"

#include <stdlib.h>

/* Eviction starts one part in so many short of the quota, so that writers seldom wait. */
#define HEADROOM_SHARE 16

struct quotas {
    uint32_t owned, led; /* partitions */
    uint64_t counted_turn;
    struct quota {
        uint64_t led_bytes, measured_turn;
        uint64_t awaited_bytes; /* the most that a waiting write would add */
    } each[];                   /* for each rule */
};

void quotas_open(struct node *node)
{
    node->quotas = must_calloc(1, sizeof *node->quotas +
                                      node->config->rule_count * sizeof node->quotas->each[0]);
}

void quotas_close(struct node *node)
{
    free(node->quotas);
}

static void count_partitions(struct node *node)
{
    struct quotas *quotas = node->quotas;
    if (quotas->counted_turn == node->turn)
        return;
    quotas->counted_turn = node->turn;
    quotas->owned = quotas->led = 0;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        const struct partition *partition = &node->partitions[i];
        quotas->led += primary_serving(partition);
        quotas->owned += partition->replica.voter ||
                         state_slot(&partition->replica.accepted, node->identity.self) != NO_SLOT;
    }
}

void quotas_tick(struct node *node)
{
    if (node->retention->any_quota)
        count_partitions(node);
}

static uint64_t share_of(const struct node *node, size_t rule, uint32_t partitions)
{
    return (uint64_t)((double)node->retention->rules[rule].quota_bytes * partitions /
                      node->identity.partitions);
}

static uint64_t excess_over(uint64_t bytes, uint64_t share, bool with_headroom)
{
    return bytes - MIN(bytes, share - (with_headroom ? share / HEADROOM_SHARE : 0));
}

/* These two say how far `more` bytes would go over a share. */
static uint64_t owned_excess(struct node *node, size_t rule, uint64_t more, bool with_headroom)
{
    uint64_t bytes = store_prefix(node->store, rule)->usage.bytes + more;
    if (bytes > share_of(node, rule, node->quotas->owned) && !with_headroom)
        count_partitions(node); /* it may have come to own more since the last tick */
    return excess_over(bytes, share_of(node, rule, node->quotas->owned), with_headroom);
}

static uint64_t led_excess(struct node *node, size_t rule, uint64_t more, bool with_headroom)
{
    struct quota *quota = &node->quotas->each[rule];
    count_partitions(node);
    if (quota->measured_turn != node->turn) {
        quota->measured_turn = node->turn;
        quota->led_bytes = 0;
        for (uint32_t i = 0; i < node->identity.partitions; i++)
            if (primary_serving(&node->partitions[i]))
                quota->led_bytes += store_prefix_usage(node->store, i, rule).bytes;
    }
    uint64_t share = share_of(node, rule, node->quotas->led);
    return MIN(excess_over(quota->led_bytes + more, share, with_headroom), quota->led_bytes);
}

/* One owner with a small store must not stop the writes that the others have room for. */
static bool owners_are_crowded(const struct primary *primary)
{
    unsigned crowded = 0;
    FOR_EACH_BIT (slot, primary->remote | 1u << primary->self)
        crowded |= (unsigned)primary->followers[slot].contact->crowded << slot;
    return crowded && !voters_agree(state_voters(&primary->partition->replica.accepted),
                                    primary_up(primary) & ~crowded);
}

enum quota_verdict quota_check(struct primary *primary, const struct store_key *key,
                               const struct row *row)
{
    struct node *node = primary->node;
    if (row->marks & ROW_TOMBSTONE)
        return QUOTA_FITS;
    size_t rule = node->retention->any_quota
                      ? prefix_table_find(node->prefixes, key->bytes, key->size)
                      : NO_PREFIX;
    bool bounded = rule != NO_PREFIX && node->retention->rules[rule].quota_bytes;
    bool crowded =
        owners_are_crowded(primary) && retention_never_evicts(node, key->bytes, key->size);
    if (!bounded && !crowded)
        return QUOTA_FITS;

    /* Only near a bound does it matter what the row replaces, which may be on disk. */
    uint64_t bytes = (uint64_t)key->size + row->value_size;
    if (!crowded && !owned_excess(node, rule, bytes, true) &&
        !node->quotas->each[rule].awaited_bytes) {
        node->quotas->each[rule].led_bytes += bytes;
        return QUOTA_FITS;
    }

    struct row old;
    if (replica_get_header(node, key, &old) == STORE_ON_DISK)
        return QUOTA_NEEDS_ROW;
    uint64_t more = bytes - MIN(bytes, row_alive(&old) ? row_item_bytes(&old) : 0);
    if (crowded || !more)
        return more ? QUOTA_CROWDED : QUOTA_FITS;

    struct quota *quota = &node->quotas->each[rule];
    bool over = owned_excess(node, rule, more, false);
    if (over && (bytes > share_of(node, rule, node->quotas->owned) ||
                 retention_never_evicts(node, key->bytes, key->size)))
        return QUOTA_EXCEEDED;
    /* One that passed those that wait could starve them, and would be evicted before them. */
    if (quota->awaited_bytes || (over && led_excess(node, rule, more, false))) {
        quota->awaited_bytes = MAX(quota->awaited_bytes, more);
        return QUOTA_WAITS;
    }
    quota->led_bytes += more;
    return QUOTA_FITS;
}

uint64_t quota_excess_bytes(struct node *node, size_t rule)
{
    const struct retention_rule *agreed = &node->retention->rules[rule];
    uint64_t awaited = node->quotas->each[rule].awaited_bytes;
    if (!agreed->quota_bytes || agreed->never_evicted || !owned_excess(node, rule, awaited, true))
        return 0;
    uint64_t led = led_excess(node, rule, awaited, true);
    uint64_t owned = owned_excess(node, rule, awaited, true);
    return MIN(led, owned);
}

void quota_note_eviction(struct node *node, size_t rule)
{
    node->quotas->each[rule].measured_turn = 0;
}

bool quota_end_wait(struct node *node, size_t rule)
{
    bool awaited = node->quotas->each[rule].awaited_bytes;
    node->quotas->each[rule].awaited_bytes = 0;
    return awaited;
}

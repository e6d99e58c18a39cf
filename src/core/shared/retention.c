/* Announced:  {prefix_size:1 prefix never:1 quota_bytes:8}, or nothing if no rule has either. */
#include "core/shared/retention.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "ring/ring.h"

struct announced_rule {
    struct reader prefix;
    uint64_t quota_bytes;
    bool never_evicted;
};

struct retention_member {
    struct buffer announced;
    struct buffer rules; /* of struct announced_rule, which point into that */
    struct prefix_table *table;
};

static struct reader prefix_of(const struct policy_rule *rule)
{
    return reader_of(rule->prefix, rule->prefix_size);
}

static void put_prefix(struct buffer *list, struct reader prefix)
{
    buffer_put_u8(list, (uint8_t)prefix.left);
    buffer_put(list, prefix.next, prefix.left);
}

static struct reader next_prefix(struct reader *list)
{
    return reader_part(list, reader_u8(list));
}

void retention_open(struct node *node)
{
    size_t count = node->config->rule_count;
    struct node_retention *retention = node->retention =
        must_calloc(1, sizeof *retention + count * sizeof retention->rules[0]);
    retention->rule_count = count;
    struct buffer prefixes = {0};
    bool any = false;
    for (size_t i = 0; i < count; i++) {
        const struct policy_rule *rule = &node->config->rules[i];
        struct reader prefix = prefix_of(rule);
        buffer_put(&prefixes, &prefix, sizeof prefix);
        put_prefix(&retention->announced, prefix);
        buffer_put_u8(&retention->announced, rule->never_evicted);
        buffer_put_u64(&retention->announced, rule->quota_bytes);
        any |= rule->never_evicted || rule->quota_bytes;
    }
    if (!any)
        buffer_free(&retention->announced);
    node->prefixes = prefix_table_new(BUFFER_ITEMS(&prefixes, struct reader), count);
    buffer_free(&prefixes);
}

static struct retention_member *member_at(const struct node_retention *retention, size_t index)
{
    return index < BUFFER_COUNT(&retention->members, struct retention_member)
               ? &BUFFER_ITEMS(&retention->members, struct retention_member)[index]
               : NULL;
}

static void forget_members(struct node_retention *retention)
{
    struct retention_member *member;
    for (size_t i = 0; (member = member_at(retention, i)); i++) {
        buffer_free(&member->announced);
        buffer_free(&member->rules);
        prefix_table_free(member->table);
    }
    buffer_free(&retention->members);
    retention->any_never = retention->any_quota = false;
    retention->digest = 0;
}

static void retention_free(struct node_retention *retention)
{
    forget_members(retention);
    buffer_free(&retention->announced);
    buffer_free(&retention->counted);
    prefix_table_free(retention->counted_table);
    free(retention);
}

void retention_close(struct node *node)
{
    retention_free(node->retention);
    prefix_table_free(node->prefixes);
}

static bool same_bytes(struct reader one, struct reader other)
{
    return one.left == other.left && (!one.left || !memcmp(one.next, other.next, one.left));
}

/* NULL unless the member has a rule for just that prefix. */
static const struct announced_rule *rule_named(const struct retention_member *member,
                                               struct reader prefix)
{
    const struct announced_rule *rules = BUFFER_ITEMS(&member->rules, struct announced_rule);
    for (size_t i = 0; i < BUFFER_COUNT(&member->rules, struct announced_rule); i++)
        if (same_bytes(rules[i].prefix, prefix))
            return &rules[i];
    return NULL;
}

/* Takes the rules up to the first that is malformed. */
static void add_member(struct node_retention *retention, struct reader announced)
{
    const struct retention_member *other;
    for (size_t i = 0; (other = member_at(retention, i)); i++)
        if (same_bytes(announced, reader_of(other->announced.bytes, other->announced.size)))
            return;
    retention->digest += announced.left ? key_hash(0, announced.next, announced.left) : 0;
    struct retention_member member = {0};
    struct buffer prefixes = {0};
    buffer_put(&member.announced, announced.next, announced.left);
    for (struct reader in = reader_of(member.announced.bytes, announced.left); in.left;) {
        struct announced_rule rule = {.prefix = next_prefix(&in)};
        rule.never_evicted = reader_u8(&in);
        rule.quota_bytes = reader_u64(&in);
        if (in.failed || !rule.prefix.left || rule_named(&member, rule.prefix))
            break;
        retention->any_never |= rule.never_evicted;
        buffer_put(&member.rules, &rule, sizeof rule);
        buffer_put(&prefixes, &rule.prefix, sizeof rule.prefix);
    }
    member.table = prefix_table_new(BUFFER_ITEMS(&prefixes, struct reader),
                                    BUFFER_COUNT(&prefixes, struct reader));
    buffer_free(&prefixes);
    buffer_put(&retention->members, &member, sizeof member);
}

static uint64_t agreed_quota(const struct node_retention *retention, struct reader prefix)
{
    uint64_t largest = 0;
    const struct retention_member *member;
    for (size_t i = 0; (member = member_at(retention, i)); i++) {
        const struct announced_rule *rule = rule_named(member, prefix);
        if (!rule || !rule->quota_bytes)
            return 0;
        largest = rule->quota_bytes > largest ? rule->quota_bytes : largest;
    }
    return largest;
}

static bool is_listed(const struct buffer *list, struct reader prefix)
{
    for (struct reader in = reader_of(list->bytes, list->size); in.left;)
        if (same_bytes(next_prefix(&in), prefix))
            return true;
    return false;
}

/* A store that took another member's items for evictable would wait for ever to be rid of them. */
static struct buffer prefixes_to_count(const struct node *node)
{
    struct buffer list = {0};
    for (size_t i = 0; i < node->config->rule_count; i++)
        put_prefix(&list, prefix_of(&node->config->rules[i]));
    const struct retention_member *member;
    for (size_t i = 1; (member = member_at(node->retention, i)); i++) {
        const struct announced_rule *rules = BUFFER_ITEMS(&member->rules, struct announced_rule);
        for (size_t j = 0; j < BUFFER_COUNT(&member->rules, struct announced_rule); j++)
            if (rules[j].never_evicted && !is_listed(&list, rules[j].prefix))
                put_prefix(&list, rules[j].prefix);
    }
    return list;
}

static void tell_store(struct node *node)
{
    struct node_retention *retention = node->retention;
    struct buffer list = prefixes_to_count(node), found = {0};
    for (struct reader in = reader_of(list.bytes, list.size); in.left;) {
        struct reader prefix = next_prefix(&in);
        buffer_put(&found, &prefix, sizeof prefix);
    }
    const struct reader *prefixes = BUFFER_ITEMS(&found, struct reader);
    size_t count = BUFFER_COUNT(&found, struct reader);
    struct buffer unused = list;
    if (!same_bytes(reader_of(list.bytes, list.size),
                    reader_of(retention->counted.bytes, retention->counted.size))) {
        prefix_table_free(retention->counted_table);
        unused = retention->counted;
        retention->counted = list;
        retention->counted_table = prefix_table_new(prefixes, count);
        store_count_prefixes(node->store, retention->counted_table, count);
    }
    for (size_t i = 0; i < count; i++)
        store_never_evict(node->store, i,
                          retention_never_evicts(node, prefixes[i].next, prefixes[i].left));
    buffer_free(&unused);
    buffer_free(&found);
}

void retention_review(struct node *node)
{
    struct node_retention *retention = node->retention;
    if (!node->store || retention->ring_version == ring_version(node->ring))
        return;
    retention->ring_version = ring_version(node->ring);
    forget_members(retention);
    add_member(retention, reader_of(retention->announced.bytes, retention->announced.size));
    struct reader announced;
    for (size_t cursor = 0; ring_next_retention(node->ring, &cursor, &announced);)
        add_member(retention, announced);
    for (size_t i = 0; i < node->config->rule_count; i++) {
        struct reader prefix = prefix_of(&node->config->rules[i]);
        struct retention_rule *rule = &retention->rules[i];
        rule->never_evicted = retention_never_evicts(node, prefix.next, prefix.left);
        rule->quota_bytes = agreed_quota(retention, prefix);
        retention->any_quota |= rule->quota_bytes != 0;
    }
    tell_store(node);
}

static bool counts_own_prefixes(const struct node *node, const struct node_retention *retention)
{
    struct reader counted = reader_of(retention->counted.bytes, retention->counted.size);
    bool same = retention->rule_count == node->config->rule_count;
    for (size_t i = 0; same && i < retention->rule_count; i++)
        same = same_bytes(next_prefix(&counted), prefix_of(&node->config->rules[i]));
    return same;
}

void retention_reconfigure(struct node *node)
{
    struct node_retention *old = node->retention;
    prefix_table_free(node->prefixes);
    retention_open(node);
    if (counts_own_prefixes(node, old)) {
        node->retention->counted = old->counted;
        node->retention->counted_table = old->counted_table;
        old->counted = (struct buffer){0};
        old->counted_table = NULL;
        for (size_t i = 0; i < old->rule_count; i++)
            node->retention->rules[i].evictions = old->rules[i].evictions;
    } else if (node->store) {
        store_count_prefixes(node->store, NULL, 0);
    }
    retention_free(old);
    retention_review(node);
}

bool retention_never_evicts(const struct node *node, const uint8_t *key, size_t size)
{
    const struct retention_member *member;
    for (size_t i = 0; node->retention->any_never && (member = member_at(node->retention, i));
         i++) {
        size_t index = prefix_table_find(member->table, key, size);
        if (index != NO_PREFIX &&
            BUFFER_ITEMS(&member->rules, struct announced_rule)[index].never_evicted)
            return true;
    }
    return false;
}

static uint64_t kept_floor(const struct node *node, const struct state_record *state,
                           const uint8_t *prefix, size_t size)
{
    bool kept = retention_never_evicts(node, prefix, size);
    return kept ? state_born_floor(state, prefix, size) : PREFIX_FLOOR_NONE;
}

/* Only a prefix at which the floor changes is listed, and only once. */
static void list_floor(const struct node *node, const struct state_record *state,
                       struct reader prefix, struct buffer *list)
{
    uint64_t born = kept_floor(node, state, prefix.next, prefix.left);
    if (born != kept_floor(node, state, prefix.next, prefix.left - 1) &&
        prefix_floors_over(reader_of(list->bytes, list->size), prefix.next, prefix.left)
                .prefix.left < prefix.left)
        prefix_floor_encode(list, (struct prefix_floor){prefix, born});
}

void retention_list_floors(const struct node *node, const struct state_record *state,
                           struct buffer *list)
{
    for (struct reader old = state_floors(state); old.left;)
        list_floor(node, state, prefix_floor_decode(&old).prefix, list);
    const struct retention_member *member;
    for (size_t i = 0; (member = member_at(node->retention, i)); i++) {
        const struct announced_rule *rules = BUFFER_ITEMS(&member->rules, struct announced_rule);
        for (size_t j = 0; j < BUFFER_COUNT(&member->rules, struct announced_rule); j++)
            list_floor(node, state, rules[j].prefix, list);
    }
}

void retention_count_eviction(struct node *node, struct evicted_item item, uint64_t used)
{
    item.now_s = node->now_s;
    item.idle_s =
        (uint32_t)((node->now_born - MIN(used, node->now_born)) * BORN_TICK_US / SECOND_US);
    evictions_tell(node->config->evictions, &item);
    size_t index = prefix_table_find(node->prefixes, item.key, item.key_size);
    node->counters.evicted_items++;
    if (index != NO_PREFIX)
        node->retention->rules[index].evictions++;
}

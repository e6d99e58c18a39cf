#include "quorum/core.h"

#include <stdlib.h>

struct contact *core_contact(struct node *node, uint64_t id)
{
    if (id == node->shape.self)
        return &node->self;
    struct peer *peer = ring_peer(node->ring, id);
    if (peer && peer->user)
        return peer->user;

    /* A link that is ending is no longer the ring's, while its contact is still listed. */
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        if (contact->id == id)
            return contact;
    LIST_FOREACH (contact, &node->absent_contacts, link)
        if (contact->id == id)
            return contact;
    contact = must_calloc(1, sizeof *contact);
    contact->id = id;
    contact->room = ROOM_NONE;
    LIST_INSERT_HEAD(&node->absent_contacts, contact, link);
    return contact;
}

struct policy core_policy(const struct node *node, const uint8_t *key, size_t size)
{
    const struct policy_rule *best = NULL;
    for (size_t i = 0; i < node->config->rule_count; i++) {
        const struct policy_rule *rule = &node->config->rules[i];
        if (rule->prefix_size <= size && (!best || rule->prefix_size > best->prefix_size) &&
            (!rule->prefix_size || !memcmp(rule->prefix, key, rule->prefix_size)))
            best = rule;
    }
    return best ? best->policy : node->config->policy;
}

void core_review_all(struct node *node)
{
    memset(node->review_at_us, 0, node->shape.partitions * sizeof *node->review_at_us);
    node->review_due = true;
}

unsigned core_rank(const struct node *node, const struct partition *partition, uint64_t id)
{
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_preference(node->ring, partition->index, ids, node->shape.replicas);
    for (unsigned rank = 0; rank < count; rank++)
        if (ids[rank] == id)
            return rank;
    return REPLICAS_MAX;
}

void *errand_new(struct node *node, size_t size)
{
    struct errand *errand = must_calloc(1, size);
    errand->node = node;
    LIST_INSERT_HEAD(&node->errands, errand, link);
    return errand;
}

void errand_free(struct errand *errand)
{
    LIST_REMOVE(errand, link);
    for (size_t i = 0; i < COUNT_OF(errand->blobs); i++)
        blob_release(errand->blobs[i]);
    for (size_t i = 0; i < COUNT_OF(errand->buffers); i++)
        buffer_free(&errand->buffers[i]);
    free(errand);
}

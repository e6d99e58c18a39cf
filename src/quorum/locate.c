#include "quorum/locate.h"

#define LOCATE_TIMEOUT_US (900 * MILLISECOND_US)

struct locate {
    struct errand errand;
    LIST_ENTRY(locate) link;
    uint64_t tag, deadline_us;
    uint32_t partition;
    unsigned count, awaited;
    struct node_replica replicas[STATE_SLOTS];
    void (*done)(void *context, uint32_t partition, const struct node_replica *replicas,
                 unsigned count);
    void *context;
};

static void finish(struct locate *locate)
{
    LIST_REMOVE(locate, link);
    locate->done(locate->context, locate->partition, locate->replicas, locate->count);
    errand_free(&locate->errand);
}

void node_locate(struct node *node, const uint8_t *key, size_t size,
                 void (*done)(void *context, uint32_t partition,
                              const struct node_replica *replicas, unsigned count),
                 void *context)
{
    if (!node->partitions || !size || size > KEY_MAX_BYTES) {
        done(context, 0, NULL, 0);
        return;
    }
    struct store_key hashed = core_hash_key(node, key, (uint8_t)size);
    const struct partition *partition = &node->partitions[hashed.partition];
    struct locate *locate = errand_new(node, sizeof *locate);
    locate->tag = ++node->serial;
    locate->deadline_us = node->now.steady_us + LOCATE_TIMEOUT_US;
    locate->partition = hashed.partition;
    locate->done = done;
    locate->context = context;
    LIST_INSERT_HEAD(&node->locates, locate, link);
    FOR_EACH_BIT (slot, state_listed(&partition->known)) {
        locate->replicas[locate->count++].id = partition->known.ids[slot];
        if (contact_up(partition->listed[slot])) {
            peek_send(partition->listed[slot], &hashed, locate->tag, PEEK_LOCATE, NULL);
            locate->awaited++;
        }
    }
}

void locate_tick(struct node *node)
{
    for (struct locate *locate = LIST_FIRST(&node->locates), *next; locate; locate = next) {
        next = LIST_NEXT(locate, link);
        if (!locate->awaited || node->now.steady_us >= locate->deadline_us)
            finish(locate);
    }
}

void locate_on_peeked(struct node *node, const struct peeked *peeked)
{
    struct locate *locate;
    LIST_FOREACH (locate, &node->locates, link)
        if (locate->tag == peeked->tag)
            break;
    for (unsigned i = 0; locate && i < locate->count; i++) {
        struct node_replica *replica = &locate->replicas[i];
        if (replica->id != peeked->from->id || replica->answered)
            continue;
        replica->answered = true;
        replica->present = peeked->row.stamp != 0;
        replica->row = peeked->row;
        replica->row.key = replica->row.value = NULL;
        if (--locate->awaited == 0)
            finish(locate);
        return;
    }
}

#include "core/replica/partition.h"

#include <stdlib.h>

#include "ring/ring.h"

#define REVIEW_EVERY_US SECOND_US

void partitions_open(struct node *node)
{
    uint32_t count = node->identity.partitions;
    node->partitions = must_aligned_alloc(CACHE_LINE_BYTES, count * sizeof *node->partitions);
    for (uint32_t i = 0; i < count; i++)
        node->partitions[i] = (struct partition){
            .index = i, .replica.accepted = state_initial(node->identity.founder)};
    node->reviews = must_calloc(1, sizeof *node->reviews + count * sizeof node->reviews->at_us[0]);
}

void partitions_close(struct node *node)
{
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        free(node->partitions[i].replica.intents.items);
        state_release(&node->partitions[i].replica.accepted);
        state_release(&node->partitions[i].route.known);
    }
    free(node->partitions);
    free(node->reviews);
    node->partitions = NULL;
    node->reviews = NULL;
}

void partitions_review_all(struct node *node)
{
    memset(node->reviews->at_us, 0, node->identity.partitions * sizeof node->reviews->at_us[0]);
    node->reviews->due = true;
}

void partitions_tick(struct node *node)
{
    node->reviews->due = true;
}

void partitions_run_reviews(struct node *node,
                            void (*review)(struct node *node, struct partition *partition))
{
    struct partition_reviews *reviews = node->reviews;
    uint64_t now_us = node->now.steady_us;
    reviews->due = false;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        if (reviews->at_us[i] <= now_us) {
            reviews->at_us[i] = now_us + REVIEW_EVERY_US;
            review(node, &node->partitions[i]);
        }
    }
}

unsigned partition_rank(const struct node *node, const struct partition *partition, uint64_t id)
{
    uint64_t ids[REPLICAS_MAX];
    unsigned count = ring_owners(node->ring, partition->index, ids);
    for (unsigned rank = 0; rank < count; rank++)
        if (ids[rank] == id)
            return rank;
    return REPLICAS_MAX;
}

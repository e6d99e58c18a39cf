#include "quorum/witness.h"

#include <stdlib.h>

#define WITNESS_IDLE_US (60 * SECOND_US)

struct sighting {
    uint64_t tag, stamp;
    uint8_t status;
};

struct witness {
    struct witness *next;
    uint64_t origin;
    uint64_t used_us;
    uint64_t forgotten; /* the highest tag among the entries that were freed */
    struct sighting *slots;
    size_t count;
};

static size_t bucket_of(uint64_t origin)
{
    return (origin >> 1) % WITNESS_BUCKETS; /* incarnations are odd */
}

static struct witness *find(const struct node *node, uint64_t origin)
{
    struct witness *witness = node->witnesses[bucket_of(origin)];
    while (witness && witness->origin != origin)
        witness = witness->next;
    return witness;
}

void witness_record(struct node *node, const struct ticket *ticket, uint64_t stamp)
{
    if (!ticket->origin)
        return;
    struct witness *witness = find(node, ticket->origin);
    if (!witness) {
        witness = must_calloc(1, sizeof *witness);
        witness->origin = ticket->origin;
        witness->next = node->witnesses[bucket_of(ticket->origin)];
        node->witnesses[bucket_of(ticket->origin)] = witness;
    }
    size_t slot = tag_slot(ticket->tag);
    if (slot >= witness->count) {
        size_t count = MIN(slot * 2 + 1, NODE_REQUESTS_MAX);
        witness->slots = must_realloc(witness->slots, count * sizeof *witness->slots);
        memset(witness->slots + witness->count, 0,
               (count - witness->count) * sizeof *witness->slots);
        witness->count = count;
    }
    witness->used_us = node->now.steady_us;
    struct sighting *sighting = &witness->slots[slot];
    if (ticket->tag >= sighting->tag)
        *sighting = (struct sighting){ticket->tag, stamp, ticket->status};
}

struct testimony witness_ask(const struct node *node, const struct ticket *ticket)
{
    const struct witness *witness = find(node, ticket->origin);
    if (!witness)
        return (struct testimony){0};
    size_t slot = tag_slot(ticket->tag);
    struct sighting sighting = slot < witness->count ? witness->slots[slot] : (struct sighting){0};
    if (sighting.tag == ticket->tag)
        return (struct testimony){.stamp = sighting.stamp, .status = sighting.status};
    return (struct testimony){.unsure = MAX(sighting.tag, witness->forgotten) >= ticket->tag};
}

static void forget(struct witness *witness)
{
    for (size_t slot = 0; slot < witness->count; slot++)
        witness->forgotten = MAX(witness->forgotten, witness->slots[slot].tag);
    free(witness->slots);
    witness->slots = NULL;
    witness->count = 0;
}

void witness_tidy(struct node *node)
{
    for (size_t i = 0; i < WITNESS_BUCKETS; i++)
        for (struct witness *witness = node->witnesses[i]; witness; witness = witness->next)
            if (witness->count && node->now.steady_us - witness->used_us >= WITNESS_IDLE_US)
                forget(witness);
}

void witness_close(struct node *node)
{
    for (size_t i = 0; i < WITNESS_BUCKETS; i++) {
        for (struct witness *witness; (witness = node->witnesses[i]); free(witness)) {
            node->witnesses[i] = witness->next;
            free(witness->slots);
        }
    }
}

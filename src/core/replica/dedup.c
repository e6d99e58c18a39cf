#include "core/replica/dedup.h"

#include <stdlib.h>

#define DEDUP_IDLE_US (60 * SECOND_US)

#define DEDUP_BUCKETS 256

struct dedup_entry {
    uint64_t tag, stamp;
    uint8_t status;
};

struct dedup_origin {
    struct dedup_origin *next;
    uint64_t origin;
    uint64_t used_us;
    uint64_t forgotten; /* the highest tag among the entries that were freed */
    struct dedup_entry *slots;
    size_t count;
};

struct dedup {
    struct dedup_origin *buckets[DEDUP_BUCKETS];
};

void dedup_open(struct node *node)
{
    node->dedup = must_calloc(1, sizeof *node->dedup);
}

static size_t bucket_of(uint64_t origin)
{
    return (origin >> 1) % DEDUP_BUCKETS; /* incarnations are odd */
}

static struct dedup_origin *find(const struct node *node, uint64_t origin)
{
    struct dedup_origin *table = node->dedup->buckets[bucket_of(origin)];
    while (table && table->origin != origin)
        table = table->next;
    return table;
}

void dedup_record(struct node *node, const struct request_id *id, uint64_t stamp)
{
    if (!id->origin)
        return;
    struct dedup_origin *table = find(node, id->origin);
    if (!table) {
        table = must_calloc(1, sizeof *table);
        table->origin = id->origin;
        table->next = node->dedup->buckets[bucket_of(id->origin)];
        node->dedup->buckets[bucket_of(id->origin)] = table;
    }
    size_t slot = tag_slot(id->tag);
    if (slot >= table->count) {
        size_t count = MIN(slot * 2 + 1, NODE_REQUESTS_MAX);
        table->slots = must_realloc(table->slots, count * sizeof *table->slots);
        memset(table->slots + table->count, 0, (count - table->count) * sizeof *table->slots);
        table->count = count;
    }
    table->used_us = node->now.steady_us;
    struct dedup_entry *entry = &table->slots[slot];
    if (id->tag >= entry->tag)
        *entry = (struct dedup_entry){id->tag, stamp, id->status};
}

struct dedup_answer dedup_lookup(const struct node *node, const struct request_id *id)
{
    const struct dedup_origin *table = find(node, id->origin);
    if (!table)
        return (struct dedup_answer){0};
    size_t slot = tag_slot(id->tag);
    struct dedup_entry entry = slot < table->count ? table->slots[slot] : (struct dedup_entry){0};
    if (entry.tag == id->tag)
        return (struct dedup_answer){.stamp = entry.stamp, .status = entry.status};
    return (struct dedup_answer){.unsure = MAX(entry.tag, table->forgotten) >= id->tag};
}

struct dedup_answer dedup_ask(const struct node *node, const struct partition *partition,
                              const struct dedup_query *query)
{
    struct dedup_answer answer = dedup_lookup(node, &query->id);
    answer.unsure |= !answer.stamp && query->since < partition->replica.missed_below;
    return answer;
}

static void forget(struct dedup_origin *table)
{
    for (size_t slot = 0; slot < table->count; slot++)
        table->forgotten = MAX(table->forgotten, table->slots[slot].tag);
    free(table->slots);
    table->slots = NULL;
    table->count = 0;
}

void dedup_tidy(struct node *node)
{
    for (size_t i = 0; i < DEDUP_BUCKETS; i++)
        for (struct dedup_origin *table = node->dedup->buckets[i]; table; table = table->next)
            if (table->count && node->now.steady_us - table->used_us >= DEDUP_IDLE_US)
                forget(table);
}

void dedup_close(struct node *node)
{
    for (size_t i = 0; i < DEDUP_BUCKETS; i++) {
        for (struct dedup_origin *table; (table = node->dedup->buckets[i]); free(table)) {
            node->dedup->buckets[i] = table->next;
            free(table->slots);
        }
    }
    free(node->dedup);
}

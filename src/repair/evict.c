#include "repair/evict.h"

#include <stdlib.h>

/* An eviction frees this part of a partition: less would scan it too often. */
#define EVICT_DIVISOR 5
#define ASKS_MAX 64
#define RENEW_BYTES (1u << 20) /* by one eviction in one tick */
#define ASK_TIMEOUT_US SECOND_US
#define USED_TIMEOUT_US (400 * MILLISECOND_US) /* of a follower's silence */

/* ---- The owner that is short of space ---- */

static void forget_answered_asks(struct node *node)
{
    while (node->evict_asks.count) {
        struct partition *partition = &node->partitions[fifo_head(&node->evict_asks)->key];
        if (partition->evict_asked_us &&
            node->now.steady_us - partition->evict_asked_us < ASK_TIMEOUT_US)
            return;
        partition->evict_asked_us = 0;
        node->evict_asked_bytes -= fifo_pop(&node->evict_asks).value;
    }
}

void evict_run(struct node *node)
{
    forget_answered_asks(node);
    uint64_t excess = store_excess_bytes(node->store);
    for (uint32_t tried = 0; node->evict_asked_bytes < excess && tried < node->shape.partitions &&
                             node->evict_asks.count < ASKS_MAX;
         tried++) {
        struct partition *partition = &node->partitions[node->evict_next];
        node->evict_next = (node->evict_next + 1) % node->shape.partitions;
        const struct store_summary *summary = store_summary(node->store, partition->index);
        if (!summary->bytes || partition->evict_asked_us || !contact_up(partition->primary))
            continue;
        size_t start = message_begin(partition->primary, MESSAGE_EVICT, partition);
        buffer_put_u64(&partition->primary->peer->out, partition->known.horizon);
        peer_end(partition->primary->peer, start);
        partition->evict_asked_us = node->now.steady_us;
        fifo_push(&node->evict_asks, partition->index, summary->bytes / EVICT_DIVISOR + 1);
        node->evict_asked_bytes += summary->bytes / EVICT_DIVISOR + 1;
    }
}

void evict_tick(struct node *node)
{
    bool alone = ring_member_count(node->ring) == 1;
    for (uint32_t i = 0; alone && node->config->memory_only && i < node->shape.partitions; i++)
        alone = node->partitions[i].sole && node->partitions[i].accepted.phase == PHASE_STABLE;
    store_evict_alone(node->store, alone);
}

/* ---- The followers ---- */

struct census {
    struct errand errand;
    struct partition *partition;
    struct contact *to;
    uint64_t tag;
};

static void counted(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct census *census = context;
    struct contact *to = census->to;
    if (census->partition->source != to) {
        errand_free(&census->errand);
        return;
    }
    size_t start = message_begin(to, MESSAGE_USED, census->partition);
    buffer_put_u64(&to->peer->out, census->tag);
    buffer_put_u8(&to->peer->out, next == SCAN_END);
    for (size_t i = 0; i < count; i++)
        if (rows[i].used)
            buffer_put_u32(&to->peer->out, hash_position(rows[i].hash));
    peer_end(to->peer, start);
    if (next == SCAN_END)
        errand_free(&census->errand);
    else
        core_scan(census->errand.node, census->partition->index, next, SCAN_END, false, counted,
                  census);
}

bool evict_on_used_ask(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in);
    if (delivery->in->failed)
        return false;
    struct census *census = errand_new(node, sizeof *census);
    census->partition = delivery->partition;
    census->to = delivery->from;
    census->tag = tag;
    core_scan(node, census->partition->index, 0, SCAN_END, false, counted, census);
    return true;
}

/* ---- The primary ---- */

struct candidate {
    uint64_t stamp, born, hash;
    size_t key_offset;
    uint32_t bytes;
    uint8_t key_size;
    bool used, tombstone;
};

struct eviction {
    struct errand errand; /* buffers: struct candidates, their keys, positions in use elsewhere */
    struct lead *lead;    /* NULL once abandoned */
    uint64_t tag, deadline_us;
    uint64_t cut; /* rows stamped after this may not have been seen */
    uint64_t horizon, born_floor;
    size_t passed, renewed; /* candidates: below the oldest that stays unused, and dealt with */
    unsigned awaited;       /* slots */
    bool scanning;
};

void evict_abandon(struct lead *lead)
{
    struct eviction *eviction = lead->eviction;
    if (!eviction)
        return;
    lead->eviction = NULL;
    eviction->lead = NULL;
    if (!eviction->scanning)
        errand_free(&eviction->errand);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct eviction *eviction = context;
    struct lead *lead = eviction->lead;
    if (!lead) {
        errand_free(&eviction->errand);
        return;
    }
    struct buffer *keys = &eviction->errand.buffers[1];
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (row->stamp > eviction->cut || !state_keeps(&lead->partition->accepted, row))
            continue;
        struct candidate candidate = {row->stamp,
                                      row->born,
                                      rows[i].hash,
                                      keys->size,
                                      row->key_size + row->value_size,
                                      row->key_size,
                                      rows[i].used,
                                      row->marks & ROW_TOMBSTONE};
        buffer_put(&eviction->errand.buffers[0], &candidate, sizeof candidate);
        buffer_put(keys, row->key, row->key_size);
    }
    eviction->deadline_us = lead->node->now.steady_us + USED_TIMEOUT_US;
    eviction->scanning = next != SCAN_END;
    if (eviction->scanning)
        core_scan(lead->node, lead->partition->index, next, SCAN_END, false, scanned, eviction);
    else
        core_review(lead->node, lead->partition);
}

bool evict_on_evict(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    uint64_t horizon = reader_u64(delivery->in);
    struct lead *lead = lead_of(partition, partition->epoch);
    if (delivery->in->failed || !lead || lead->eviction || lead->unsettled ||
        horizon != partition->accepted.horizon)
        return !delivery->in->failed;

    struct eviction *eviction = lead->eviction = errand_new(node, sizeof *eviction);
    eviction->lead = lead;
    eviction->tag = ++node->serial;
    eviction->cut = lead->last_stamp;
    eviction->awaited = lead->remote & lead_up(lead) & partition->accepted.owners;
    FOR_EACH_BIT (slot, eviction->awaited) {
        struct contact *to = lead->followers[slot].contact;
        size_t start = message_begin(to, MESSAGE_USED_ASK, partition);
        buffer_put_u64(&to->peer->out, eviction->tag);
        peer_end(to->peer, start);
    }
    eviction->scanning = true;
    core_scan(node, partition->index, 0, SCAN_END, false, scanned, eviction);
    return true;
}

bool evict_on_used(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct lead *lead = delivery->partition->lead;
    uint64_t tag = reader_u64(in);
    bool last = reader_u8(in);
    if (in->failed || in->left % sizeof(uint32_t))
        return false;
    if (!lead || !lead->eviction || lead->eviction->tag != tag)
        return true;
    lead->eviction->deadline_us = node->now.steady_us + USED_TIMEOUT_US;
    while (in->left) {
        uint32_t position = reader_u32(in);
        buffer_put(&lead->eviction->errand.buffers[2], &position, sizeof position);
    }
    if (last) {
        lead->eviction->awaited &= ~(1u << lead_slot(lead, delivery->from));
        core_review(node, delivery->partition);
    }
    return true;
}

static int by_stamp(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return (a->stamp > b->stamp) - (a->stamp < b->stamp);
}

static int by_position(const void *left, const void *right)
{
    const uint32_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* Marks the candidates that followers use, and returns the bytes of them all. */
static uint64_t mark_used(struct eviction *eviction, struct candidate *candidates, size_t count)
{
    struct buffer *used = &eviction->errand.buffers[2];
    size_t used_count = used->size / sizeof(uint32_t);
    uint64_t bytes = 0;
    if (used_count)
        qsort(used->bytes, used_count, sizeof(uint32_t), by_position);
    for (size_t i = 0; i < count; i++) {
        uint32_t position = hash_position(candidates[i].hash);
        candidates[i].used |=
            used_count && bsearch(&position, used->bytes, used_count, sizeof position, by_position);
        candidates[i].used &= !candidates[i].tombstone;
        bytes += candidates[i].bytes;
    }
    return bytes;
}

static void choose(struct eviction *eviction)
{
    struct lead *lead = eviction->lead;
    struct candidate *candidates = (struct candidate *)(void *)eviction->errand.buffers[0].bytes;
    size_t count = eviction->errand.buffers[0].size / sizeof *candidates, passed = 0;
    uint64_t wanted = mark_used(eviction, candidates, count) / EVICT_DIVISOR + 1;
    qsort(candidates, count, sizeof *candidates, by_stamp);
    for (uint64_t freed = 0; passed < count && freed < wanted; passed++) {
        if (candidates[passed].used)
            continue;
        freed += candidates[passed].bytes;
        lead->node->counters.evicted_items += !candidates[passed].tombstone;
        eviction->born_floor = MAX(eviction->born_floor, candidates[passed].born + 1);
    }
    eviction->horizon = candidates[passed - 1].stamp + 1;
    /* A replica that was not compared may hold an orphan built on a row that goes now. */
    if (state_listed(&lead->partition->accepted) & ~lead->in_step)
        eviction->horizon = MAX(eviction->horizon, stamp_first(lead->epoch));
    eviction->passed = passed;
}

/* Renews a slice of the rows below the horizon that are to stay. True when none is left. */
static bool renew(struct eviction *eviction)
{
    const struct buffer *buffers = eviction->errand.buffers;
    const struct candidate *candidates = (const struct candidate *)(void *)buffers[0].bytes;
    size_t count = buffers[0].size / sizeof *candidates;
    for (uint64_t bytes = 0; eviction->renewed < count; eviction->renewed++) {
        const struct candidate *candidate = &candidates[eviction->renewed];
        if (candidate->stamp >= eviction->horizon)
            break;
        if (bytes >= RENEW_BYTES)
            return false;
        if (!candidate->used && eviction->renewed < eviction->passed)
            continue;
        struct store_key key =
            core_key(eviction->lead->node, buffers[1].bytes + candidate->key_offset,
                     candidate->key_size, candidate->hash);
        operation_chore(eviction->lead, &key, eviction->horizon);
        bytes += candidate->bytes;
    }
    return true;
}

void evict_review(struct lead *lead)
{
    struct eviction *eviction = lead->eviction;
    struct node *node = lead->node;
    if (!eviction || eviction->scanning)
        return;
    core_review_at(node, lead->partition, node->now.steady_us + 1);
    if (!eviction->errand.buffers[0].size) {
        evict_abandon(lead);
        return;
    }
    if (!eviction->horizon) {
        if ((eviction->awaited & lead_up(lead)) && node->now.steady_us < eviction->deadline_us)
            return;
        choose(eviction);
    }
    if (lead->chores || node->self.room > ROOM_EVICTING || !renew(eviction) || lead->chores)
        return;
    /* The renewals come before the horizon in the stream, so no replica has the one alone. */
    struct state state = lead->partition->accepted;
    state.horizon = MAX(state.horizon, eviction->horizon);
    state.born_floor = MAX(state.born_floor, eviction->born_floor);
    evict_abandon(lead);
    commit_state(lead, state, true, 0, (struct answer){0});
}

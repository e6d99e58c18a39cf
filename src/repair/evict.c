#include "repair/evict.h"

#include <stdlib.h>

#include "quorum/replica.h"
#include "repair/expire.h"

/* One eviction passes one row, or at most this part of a partition, however many are equally old.
 */
#define EVICT_DIVISOR 5
#define ASKS_MAX 128
#define RENEW_BYTES (1u << 20) /* by one eviction in one tick */
#define ASK_TIMEOUT_US (2 * SECOND_US)
#define USED_TIMEOUT_US (400 * MILLISECOND_US) /* of a follower's silence */
#define SYNC_TIMEOUT_US SECOND_US
#define ASK_PURGES (UINT64_C(1) << 32) /* beside the partition, in `evict_asks` */

/* ---- The owner that is short of space ---- */

struct asking {
    struct node *node;
    uint64_t excess; /* that no ask covers yet */
};

static bool can_ask(void *context, uint32_t index)
{
    const struct partition *partition = &((struct asking *)context)->node->partitions[index];
    return !partition->evict_asked_us && contact_up(partition->primary);
}

static bool ask(void *context, const struct store_eviction *eviction)
{
    struct asking *asking = context;
    struct node *node = asking->node;
    struct partition *partition = &node->partitions[eviction->partition];
    struct peer *peer = partition->primary->peer;
    size_t start = message_begin(partition->primary, MESSAGE_EVICT, partition);
    buffer_put_u64(&peer->out, partition->known.horizon);
    buffer_put_u64(&peer->out, MIN(eviction->below, partition->committed + 1));
    buffer_put_u8(&peer->out, eviction->uses);
    peer_end(peer, start);
    partition->evict_asked_us = node->now.steady_us;
    fifo_push(&node->evict_asks, partition->index | (eviction->below ? 0 : ASK_PURGES),
              eviction->bytes);
    asking->excess -= MIN(asking->excess, eviction->bytes);
    return asking->excess && node->evict_asks.count < ASKS_MAX;
}

/* The partition's next state record is the answer to an ask. */
void evict_run(struct node *node)
{
    struct asking asking = {node, store_excess_bytes(node->store)};
    struct store_evictor evictor = {&asking, false, can_ask, ask};
    for (size_t left = node->evict_asks.count; left; left--) {
        struct fifo_entry asked = fifo_pop(&node->evict_asks);
        uint64_t *asked_us = &node->partitions[(uint32_t)asked.key].evict_asked_us;
        if (!*asked_us || node->now.steady_us - *asked_us >= ASK_TIMEOUT_US) {
            *asked_us = 0;
            continue;
        }
        fifo_push(&node->evict_asks, asked.key, asked.value);
        asking.excess -= MIN(asking.excess, asked.value);
        evictor.purging |= (asked.key & ASK_PURGES) != 0;
    }
    if (asking.excess && node->evict_asks.count <= ASKS_MAX / 2)
        store_advise_evictions(node->store, &evictor);
}

static enum store_evicts how_to_evict(const struct node *node)
{
    if (!ring_all_evict(node->ring))
        return STORE_EVICTS_NOTHING;
    bool alone = node->config->memory_only && ring_member_count(node->ring) == 1;
    for (uint32_t i = 0; alone && i < node->shape.partitions; i++)
        alone = node->partitions[i].sole && node->partitions[i].accepted.phase == PHASE_STABLE;
    return alone ? STORE_EVICTS_ALONE : STORE_EVICTS_BY_HORIZONS;
}

void evict_tick(struct node *node)
{
    store_set_evicts(node->store, how_to_evict(node));
}

/* 0 unless the row is among those that may go. */
static uint8_t uses_of(const struct node *node, const struct partition *partition,
                       const struct scanned_row *scanned, uint64_t below)
{
    struct store_key key = scanned_key(scanned, partition->index);
    return scanned->row.stamp < below ? (uint8_t)store_uses(node->store, &key) : 0;
}

/* ---- The followers ---- */

struct census {
    struct errand errand;
    struct partition *partition;
    struct contact *to;
    uint64_t tag, below;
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
    for (size_t i = 0; i < count; i++) {
        uint8_t uses = uses_of(census->errand.node, census->partition, &rows[i], census->below);
        if (uses) {
            buffer_put_u32(&to->peer->out, hash_position(rows[i].hash));
            buffer_put_u8(&to->peer->out, uses);
        }
    }
    peer_end(to->peer, start);
    if (next == SCAN_END)
        errand_free(&census->errand);
    else
        core_scan(census->errand.node, census->partition->index, next, SCAN_END, false, counted,
                  census);
}

bool evict_on_used_ask(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in), below = reader_u64(delivery->in);
    if (delivery->in->failed)
        return false;
    struct census *census = errand_new(node, sizeof *census);
    census->partition = delivery->partition;
    census->to = delivery->from;
    census->tag = tag;
    census->below = below;
    core_scan(node, census->partition->index, 0, SCAN_END, false, counted, census);
    return true;
}

/* ---- The primary ---- */

struct candidate {
    uint64_t stamp, born, hash;
    size_t key_offset;
    uint32_t bytes;
    uint8_t key_size, uses;
    bool dead, goes;
};

/* A follower's word on a key. */
struct use {
    uint32_t position;
    uint8_t uses;
};

struct eviction {
    struct errand errand; /* buffers: struct candidates, their keys, struct uses */
    struct lead *lead;    /* NULL once abandoned */
    uint64_t tag, deadline_us;
    uint64_t cut, cut_ordinal; /* rows stamped after this may not have been seen */
    uint64_t below;            /* as asked; 0 for a purge */
    uint64_t horizon, born_floor;
    size_t renewed;   /* candidates dealt with */
    unsigned awaited; /* slots */
    uint8_t uses;     /* that it takes to stay */
    bool scanning;
    bool expired, rescanned; /* a purge has made tombstones, and gone on to cover them too */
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

/* The lowest horizon that is safe while a replica has not been compared: see choose. */
static uint64_t blind_horizon(const struct lead *lead)
{
    return stamp_first(lead->epoch);
}

static void note_candidate(struct eviction *eviction, const struct scanned_row *scanned)
{
    const struct lead *lead = eviction->lead;
    const struct row *row = &scanned->row;
    struct buffer *keys = &eviction->errand.buffers[1];
    if (row->stamp >= MAX(eviction->below, blind_horizon(lead)))
        return;
    struct candidate candidate = {
        .stamp = row->stamp,
        .born = row->born,
        .hash = scanned->hash,
        .key_offset = keys->size,
        .bytes = row->key_size + row->value_size,
        .key_size = row->key_size,
        .uses = uses_of(lead->node, lead->partition, scanned, eviction->below),
        .dead = !row_alive(row) || row_expired(row, lead->node->now_s),
    };
    buffer_put(&eviction->errand.buffers[0], &candidate, sizeof candidate);
    buffer_put(keys, row->key, row->key_size);
}

static void note_if_dead(struct eviction *eviction, const struct scanned_row *scanned)
{
    if (!row_alive(&scanned->row))
        eviction->born_floor = MAX(eviction->born_floor, scanned->row.born + 1);
    else
        eviction->expired |= expire_row(eviction->lead, scanned);
}

static void begin_scan(struct eviction *eviction);

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct eviction *eviction = context;
    struct lead *lead = eviction->lead;
    if (!lead) {
        errand_free(&eviction->errand);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (row->stamp <= eviction->cut && state_keeps(&lead->partition->accepted, row))
            (eviction->below ? note_candidate : note_if_dead)(eviction, &rows[i]);
    }
    eviction->deadline_us =
        lead->node->now.steady_us + (eviction->below ? USED_TIMEOUT_US : SYNC_TIMEOUT_US);
    if (next != SCAN_END) {
        core_scan(lead->node, lead->partition->index, next, SCAN_END, false, scanned, eviction);
    } else if (eviction->expired && !eviction->rescanned) {
        eviction->rescanned = true;
        begin_scan(eviction);
    } else {
        eviction->scanning = false;
        core_review(lead->node, lead->partition);
    }
}

static void begin_scan(struct eviction *eviction)
{
    struct lead *lead = eviction->lead;
    eviction->cut = lead->last_stamp;
    eviction->cut_ordinal = lead->last_ordinal;
    eviction->scanning = true;
    if (!eviction->below)
        FOR_EACH_BIT (slot, lead->remote | 1u << lead->self)
            lead->followers[slot].contact->mark_flags |= MARK_DUE | MARK_SYNC;
    core_scan(lead->node, lead->partition->index, 0, SCAN_END, false, scanned, eviction);
}

bool evict_on_evict(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    uint64_t horizon = reader_u64(delivery->in), below = reader_u64(delivery->in);
    uint8_t uses = reader_u8(delivery->in);
    struct lead *lead = lead_of(partition, partition->epoch);
    if (delivery->in->failed || !lead || lead->eviction || lead->unsettled ||
        horizon != partition->accepted.horizon || !ring_all_evict(node->ring))
        return !delivery->in->failed;

    struct eviction *eviction = lead->eviction = errand_new(node, sizeof *eviction);
    eviction->lead = lead;
    eviction->tag = ++node->serial;
    eviction->below = MIN(below, lead->last_stamp + 1);
    eviction->uses = uses;
    eviction->awaited = below ? lead->remote & lead_up(lead) & partition->accepted.owners : 0;
    FOR_EACH_BIT (slot, eviction->awaited) {
        struct contact *to = lead->followers[slot].contact;
        size_t start = message_begin(to, MESSAGE_USED_ASK, partition);
        buffer_put_u64(&to->peer->out, eviction->tag);
        buffer_put_u64(&to->peer->out, eviction->below);
        peer_end(to->peer, start);
    }
    begin_scan(eviction);
    return true;
}

bool evict_on_used(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct lead *lead = delivery->partition->lead;
    uint64_t tag = reader_u64(in);
    bool last = reader_u8(in);
    if (in->failed || in->left % (sizeof(uint32_t) + 1))
        return false;
    if (!lead || !lead->eviction || lead->eviction->tag != tag)
        return true;
    lead->eviction->deadline_us = node->now.steady_us + USED_TIMEOUT_US;
    while (in->left) {
        struct use use = {.position = reader_u32(in)};
        use.uses = reader_u8(in);
        buffer_put(&lead->eviction->errand.buffers[2], &use, sizeof use);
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
    const struct use *a = left, *b = right;
    return (a->position > b->position) - (a->position < b->position);
}

/* A key has the most uses that any owner has counted. The candidates are in order of position. */
static void merge_uses(struct buffer *words, struct candidate *candidates, size_t count)
{
    const struct use *uses = (const struct use *)(void *)words->bytes;
    size_t use_count = words->size / sizeof *uses;
    if (use_count)
        qsort(words->bytes, use_count, sizeof *uses, by_position);
    for (size_t i = 0, at = 0; i < count; i++) {
        uint32_t position = hash_position(candidates[i].hash);
        while (at < use_count && uses[at].position < position)
            at++;
        for (size_t same = at; same < use_count && uses[same].position == position; same++)
            candidates[i].uses = MAX(candidates[i].uses, uses[same].uses);
    }
}

static void choose(struct eviction *eviction)
{
    struct lead *lead = eviction->lead;
    struct candidate *candidates = (struct candidate *)(void *)eviction->errand.buffers[0].bytes;
    size_t count = eviction->errand.buffers[0].size / sizeof *candidates;
    merge_uses(&eviction->errand.buffers[2], candidates, count);
    if (count)
        qsort(candidates, count, sizeof *candidates, by_stamp);
    uint64_t most = store_summary(lead->node->store, lead->partition->index)->bytes / EVICT_DIVISOR;
    eviction->horizon = eviction->below;
    for (uint64_t i = 0, passed = 0; i < count && candidates[i].stamp < eviction->horizon; i++) {
        struct candidate *candidate = &candidates[i];
        passed += candidate->bytes;
        if (i && passed > most) {
            eviction->horizon = candidate->stamp;
            break;
        }
        candidate->goes = candidate->dead || candidate->uses < eviction->uses;
        if (candidate->goes) {
            lead->node->counters.evicted_items += !candidate->dead;
            eviction->born_floor = MAX(eviction->born_floor, candidate->born + 1);
        }
    }
    /* A replica that was not compared may hold an orphan built on a row that goes now. */
    if (state_listed(&lead->partition->accepted) & ~lead->in_step)
        eviction->horizon = MAX(eviction->horizon, blind_horizon(lead));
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
        if (candidate->goes)
            continue;
        struct store_key key =
            core_key(eviction->lead->node, buffers[1].bytes + candidate->key_offset,
                     candidate->key_size, candidate->hash);
        operation_chore(eviction->lead, &key, eviction->horizon);
        bytes += candidate->bytes;
    }
    return true;
}

/* These two are false while they must wait, and else have put their outcome in `state`. */
static bool raise_horizon(struct eviction *eviction, struct state *state)
{
    struct lead *lead = eviction->lead;
    if (!eviction->horizon) {
        if ((eviction->awaited & lead_up(lead)) &&
            lead->node->now.steady_us < eviction->deadline_us)
            return false;
        choose(eviction);
    }
    if (lead->chores || lead->node->self.room > ROOM_EVICTING || !renew(eviction) || lead->chores)
        return false;
    /* The renewals come before the horizon in the stream, so no replica has the one alone. */
    *state = lead->partition->accepted;
    state->horizon = MAX(state->horizon, eviction->horizon);
    state->born_floor = MAX(state->born_floor, eviction->born_floor);
    return true;
}

/*
 * As the steward collects tombstones, but without waiting for hints: the floor on births shuts out
 * those that a tombstone would have beaten, and to lose others with them is only to evict those.
 */
static bool raise_tombstones(struct eviction *eviction, struct state *state)
{
    struct lead *lead = eviction->lead;
    *state = lead->partition->accepted;
    if (state->phase != PHASE_STABLE || (state->owners & ~(lead->in_step & lead_up(lead))))
        return true;
    if (state->owners & ~lead_durably_in_step(lead, eviction->cut_ordinal))
        return lead->node->now.steady_us >= eviction->deadline_us;
    state->tombstones = MAX(state->tombstones, eviction->cut + 1);
    state->born_floor = MAX(state->born_floor, eviction->born_floor);
    lead->collection.stamp = 0; /* or that could lower the floor again */
    return true;
}

void evict_review(struct lead *lead)
{
    struct eviction *eviction = lead->eviction;
    if (!eviction || eviction->scanning)
        return;
    core_review_at(lead->node, lead->partition, lead->node->now.steady_us + 1);
    struct state state;
    if (!(eviction->below ? raise_horizon : raise_tombstones)(eviction, &state))
        return;
    evict_abandon(lead);
    commit_state(lead, state, state.horizon != lead->partition->accepted.horizon, 0,
                 (struct answer){0});
}

#include "core/background/eviction.h"

#include <stdlib.h>

#include "base/heap_sort.h"
#include "core/background/eviction_ask.h"
#include "core/background/expiry.h"
#include "core/background/tombstones.h"
#include "core/primary/operation.h"
#include "core/primary/proposal.h"
#include "core/primary/replication.h"
#include "core/protocol/repair_messages.h"
#include "core/replica/hint_watch.h"
#include "core/shared/continuation.h"
#include "core/shared/retention.h"
#include "ring/ring.h"

/*
 * One eviction passes one row, or at most this part of a partition, however many are equally old.
 */
#define EVICT_DIVISOR 5
#define RENEW_BYTES (1u << 20)                 /* by one eviction in one tick */
#define RENEW_LOOK_BYTES 4                     /* what each candidate counts for in those */
#define CHOICE_STEPS 2048                      /* in one review */
#define USED_TIMEOUT_US (400 * MILLISECOND_US) /* of a follower's silence */
#define SYNC_TIMEOUT_US SECOND_US

struct eviction_row {
    uint64_t stamp, born, hash;
    size_t key_offset;
    uint32_t bytes, expires_s;
    uint8_t key_size, uses;
    bool dead, goes;
    bool never_evicted, awaits_hints;
};

struct eviction {
    struct continuation continuation;
    struct primary *primary; /* NULL once abandoned */
    uint64_t tag, deadline_us;
    uint64_t snapshot, snapshot_offset; /* rows stamped after this may not have been seen */
    uint64_t below;                     /* as asked; 0 for a purge */
    uint64_t horizon;
    uint64_t born_floor, never_floor; /* as in the state record */
    uint64_t digest;                  /* of the policies that it began under */
    uint64_t awaiting_stamp;          /* of a purge: the first tombstone that awaits hints */
    uint64_t renewed_stamp;           /* the last that was given out when the renewals ended */
    size_t renewed;                   /* candidates dealt with */
    unsigned awaited;                 /* slots */
    uint8_t uses;                     /* that it takes to stay */
    size_t dead_rows, awaiting_rows; /* among the candidates; the second are dead and await hints */
    unsigned pass;                   /* of the choice */
    size_t step;                     /* in that pass */
    size_t taken;                    /* candidates that lie below the horizon that it found */
    uint64_t passed_bytes, born_max;
    bool scanning, chosen;
    bool expired, rescanned;  /* a purge has made tombstones, and gone on to cover them too */
    struct buffer candidates; /* of struct eviction_row */
    struct buffer keys;       /* theirs */
    struct buffer used;       /* of struct used_item, from the followers */
};

static void release(void *self)
{
    struct eviction *eviction = self;
    buffer_free(&eviction->candidates);
    buffer_free(&eviction->keys);
    buffer_free(&eviction->used);
}

void eviction_abandon(struct primary *primary)
{
    struct eviction *eviction = primary->eviction;
    if (!eviction)
        return;
    primary->eviction = NULL;
    eviction->primary = NULL;
    if (!eviction->scanning)
        continuation_free(&eviction->continuation);
}

/* The lowest horizon that is safe while a replica has not been compared: see choose. */
static uint64_t blind_horizon(const struct primary *primary)
{
    return stamp_first(primary->epoch);
}

static bool never_evicts(const struct eviction *eviction, const struct row *row)
{
    return retention_never_evicts(eviction->primary->node, row->key, row->key_size);
}

/*
 * The floor on births that takes a row's place shuts out all older hints, of whatever keys. For
 * most that is only to evict them, but a dead row of a key that is never evicted must wait.
 */
static bool hints_left_before(const struct eviction *eviction, uint64_t born)
{
    const struct primary *primary = eviction->primary;
    return hint_watch_left(primary->node, primary->partition->index, born) != HINTS_LEFT_NOWHERE;
}

static void note_gone(struct eviction *eviction, uint64_t born, bool never_evicted)
{
    eviction->born_floor = MAX(eviction->born_floor, born + 1);
    if (never_evicted)
        eviction->never_floor = MAX(eviction->never_floor, born + 1);
}

/*
 * While hints may be left, keys that are never evicted keep their floors, whatever the policies
 * were before. False if those take too long a `list`, so that it must wait for the hints.
 */
static bool raise_born_floors(const struct eviction *eviction, struct state_record *state,
                              struct buffer *list)
{
    const struct node *node = eviction->primary->node;
    uint64_t floor = MAX(state->born_floor, eviction->born_floor);
    if (node->retention->any_never && hints_left_before(eviction, floor))
        retention_list_floors(node, state, list);
    if (list->size > PREFIX_FLOORS_MAX_BYTES)
        return false;
    state_set_floors(state, reader_of(list->bytes, list->size));
    state->never_floor = MAX(state->never_floor, eviction->never_floor);
    state->born_floor = floor;
    return true;
}

static void note_candidate(struct eviction *eviction, const struct scanned_row *scanned)
{
    const struct primary *primary = eviction->primary;
    const struct row *row = &scanned->row;
    struct buffer *keys = &eviction->keys;
    struct store_key key = scanned_key(scanned, primary->partition->index);
    if (row->stamp >= MAX(eviction->below, blind_horizon(primary)))
        return;
    struct eviction_row candidate = {
        .stamp = row->stamp,
        .born = row->born,
        .hash = scanned->hash,
        .key_offset = keys->size,
        .bytes = row->key_size + row->value_size,
        .expires_s = row->expires_s,
        .key_size = row->key_size,
        .uses = eviction_uses_of(primary->node, primary->partition, scanned, eviction->below),
        .dead = !row_alive(row) || row_expired(row, primary->node->now_s) ||
                replica_flushed(primary->node, &key, row),
        .never_evicted = never_evicts(eviction, row),
    };
    candidate.awaits_hints =
        candidate.dead && candidate.never_evicted && hints_left_before(eviction, row->born);
    eviction->dead_rows += candidate.dead;
    eviction->awaiting_rows += candidate.awaits_hints;
    buffer_put(&eviction->candidates, &candidate, sizeof candidate);
    buffer_put(keys, row->key, row->key_size);
}

static void note_if_dead(struct eviction *eviction, const struct scanned_row *scanned)
{
    const struct row *row = &scanned->row;
    if (row_alive(row)) {
        eviction->expired |= expiry_check_row(eviction->primary, scanned);
        return;
    }
    bool never_evicted = never_evicts(eviction, row);
    if (never_evicted && hints_left_before(eviction, row->born))
        eviction->awaiting_stamp = MIN(eviction->awaiting_stamp, row->stamp);
    else
        note_gone(eviction, row->born, never_evicted);
}

static void begin_scan(struct eviction *eviction);

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct eviction *eviction = context;
    struct primary *primary = eviction->primary;
    if (!primary) {
        continuation_free(&eviction->continuation);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const struct row *row = &rows[i].row;
        if (row->stamp <= eviction->snapshot &&
            state_keeps(&primary->partition->replica.accepted, row))
            (eviction->below ? note_candidate : note_if_dead)(eviction, &rows[i]);
    }
    eviction->deadline_us =
        primary->node->now.steady_us + (eviction->below ? USED_TIMEOUT_US : SYNC_TIMEOUT_US);
    if (next != SCAN_END) {
        context_scan(primary->node, primary->partition->index, next, SCAN_END, 0, scanned,
                     eviction);
    } else if (eviction->expired && !eviction->rescanned) {
        eviction->rescanned = true;
        begin_scan(eviction);
    } else {
        eviction->scanning = false;
        partition_review(primary->node, primary->partition);
    }
}

static void begin_scan(struct eviction *eviction)
{
    struct primary *primary = eviction->primary;
    eviction->snapshot = primary->last_stamp;
    eviction->snapshot_offset = primary->last_offset;
    eviction->awaiting_stamp = UINT64_MAX;
    eviction->scanning = true;
    if (!eviction->below)
        replication_ask_sync(primary);
    context_scan(primary->node, primary->partition->index, 0, SCAN_END, 0, scanned, eviction);
}

bool eviction_on_evict(struct node *node, const struct delivery *delivery)
{
    struct partition *partition = delivery->partition;
    struct message_evict evict;
    if (!message_decode_evict(delivery->in, &evict))
        return false;
    struct primary *primary = primary_of(partition, partition->route.epoch);
    if (!primary || primary->eviction || primary->unreconciled ||
        evict.horizon != partition->replica.accepted.horizon || !eviction_agreed(node))
        return true;

    struct eviction *eviction = primary->eviction =
        continuation_new(node, sizeof *eviction, release);
    eviction->primary = primary;
    eviction->tag = ++node->serial;
    eviction->below = MIN(evict.below, primary->last_stamp + 1);
    eviction->uses = evict.uses;
    eviction->born_max = UINT64_MAX;
    eviction->digest = node->retention->digest;
    eviction->awaited =
        evict.below ? primary->remote & primary_up(primary) & partition->replica.accepted.owners
                    : 0;
    FOR_EACH_BIT (slot, eviction->awaited)
        message_send_used_ask(primary->followers[slot].contact->peer, partition->index,
                              &(struct message_used_ask){eviction->tag, eviction->below});
    begin_scan(eviction);
    return true;
}

bool eviction_on_used(struct node *node, const struct delivery *delivery)
{
    struct primary *primary = delivery->partition->primary;
    struct message_used message;
    if (!message_decode_used(delivery->in, &message))
        return false;
    if (!primary || !primary->eviction || primary->eviction->tag != message.tag)
        return true;
    primary->eviction->deadline_us = node->now.steady_us + USED_TIMEOUT_US;
    while (message.items.left) {
        struct used_item use = message_decode_used_item(&message.items);
        buffer_put(&primary->eviction->used, &use, sizeof use);
    }
    if (message.last) {
        primary->eviction->awaited &= ~(1u << primary_slot(primary, delivery->from));
        partition_review(node, delivery->partition);
    }
    return true;
}

static int by_stamp(const void *left, const void *right)
{
    const struct eviction_row *a = left, *b = right;
    return (a->stamp > b->stamp) - (a->stamp < b->stamp);
}

static struct eviction_row *candidate_at(const struct eviction *eviction, size_t index)
{
    return index < BUFFER_COUNT(&eviction->candidates, struct eviction_row)
               ? BUFFER_ITEMS(&eviction->candidates, struct eviction_row) + index
               : NULL;
}

/* The first at or after a position, while they are in the order of the scan. */
static size_t candidate_from(const struct eviction *eviction, uint32_t position)
{
    size_t low = 0, high = BUFFER_COUNT(&eviction->candidates, struct eviction_row);
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (hash_position(candidate_at(eviction, middle)->hash) < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool may_go(const struct eviction *eviction, const struct eviction_row *candidate)
{
    return candidate->uses < eviction->uses && !candidate->never_evicted;
}

static void count_eviction(const struct eviction *eviction, const struct eviction_row *row)
{
    struct evicted_item item = {.key = eviction->keys.bytes + row->key_offset,
                                .key_size = row->key_size,
                                .value_size = row->bytes - row->key_size,
                                .expires_s = row->expires_s,
                                .fetched = row->uses};
    retention_count_eviction(eviction->primary->node, item, row->born);
}

/* The passes of a choice follow. Each is called with 0, 1, 2 and so on until it returns false. */

/* A key has the most uses that any owner has counted. */
static bool merge_uses(struct eviction *eviction, size_t step)
{
    if (step == BUFFER_COUNT(&eviction->used, struct used_item))
        return false;
    struct used_item used = BUFFER_ITEMS(&eviction->used, struct used_item)[step];
    struct eviction_row *row;
    for (size_t i = candidate_from(eviction, used.position);
         (row = candidate_at(eviction, i)) && hash_position(row->hash) == used.position; i++)
        row->uses = MAX(row->uses, used.uses);
    return true;
}

static bool sort_by_stamp(struct eviction *eviction, size_t step)
{
    struct heap_sort sort = {eviction->candidates.bytes,
                             BUFFER_COUNT(&eviction->candidates, struct eviction_row),
                             sizeof(struct eviction_row), by_stamp};
    if (step == heap_sort_steps(sort.count))
        return false;
    heap_sort_step(&sort, step);
    return true;
}

static bool find_horizon(struct eviction *eviction, size_t step)
{
    const struct primary *primary = eviction->primary;
    const struct eviction_row *row = candidate_at(eviction, step);
    eviction->horizon = row ? MIN(row->stamp, eviction->below) : eviction->below;
    eviction->taken = step;
    if (eviction->horizon == eviction->below)
        return false;
    eviction->passed_bytes += row->bytes;
    return !step || eviction->passed_bytes <=
                        store_summary(primary->node->store, primary->partition->index)->bytes /
                            EVICT_DIVISOR;
}

/*
 * A new epoch stamps rows again in any order, so stamps alone could take a new item for an old one.
 * Nothing goes that was born after the oldest of those that could have gone and must wait.
 */
static bool find_oldest_birth(struct eviction *eviction, size_t step)
{
    const struct eviction_row *row = candidate_at(eviction, eviction->taken + step);
    if (!row || row->stamp >= eviction->below)
        return false;
    if (!row->dead && may_go(eviction, row))
        eviction->born_max = MIN(eviction->born_max, row->born);
    return true;
}

static bool decide(struct eviction *eviction, size_t step)
{
    if (step == eviction->taken)
        return false;
    struct eviction_row *candidate = candidate_at(eviction, step);
    candidate->goes = candidate->dead
                          ? !candidate->awaits_hints
                          : candidate->born <= eviction->born_max && may_go(eviction, candidate);
    if (candidate->goes)
        note_gone(eviction, candidate->born, candidate->never_evicted);
    if (candidate->goes && !candidate->dead)
        count_eviction(eviction, candidate);
    return true;
}

/* Goes on with the choice for a bounded time. True once it is made. */
static bool choose(struct eviction *eviction)
{
    static bool (*const passes[])(struct eviction *, size_t) = {
        merge_uses, sort_by_stamp, find_horizon, find_oldest_birth, decide};
    struct primary *primary = eviction->primary;
    /* An owner with many tombstones asks for dead rows alone, which is no use if most must stay. */
    if (!eviction->uses && 2 * eviction->awaiting_rows > eviction->dead_rows)
        eviction->uses = 1;
    for (unsigned steps = 0; eviction->pass < COUNT_OF(passes); steps++) {
        if (steps == CHOICE_STEPS) {
            partition_review(primary->node, primary->partition);
            return false;
        }
        if (!passes[eviction->pass](eviction, eviction->step++)) {
            eviction->pass++;
            eviction->step = 0;
        }
    }
    /* A replica that was not compared may hold an orphan built on a row that goes now. */
    if (state_listed(&primary->partition->replica.accepted) & ~primary->up_to_date)
        eviction->horizon = MAX(eviction->horizon, blind_horizon(primary));
    return eviction->chosen = true;
}

/* Renews a slice of the rows below the horizon that are to stay. True when none is left. */
static bool renew(struct eviction *eviction)
{
    for (uint64_t bytes = 0;; eviction->renewed++, bytes += RENEW_LOOK_BYTES) {
        const struct eviction_row *candidate = candidate_at(eviction, eviction->renewed);
        if (!candidate || candidate->stamp >= eviction->horizon)
            break;
        if (bytes >= RENEW_BYTES)
            return false;
        if (candidate->goes)
            continue;
        struct store_key key =
            context_key(eviction->primary->node, eviction->keys.bytes + candidate->key_offset,
                        candidate->key_size, candidate->hash);
        operation_rewrite(eviction->primary, &key, eviction->horizon);
        bytes += candidate->bytes;
    }
    return true;
}

/* These two are false while they must wait, and else have put their outcome in `state`. */
static bool raise_horizon(struct eviction *eviction, struct state_record *state,
                          struct buffer *floors)
{
    struct primary *primary = eviction->primary;
    if (!eviction->pass && (eviction->awaited & primary_up(primary)) &&
        primary->node->now.steady_us < eviction->deadline_us)
        return false;
    if (!eviction->chosen && !choose(eviction))
        return false;
    if (primary->rewrites || primary->node->self.room > ROOM_EVICTING || !renew(eviction) ||
        primary->rewrites)
        return false;
    /*
     * A follower that attaches now, or is being spared rows, gets the horizon without the rows that
     * replace those below it. If it were elected, items that are never evicted would be lost.
     */
    if (!eviction->renewed_stamp)
        eviction->renewed_stamp = primary->last_stamp;
    if (primary->node->retention->any_never &&
        primary->partition->replica.committed < eviction->renewed_stamp)
        return false;
    state->horizon = MAX(state->horizon, eviction->horizon);
    return raise_born_floors(eviction, state, floors);
}

/* As tombstones.h collects them, but only those of keys that are never evicted wait for hints. */
static bool raise_tombstones(struct eviction *eviction, struct state_record *state,
                             struct buffer *floors)
{
    struct primary *primary = eviction->primary;
    if (state->phase != PHASE_STABLE ||
        (state->owners & ~(primary->up_to_date & primary_up(primary))))
        return true;
    if (state->owners & ~primary_durably_up_to_date(primary, eviction->snapshot_offset))
        return primary->node->now.steady_us >= eviction->deadline_us;
    if (!raise_born_floors(eviction, state, floors))
        return false;
    state->tombstones =
        MAX(state->tombstones, MIN(eviction->snapshot + 1, eviction->awaiting_stamp));
    tombstones_cancel_below(primary, state->tombstones);
    return true;
}

void eviction_review(struct primary *primary)
{
    struct eviction *eviction = primary->eviction;
    if (!eviction || eviction->scanning)
        return;
    partition_review_at(primary->node, primary->partition, primary->node->now.steady_us + 1);
    struct state_record state = primary->partition->replica.accepted;
    struct buffer floors = {0};
    /* If it chose under other policies, the unchanged state has the owner ask again. */
    if (eviction->digest != primary->node->retention->digest ||
        (eviction->below ? raise_horizon : raise_tombstones)(eviction, &state, &floors)) {
        eviction_abandon(primary);
        replicate_state(primary, state,
                        state.horizon != primary->partition->replica.accepted.horizon, 0,
                        (struct primary_reply){0});
    }
    buffer_free(&floors);
}

#include "repair/hints.h"

#include "model/versions.h"
#include "quorum/coordinator.h"
#include "quorum/replica.h"
#include "ring/ring_time.h"

/* A degraded write may be this old on arrival: its journey, and the clocks' disagreement. */
#define HINT_AGE_MAX (10 * SECOND_US / BORN_TICK_US)
#define HINT_OVERHEAD_BYTES 40 /* beyond key and value */
#define ROUND_PAUSE_US (250 * MILLISECOND_US)

struct hints {
    uint64_t floor;
    unsigned holds;
    uint64_t cursor, round_at_us;
    unsigned in_flight; /* offers, and the scan that makes them */
};

struct offer {
    struct errand errand; /* buffers: the encoded row */
    struct request request;
    uint64_t stamp;
};

void hints_open(struct node *node)
{
    node->hints = must_calloc(1, sizeof *node->hints);
}

uint64_t hints_count(const struct node *node)
{
    if (!node->store)
        return 0;
    const struct store_summary *summary = store_summary(node->store, node->shape.partitions);
    return summary->items + summary->tombstones;
}

bool hints_outstanding(const struct node *node)
{
    return node->hints->holds || hints_count(node);
}

uint64_t hints_floor(struct node *node)
{
    if (!hints_outstanding(node))
        node->hints->floor = node->now_born - HINT_AGE_MAX;
    return node->hints->floor;
}

uint64_t node_hold_tombstones(struct node *node)
{
    if (node->hints)
        node->hints->holds++;
    ring_birth_seen(node->ring, node->now_born);
    return node->now_born;
}

void node_release_tombstones(struct node *node)
{
    if (node->hints && node->hints->holds)
        node->hints->holds--;
}

bool hints_supersede(struct node *node, const struct row *current, const struct row *offered,
                     struct row *later)
{
    if (row_alive(current) && (offered->marks & ROW_SIBLINGS) &&
        !row_expired(current, node->now_s)) {
        struct buffer merged = {0}; /* either row may lie in the scratch buffer */
        bool changed = versions_merge(current, offered, &merged, later);
        if (changed) {
            buffer_free(&node->scratch);
            node->scratch = merged;
            later->stamp++; /* a hint that has changed must not pass for the one delivered */
        } else {
            buffer_free(&merged);
        }
        return changed;
    }
    *later = *offered;
    return !current->stamp || offered->born > current->born;
}

/* Hints are never evicted, and a store that was full of them could not take their delivery. */
static uint64_t limit_bytes(const struct node *node)
{
    uint64_t capacity = store_capacity_bytes(node->store);
    return MIN(node->config->hint_limit_bytes, capacity ? capacity / 4 : UINT64_MAX);
}

static bool has_room(struct node *node, const struct row *row)
{
    const struct store_summary *summary = store_summary(node->store, node->shape.partitions);
    return !node->withdrawn && node->self.room != ROOM_NONE &&
           (node->self.room != ROOM_FULL || (row->marks & ROW_TOMBSTONE)) &&
           summary->bytes + hints_count(node) * HINT_OVERHEAD_BYTES + row->key_size +
                   row->value_size <=
               limit_bytes(node);
}

static enum status keep(struct node *node, const struct store_key *key, const struct row *current,
                        const struct row *row)
{
    struct row later;
    if (row->born < hints_floor(node))
        return STATUS_NO_QUORUM;
    if (!has_room(node, row))
        return STATUS_NO_SPACE;
    if (!hints_supersede(node, current, row, &later))
        return STATUS_OK;
    if ((later.marks & ROW_SIBLINGS) && !versions_within(&later, VERSIONS_MAX))
        return STATUS_TOO_MANY_VERSIONS;
    store_put(node->store, key, &later);
    ring_birth_seen(node->ring, row->born);
    node->counters.hints_stored++;
    return STATUS_OK;
}

bool hints_on_hint(struct node *node, const struct delivery *delivery)
{
    struct row row, current;
    row_decode(delivery->in, &row);
    uint64_t tag = reader_u64(delivery->in);
    unsigned durability = reader_u8(delivery->in);
    if (delivery->in->failed || !row.stamp)
        return false;
    struct store_key key = hints_key(node, &delivery->key);
    enum store_answer answer = store_get(node->store, &key, &current, NULL);
    if (answer == STORE_ON_DISK) {
        core_park(node, delivery, &key);
        return true;
    }
    if (answer == STORE_ABSENT)
        current.stamp = 0;

    enum status status = keep(node, &key, &current, &row);
    if (durability == DURABILITY_ONE_ASYNC)
        store_sync(node->store);
    struct peer *peer = delivery->from->peer;
    size_t start = peer_begin(peer, MESSAGE_HINT_REPLY);
    buffer_put_u64(&peer->out, tag);
    buffer_put_u8(&peer->out, status);
    replica_end_after_journal(node, delivery->from, start, durability >= DURABILITY_ONE);
    return true;
}

static void end_offer(struct offer *offer)
{
    offer->errand.node->hints->in_flight--;
    errand_free(&offer->errand);
}

/* Drops the hint, unless a later one has taken its place meanwhile. */
static void drop_delivered(void *context)
{
    struct offer *offer = context;
    struct node *node = offer->errand.node;
    struct store_key key = request_key(&offer->request);
    key = hints_key(node, &key);
    struct row row;
    enum store_answer answer = store_get(node->store, &key, &row, NULL);
    if (answer == STORE_ON_DISK) {
        store_load(node->store, &key, drop_delivered, offer);
        return;
    }
    if (answer == STORE_FOUND && row.stamp == offer->stamp)
        store_drop(node->store, &key);
    end_offer(offer);
}

static void offered(struct node *node, struct request *request, const struct result *result)
{
    struct offer *offer = CONTAINER_OF(request, struct offer, request);
    if (result->status != STATUS_OK && result->status != STATUS_NOT_STORED) {
        end_offer(offer);
        return;
    }
    node->counters.hints_delivered++;
    /* Not at once: whoever answered may still be holding a row of the store. */
    struct store_key key = request_key(request);
    key = hints_key(node, &key);
    store_load(node->store, &key, drop_delivered, offer);
}

static void offer_hint(struct node *node, const struct scanned_row *hint)
{
    struct offer *offer = errand_new(node, sizeof *offer);
    struct buffer *encoded = &offer->errand.buffers[0];
    row_encode(encoded, &hint->row);
    offer->stamp = hint->row.stamp;
    offer->request.hash = hint->hash;
    offer->request.command = (struct command){.verb = VERB_OFFER,
                                              .options = OPTION_HINT,
                                              .key = encoded->bytes + 1,
                                              .key_size = hint->row.key_size,
                                              .value = encoded->bytes,
                                              .value_size = (uint32_t)encoded->size};
    node->hints->in_flight++;
    coordinator_submit(node, &offer->request, offered);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct node *node = context;
    struct hints *hints = node->hints;
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = hash_partition(rows[i].hash, node->shape.partitions);
        if (contact_up(node->partitions[index].primary)) {
            offer_hint(node, &rows[i]);
            bytes += rows[i].row.value_size;
        }
    }
    /* Each is written on every owner. */
    core_refund(node, count * node->shape.replicas, bytes * node->shape.replicas);
    hints->in_flight--;
    hints->cursor = next % SCAN_END;
    if (!hints->cursor)
        hints->round_at_us = node->now.steady_us + ROUND_PAUSE_US;
}

void hints_run(struct node *node)
{
    struct hints *hints = node->hints;
    if (hints->in_flight || node->self.stopping || node->now.steady_us < hints->round_at_us ||
        !hints_count(node) || !admission_reserve(node->admission, TASK_HINTS, node->now.steady_us))
        return;
    hints->in_flight++;
    core_scan(node, node->shape.partitions, hints->cursor, SCAN_END, true, scanned, node);
}

/*
 * Stored:  forgiven:8 alone_born:8 count:1 (run:8 end:8)* count:2 (node:8 run:8 position:8)*
 */
#include "quorum/rollback.h"

#include <inttypes.h>

#include "base/random.h"
#include "quorum/election.h"
#include "quorum/lead.h"
#include "quorum/replica.h"

/* A run is a counter and these random bits, which tell apart two copies that count alike. */
#define RUN_RANDOM_BITS 24
#define RUN_MAX (UINT64_MAX >> 1)
#define REMEMBERED_MAX ((STORE_STATE_MAX_BYTES - 1024) / 24)
#define ANNOUNCE_EVERY_US SECOND_US /* to a peer that shares no stream with this node */
#define WARN_EVERY_US (60 * SECOND_US)

static uint64_t current_run(const struct runs *runs)
{
    return runs->count ? runs->list[runs->count - 1].id : 0;
}

void rollback_open(struct node *node, struct reader *in)
{
    struct runs *runs = &node->runs;
    if (!in->left)
        return;
    runs->forgiven = reader_u64(in);
    runs->alone_born = reader_u64(in);
    unsigned count = reader_u8(in);
    in->failed |= count > RUNS_KEPT;
    for (; runs->count < count && !in->failed; runs->count++) {
        runs->list[runs->count].id = reader_u64(in);
        runs->list[runs->count].end = reader_u64(in);
    }
    if (runs->count)
        runs->list[runs->count - 1].end = store_progress(node->store)->appended;
    for (count = reader_u16(in); count && !in->failed; count--) {
        struct contact *contact = core_contact(node, reader_u64(in));
        contact->run = reader_u64(in);
        contact->position = reader_u64(in);
    }
}

static unsigned encode_remembered(const struct node *node, const struct contact *contact,
                                  unsigned count, struct buffer *out)
{
    for (; contact && count < REMEMBERED_MAX; contact = LIST_NEXT(contact, link)) {
        if (!contact->run || ring_removed(node->ring, contact->id))
            continue;
        buffer_put_u64(out, contact->id);
        buffer_put_u64(out, contact->run);
        buffer_put_u64(out, contact->position);
        count++;
    }
    return count;
}

void rollback_encode(const struct node *node, struct buffer *out)
{
    const struct runs *runs = &node->runs;
    buffer_put_u64(out, runs->forgiven);
    buffer_put_u64(out, runs->alone_born);
    buffer_put_u8(out, (uint8_t)runs->count);
    for (unsigned i = 0; i < runs->count; i++) {
        buffer_put_u64(out, runs->list[i].id);
        buffer_put_u64(out, runs->list[i].end);
    }
    struct buffer remembered = {0};
    unsigned count = encode_remembered(node, LIST_FIRST(&node->contacts), 0, &remembered);
    count = encode_remembered(node, LIST_FIRST(&node->absent_contacts), count, &remembered);
    buffer_put_u16(out, (uint16_t)count);
    buffer_put(out, remembered.bytes, remembered.size);
    buffer_free(&remembered);
}

static bool has_reached(const struct runs *runs, uint64_t run, uint64_t position)
{
    for (unsigned i = 0; i < runs->count; i++)
        if (runs->list[i].id == run)
            return position <= runs->list[i].end;
    return run <= runs->forgiven;
}

bool rollback_kept_unsynced(const struct node *node)
{
    const struct volatile_record *record = node->config->volatile_record;
    return !node->runs.count ||
           (record->node == node->shape.self && record->run == current_run(&node->runs) &&
            has_reached(&node->runs, record->run, record->written));
}

static void add_run(struct node *node, uint64_t above)
{
    struct runs *runs = &node->runs;
    uint64_t id = ((MAX(above, current_run(runs)) >> RUN_RANDOM_BITS) + 1) << RUN_RANDOM_BITS |
                  random_below(&node->random, 1u << RUN_RANDOM_BITS);
    if (above) {
        runs->count = 0;
        runs->forgiven = id - 1;
    } else if (runs->count == RUNS_KEPT) {
        runs->forgiven = runs->list[0].id;
        memmove(runs->list, runs->list + 1, --runs->count * sizeof runs->list[0]);
    }
    runs->list[runs->count++] = (struct run){id, UINT64_MAX};
    replica_save_node(node);
    runs->saved = node->relied = store_progress(node->store)->appended;
}

/* `lost_run` is the latest that it is known to have lost something of. */
static void roll_back(struct node *node, uint64_t lost_run)
{
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        struct partition *partition = &node->partitions[i];
        if (!partition->filled && state_slot(&partition->accepted, node->shape.self) == NO_SLOT)
            continue;
        if (partition->lead)
            partition->lead->successor = 0;
        lead_step_down(node, partition);
        election_abandon(partition);
        replica_detach(node, partition);
        partition->filled = false;
        partition->intents_version = 0;
        partition->rolled_back = true;
        partition->committed = partition->epoch = 0;
        partition->primary = NULL;
        replica_save(node, partition);
    }
    add_run(node, MAX(lost_run, 1));
    node->counters.rollbacks++;
    ring_log(node->ring, LOG_LEVEL_WARNING,
             "this node's data is older than what it has acknowledged, as after a restored copy; "
             "it does not vote or serve from it until the other owners have refilled it");
}

void rollback_begin_run(struct node *node)
{
    const struct volatile_record *record = node->config->volatile_record;
    if (record->node == node->shape.self && record->run <= RUN_MAX &&
        !has_reached(&node->runs, record->run, record->synced))
        roll_back(node, record->run);
    else
        add_run(node, 0);
}

void rollback_note_progress(struct node *node)
{
    struct volatile_record *record = node->config->volatile_record;
    const struct store_progress *progress = store_progress(node->store);
    if (progress->synced < node->runs.saved)
        return;
    /* In an order that leaves no false alarm wherever the process is killed. */
    record->node = node->shape.self;
    record->run = current_run(&node->runs);
    record->written = progress->written;
    record->synced = progress->synced;
}

void rollback_save(struct node *node)
{
    if (node->runs.told_since_save && !node->withdrawn)
        replica_save_node(node);
    node->runs.told_since_save = false;
}

static void send(struct contact *to, uint8_t type, uint64_t run, uint64_t position)
{
    size_t start = peer_begin(to->peer, type);
    buffer_put_u64(&to->peer->out, run);
    buffer_put_u64(&to->peer->out, position);
    peer_end_lazily(to->peer, start);
}

void rollback_greet(struct contact *contact)
{
    send(contact, MESSAGE_REMEMBERED, contact->run, contact->position);
    contact->announced = 0;
    contact->greeted = false;
}

void rollback_announce(struct node *node, struct contact *to)
{
    /* What the contact remembers is evidence, and stands until the verdict on it is on disk. */
    uint64_t position = MIN(store_progress(node->store)->synced, node->relied);
    bool replicates = to->marked || to->acked_written || to->unwritten.count;
    if (!to->greeted || position < node->runs.saved || position <= to->announced ||
        (to->announced >= node->runs.saved && !replicates &&
         node->now.steady_us < to->announce_at_us))
        return;
    send(to, MESSAGE_POSITION, current_run(&node->runs), position);
    to->announced = position;
    to->announce_at_us = node->now.steady_us + ANNOUNCE_EVERY_US;
}

bool rollback_on_position(struct node *node, const struct delivery *delivery)
{
    uint64_t run = reader_u64(delivery->in), position = reader_u64(delivery->in);
    if (delivery->in->failed || run > RUN_MAX)
        return false;
    bool began = run != delivery->from->run;
    delivery->from->run = run;
    delivery->from->position = position;
    node->runs.told_since_save = true;
    if (began && node->store)
        rollback_save(node);
    return true;
}

bool rollback_on_remembered(struct node *node, const struct delivery *delivery)
{
    uint64_t run = reader_u64(delivery->in), position = reader_u64(delivery->in);
    if (delivery->in->failed || run > RUN_MAX)
        return false;
    delivery->from->greeted = true;
    if (node->store && !has_reached(&node->runs, run, position))
        roll_back(node, run);
    return true;
}

/* ---- An old copy of the founder, which needs nobody's vote ---- */

void rollback_note_lone_write(struct node *node, const struct partition *partition)
{
    if (!partition->sole || node->runs.wrote_alone || partition->accepted.configuration)
        return;
    node->runs.wrote_alone = true;
    node->runs.alone_born = node->now_born;
    replica_put_node(node);
}

bool rollback_meet(struct node *node, struct partition *partition, const struct state *state)
{
    if (!node->store || node->shape.self != node->shape.founder ||
        partition->accepted.configuration || !state_obsolete(&partition->accepted, state))
        return true;
    if (node->runs.alone_born > state->shared_born) {
        node->host.ring.fatal(
            node->host.ring.context,
            "two histories: this data directory is a copy from when this node was alone, and has "
            "taken writes since, while the ring went on without it. Neither has been changed. "
            "ringctl set-aside keeps this one and lets the node return. To read its items, start a "
            "copy of it with a new secret, and run ringctl recover there");
        return false;
    }
    if (!partition->rolled_back)
        roll_back(node, current_run(&node->runs));
    return true;
}

bool rollback_admits(struct node *node, const struct contact *from, struct partition *partition,
                     const struct state *state)
{
    if (state_obsolete(state, &partition->accepted) || state_obsolete(state, &partition->known)) {
        if (!state->configuration && node->now.steady_us >= node->runs.warn_at_us) {
            node->runs.warn_at_us = node->now.steady_us + WARN_EVERY_US;
            ring_log(node->ring, LOG_LEVEL_WARNING,
                     "two histories: node %016" PRIx64 " runs alone on an old copy of its data; "
                     "nothing is taken from it",
                     from->id);
        }
        return false;
    }
    /* The other history's stamps say nothing of this one's. */
    if (state_obsolete(&partition->known, state) && partition->known.stamp > state->stamp)
        partition->committed = partition->epoch = 0;
    return rollback_meet(node, partition, state);
}

void rollback_discard(struct node *node, struct partition *partition, const struct state *state)
{
    /* Tombstones go only when every owner has all rows up to them, so the others have the rest. */
    const struct state *accepted = &partition->accepted;
    if (partition->rolled_back && (state->tombstones > accepted->tombstones ||
                                   (!accepted->configuration && state_obsolete(accepted, state))))
        store_clear(node->store, partition->index);
}

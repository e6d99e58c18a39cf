#include "repair/compare.h"

#include <lz4.h>
#include <stdlib.h>

#include "base/random.h"

#define ACTIVE_COMPARISONS_MAX 8 /* each has at most one slice's rows on the wire */
#define CHECK_EVERY_US (60 * SECOND_US)
/* Unsure leaves must be listed, so a drain that would make them sure is worth a short wait. */
#define UNSURE_PATIENCE_US (3 * SECOND_US)
#define RETRY_US (200 * MILLISECOND_US)

enum comparison_stage {
    PROBING,
    QUEUED,
    TO_LIST,
    LISTING,
    TO_SCAN,
    SCANNING,
    FINISHING,
};

struct listed_row {
    struct store_key key;
    uint64_t stamp;
    bool tombstone, matched;
};

struct comparison {
    struct errand errand; /* buffers: the listing, and its struct listed_rows */
    TAILQ_ENTRY(comparison) link;
    struct lead *lead; /* NULL once abandoned */
    struct contact *contact;
    unsigned slot;
    enum comparison_stage stage;
    bool settling, active, copying;
    uint64_t tag;
    uint64_t cut, await_stamp;
    uint64_t differing;       /* leaves */
    uint64_t position, until; /* done up to the one, listed up to the other */
    size_t listed;            /* the first listed row at or after `position` */
    struct store_summary summary;
};

uint64_t compare_root(const struct store_summary *summary)
{
    uint64_t root = 0;
    for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
        root = random_mix(root + summary->leaves[leaf] + 1);
    return summary->unsure ? 0 : root | 1;
}

static void leave_queues(struct comparison *comparison)
{
    struct node *node = comparison->errand.node;
    if (comparison->active) {
        TAILQ_REMOVE(&node->active_comparisons, comparison, link);
        node->comparisons--;
    } else if (comparison->stage == QUEUED) {
        TAILQ_REMOVE(&node->queued_comparisons, comparison, link);
    }
    comparison->active = false;
}

void compare_abandon(struct follower *follower)
{
    struct comparison *comparison = follower->comparison;
    if (!comparison)
        return;
    follower->comparison = NULL;
    comparison->lead = NULL;
    leave_queues(comparison);
    if (comparison->stage != SCANNING)
        errand_free(&comparison->errand);
}

static void end(struct comparison *comparison, uint64_t again_in_us)
{
    struct lead *lead = comparison->lead;
    struct follower *follower = &lead->followers[comparison->slot];
    follower->compare_at_us = lead->node->now.steady_us + again_in_us;
    compare_abandon(follower);
    core_review(lead->node, lead->partition);
}

static size_t begin_question(struct comparison *comparison, uint8_t type)
{
    size_t start = message_begin(comparison->contact, type, comparison->lead->partition);
    buffer_put_u64(&comparison->contact->peer->out, comparison->tag);
    return start;
}

static void probe(struct lead *lead, unsigned slot)
{
    struct node *node = lead->node;
    struct follower *follower = &lead->followers[slot];
    const struct store_summary *summary = store_summary(node->store, lead->partition->index);
    bool checking = lead->in_step & (1u << slot);
    bool patient = !checking && node->now.steady_us < follower->attached_us + UNSURE_PATIENCE_US &&
                   (lead->partition->accepted.owners & (1u << slot));
    if ((patient && summary->unsure) || (checking && summary->sweeping)) {
        core_review_at(node, lead->partition, node->now.steady_us + RETRY_US);
        return;
    }
    struct comparison *comparison = follower->comparison = errand_new(node, sizeof *comparison);
    comparison->lead = lead;
    comparison->contact = follower->contact;
    comparison->slot = slot;
    comparison->settling = lead->unsettled;
    comparison->tag = ++node->serial;
    comparison->await_stamp = comparison->cut = lead->last_stamp;
    comparison->summary = *summary;

    size_t start = begin_question(comparison, MESSAGE_COMPARE);
    buffer_put_u64(&follower->contact->peer->out, compare_root(summary));
    buffer_put_u8(&follower->contact->peer->out, patient);
    compare_end_message(node, follower->contact, start);
}

void compare_review(struct lead *lead)
{
    unsigned slots = lead->unsettled ? lead->unsettled : lead->remote & ~lead->skipped;
    FOR_EACH_BIT (slot, slots & lead_up(lead)) {
        const struct follower *follower = &lead->followers[slot];
        /* A committed attachment shows that this primary was not deposed before it. */
        if (follower->comparison || follower->attached > lead->partition->committed)
            continue;
        if (lead->node->now.steady_us >= follower->compare_at_us)
            probe(lead, slot);
        else
            core_review_at(lead->node, lead->partition, follower->compare_at_us);
    }
}

static uint64_t next_check_us(struct node *node)
{
    return CHECK_EVERY_US / 2 + random_below(&node->random, CHECK_EVERY_US);
}

static void finish(struct comparison *comparison)
{
    struct lead *lead = comparison->lead;
    unsigned slot = comparison->slot;
    if (comparison->settling) {
        end(comparison, 0);
        lead_note_settled(lead, slot);
    } else if (lead->in_step & (1u << slot)) {
        end(comparison, next_check_us(lead->node));
    } else {
        leave_queues(comparison);
        comparison->stage = FINISHING;
        compare_end_message(lead->node, comparison->contact,
                            begin_question(comparison, MESSAGE_FINISH));
    }
}

/* The comparison that a reply belongs to, if it is still on. */
static struct comparison *asked_by(const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in);
    struct lead *lead = delivery->partition->lead;
    unsigned slot = lead ? lead_slot(lead, delivery->from) : NO_SLOT;
    struct comparison *comparison = slot == NO_SLOT ? NULL : lead->followers[slot].comparison;
    return comparison && comparison->tag == tag ? comparison : NULL;
}

static struct comparison *answered(const struct delivery *delivery, enum comparison_stage stage)
{
    struct comparison *comparison = asked_by(delivery);
    return comparison && comparison->stage == stage ? comparison : NULL;
}

bool compare_on_leaves(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct comparison *comparison = answered(delivery, PROBING);
    unsigned verdict = reader_u8(in);
    uint64_t unsure = 0, differing = 0;
    if (comparison && verdict == LEAVES_FOLLOW) {
        unsure = reader_u64(in) | comparison->summary.unsure;
        for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
            differing |= (uint64_t)(reader_u64(in) != comparison->summary.leaves[leaf]) << leaf;
    }
    if (in->failed || !comparison)
        return !in->failed;

    /* A mere check leaves the unsure leaves for the next one. */
    bool checking = comparison->lead->in_step & (1u << comparison->slot);
    comparison->differing = checking ? differing & ~unsure : differing | unsure;
    if (verdict == LEAVES_UNSURE) {
        end(comparison, RETRY_US);
    } else if (!comparison->differing) {
        finish(comparison);
    } else {
        comparison->stage = QUEUED;
        if (comparison->settling)
            TAILQ_INSERT_HEAD(&node->queued_comparisons, comparison, link);
        else
            TAILQ_INSERT_TAIL(&node->queued_comparisons, comparison, link);
    }
    return true;
}

static uint64_t leaf_start(unsigned leaf)
{
    return (uint64_t)leaf << STORE_LEAF_SHIFT;
}

/* Finds the next run of differing leaves. False if there is none. */
static bool find_run(struct comparison *comparison)
{
    unsigned leaf = (unsigned)(comparison->position >> STORE_LEAF_SHIFT);
    while (leaf < STORE_LEAVES && !((comparison->differing >> leaf) & 1))
        leaf++;
    comparison->position = MAX(comparison->position, leaf_start(leaf));
    while (leaf < STORE_LEAVES && ((comparison->differing >> leaf) & 1))
        leaf++;
    comparison->until = leaf_start(leaf);
    return comparison->position < comparison->until;
}

static void list(struct comparison *comparison)
{
    size_t start = begin_question(comparison, MESSAGE_LIST);
    buffer_put_u64(&comparison->contact->peer->out, comparison->position);
    buffer_put_u64(&comparison->contact->peer->out, comparison->until);
    compare_end_message(comparison->errand.node, comparison->contact, start);
    comparison->stage = LISTING;
}

bool compare_on_listing(struct node *node, const struct delivery *delivery)
{
    struct comparison *comparison = answered(delivery, LISTING);
    uint64_t next = reader_u64(delivery->in);
    if (delivery->in->failed || !comparison)
        return !delivery->in->failed;
    struct buffer *bytes = &comparison->errand.buffers[0], *rows = &comparison->errand.buffers[1];
    bytes->size = rows->size = 0;
    buffer_put(bytes, delivery->in->next, delivery->in->left);
    for (struct reader in = reader_of(bytes->bytes, bytes->size); in.left;) {
        uint8_t size = reader_u8(&in);
        const uint8_t *key = reader_bytes(&in, size);
        struct listed_row row = {.stamp = reader_u64(&in)};
        row.tombstone = reader_u8(&in);
        if (in.failed || !size || size > KEY_MAX_BYTES)
            return false;
        row.key = core_hash_key(node, key, size);
        if (row.key.partition != delivery->partition->index)
            return false;
        buffer_put(rows, &row, sizeof row);
    }
    if (next <= comparison->position || next > comparison->until)
        return false;
    comparison->until = next;
    comparison->listed = 0;
    comparison->stage = TO_SCAN;
    return true;
}

static bool transfers(const struct comparison *comparison)
{
    return !(comparison->lead->partition->accepted.owners & (1u << comparison->slot));
}

static void send_copies(struct comparison *comparison, const struct buffer *rows)
{
    struct node *node = comparison->errand.node;
    struct contact *to = comparison->contact;
    size_t start = begin_question(comparison, MESSAGE_COPIES);
    buffer_put_u32(&to->peer->out, (uint32_t)rows->size);
    int size = LZ4_compress_default((const char *)rows->bytes,
                                    (char *)buffer_reserve(&to->peer->out, rows->size),
                                    (int)rows->size, (int)rows->size - 1);
    if (size > 0)
        to->peer->out.size += (size_t)size;
    else
        buffer_put(&to->peer->out, rows->bytes, rows->size);
    if (transfers(comparison)) {
        node->counters.transfer_bytes += rows->size;
        peer_end(to->peer, start);
    } else {
        compare_end_message(node, to, start);
    }
    comparison->copying = true;
}

bool compare_on_copies_taken(struct node *node, const struct delivery *delivery)
{
    (void)node;
    struct comparison *comparison = asked_by(delivery);
    if (comparison)
        comparison->copying = false;
    return !delivery->in->failed;
}

/* `own` is NULL, or `theirs` 0, where that side has no row. */
static void reconcile(struct comparison *comparison, const struct store_key *key,
                      const struct row *own, uint64_t theirs, struct buffer *copies)
{
    struct lead *lead = comparison->lead;
    uint64_t stamp = own && state_keeps(&lead->partition->accepted, own) ? own->stamp : 0;
    if (stamp == theirs || stamp > comparison->cut || theirs > comparison->cut)
        return;
    if (comparison->settling || theirs > stamp) {
        operation_chore(lead, key, comparison->settling ? 0 : theirs);
    } else {
        row_encode(copies, own);
        lead->node->counters.repaired_rows += !transfers(comparison);
    }
}

static uint64_t listed_stamp(const struct comparison *comparison, const struct listed_row *listed)
{
    struct row row = {.stamp = listed->stamp, .marks = listed->tombstone ? ROW_TOMBSTONE : 0};
    return state_keeps(&comparison->lead->partition->accepted, &row) ? row.stamp : 0;
}

/* Both sides are in order of position. */
static void merge(struct comparison *comparison, const struct scanned_row *rows, size_t count,
                  uint64_t next, struct buffer *copies)
{
    struct listed_row *listed = (struct listed_row *)(void *)comparison->errand.buffers[1].bytes;
    size_t listed_count = comparison->errand.buffers[1].size / sizeof *listed;
    size_t first = comparison->listed;
    for (size_t i = 0; i < count; i++) {
        struct store_key key = scanned_key(&rows[i], comparison->lead->partition->index);
        uint32_t position = hash_position(key.hash);
        uint64_t theirs = 0;
        while (first < listed_count && hash_position(listed[first].key.hash) < position)
            first++;
        for (size_t j = first; j < listed_count && hash_position(listed[j].key.hash) == position;
             j++) {
            if (listed[j].key.size == key.size &&
                !memcmp(listed[j].key.bytes, key.bytes, key.size)) {
                listed[j].matched = true;
                theirs = listed_stamp(comparison, &listed[j]);
            }
        }
        reconcile(comparison, &key, &rows[i].row, theirs, copies);
    }
    for (; comparison->listed < listed_count; comparison->listed++) {
        const struct listed_row *row = &listed[comparison->listed];
        if (hash_position(row->key.hash) >= next)
            break;
        if (!row->matched)
            reconcile(comparison, &row->key, NULL, listed_stamp(comparison, row), copies);
    }
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct comparison *comparison = context;
    if (!comparison->lead) {
        errand_free(&comparison->errand);
        return;
    }
    struct buffer copies = {0};
    merge(comparison, rows, count, next, &copies);
    core_refund(comparison->lead->node, count, copies.size);
    if (copies.size)
        send_copies(comparison, &copies);
    buffer_free(&copies);
    comparison->position = next;
    comparison->await_stamp = 0; /* set when its chores are done */
    comparison->stage = next < comparison->until ? TO_SCAN : TO_LIST;
}

/* Whether all that the last step sent or wrote has arrived, and there is room for more. */
static bool caught_up(struct comparison *comparison)
{
    struct lead *lead = comparison->lead;
    if (lead->chores)
        return false;
    if (!comparison->await_stamp)
        comparison->await_stamp = lead->last_stamp;
    return lead->partition->committed >= comparison->await_stamp && !comparison->copying &&
           lead->node->self.room <= ROOM_EVICTING &&
           comparison->contact->room <= (comparison->settling ? ROOM_EVICTING : ROOM_AMPLE);
}

static void step(struct node *node, struct comparison *comparison)
{
    if ((comparison->stage != TO_LIST && comparison->stage != TO_SCAN) || !caught_up(comparison))
        return;
    if (comparison->stage == TO_LIST) {
        if (find_run(comparison))
            list(comparison);
        else
            finish(comparison);
    } else if (admission_reserve(node->admission,
                                 transfers(comparison) ? TASK_TRANSFER : TASK_ANTI_ENTROPY,
                                 node->now.steady_us)) {
        comparison->stage = SCANNING;
        core_scan(node, comparison->lead->partition->index, comparison->position, comparison->until,
                  !comparison->settling, scanned, comparison);
    }
}

/* A comparison that its follower holds up gives its place to one that can go on. */
static bool stalled(const struct comparison *comparison)
{
    /* Settling waits only where it would write to an elector that has no room. */
    if (comparison->settling)
        return comparison->contact->room == ROOM_FULL &&
               !lead_spared(comparison->lead, QUORUM_MAJORITY);
    return !contact_up(comparison->contact) || contact_unfit(comparison->contact);
}

static void activate(struct node *node)
{
    struct comparison *comparison;
    /* Settling heads the queue, and has places of its own: much waits for it. */
    while ((comparison = TAILQ_FIRST(&node->queued_comparisons)) &&
           node->comparisons < ACTIVE_COMPARISONS_MAX * (comparison->settling ? 2u : 1u)) {
        TAILQ_REMOVE(&node->queued_comparisons, comparison, link);
        TAILQ_INSERT_TAIL(&node->active_comparisons, comparison, link);
        node->comparisons++;
        comparison->active = true;
        comparison->stage = TO_LIST;
    }
}

void compare_run(struct node *node)
{
    struct comparison *comparison = TAILQ_FIRST(&node->active_comparisons), *next;
    if (!comparison) {
        activate(node);
        comparison = TAILQ_FIRST(&node->active_comparisons);
    }
    for (; comparison; comparison = next) {
        activate(node);
        next = TAILQ_NEXT(comparison, link);
        if (stalled(comparison))
            end(comparison, CHECK_EVERY_US / 12);
        else
            step(node, comparison);
    }
}

bool compare_on_finish_reply(struct node *node, const struct delivery *delivery)
{
    struct comparison *comparison = answered(delivery, FINISHING);
    bool finished = reader_u8(delivery->in);
    if (delivery->in->failed || !comparison)
        return !delivery->in->failed;
    comparison->lead->in_step |= (unsigned)finished << comparison->slot;
    end(comparison, finished ? next_check_us(node) : RETRY_US);
    return true;
}

bool compare_on_mend(struct node *node, const struct delivery *delivery)
{
    const struct partition *partition = delivery->partition;
    struct lead *lead = lead_of(partition, partition->epoch);
    unsigned slot = lead ? lead_slot(lead, delivery->from) : NO_SLOT;
    if (slot == NO_SLOT || lead->unsettled || (lead->in_step & (1u << slot)))
        return true;
    struct row row;
    if (core_get(node, &delivery->key, &row, NULL) == STORE_FOUND &&
        row.stamp <= partition->committed) {
        size_t start = peer_begin(delivery->from->peer, MESSAGE_COPY);
        row_encode(&delivery->from->peer->out, &row);
        compare_end_message(node, delivery->from, start);
        node->counters.repaired_rows++;
    }
    return true;
}

bool compare_on_compare_all(struct node *node, const struct delivery *delivery)
{
    (void)delivery;
    for (uint32_t i = 0; i < node->shape.partitions; i++) {
        struct lead *lead = node->partitions[i].lead;
        /* Out of step until shown otherwise, so that `settled` tells when the repair is over. */
        FOR_EACH_BIT (slot, lead && !lead->unsettled ? lead->remote : 0) {
            compare_abandon(&lead->followers[slot]);
            lead->followers[slot].compare_at_us = 0;
            lead->in_step &= ~(1u << slot);
        }
    }
    core_review_all(node);
    return true;
}

void node_repair(struct node *node)
{
    if (!node->partitions)
        return;
    compare_on_compare_all(node, NULL);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        peer_end(contact->peer, peer_begin(contact->peer, MESSAGE_COMPARE_ALL));
}

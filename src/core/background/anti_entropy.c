#include "core/background/anti_entropy.h"

#include <stdlib.h>

#include "base/random.h"
#include "core/primary/lifecycle.h"
#include "core/primary/operation.h"
#include "core/shared/continuation.h"
#include "core/shared/reservation.h"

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

/* A row whose copy needs a reservation. */
struct huge_row {
    uint32_t value_size;
    uint8_t key_size, key[KEY_MAX_BYTES];
};

struct comparison {
    struct continuation continuation;
    TAILQ_ENTRY(comparison) link;
    struct primary *primary; /* NULL once abandoned */
    struct contact *contact;
    unsigned slot;
    enum comparison_stage stage;
    bool reconciling, active, copying;
    uint64_t tag;
    uint64_t snapshot;            /* the last stamp that it covers */
    uint64_t await_stamp;         /* must commit before the next step */
    uint64_t differing;           /* leaves */
    uint64_t position, until;     /* done up to the one, listed up to the other */
    size_t large_bytes;           /* of the values that this step has sent outside its batch */
    size_t listed;                /* the first listed row at or after `position` */
    struct store_summary summary; /* of the snapshot */
    struct buffer listing;        /* the follower's, as it came */
    struct buffer listed_rows;    /* of struct listed_row, with keys in `listing` */
    struct buffer huge_rows;      /* that the last scan left to copy, of struct huge_row */
    struct flow_waiter waiter;    /* for the reservation of the first */
    bool loading;                 /* that row */
};

/* Of one primary. */
struct anti_entropy {
    struct comparison *comparisons[STATE_SLOTS];
    uint64_t due_us[STATE_SLOTS];
};

/* Of the whole node: those that have rows to list. */
struct comparisons {
    TAILQ_HEAD(, comparison) queued, active;
    unsigned active_count;
};

void anti_entropy_open(struct node *node)
{
    node->comparisons = must_calloc(1, sizeof *node->comparisons);
    TAILQ_INIT(&node->comparisons->queued);
    TAILQ_INIT(&node->comparisons->active);
}

void anti_entropy_close(struct node *node)
{
    free(node->comparisons);
}

void anti_entropy_begin(struct primary *primary)
{
    primary->anti_entropy = must_calloc(1, sizeof *primary->anti_entropy);
}

void anti_entropy_end(struct primary *primary)
{
    free(primary->anti_entropy);
}

void anti_entropy_schedule(struct primary *primary, unsigned slot)
{
    primary->anti_entropy->due_us[slot] = 0;
}

static void release(void *self)
{
    struct comparison *comparison = self;
    buffer_free(&comparison->listing);
    buffer_free(&comparison->listed_rows);
    buffer_free(&comparison->huge_rows);
    flow_cancel(comparison->continuation.node, &comparison->waiter);
}

static struct reserver reserver_of(const struct comparison *comparison)
{
    return reserver_in_background(comparison->continuation.node, comparison->tag);
}

uint64_t anti_entropy_root(const struct store_summary *summary)
{
    uint64_t root = 0;
    for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
        root = random_mix(root + summary->leaves[leaf] + 1);
    return summary->inexact ? 0 : root | 1;
}

static void leave_queues(struct comparison *comparison)
{
    struct node *node = comparison->continuation.node;
    if (comparison->active) {
        TAILQ_REMOVE(&node->comparisons->active, comparison, link);
        node->comparisons->active_count--;
    } else if (comparison->stage == QUEUED) {
        TAILQ_REMOVE(&node->comparisons->queued, comparison, link);
    }
    comparison->active = false;
}

void anti_entropy_abandon(struct primary *primary, unsigned slot)
{
    struct comparison *comparison = primary->anti_entropy->comparisons[slot];
    if (!comparison)
        return;
    primary->anti_entropy->comparisons[slot] = NULL;
    comparison->primary = NULL;
    leave_queues(comparison);
    reservation_end(primary->node, reserver_of(comparison));
    if (comparison->stage != SCANNING && !comparison->loading)
        continuation_free(&comparison->continuation);
}

static void end(struct comparison *comparison, uint64_t again_in_us)
{
    struct primary *primary = comparison->primary;
    primary->anti_entropy->due_us[comparison->slot] = primary->node->now.steady_us + again_in_us;
    anti_entropy_abandon(primary, comparison->slot);
    partition_review(primary->node, primary->partition);
}

static void probe(struct primary *primary, unsigned slot)
{
    struct node *node = primary->node;
    struct follower *follower = &primary->followers[slot];
    const struct store_summary *summary = store_summary(node->store, primary->partition->index);
    bool checking = primary->up_to_date & (1u << slot);
    bool patient = !checking && node->now.steady_us < follower->attached_us + UNSURE_PATIENCE_US &&
                   (primary->partition->replica.accepted.owners & (1u << slot));
    if ((patient && summary->inexact) || (checking && summary->sweeping)) {
        partition_review_at(node, primary->partition, node->now.steady_us + RETRY_US);
        return;
    }
    struct comparison *comparison = continuation_new(node, sizeof *comparison, release);
    primary->anti_entropy->comparisons[slot] = comparison;
    comparison->primary = primary;
    comparison->contact = follower->contact;
    comparison->slot = slot;
    comparison->reconciling = primary->unreconciled;
    comparison->tag = ++node->serial;
    comparison->await_stamp = comparison->snapshot = primary->last_stamp;
    comparison->summary = *summary;

    struct message_compare message = {comparison->tag, anti_entropy_root(summary), patient};
    node->counters.repair_bytes +=
        message_send_compare(follower->contact->peer, primary->partition->index, &message);
}

void anti_entropy_review(struct primary *primary)
{
    unsigned slots =
        primary->unreconciled ? primary->unreconciled : primary->remote & ~primary->skipped;
    FOR_EACH_BIT (slot, slots & primary_up(primary)) {
        const struct follower *follower = &primary->followers[slot];
        /* A committed attachment shows that this primary was not deposed before it. */
        if (primary->anti_entropy->comparisons[slot] ||
            follower->attached > primary->partition->replica.committed)
            continue;
        if (primary->node->now.steady_us >= primary->anti_entropy->due_us[slot])
            probe(primary, slot);
        else
            partition_review_at(primary->node, primary->partition,
                                primary->anti_entropy->due_us[slot]);
    }
}

static uint64_t next_check_us(struct node *node)
{
    return CHECK_EVERY_US / 2 + random_below(&node->random, CHECK_EVERY_US);
}

static void finish(struct comparison *comparison)
{
    struct primary *primary = comparison->primary;
    unsigned slot = comparison->slot;
    if (comparison->reconciling) {
        end(comparison, 0);
        primary_note_reconciled(primary, slot);
    } else if (primary->up_to_date & (1u << slot)) {
        end(comparison, next_check_us(primary->node));
    } else {
        leave_queues(comparison);
        comparison->stage = FINISHING;
        primary->node->counters.repair_bytes += message_send_tag(
            comparison->contact->peer, MESSAGE_FINISH, primary->partition->index, comparison->tag);
    }
}

/* The comparison that a reply belongs to, if it is still on. */
static struct comparison *asked_by(const struct delivery *delivery, uint64_t tag)
{
    struct primary *primary = delivery->partition->primary;
    unsigned slot = primary ? primary_slot(primary, delivery->from) : NO_SLOT;
    struct comparison *comparison =
        slot == NO_SLOT ? NULL : primary->anti_entropy->comparisons[slot];
    return comparison && comparison->tag == tag ? comparison : NULL;
}

static struct comparison *answered(const struct delivery *delivery, uint64_t tag,
                                   enum comparison_stage stage)
{
    struct comparison *comparison = asked_by(delivery, tag);
    return comparison && comparison->stage == stage ? comparison : NULL;
}

bool anti_entropy_on_leaves(struct node *node, const struct delivery *delivery)
{
    struct message_leaves theirs;
    if (!message_decode_leaves(delivery->in, &theirs))
        return false;
    struct comparison *comparison = answered(delivery, theirs.tag, PROBING);
    if (!comparison)
        return true;
    uint64_t inexact = 0, differing = 0;
    if (theirs.verdict == LEAVES_FOLLOW) {
        inexact = theirs.inexact | comparison->summary.inexact;
        for (unsigned leaf = 0; leaf < STORE_LEAVES; leaf++)
            differing |= (uint64_t)(theirs.leaves[leaf] != comparison->summary.leaves[leaf])
                         << leaf;
    }

    /* A mere check leaves the inexact leaves for the next one. */
    bool checking = comparison->primary->up_to_date & (1u << comparison->slot);
    comparison->differing = checking ? differing & ~inexact : differing | inexact;
    if (theirs.verdict == LEAVES_UNSURE) {
        end(comparison, RETRY_US);
    } else if (!comparison->differing) {
        finish(comparison);
    } else {
        comparison->stage = QUEUED;
        if (comparison->reconciling)
            TAILQ_INSERT_HEAD(&node->comparisons->queued, comparison, link);
        else
            TAILQ_INSERT_TAIL(&node->comparisons->queued, comparison, link);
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
    const struct primary *primary = comparison->primary;
    struct message_list message = {comparison->tag, comparison->position, comparison->until};
    primary->node->counters.repair_bytes +=
        message_send_list(comparison->contact->peer, primary->partition->index, &message);
    comparison->stage = LISTING;
}

bool anti_entropy_on_listing(struct node *node, const struct delivery *delivery)
{
    struct message_listing message;
    if (!message_decode_listing(delivery->in, &message))
        return false;
    struct comparison *comparison = answered(delivery, message.tag, LISTING);
    if (!comparison)
        return true;
    comparison->listing.size = comparison->listed_rows.size = 0;
    buffer_put(&comparison->listing, message.items.next, message.items.left);
    for (struct reader in = reader_of(comparison->listing.bytes, comparison->listing.size);
         in.left;) {
        struct listing_item item;
        if (!message_decode_listing_item(&in, &item))
            return false;
        struct listed_row row = {context_hash_key(node, item.key.bytes, item.key.size), item.stamp,
                                 item.tombstone, false};
        if (row.key.partition != delivery->partition->index)
            return false;
        buffer_put(&comparison->listed_rows, &row, sizeof row);
    }
    if (message.next <= comparison->position || message.next > comparison->until)
        return false;
    comparison->until = message.next;
    comparison->listed = 0;
    comparison->stage = TO_SCAN;
    return true;
}

static bool transfers(const struct comparison *comparison)
{
    return !(comparison->primary->partition->replica.accepted.owners & (1u << comparison->slot));
}

static void send_copy(struct node *node, struct contact *to, struct row row, uint64_t *counter)
{
    *counter += flow_is_large(node, row.value_size) ? row.value_size : 0;
    flow_offer_row(node, to, &row, BUDGET_COPIED);
    *counter += message_send_copy(to->peer, &row);
}

static void send_copies(struct comparison *comparison, const struct buffer *rows)
{
    const struct primary *primary = comparison->primary;
    struct message_copies copies = {comparison->tag, reader_of(rows->bytes, rows->size)};
    size_t sent =
        message_send_copies(comparison->contact->peer, primary->partition->index, &copies);
    if (transfers(comparison))
        primary->node->counters.transfer_bytes += rows->size;
    else
        primary->node->counters.repair_bytes += sent;
    comparison->copying = true;
}

bool anti_entropy_on_copies_taken(struct node *node, const struct delivery *delivery)
{
    uint64_t tag;
    if (!message_decode_tag(delivery->in, &tag))
        return false;
    struct comparison *comparison = asked_by(delivery, tag);
    if (comparison && comparison->copying) {
        comparison->copying = false;
        reservation_end(node, reserver_of(comparison));
    }
    return true;
}

static void send_large(struct comparison *comparison, const struct row *row)
{
    struct node_metrics *counters = &comparison->primary->node->counters;
    send_copy(comparison->primary->node, comparison->contact, *row,
              transfers(comparison) ? &counters->transfer_bytes : &counters->repair_bytes);
}

static struct store_key first_huge_key(const struct comparison *comparison)
{
    const struct huge_row *huge = BUFFER_ITEMS(&comparison->huge_rows, struct huge_row);
    return context_hash_key(comparison->continuation.node, huge->key, huge->key_size);
}

/* The reservation lasts until the follower has taken the copy. */
static void copy_huge(void *context)
{
    struct comparison *comparison = context;
    struct node *node = comparison->continuation.node;
    if (!comparison->primary) {
        continuation_free(&comparison->continuation);
        return;
    }
    struct store_key key = first_huge_key(comparison);
    struct row row;
    comparison->loading = replica_get(node, &key, &row, NULL) == STORE_ON_DISK;
    if (comparison->loading) {
        store_load(node->store, &key, copy_huge, comparison);
        return;
    }
    if (row.stamp && row.stamp <= comparison->snapshot) {
        send_large(comparison, &row);
        send_copies(comparison, &(struct buffer){0});
    } else {
        reservation_end(node, reserver_of(comparison));
    }
    buffer_consume(&comparison->huge_rows, sizeof(struct huge_row));
}

static void reserve_for_huge(struct flow_waiter *waiter)
{
    struct comparison *comparison = CONTAINER_OF(waiter, struct comparison, waiter);
    struct node *node = comparison->continuation.node;
    struct contact *ends[] = {&node->self, comparison->contact};
    uint32_t size = BUFFER_ITEMS(&comparison->huge_rows, struct huge_row)->value_size;
    if (reservation_make(node, reserver_of(comparison), size, 0, ends, COUNT_OF(ends)))
        copy_huge(comparison);
    else
        flow_wait(node, waiter, reserve_for_huge);
}

/* `own` is NULL, or `theirs` 0, where that side has no row. */
static void repair_key(struct comparison *comparison, const struct store_key *key,
                       const struct row *own, uint64_t theirs, struct buffer *copies)
{
    struct primary *primary = comparison->primary;
    uint64_t stamp =
        own && state_keeps(&primary->partition->replica.accepted, own) ? own->stamp : 0;
    if (stamp == theirs || stamp > comparison->snapshot || theirs > comparison->snapshot)
        return;
    if (comparison->reconciling || theirs > stamp) {
        operation_rewrite(primary, key, comparison->reconciling ? 0 : theirs);
        return;
    }
    primary->node->counters.repaired_rows += !transfers(comparison);
    if (!flow_is_large(primary->node, own->value_size)) {
        row_encode(copies, own);
        return;
    }
    comparison->large_bytes += own->value_size;
    if (flow_is_huge(primary->node, own->value_size)) {
        struct huge_row huge = {.value_size = own->value_size, .key_size = key->size};
        memcpy(huge.key, key->bytes, key->size);
        buffer_put(&comparison->huge_rows, &huge, sizeof huge);
    } else {
        send_large(comparison, own);
    }
}

static uint64_t listed_stamp(const struct comparison *comparison, const struct listed_row *listed)
{
    struct row row = {.stamp = listed->stamp, .marks = listed->tombstone ? ROW_TOMBSTONE : 0};
    return state_keeps(&comparison->primary->partition->replica.accepted, &row) ? row.stamp : 0;
}

/* Both sides are in order of position. */
static void merge(struct comparison *comparison, const struct scanned_row *rows, size_t count,
                  uint64_t next, struct buffer *copies)
{
    struct listed_row *listed = BUFFER_ITEMS(&comparison->listed_rows, struct listed_row);
    size_t listed_count = BUFFER_COUNT(&comparison->listed_rows, struct listed_row);
    size_t first = comparison->listed;
    for (size_t i = 0; i < count; i++) {
        struct store_key key = scanned_key(&rows[i], comparison->primary->partition->index);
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
        repair_key(comparison, &key, &rows[i].row, theirs, copies);
    }
    for (; comparison->listed < listed_count; comparison->listed++) {
        const struct listed_row *row = &listed[comparison->listed];
        if (hash_position(row->key.hash) >= next)
            break;
        if (!row->matched)
            repair_key(comparison, &row->key, NULL, listed_stamp(comparison, row), copies);
    }
}

static bool may_copy(const struct comparison *comparison)
{
    return comparison->reconciling ||
           flow_has_room(comparison->primary->node, comparison->contact, BUDGET_COPIED);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct comparison *comparison = context;
    if (!comparison->primary) {
        continuation_free(&comparison->continuation);
        return;
    }
    /* Another comparison has taken the room meanwhile. */
    if (!may_copy(comparison)) {
        comparison->stage = TO_SCAN;
        return;
    }
    struct buffer copies = {0};
    comparison->large_bytes = 0;
    merge(comparison, rows, count, next, &copies);
    context_refund(comparison->primary->node, count, copies.size + comparison->large_bytes);
    if (copies.size || comparison->large_bytes)
        send_copies(comparison, &copies);
    buffer_free(&copies);
    comparison->position = next;
    comparison->await_stamp = 0; /* set when its rewrites are done */
    comparison->stage = next < comparison->until ? TO_SCAN : TO_LIST;
}

/* Whether all that the last step sent or wrote has arrived, and there is room for more. */
static bool caught_up(struct comparison *comparison)
{
    struct primary *primary = comparison->primary;
    if (primary->rewrites)
        return false;
    if (!comparison->await_stamp)
        comparison->await_stamp = primary->last_stamp;
    return primary->partition->replica.committed >= comparison->await_stamp &&
           !comparison->copying && primary->node->self.room <= ROOM_EVICTING &&
           comparison->contact->room <= (comparison->reconciling ? ROOM_EVICTING : ROOM_AMPLE);
}

static void step(struct node *node, struct comparison *comparison)
{
    if ((comparison->stage != TO_LIST && comparison->stage != TO_SCAN) ||
        comparison->waiter.queue || comparison->loading || !caught_up(comparison))
        return;
    if (comparison->huge_rows.size) {
        reserve_for_huge(&comparison->waiter);
    } else if (comparison->stage == TO_LIST) {
        if (find_run(comparison))
            list(comparison);
        else
            finish(comparison);
    } else if (may_copy(comparison) && !flow_congested(comparison->contact) &&
               admission_reserve(node->admission,
                                 transfers(comparison) ? TASK_TRANSFER : TASK_ANTI_ENTROPY,
                                 node->now.steady_us)) {
        comparison->stage = SCANNING;
        context_scan(node, comparison->primary->partition->index, comparison->position,
                     comparison->until, comparison->reconciling ? 0 : flow_huge_bytes(node),
                     scanned, comparison);
    }
}

/* A comparison that its follower holds up gives its place to one that can go on. */
static bool stalled(const struct comparison *comparison)
{
    /* Reconciling waits only where it would write to an elector that has no room. */
    if (comparison->reconciling)
        return comparison->contact->room == ROOM_FULL &&
               !primary_spared(comparison->primary, &(struct row){0}, QUORUM_MAJORITY);
    return !contact_up(comparison->contact) || contact_unfit(comparison->contact);
}

static void activate(struct node *node)
{
    struct comparison *comparison;
    /* Reconciling heads the queue, and has places of its own: much waits for it. */
    while ((comparison = TAILQ_FIRST(&node->comparisons->queued)) &&
           node->comparisons->active_count <
               ACTIVE_COMPARISONS_MAX * (comparison->reconciling ? 2u : 1u)) {
        TAILQ_REMOVE(&node->comparisons->queued, comparison, link);
        TAILQ_INSERT_TAIL(&node->comparisons->active, comparison, link);
        node->comparisons->active_count++;
        comparison->active = true;
        comparison->stage = TO_LIST;
    }
}

void anti_entropy_run(struct node *node)
{
    struct comparison *comparison = TAILQ_FIRST(&node->comparisons->active), *next;
    if (!comparison) {
        activate(node);
        comparison = TAILQ_FIRST(&node->comparisons->active);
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

bool anti_entropy_on_finish_reply(struct node *node, const struct delivery *delivery)
{
    uint64_t tag;
    bool finished;
    if (!message_decode_finish_reply(delivery->in, &tag, &finished))
        return false;
    struct comparison *comparison = answered(delivery, tag, FINISHING);
    if (!comparison)
        return true;
    if (finished)
        primary_set_up_to_date(comparison->primary, comparison->slot, true);
    end(comparison, finished ? next_check_us(node) : RETRY_US);
    return true;
}

bool anti_entropy_on_read_repair(struct node *node, const struct delivery *delivery)
{
    struct message_key key;
    if (!message_decode_read_repair(delivery->in, &key))
        return false;
    const struct partition *partition = delivery->partition;
    struct primary *primary = primary_of(partition, partition->route.epoch);
    unsigned slot = primary ? primary_slot(primary, delivery->from) : NO_SLOT;
    if (slot == NO_SLOT || primary->unreconciled || (primary->up_to_date & (1u << slot)))
        return true;
    struct row row;
    if (replica_get(node, &delivery->key, &row, NULL) == STORE_FOUND &&
        row.stamp <= partition->replica.committed && !flow_is_huge(node, row.value_size) &&
        !flow_congested(delivery->from) && flow_has_room(node, delivery->from, BUDGET_COPIED)) {
        send_copy(node, delivery->from, row, &node->counters.repair_bytes);
        node->counters.repaired_rows++;
    }
    return true;
}

bool anti_entropy_on_compare_all(struct node *node, const struct delivery *delivery)
{
    (void)delivery;
    for (uint32_t i = 0; i < node->identity.partitions; i++) {
        struct primary *primary = node->partitions[i].primary;
        /* Out of date until shown otherwise, so that `settled` tells when the repair is over. */
        FOR_EACH_BIT (slot, primary && !primary->unreconciled ? primary->remote : 0) {
            anti_entropy_abandon(primary, slot);
            anti_entropy_schedule(primary, slot);
            primary_set_up_to_date(primary, slot, false);
        }
    }
    partitions_review_all(node);
    return true;
}

void anti_entropy_compare_all(struct node *node)
{
    anti_entropy_on_compare_all(node, NULL);
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        message_send_compare_all(contact->peer);
}

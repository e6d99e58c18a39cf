#include "core/replica/positions.h"

#include "core/replica/node_record.h"
#include "core/replica/runs.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

/* To a peer that shares no stream with this node. It goes with the next heartbeat. */
#define ANNOUNCE_EVERY_US (250 * MILLISECOND_US)
#define WARN_EVERY_US (60 * SECOND_US)

void positions_begin_run(struct node *node, uint64_t lost_run)
{
    runs_add(&node->record->runs, lost_run, &node->random);
    node_record_save(node);
    node->record->runs.saved = node->record->relied = store_progress(node->store)->appended;
}

void positions_note_progress(struct node *node)
{
    struct volatile_record *record = node->config->volatile_record;
    const struct store_progress *progress = store_progress(node->store);
    if (progress->synced < node->record->runs.saved)
        return;
    /* In an order that leaves no false alarm wherever the process is killed. */
    record->node = node->identity.self;
    record->run = runs_current(&node->record->runs);
    record->written = progress->written;
    record->synced = progress->synced;
}

static bool greeted_by_all(struct node *node)
{
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(node->ring, &cursor, &member);)
        if (member.id != node->identity.self && !contacts_find(node, member.id)->runs.greeted)
            return false;
    return ring_member_count(node->ring) > 1;
}

void positions_review(struct node *node)
{
    struct runs *runs = &node->record->runs;
    if (runs->met_all || !greeted_by_all(node))
        return;
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        if (replica_rolled_back(&node->partitions[i]))
            return;
    runs->met_all = true;
    runs->told_since_save |= runs->alone_born != 0;
    runs->wrote_alone = false;
    runs->alone_born = 0;
}

void positions_save(struct node *node)
{
    if (node->record->runs.told_since_save && !node->draining)
        node_record_save(node);
    node->record->runs.told_since_save = false;
}

void positions_greet(struct contact *contact)
{
    message_send_position(contact->peer, MESSAGE_REMEMBERED,
                          &(struct message_position){contact->runs.run, contact->runs.position});
    contact->runs.announced = 0;
    contact->runs.greeted = false;
}

bool positions_greeted(struct node *node, struct contact *from,
                       const struct message_position *remembered)
{
    from->runs.greeted = true;
    return !node->store || runs_reached(&node->record->runs, remembered->run, remembered->synced);
}

void positions_announce(struct node *node, struct contact *to)
{
    /*
     * What the contact remembers may prove a rollback. Nothing replaces it until the run is stored.
     */
    uint64_t position = MIN(store_progress(node->store)->synced, node->record->relied);
    bool replicates = to->to.barrier || to->from.acked_written || to->from.unwritten.count;
    if (!to->runs.greeted || position < node->record->runs.saved ||
        position <= to->runs.announced ||
        (to->runs.announced >= node->record->runs.saved && !replicates &&
         node->now.steady_us < to->runs.announce_at_us))
        return;
    message_send_position(to->peer, MESSAGE_POSITION,
                          &(struct message_position){runs_current(&node->record->runs), position});
    to->runs.announced = position;
    to->runs.announce_at_us = node->now.steady_us + ANNOUNCE_EVERY_US;
}

bool positions_on_position(struct node *node, const struct delivery *delivery)
{
    struct message_position position;
    if (!message_decode_position(delivery->in, &position))
        return false;
    struct contact_runs *theirs = &delivery->from->runs;
    bool began = position.run != theirs->run;
    theirs->run = position.run;
    theirs->position = position.synced;
    node->record->runs.told_since_save = true;
    if (began && node->store)
        positions_save(node);
    return true;
}

void positions_note_lone_write(struct node *node)
{
    struct runs *runs = &node->record->runs;
    if (runs->wrote_alone || runs->met_all)
        return;
    runs->wrote_alone = true;
    runs->alone_born = node->now_born;
    node_record_put(node);
}

void positions_note_divergence(struct node *node, const struct contact *from)
{
    struct runs *runs = &node->record->runs;
    if (node->now.steady_us < runs->diverged_until_us)
        return;
    runs->diverged_until_us = node->now.steady_us + WARN_EVERY_US;
    ring_log(node->ring, LOG_LEVEL_WARNING,
             "two histories: node %016" PRIx64 " runs alone on an old copy of its data; "
             "nothing is taken from it",
             from->id);
}

#include "core/replica/hint_watch.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/protocol/repair_messages.h"
#include "core/replica/hints.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

/* Longer than ringctl goes on with an import that makes no progress. */
#define IMPORTER_AWAY_US (60 * SECOND_US)

struct hint_watch {
    uint64_t clear_until_us; /* by the other members' leases */
    uint64_t loss_born;      /* when a member last may have lost hints */
    unsigned removed;        /* members, at the last tick */
};

void hint_watch_open(struct node *node)
{
    node->hint_watch = must_calloc(1, sizeof *node->hint_watch);
}

void hint_watch_close(struct node *node)
{
    free(node->hint_watch);
    node->hint_watch = NULL;
}

void hint_watch_note_loss(struct node *node)
{
    node->hint_watch->loss_born = node->now_born;
    node->hint_watch->clear_until_us = 0;
}

/* Whether every acknowledged hint that the member has taken since its report is elsewhere too. */
static bool has_no_only_copy(const struct node *node, const struct member_report *member)
{
    const struct ring_report *report = &member->report;
    return !node->single_hints && !report->hints && !report->importing &&
           report->hint_floor > node->hint_watch->loss_born;
}

/* The end of the first of the others' leases, or of the second if the first can be done without. */
static uint64_t clear_until_us(const struct node *node)
{
    uint64_t first_us = UINT64_MAX, second_us = UINT64_MAX;
    bool spares_first = false;
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(node->ring, &cursor, &member);) {
        if (member.id == node->identity.self)
            continue;
        uint64_t until_us =
            member.as_of_us && !member.report.expects_hints ? member.as_of_us + HINT_LEASE_US : 0;
        second_us = MIN(second_us, MAX(first_us, until_us));
        if (until_us < first_us) {
            first_us = until_us;
            spares_first = has_no_only_copy(node, &member);
        }
    }
    return spares_first ? second_us : first_us;
}

void hint_watch_tick(struct node *node)
{
    unsigned removed = ring_removed_count(node->ring);
    if (removed != node->hint_watch->removed)
        hint_watch_note_loss(node);
    node->hint_watch->removed = removed;
    node->hint_watch->clear_until_us = clear_until_us(node);
}

bool hint_watch_clear(const struct node *node)
{
    return !hints_expected(node) && node->now.steady_us < node->hint_watch->clear_until_us;
}

static bool is_away(const struct node *node, const struct contact *contact, bool importing)
{
    return !contact_up(contact) && node->now.steady_us - MAX(contact->up_us, node->started_us) >=
                                       (importing ? IMPORTER_AWAY_US : node->config->hint_age_us);
}

enum hints_left hint_watch_left(struct node *node, uint32_t partition, uint64_t born)
{
    unsigned away = 0;
    bool only_copies = false;
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(node->ring, &cursor, &member);) {
        if (member.report.hint_floor > born)
            continue;
        const struct contact *contact = contacts_find(node, member.id);
        if (contact->hinted.floor > born && !isset(contact->hinted.partitions.bytes, partition))
            continue;
        if (!is_away(node, contact, member.report.importing))
            return HINTS_LEFT_COMING;
        only_copies |= ++away > 1 || !has_no_only_copy(node, &member);
    }
    return only_copies ? HINTS_LEFT_AWAY : HINTS_LEFT_NOWHERE;
}

bool hint_watch_on_hinted(struct node *node, const struct delivery *delivery)
{
    struct contact_hinted *hinted = &delivery->from->hinted;
    struct message_hinted message;
    if (!message_decode_hinted(delivery->in, node->identity.partitions, &message))
        return false;
    hinted->floor = message.floor;
    hinted->partitions.size = 0;
    buffer_put(&hinted->partitions, message.partitions, hinted_bytes(node->identity.partitions));
    return true;
}

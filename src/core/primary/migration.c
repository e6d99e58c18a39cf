#include "core/primary/migration.h"

#include "ring/ring.h"

#define PERIOD_US (60 * SECOND_US / CARRIED_PERIODS)

bool migration_running(const struct node *node)
{
    bool running = node->config->migrating;
    struct member_report member;
    for (size_t cursor = 0; !running && ring_next_report(node->ring, &cursor, &member);)
        running = member.report.migrating;
    return running;
}

/* No member has a hint that was born before this. It is 0 while some member's report is unknown. */
static uint64_t hint_floor(const struct node *node)
{
    uint64_t floor = node->now_born;
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(node->ring, &cursor, &member);)
        floor = MIN(floor, member.report.hint_floor);
    return floor;
}

/* Recovery writes tombstones that only overwrite orphans. They alone are born below this. */
static uint64_t lowest_birth(const struct primary *primary)
{
    return MAX(primary->partition->replica.accepted.born_floor, 1);
}

bool migration_undecided(const struct primary *primary, const struct row *row)
{
    return !primary->partition->replica.accepted.sealed &&
           (!row->stamp || (row->marks & ROW_TOMBSTONE && row->born < lowest_birth(primary)));
}

void migration_seal(const struct primary *primary, struct state_record *state)
{
    if (state->born_floor > primary->partition->replica.accepted.born_floor &&
        primary_established(primary) && migration_running(primary->node))
        state->sealed = true;
}

bool migration_seal_expired(const struct primary *primary)
{
    return primary->partition->replica.accepted.sealed && !migration_running(primary->node) &&
           hint_floor(primary->node);
}

uint64_t migration_birth(const struct primary *primary)
{
    return MAX(hint_floor(primary->node), lowest_birth(primary) + 1) - 1;
}

void migration_count(struct node *node)
{
    uint64_t period = node->now.steady_us / PERIOD_US;
    struct carried_period *slot = &node->carried[period % CARRIED_PERIODS];
    if (slot->period != period)
        *slot = (struct carried_period){.period = period};
    slot->count++;
}

uint32_t migration_recent(const struct node *node)
{
    uint32_t count = 0;
    for (size_t i = 0; i < CARRIED_PERIODS; i++)
        if (node->now.steady_us / PERIOD_US - node->carried[i].period < CARRIED_PERIODS)
            count += node->carried[i].count;
    return count;
}

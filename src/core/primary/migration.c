#include "core/primary/migration.h"

#include "ring/ring.h"

#define PERIOD_US (60 * SECOND_US / CARRIED_PERIODS)

void migration_tick(struct node *node)
{
    node->migration.reported = false;
    node->migration.hint_floor = node->now_born;
    struct member_report member;
    for (size_t cursor = 0; ring_next_report(node->ring, &cursor, &member);) {
        node->migration.reported |= member.report.migrating;
        node->migration.hint_floor = MIN(node->migration.hint_floor, member.report.hint_floor);
    }
}

bool migration_running(const struct node *node)
{
    return node->config->migrating || node->migration.reported;
}

/* Recovery writes tombstones that only overwrite orphans. They alone are born below this. */
static uint64_t lowest_birth(const struct primary *primary, const struct store_key *key)
{
    uint64_t floor = state_born_floor(&primary->partition->replica.accepted, key->bytes, key->size);
    return MAX(floor, 1);
}

bool migration_undecided(const struct primary *primary, const struct store_key *key,
                         const struct row *row)
{
    return !primary->partition->replica.accepted.sealed &&
           (!row->stamp || (row->marks & ROW_TOMBSTONE && row->born < lowest_birth(primary, key)));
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
           primary->node->migration.hint_floor;
}

uint64_t migration_birth(const struct primary *primary, const struct store_key *key)
{
    uint64_t lowest = lowest_birth(primary, key);
    return MAX(primary->node->migration.hint_floor, lowest + 1) - 1;
}

void migration_count(struct node *node)
{
    uint64_t period = node->now.steady_us / PERIOD_US;
    struct carried_period *slot = &node->migration.carried[period % CARRIED_PERIODS];
    if (slot->period != period)
        *slot = (struct carried_period){.period = period};
    slot->count++;
}

uint32_t migration_recent(const struct node *node)
{
    uint32_t count = 0;
    for (size_t i = 0; i < CARRIED_PERIODS; i++)
        if (node->now.steady_us / PERIOD_US - node->migration.carried[i].period < CARRIED_PERIODS)
            count += node->migration.carried[i].count;
    return count;
}

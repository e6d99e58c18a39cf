/*
 * Ring time is the median of the members' wall clocks. The others' are kept as offsets from this
 * node's steady clock, so they run on while a member is unreachable. The median is then this node's
 * own wall clock held between two of theirs, and a jump of its own shows no sooner than it counts.
 */
#include <stdlib.h>

#include "base/check.h"
#include "ring/internal.h"

#define SAMPLE_LIFE_US (600 * SECOND_US)

static int64_t clamp(int64_t value, int64_t floor, int64_t ceiling)
{
    return value < floor ? floor : value > ceiling ? ceiling : value;
}

static int64_t own_offset(struct instant now)
{
    return (int64_t)now.wall_us - (int64_t)now.steady_us;
}

uint64_t ring_time_us(const struct ring *ring, struct instant now)
{
    int64_t floor = atomic_load_explicit(&ring->clock_floor_us, memory_order_relaxed);
    int64_t ceiling = atomic_load_explicit(&ring->clock_ceiling_us, memory_order_relaxed);
    int64_t time_us = (int64_t)now.steady_us + clamp(own_offset(now), floor, ceiling);
    return time_us > 0 ? (uint64_t)time_us : 0;
}

/* An estimate moves only as far as a sample proves it wrong, so slow answers add no jitter. */
void clock_sample(struct ring *ring, struct link *link, uint64_t wall_us)
{
    int64_t estimate = link->clock.taken_us ? link->clock.offset_us : own_offset(ring->now);
    link->clock.offset_us = clamp(estimate, (int64_t)wall_us - (int64_t)ring->now.steady_us,
                                  (int64_t)wall_us - (int64_t)link->ping_steady_us);
    link->clock.taken_us = ring->awake_us;
}

static bool sample_valid(const struct ring *ring, const struct clock_sample *sample)
{
    return sample->taken_us && ring->awake_us - sample->taken_us < SAMPLE_LIFE_US;
}

void clock_adopt(struct ring *ring, const struct link *link)
{
    const struct member *member = roster_find(&ring->roster, link->peer.id);
    if (!member_present(member))
        return;
    struct clock_sample *sample = &member->contact->clock;
    ring->clock_stale |= !sample_valid(ring, sample) || sample->offset_us != link->clock.offset_us;
    *sample = link->clock;
}

bool clock_offset(const struct ring *ring, const struct member *member, int64_t *offset_us)
{
    bool self = member->id == ring->shape.self;
    if (!self && !(member_present(member) && sample_valid(ring, &member->contact->clock)))
        return false;
    *offset_us = (self ? own_offset(ring->now) : member->contact->clock.offset_us) +
                 (int64_t)ring->now.steady_us - (int64_t)ring_time_us(ring, ring->now);
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

static void warn_of_skew(struct ring *ring)
{
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        int64_t offset_us;
        if (clock_offset(ring, member, &offset_us) &&
            (uint64_t)llabs(offset_us) > RING_SKEW_WARNING_US)
            ring_log_news(ring, LOG_LEVEL_WARNING,
                          "the clock of node " RING_ID_FORMAT " at %s is %.0f s %s ring time",
                          member->id, member->card.address, (double)llabs(offset_us) / SECOND_US,
                          offset_us > 0 ? "ahead of" : "behind");
    }
}

void clock_update(struct ring *ring)
{
    ring->clock_stale = false;
    ring->clock_updated_us = ring->awake_us;
    if (!ring->joined)
        return;
    int64_t *others = must_calloc(ring->roster.member_count, sizeof *others);
    size_t count = 0;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (member_present(member) && sample_valid(ring, &member->contact->clock))
            others[count++] = member->contact->clock.offset_us;
    }
    qsort(others, count, sizeof *others, compare_offsets);
    int64_t floor = count > 1 ? others[count / 2 - 1] : INT64_MIN;
    int64_t ceiling = count ? others[count / 2] : INT64_MAX;
    if (count && ring->config->router)
        floor = ceiling = others[(count - 1) / 2];
    atomic_store_explicit(&ring->clock_floor_us, floor, memory_order_relaxed);
    atomic_store_explicit(&ring->clock_ceiling_us, ceiling, memory_order_relaxed);
    free(others);
    warn_of_skew(ring);
}

/*
 * Keeps the clocks of ring_time.h in step with the other nodes'.
 *
 * A node whose steady clock has started anew can only guess at ring time: its last mark, and the
 * downtime by its wall clock. It drops the guess for the time of any settled node. Where all guess,
 * the least wins, so that one wrong clock can delay expiry and never hasten it, and a majority
 * settles on that. Settled nodes go by their median, since steady clocks differ in rate.
 *
 *   readings  wall_us:8 time_us:8 floor_us:8 birth_us:8 settled:1
 *   mark      boot_id:8 steady_us:8 readings
 */
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "model/row.h"
#include "ring/internal.h"

/* A member's wall clock is taken to run on for this long while it is unreachable. */
#define SAMPLE_LIFE_US (600 * SECOND_US)
/* Less of a difference is noise, and following it would make the ring's clocks creep. */
#define TOLERANCE_US ((int64_t)MILLISECOND_US)
/* A majority that guesses waits this long to hear of a member that has kept running. */
#define SETTLE_AFTER_US (2 * SECOND_US)
/* Ring time keeps what wrong clocks add to it, and has to fit a row's 32 bits of seconds. */
#define DOWNTIME_MAX_US (366 * 86400 * SECOND_US)
#define FIRST_TIME_MIN_US (86400 * SECOND_US)
#define FIRST_TIME_MAX_US (3800000000 * SECOND_US)
#define BIRTH_MAX_US ((BORN_ERA - 1) * BORN_TICK_US)
#define MARK_TOLERANCE_US (100 * (int64_t)MILLISECOND_US)

struct clock_readings {
    uint64_t wall_us, time_us, floor_us, birth_us;
    bool settled;
};

static int64_t clamp(int64_t value, int64_t floor, int64_t ceiling)
{
    return value < floor ? floor : value > ceiling ? ceiling : value;
}

static int64_t offset_of(uint64_t reading_us, uint64_t steady_us)
{
    return (int64_t)reading_us - (int64_t)steady_us;
}

static uint64_t reading_of(int64_t offset_us, struct instant now)
{
    return (uint64_t)MAX((int64_t)now.steady_us + offset_us, 0);
}

static int64_t own_wall(struct instant now)
{
    return offset_of(now.wall_us, now.steady_us);
}

static int64_t unix_offset(const struct clock *clock, struct instant now)
{
    return clamp(own_wall(now), clock->wall_floor_us, clock->wall_ceiling_us);
}

/* What a guess adds to births is kept only once it may have been used: see `update`. */
static int64_t birth_offset(const struct clock *clock)
{
    return MAX(clock->birth_us, clock->time_us + clock->birth_lead_us);
}

uint64_t ring_time_us(const struct ring *ring, struct instant now)
{
    return reading_of(ring->clock.time_us, now);
}

uint64_t ring_unix_time_us(const struct ring *ring, struct instant now)
{
    return reading_of(unix_offset(&ring->clock, now), now);
}

int64_t ring_time_lead_s(const struct ring *ring)
{
    int64_t lead_us = ring->clock.time_us - unix_offset(&ring->clock, ring->now);
    int64_t half_us = SECOND_US / 2;
    return (lead_us + (lead_us < 0 ? -half_us : half_us)) / (int64_t)SECOND_US;
}

uint64_t ring_birth(const struct ring *ring, struct instant now)
{
    return BORN_ERA + MIN(reading_of(birth_offset(&ring->clock), now), BIRTH_MAX_US) / BORN_TICK_US;
}

void ring_birth_seen(struct ring *ring, uint64_t born)
{
    if (born >= BORN_ERA)
        ring->clock.birth_us = MAX(
            ring->clock.birth_us, offset_of((born - BORN_ERA) * BORN_TICK_US, ring->now.steady_us));
}

static int64_t first_offset(uint64_t unix_us, struct instant now)
{
    return offset_of(MIN(MAX(unix_us, FIRST_TIME_MIN_US), FIRST_TIME_MAX_US), now.steady_us);
}

void clock_open(struct ring *ring)
{
    struct instant now = ring->now;
    ring->clock = (struct clock){.time_us = first_offset(now.wall_us, now),
                                 .floor_us = offset_of(0, now.steady_us),
                                 .birth_us = offset_of(0, now.steady_us),
                                 .wall_floor_us = INT64_MIN,
                                 .wall_ceiling_us = INT64_MAX};
}

/* ---- Readings ---- */

static void put_readings(const struct ring *ring, int64_t birth_us, struct buffer *out)
{
    buffer_put_u64(out, ring->now.wall_us);
    buffer_put_u64(out, reading_of(ring->clock.time_us, ring->now));
    buffer_put_u64(out, reading_of(ring->clock.floor_us, ring->now));
    buffer_put_u64(out, MIN(reading_of(birth_us, ring->now), BIRTH_MAX_US));
    buffer_put_u8(out, ring->clock.settled);
}

static bool take_readings(struct reader *in, struct clock_readings *readings)
{
    readings->wall_us = reader_u64(in);
    readings->time_us = reader_u64(in);
    readings->floor_us = reader_u64(in);
    readings->birth_us = reader_u64(in);
    readings->settled = reader_u8(in);
    if ((readings->wall_us | readings->time_us | readings->floor_us | readings->birth_us) >> 60)
        in->failed = true;
    return !in->failed;
}

void clock_put(const struct ring *ring, struct buffer *out)
{
    put_readings(ring, ring->clock.birth_us, out);
}

/* An estimate moves only as far as a sample proves it wrong, so slow answers add no jitter. */
bool clock_sample(struct ring *ring, struct link *link, struct reader *in)
{
    struct clock_readings seen;
    if (!take_readings(in, &seen))
        return false;
    struct clock_sample *sample = &link->clock;
    uint64_t asked_us = link->ping_steady_us, now_us = ring->now.steady_us;
    struct span time = {offset_of(seen.time_us, now_us) - TOLERANCE_US,
                        offset_of(seen.time_us, asked_us) + TOLERANCE_US};
    int64_t birth_us = offset_of(seen.birth_us, now_us) - TOLERANCE_US;
    bool second = sample->taken_us && sample->settled && seen.settled;
    struct span earlier = second ? sample->last_time : time;
    *sample = (struct clock_sample){
        .taken_us = ring->awake_us,
        .wall_us = clamp(sample->taken_us ? sample->wall_us : own_wall(ring->now),
                         offset_of(seen.wall_us, now_us), offset_of(seen.wall_us, asked_us)),
        .time = {MIN(time.low_us, earlier.low_us), MAX(time.high_us, earlier.high_us)},
        .birth_us = second ? MIN(birth_us, sample->last_birth_us) : birth_us,
        .last_time = time,
        .last_birth_us = birth_us,
        .floor_us = offset_of(seen.floor_us, now_us),
        .settled = seen.settled,
    };
    return true;
}

static bool sample_valid(const struct ring *ring, const struct clock_sample *sample)
{
    return sample->taken_us && ring->awake_us - sample->taken_us < SAMPLE_LIFE_US;
}

void clock_adopt(struct ring *ring, const struct link *link)
{
    struct clock *clock = &ring->clock;
    const struct clock_sample *fresh = &link->clock;
    clock->birth_us = MAX(clock->birth_us, fresh->birth_us);
    const struct member *member = roster_find(&ring->roster, link->peer.id);
    if (!member_present(member))
        return;
    struct clock_sample *sample = &member->contact->clock;
    clock->stale |= !clock->settled || !sample_valid(ring, sample) ||
                    sample->wall_us != fresh->wall_us || clock->time_us < fresh->time.low_us ||
                    clock->time_us > fresh->time.high_us;
    *sample = *fresh;
}

/* ---- Unix time ---- */

bool clock_offset(const struct ring *ring, const struct member *member, int64_t *offset_us)
{
    bool self = member->id == ring->shape.self;
    if (!self && !(member_present(member) && sample_valid(ring, &member->contact->clock)))
        return false;
    *offset_us = (self ? own_wall(ring->now) : member->contact->clock.wall_us) -
                 unix_offset(&ring->clock, ring->now);
    return true;
}

static int compare_offsets(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

/* Sorts them. Of two in the middle it is the earlier, by which nothing expires too soon. */
static int64_t median(int64_t *offsets, size_t count)
{
    qsort(offsets, count, sizeof *offsets, compare_offsets);
    return offsets[(count - 1) / 2];
}

/* Holding the own clock between two others shows a step of it no sooner than it counts. */
static void update_unix_time(struct ring *ring)
{
    struct clock *clock = &ring->clock;
    int64_t *others = must_calloc(ring->roster.member_count, sizeof *others);
    size_t count = 0;
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        if (member_present(member) && sample_valid(ring, &member->contact->clock))
            others[count++] = member->contact->clock.wall_us;
    }
    if (count && ring->config->router) {
        clock->wall_floor_us = clock->wall_ceiling_us = median(others, count);
    } else {
        qsort(others, count, sizeof *others, compare_offsets);
        clock->wall_floor_us = count > 1 ? others[count / 2 - 1] : INT64_MIN;
        clock->wall_ceiling_us = count ? others[count / 2] : INT64_MAX;
    }
    free(others);
}

static void warn_of_skew(struct ring *ring)
{
    for (size_t i = 0; i < ring->roster.member_count; i++) {
        const struct member *member = ring->roster.members[i];
        int64_t offset_us;
        if (clock_offset(ring, member, &offset_us) &&
            (uint64_t)llabs(offset_us) > RING_SKEW_WARNING_US)
            ring_log_news(ring, LOG_LEVEL_WARNING,
                          "the clock of node " RING_ID_FORMAT " at %s is %.0f s %s the median",
                          member->id, member->card.address, (double)llabs(offset_us) / SECOND_US,
                          offset_us > 0 ? "ahead of" : "behind");
    }
}

/* ---- Ring time ---- */

/* An unreachable member has no say: its sample runs at this node's rate, and would side with it. */
static const struct clock_sample *witness(const struct ring *ring, size_t index)
{
    const struct link *link = ring->chosen[index];
    return link->peer.up && !link->hello.router ? &link->clock : NULL;
}

/* False if no settled member is up. */
static bool follow_settled(struct ring *ring)
{
    struct clock *clock = &ring->clock;
    size_t room = ring->chosen_count + 1, count = 0;
    int64_t *lows = must_calloc(2 * room, sizeof *lows), *highs = lows + room;
    for (size_t i = 0; i < ring->chosen_count; i++) {
        const struct clock_sample *sample = witness(ring, i);
        if (sample && sample->settled) {
            lows[count] = sample->time.low_us;
            highs[count++] = sample->time.high_us;
        }
    }
    bool found = count;
    if (found) {
        lows[count] = highs[count] = clock->time_us;
        count += clock->settled && !ring->config->router;
        clock->time_us = clamp(clock->time_us, median(lows, count), median(highs, count));
    }
    free(lows);
    return found;
}

/* True once enough members have had their say. */
static bool follow_guesses(struct ring *ring)
{
    struct clock *clock = &ring->clock;
    bool router = ring->config->router;
    unsigned heard = !router;
    for (size_t i = 0; i < ring->chosen_count; i++) {
        const struct clock_sample *sample = witness(ring, i);
        if (!sample)
            continue;
        clock->time_us = heard++ ? MIN(clock->time_us, sample->time.high_us) : sample->time.high_us;
        clock->floor_us = MAX(clock->floor_us, sample->floor_us);
    }
    /* With no mark anywhere, any stored expiry times are Unix times, as in data format 1. */
    if (reading_of(clock->floor_us, ring->now) < FIRST_TIME_MIN_US)
        clock->time_us =
            first_offset(reading_of(unix_offset(clock, ring->now), ring->now), ring->now);
    clock->time_us = MAX(clock->time_us, clock->floor_us);
    unsigned members = ring_member_count(ring);
    return !router &&
           (heard >= members || (heard * 2 > members && ring->awake_us >= SETTLE_AFTER_US));
}

static void update(struct ring *ring)
{
    struct clock *clock = &ring->clock;
    clock->stale = false;
    clock->updated_us = ring->awake_us;
    if (!ring->joined)
        return;
    update_unix_time(ring);
    clock->settled = follow_settled(ring) || clock->settled || follow_guesses(ring);
    if (clock->settled)
        clock->floor_us = clock->time_us;
    /* Otherwise it can lead no partition, and writes nothing but hints. */
    if (clock->settled || ring_members_up(ring) > 1 || ring->shape.replicas == 1)
        clock->birth_us = birth_offset(clock);
    warn_of_skew(ring);
}

void clock_review(struct ring *ring)
{
    if (ring->clock.stale && (ring_is_small(ring) || !ring->clock.settled))
        update(ring);
}

void clock_tick(struct ring *ring)
{
    const struct clock *clock = &ring->clock;
    if (ring->awake_us - clock->updated_us >= (clock->stale ? 100 : 1000) * MILLISECOND_US)
        update(ring);
}

/* ---- Restarts ---- */

void ring_time_mark(struct ring *ring, uint64_t boot_id, struct buffer *out)
{
    struct clock *clock = &ring->clock;
    clock->marked.time_us = clock->time_us;
    clock->marked.birth_us = birth_offset(clock);
    clock->marked.wall_us = own_wall(ring->now);
    clock->marked.settled = clock->settled;
    buffer_put_u64(out, boot_id);
    buffer_put_u64(out, ring->now.steady_us);
    put_readings(ring, clock->marked.birth_us, out);
}

bool ring_time_mark_outdated(const struct ring *ring)
{
    const struct clock *clock = &ring->clock;
    return clock->marked.settled != clock->settled ||
           llabs(clock->marked.time_us - clock->time_us) > MARK_TOLERANCE_US ||
           llabs(clock->marked.birth_us - birth_offset(clock)) > MARK_TOLERANCE_US ||
           llabs(clock->marked.wall_us - own_wall(ring->now)) > MARK_TOLERANCE_US;
}

void ring_time_resume(struct ring *ring, uint64_t boot_id, struct reader *in)
{
    struct instant now = ring->now;
    bool same_boot = reader_u64(in) == boot_id;
    uint64_t steady_us = reader_u64(in);
    struct clock_readings mark;
    if (!take_readings(in, &mark))
        return;
    bool ran_on = same_boot && steady_us <= now.steady_us;
    uint64_t downtime_us = 0;
    if (!ran_on) {
        steady_us = now.steady_us;
        if (now.wall_us > mark.wall_us)
            downtime_us = MIN(now.wall_us - mark.wall_us, DOWNTIME_MAX_US);
        else /* nothing then stands for the rows that were born after the mark */
            mark.birth_us += RING_TIME_MARK_INTERVAL_US;
    }
    struct clock *clock = &ring->clock;
    clock->time_us = offset_of(mark.time_us + downtime_us, steady_us);
    clock->floor_us = offset_of(mark.floor_us, steady_us);
    clock->birth_us = offset_of(mark.birth_us, steady_us);
    clock->birth_lead_us = offset_of(mark.birth_us, mark.time_us);
    clock->settled = ran_on && mark.settled;
    update(ring);
}

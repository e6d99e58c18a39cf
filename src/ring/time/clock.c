#include "ring/time/clock.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "model/row.h"
#include "ring/api/time.h"

/* A member's wall clock is taken to run on for this long while it is unreachable. */
#define SAMPLE_LIFE_US (600 * SECOND_US)
/* Less of a difference is noise, and following it would make the ring's clocks creep. */
#define TOLERANCE_US ((int64_t)MILLISECOND_US)
/* A majority that guesses waits this long to hear of a member that has kept running. */
#define ADOPT_GUESS_AFTER_US (2 * SECOND_US)
/* Ring time keeps what wrong clocks add to it, and has to fit a row's 32 bits of seconds. */
#define DOWNTIME_MAX_US (366 * 86400 * SECOND_US)
#define FIRST_TIME_MIN_US (86400 * SECOND_US)
#define FIRST_TIME_MAX_US (3800000000 * SECOND_US)
#define BIRTH_MAX_US ((BORN_ERA - 1) * BORN_TICK_US)
#define RECORD_TOLERANCE_US (100 * (int64_t)MILLISECOND_US)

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

static int64_t unix_offset(const struct ring_clock *clock, struct instant now)
{
    return clamp(own_wall(now), clock->wall_floor_us, clock->wall_ceiling_us);
}

/* What a guess adds to births is kept only once it may have been used: see `update`. */
static int64_t birth_offset(const struct ring_clock *clock)
{
    return MAX(clock->birth_us, clock->time_us + clock->birth_lead_us);
}

uint64_t clock_time_us(const struct ring_clock *clock, struct instant now)
{
    return reading_of(clock->time_us, now);
}

uint64_t clock_unix_time_us(const struct ring_clock *clock, struct instant now)
{
    return reading_of(unix_offset(clock, now), now);
}

int64_t clock_lead_s(const struct ring_clock *clock)
{
    int64_t lead_us = clock->time_us - unix_offset(clock, clock->local->now);
    int64_t half_us = SECOND_US / 2;
    return (lead_us + (lead_us < 0 ? -half_us : half_us)) / (int64_t)SECOND_US;
}

uint64_t clock_birth(const struct ring_clock *clock, struct instant now)
{
    return BORN_ERA + MIN(reading_of(birth_offset(clock), now), BIRTH_MAX_US) / BORN_TICK_US;
}

void clock_birth_seen(struct ring_clock *clock, uint64_t born)
{
    if (born >= BORN_ERA)
        clock->birth_us = MAX(clock->birth_us, offset_of((born - BORN_ERA) * BORN_TICK_US,
                                                         clock->local->now.steady_us));
}

static int64_t first_offset(uint64_t unix_us, struct instant now)
{
    return offset_of(MIN(MAX(unix_us, FIRST_TIME_MIN_US), FIRST_TIME_MAX_US), now.steady_us);
}

void clock_open(struct ring_clock *clock, struct ring_local *local)
{
    struct instant now = local->now;
    *clock = (struct ring_clock){.local = local,
                                 .time_us = first_offset(now.wall_us, now),
                                 .floor_us = offset_of(0, now.steady_us),
                                 .birth_us = offset_of(0, now.steady_us),
                                 .wall_floor_us = INT64_MIN,
                                 .wall_ceiling_us = INT64_MAX};
}

/* ---- Readings ---- */

static struct clock_readings readings_of(const struct ring_clock *clock, int64_t birth_us)
{
    struct instant now = clock->local->now;
    return (struct clock_readings){.wall_us = now.wall_us,
                                   .time_us = reading_of(clock->time_us, now),
                                   .floor_us = reading_of(clock->floor_us, now),
                                   .birth_us = MIN(reading_of(birth_us, now), BIRTH_MAX_US),
                                   .synchronized = clock->synchronized};
}

struct clock_readings clock_read(const struct ring_clock *clock)
{
    return readings_of(clock, clock->birth_us);
}

/* An estimate moves only as far as a sample proves it wrong, so slow answers add no jitter. */
void clock_sample(const struct ring_clock *clock, struct clock_sample *sample,
                  const struct clock_readings *seen, uint64_t asked_us)
{
    const struct ring_local *local = clock->local;
    uint64_t now_us = local->now.steady_us;
    struct clock_span time = {offset_of(seen->time_us, now_us) - TOLERANCE_US,
                              offset_of(seen->time_us, asked_us) + TOLERANCE_US};
    int64_t birth_us = offset_of(seen->birth_us, now_us) - TOLERANCE_US;
    bool second = sample->taken_us && sample->synchronized && seen->synchronized;
    struct clock_span earlier = second ? sample->last_time : time;
    *sample = (struct clock_sample){
        .taken_us = local->awake_us,
        .wall_us = clamp(sample->taken_us ? sample->wall_us : own_wall(local->now),
                         offset_of(seen->wall_us, now_us), offset_of(seen->wall_us, asked_us)),
        .time = {MIN(time.low_us, earlier.low_us), MAX(time.high_us, earlier.high_us)},
        .birth_us = second ? MIN(birth_us, sample->last_birth_us) : birth_us,
        .last_time = time,
        .last_birth_us = birth_us,
        .floor_us = offset_of(seen->floor_us, now_us),
        .synchronized = seen->synchronized,
    };
}

static bool sample_valid(const struct ring_clock *clock, const struct clock_sample *sample)
{
    return sample->taken_us && clock->local->awake_us - sample->taken_us < SAMPLE_LIFE_US;
}

void clock_add_source(struct ring_clock *clock, struct clock_source *source,
                      const struct peer *peer)
{
    source->peer = peer;
    LIST_INSERT_HEAD(&clock->sources, source, in_clock);
    clock->source_count++;
}

void clock_remove_source(struct ring_clock *clock, struct clock_source *source)
{
    if (!source->peer)
        return;
    source->peer = NULL;
    LIST_REMOVE(source, in_clock);
    clock->source_count--;
}

void clock_adopt(struct ring_clock *clock, uint64_t id, const struct clock_sample *fresh)
{
    clock->birth_us = MAX(clock->birth_us, fresh->birth_us);
    const struct member *member = view_find(&clock->local->view, id);
    if (!member_present(member))
        return;
    struct clock_sample *sample = member->clock;
    clock->stale |= !clock->synchronized || !sample_valid(clock, sample) ||
                    sample->wall_us != fresh->wall_us || clock->time_us < fresh->time.low_us ||
                    clock->time_us > fresh->time.high_us;
    *sample = *fresh;
}

/* ---- Unix time ---- */

bool clock_offset(const struct ring_clock *clock, const struct member *member, int64_t *offset_us)
{
    const struct ring_local *local = clock->local;
    bool self = member->id == local->identity.self;
    if (!self && !(member_present(member) && sample_valid(clock, member->clock)))
        return false;
    *offset_us =
        (self ? own_wall(local->now) : member->clock->wall_us) - unix_offset(clock, local->now);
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

/* The median is the own clock held between two others, which stays true when that steps. */
static void update_unix_time(struct ring_clock *clock)
{
    const struct ring_local *local = clock->local;
    int64_t *others = must_calloc(local->view.member_count, sizeof *others);
    size_t count = 0;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        if (member_present(member) && sample_valid(clock, member->clock))
            others[count++] = member->clock->wall_us;
    }
    if (count && local->config->router) {
        clock->wall_floor_us = clock->wall_ceiling_us = median(others, count);
    } else {
        qsort(others, count, sizeof *others, compare_offsets);
        clock->wall_floor_us = count > 1 ? others[count / 2 - 1] : INT64_MIN;
        clock->wall_ceiling_us = count ? others[count / 2] : INT64_MAX;
    }
    free(others);
}

static void warn_of_skew(struct ring_clock *clock)
{
    struct ring_local *local = clock->local;
    for (size_t i = 0; i < local->view.member_count; i++) {
        const struct member *member = local->view.members[i];
        int64_t offset_us;
        if (clock_offset(clock, member, &offset_us) &&
            (uint64_t)llabs(offset_us) > RING_SKEW_WARNING_US)
            local_log_once(local, LOG_LEVEL_WARNING,
                           "the clock of node " RING_ID_FORMAT " at %s is %.0f s %s the median",
                           member->id, member->info.address, (double)llabs(offset_us) / SECOND_US,
                           offset_us > 0 ? "ahead of" : "behind");
    }
}

/* ---- Ring time ---- */

/* Counting this node, if it is one. */
static unsigned members_up(const struct ring_clock *clock)
{
    unsigned up = member_present(local_self(clock->local));
    const struct clock_source *source;
    LIST_FOREACH (source, &clock->sources, in_clock)
        up += source->peer->up;
    return up;
}

/*
 * False if no synchronized member is up. One that is down has no say: its sample runs at this
 * node's rate, and would side with it.
 */
static bool follow_synchronized(struct ring_clock *clock)
{
    size_t room = clock->source_count + 1, count = 0;
    int64_t *lows = must_calloc(2 * room, sizeof *lows), *highs = lows + room;
    const struct clock_source *source;
    LIST_FOREACH (source, &clock->sources, in_clock) {
        const struct clock_sample *sample = &source->sample;
        if (source->peer->up && sample->synchronized) {
            lows[count] = sample->time.low_us;
            highs[count++] = sample->time.high_us;
        }
    }
    bool found = count;
    if (found) {
        lows[count] = highs[count] = clock->time_us;
        count += clock->synchronized && !clock->local->config->router;
        clock->time_us = clamp(clock->time_us, median(lows, count), median(highs, count));
    }
    free(lows);
    return found;
}

/* True once enough members have had their say. */
static bool follow_guesses(struct ring_clock *clock)
{
    const struct ring_local *local = clock->local;
    bool router = local->config->router;
    unsigned heard = !router;
    const struct clock_source *source;
    LIST_FOREACH (source, &clock->sources, in_clock) {
        const struct clock_sample *sample = &source->sample;
        if (!source->peer->up)
            continue;
        clock->time_us = heard++ ? MIN(clock->time_us, sample->time.high_us) : sample->time.high_us;
        clock->floor_us = MAX(clock->floor_us, sample->floor_us);
    }
    /* With no time record anywhere, stored expiry times are Unix times, as in data format 1. */
    if (reading_of(clock->floor_us, local->now) < FIRST_TIME_MIN_US)
        clock->time_us =
            first_offset(reading_of(unix_offset(clock, local->now), local->now), local->now);
    clock->time_us = MAX(clock->time_us, clock->floor_us);
    unsigned members = local_member_count(local);
    return !router &&
           (heard >= members || (heard * 2 > members && local->awake_us >= ADOPT_GUESS_AFTER_US));
}

static void update(struct ring_clock *clock)
{
    const struct ring_local *local = clock->local;
    clock->stale = false;
    clock->updated_us = local->awake_us;
    if (!local->joined)
        return;
    update_unix_time(clock);
    clock->synchronized =
        follow_synchronized(clock) || clock->synchronized || follow_guesses(clock);
    if (clock->synchronized)
        clock->floor_us = clock->time_us;
    /* Otherwise it can be no primary and writes only hints, so a guess need not bind it. */
    if (clock->synchronized || members_up(clock) > 1 || local->view.replicas == 1)
        clock->birth_us = birth_offset(clock);
    warn_of_skew(clock);
}

void clock_review(struct ring_clock *clock)
{
    if (clock->stale && (local_ring_is_small(clock->local) || !clock->synchronized))
        update(clock);
}

void clock_tick(struct ring_clock *clock)
{
    if (clock->local->awake_us - clock->updated_us >= (clock->stale ? 100 : 1000) * MILLISECOND_US)
        update(clock);
}

/* ---- The time record: boot_id:8 steady_us:8 readings ---- */

void clock_record(struct ring_clock *clock, uint64_t boot_id, struct buffer *out)
{
    const struct ring_local *local = clock->local;
    clock->recorded.time_us = clock->time_us;
    clock->recorded.birth_us = birth_offset(clock);
    clock->recorded.wall_us = own_wall(local->now);
    clock->recorded.synchronized = clock->synchronized;
    buffer_put_u64(out, boot_id);
    buffer_put_u64(out, local->now.steady_us);
    struct clock_readings readings = readings_of(clock, clock->recorded.birth_us);
    clock_readings_encode(out, &readings);
}

bool clock_record_outdated(const struct ring_clock *clock)
{
    return clock->recorded.synchronized != clock->synchronized ||
           llabs(clock->recorded.time_us - clock->time_us) > RECORD_TOLERANCE_US ||
           llabs(clock->recorded.birth_us - birth_offset(clock)) > RECORD_TOLERANCE_US ||
           llabs(clock->recorded.wall_us - own_wall(clock->local->now)) > RECORD_TOLERANCE_US;
}

void clock_resume(struct ring_clock *clock, uint64_t boot_id, struct reader *in)
{
    struct instant now = clock->local->now;
    bool same_boot = reader_u64(in) == boot_id;
    uint64_t steady_us = reader_u64(in);
    struct clock_readings record;
    if (!clock_readings_decode(in, &record))
        return;
    bool ran_on = same_boot && steady_us <= now.steady_us;
    uint64_t downtime_us = 0;
    if (!ran_on) {
        steady_us = now.steady_us;
        if (now.wall_us > record.wall_us)
            downtime_us = MIN(now.wall_us - record.wall_us, DOWNTIME_MAX_US);
        else /* rows may have been born after the record, and no downtime covers them */
            record.birth_us += RING_TIME_RECORD_INTERVAL_US;
    }
    clock->time_us = offset_of(record.time_us + downtime_us, steady_us);
    clock->floor_us = offset_of(record.floor_us, steady_us);
    clock->birth_us = offset_of(record.birth_us, steady_us);
    clock->birth_lead_us = offset_of(record.birth_us, record.time_us);
    clock->synchronized = ran_on && record.synchronized;
    update(clock);
}

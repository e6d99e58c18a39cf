/*
 * Keeps the clocks of ring/ring_time.h in step with other nodes'. Each is held as an offset from
 * the steady clock. It sends nothing itself: heartbeats carry its readings.
 *
 * A node whose steady clock has started anew can only guess at ring time: its last time record, and
 * the downtime by its wall clock. It drops the guess for the time of any synchronized node. Where
 * all guess, the least wins, so that one wrong clock can delay expiry and never hasten it, and a
 * majority adopts that. Synchronized nodes go by their median, since steady clocks differ in rate.
 */
#ifndef RING_TIME_CLOCK_H
#define RING_TIME_CLOCK_H

#include <sys/queue.h>

#include "ring/local/local.h"

/* Another node's offset lies somewhere in here. */
struct clock_span {
    int64_t low_us, high_us;
};

/* What a peer's pongs have shown of its clocks. */
struct clock_sample {
    uint64_t taken_us; /* 0 if there is none */
    int64_t wall_us;
    /* By the last two pongs together, so that one which a pause has falsified moves nothing. */
    struct clock_span time;
    int64_t birth_us;
    struct clock_span last_time;
    int64_t last_birth_us;
    int64_t floor_us;
    bool synchronized;
};

/* A member at the other end of an active link. */
struct clock_source {
    const struct peer *peer; /* NULL unless it is in `sources` */
    struct clock_sample sample;
    LIST_ENTRY(clock_source) in_clock;
};

struct ring_clock {
    struct ring_local *local;
    LIST_HEAD(, clock_source) sources;
    size_t source_count;

    int64_t time_us;
    bool synchronized; /* or else `time_us` is a guess at how long this node was down */
    int64_t floor_us;  /* no guess is lower: ring time is known to have come this far */
    int64_t birth_us;
    int64_t birth_lead_us; /* of births over ring time, at the last time record */
    /* Unix time is this node's wall clock, held between these. */
    int64_t wall_floor_us, wall_ceiling_us;

    struct {
        int64_t time_us, birth_us, wall_us;
        bool synchronized;
    } recorded;
    bool stale; /* a sample or the view has changed since the last update */
    uint64_t updated_us;
};

/* Also to start afresh, when there are no sources. */
void clock_open(struct ring_clock *clock, struct ring_local *local);

/* ---- As in ring/ring_time.h ---- */

uint64_t clock_time_us(const struct ring_clock *clock, struct instant now);
uint64_t clock_unix_time_us(const struct ring_clock *clock, struct instant now);
int64_t clock_lead_s(const struct ring_clock *clock);
uint64_t clock_birth(const struct ring_clock *clock, struct instant now);
void clock_birth_seen(struct ring_clock *clock, uint64_t born);
void clock_record(struct ring_clock *clock, uint64_t boot_id, struct buffer *out);
bool clock_record_outdated(const struct ring_clock *clock);
void clock_resume(struct ring_clock *clock, uint64_t boot_id, struct reader *in);

/* ---- From the links ---- */

/* What a pong carries. */
struct clock_readings clock_read(const struct ring_clock *clock);
/* `seen` was read at some moment since the steady time `asked_us`. */
void clock_sample(const struct ring_clock *clock, struct clock_sample *sample,
                  const struct clock_readings *seen, uint64_t asked_us);
void clock_add_source(struct ring_clock *clock, struct clock_source *source,
                      const struct peer *peer);
/* Does nothing to one that was not added. */
void clock_remove_source(struct ring_clock *clock, struct clock_source *source);
/* Counts an active link's sample as that of the node `id`. */
void clock_adopt(struct ring_clock *clock, uint64_t id, const struct clock_sample *fresh);

/* Acts on new samples, unless that can wait for clock_tick. */
void clock_review(struct ring_clock *clock);
void clock_tick(struct ring_clock *clock);
/* The member's wall clock less Unix time. False if it is not known. */
bool clock_offset(const struct ring_clock *clock, const struct member *member, int64_t *offset_us);

#endif

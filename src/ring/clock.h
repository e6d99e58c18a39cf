/* What the ring's files share of its clocks. Each is kept as an offset from the steady clock. */
#ifndef RING_CLOCK_H
#define RING_CLOCK_H

#include "ring/ring_time.h"

struct member;

/* Another node's offset lies somewhere in here. */
struct span {
    int64_t low_us, high_us;
};

/* What a peer's pongs have shown of its clocks. */
struct clock_sample {
    uint64_t taken_us; /* 0 if there is none */
    int64_t wall_us;
    /* By the last two pongs together, so that one which a pause has falsified moves nothing. */
    struct span time;
    int64_t birth_us;
    struct span last_time;
    int64_t last_birth_us;
    int64_t floor_us;
    bool settled;
};

struct clock {
    int64_t time_us;
    bool settled;     /* or else `time_us` is a guess at how long this node was down */
    int64_t floor_us; /* no guess is lower: ring time is known to have come this far */
    int64_t birth_us;
    int64_t birth_lead_us; /* of births over ring time, at the last mark */
    int64_t wall_floor_us,
        wall_ceiling_us; /* Unix time is the own wall clock, held between these */

    struct {
        int64_t time_us, birth_us, wall_us;
        bool settled;
    } marked;
    bool stale;
    uint64_t updated_us;
};

void clock_open(struct ring *ring);
/* The readings that a pong carries. */
void clock_put(const struct ring *ring, struct buffer *out);
/* They were made at some moment since the link's last ping. False if they are malformed. */
bool clock_sample(struct ring *ring, struct link *link, struct reader *in);
/* Counts a chosen link's sample as its member's. */
void clock_adopt(struct ring *ring, const struct link *link);
/* Acts on new samples, unless that can wait for clock_tick. */
void clock_review(struct ring *ring);
void clock_tick(struct ring *ring);
/* The member's wall clock less Unix time. False if it is not known. */
bool clock_offset(const struct ring *ring, const struct member *member, int64_t *offset_us);

#endif

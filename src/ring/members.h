/* The ring as operators see and change it. Changes need a turn; calls on a const ring do not. */
#ifndef RING_MEMBERS_H
#define RING_MEMBERS_H

#include "ring/api/member.h"
#include "ring/api/metrics.h"
#include "ring/api/time.h"
#include "ring/api/vitals.h"
#include "ring/ring.h"

/* Strings are never NULL, may be empty, are users' text, and last until the next turn. */
struct ring_member {
    uint64_t id;
    const char *address; /* for peers */
    const char *client_address;
    const char *zone;
    const char *settings; /* empty until it has been linked in this run */
    unsigned weight_milli;
    enum member_state state;
    bool self;
    bool up;
    bool written_off;
    bool evicts; /* it asks for eviction */
    bool clock_known;
    bool reported;           /* `report` is one that it made */
    int64_t clock_offset_us; /* its wall clock less the median of all */
    uint64_t relayed_by;     /* the member through which this node reaches it; 0 if directly */
    uint32_t round_trip_us;
    uint32_t share; /* partitions that the placement gives it */
    struct ring_report report;
    struct ring_vitals vitals; /* the last that it told, up or not; all zeroes for this node */
    bool has_vitals;
};

/*
 * The active and leaving members in order of id and, with `former`, those that left or were
 * removed as well. Empty until joined. Release with free().
 */
struct ring_member *ring_members(const struct ring *ring, bool former, size_t *count);

/*
 * The routers that are linked to this member or, on a router, that router alone. They have only
 * `id`, `address`, `self`, `up`, `round_trip_us` and vitals. Release with free().
 */
struct ring_member *ring_routers(const struct ring *ring, size_t *count);

/* Cheap if they have not changed. */
void ring_publish_vitals(struct ring *ring, const struct ring_vitals *vitals);

/* What a peer last answered to ring_ask_details. The bytes last until the next turn. */
struct ring_details {
    uint64_t id;
    uint64_t age_us; /* UINT64_MAX if it has not answered */
    struct reader bytes;
};

/* Asks every member and router that is up, but none more than once a second. */
void ring_ask_details(struct ring *ring);
/* For each of those. `cursor` starts at 0. False after the last. */
bool ring_next_details(const struct ring *ring, size_t *cursor, struct ring_details *next);
/* Whether a peer awaits this node's, and the answer to all that do: RING_DETAILS_MAX_BYTES at most.
 */
bool ring_details_wanted(const struct ring *ring);
void ring_answer_details(struct ring *ring, const struct buffer *details);

/* Why this node has not joined yet, in words for the operator; empty if there is no more to say. */
const char *ring_obstacle(const struct ring *ring);

/* The one met last; NULL if there is none. */
const struct ring_conflict *ring_conflict(const struct ring *ring);

/*
 * Finds a node by its id, four or more leading digits of it, or its peer or client address. Of
 * several nodes with one address, a member that is down is meant.
 */
enum ring_verdict ring_find_member(const struct ring *ring, const char *name, uint64_t *id);

/* An accepted change takes effect when it has been saved; tell the operator only then. */
bool ring_changes_saved(const struct ring *ring);

/* Starts to hand over all that this node keeps. Accepted again while it is leaving. */
enum ring_verdict ring_leave(struct ring *ring, bool force);
/* The leave is complete and another member has saved that: the process may stop for good. */
bool ring_has_left(const struct ring *ring);
/*
 * Takes a dead member out for good, if a majority finds it down, no partition needs it and,
 * unless forced, no other member is down. The other replicas refill its partitions.
 */
enum ring_verdict ring_remove(struct ring *ring, uint64_t id, bool force);
/* The same. If this node's join was the last change, it gets exactly the dead node's partitions. */
enum ring_verdict ring_replace(struct ring *ring, uint64_t id, bool force);
/* The member whose place this node has taken, or 0. */
uint64_t ring_replaced(const struct ring *ring);
/* Whether ring_write_off would be accepted: no member that this node reaches finds that one up. */
enum ring_verdict ring_may_write_off(struct ring *ring, uint64_t id);
/* Declares a dead or removed node's data lost, and removes it. See ring_written_off. */
enum ring_verdict ring_write_off(struct ring *ring, uint64_t id);

/* Whether ring_set_replicas would be accepted. */
enum ring_verdict ring_may_set_replicas(const struct ring *ring, unsigned replicas, bool force);
/*
 * Changes the number of replicas, if this node reaches a majority of the members. Unless forced,
 * all must be up, and a higher number needs as many. Of changes made apart the latest holds.
 */
enum ring_verdict ring_set_replicas(struct ring *ring, unsigned replicas, bool force);

/* Nodes link only if theirs is the same. */
uint16_t ring_protocol_version(void);

void ring_metrics(const struct ring *ring, struct ring_metrics *metrics);

#endif

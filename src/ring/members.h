/* The ring as operators see and change it. Changes need a turn; calls on a const ring do not. */
#ifndef RING_MEMBERS_H
#define RING_MEMBERS_H

#include <inttypes.h>

#include "base/metric.h"
#include "ring/ring.h"

/* How node and ring ids are shown to people. */
#define RING_ID_FORMAT "%016" PRIx64
#define RING_SKEW_WARNING_US (2 * SECOND_US)

enum member_state {
    MEMBER_ACTIVE,
    MEMBER_LEAVING, /* still linked, and handing its partitions and hints over */
    MEMBER_LEFT,
    MEMBER_REMOVED,
};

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
};

/*
 * The active and leaving members in order of id and, with `former`, those that left or were
 * removed as well. Empty until joined. Release with free().
 */
struct ring_member *ring_members(const struct ring *ring, bool former, size_t *count);
/* "active", "leaving", "left" or "removed". */
const char *member_state_name(enum member_state state);

/* Why this node has not joined yet, in words for the operator; empty if there is no more to say. */
const char *ring_obstacle(const struct ring *ring);

/* A running node that this one keeps refusing, or is refused by. */
struct ring_rival {
    uint64_t id;
    bool of_this_ring; /* one of the two has removed the other, or its side */
    char address[RING_NAME_MAX_BYTES + 1];
};

/* The one met last; NULL if there is none. */
const struct ring_rival *ring_rival(const struct ring *ring);

/* Part of the peer protocol. */
enum ring_verdict {
    RING_ACCEPTED,
    RING_NOT_MEMBER, /* this node has not joined, is a router, or has left */
    RING_UNKNOWN_NODE,
    RING_AMBIGUOUS_NODE,
    RING_NODE_IS_SELF,
    RING_NODE_IS_UP,
    RING_NODE_IS_GONE,
    RING_BELOW_REPLICAS, /* `force` overrides this one */
    RING_LAST_MEMBER,
    RING_POLLING, /* the other members are being asked: call again */
    RING_NODE_IS_CUT_OFF,
    RING_NO_MAJORITY,
    RING_NODE_IS_NEEDED,
    RING_VERDICT_COUNT,
};

/* One sentence that says why, and what to do instead. */
const char *ring_verdict_text(enum ring_verdict verdict);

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
 * Takes a dead member out for good, if a majority finds it down and no partition needs it. The
 * other replicas refill its partitions.
 */
enum ring_verdict ring_remove(struct ring *ring, uint64_t id, bool force);
/* The same. If this node's join was the last change, it gets exactly the dead node's places. */
enum ring_verdict ring_replace(struct ring *ring, uint64_t id);
/* The member whose place this node has taken, or 0. */
uint64_t ring_replaced(const struct ring *ring);
/* Whether ring_write_off would be accepted: no member that this node reaches finds that one up. */
enum ring_verdict ring_may_write_off(struct ring *ring, uint64_t id);
/* Declares a dead or removed node's data lost, and removes it. See ring_written_off. */
enum ring_verdict ring_write_off(struct ring *ring, uint64_t id);

#define RING_METRICS(X)                                                                      \
    X(ring_version, METRIC_GAUGE, "Changes of members and addresses that this node knows")   \
    X(routers, METRIC_GAUGE, "Routers linked to this node")                                  \
    X(clock_skew_us, METRIC_GAUGE, "Distance of this node's wall clock from the median")     \
    X(clock_skew_max_us, METRIC_GAUGE, "Greatest such distance among the members")           \
    X(peer_links, METRIC_GAUGE, "Links in use to members and routers")                       \
    X(peer_backlog_bytes, METRIC_GAUGE, "Bytes waiting to be sent on those links")           \
    X(peer_links_relayed, METRIC_GAUGE, "Links in use that run through a third member")      \
    X(peer_bytes_sent, METRIC_COUNTER, "Bytes sent to peers, before TLS")                    \
    X(peer_bytes_received, METRIC_COUNTER, "Bytes received from peers, after TLS")           \
    X(gossip_bytes, METRIC_COUNTER, "Bytes sent to spread changes of the members")           \
    X(heartbeat_bytes, METRIC_COUNTER, "Bytes of pings and pongs sent")                      \
    X(peer_suspicions, METRIC_COUNTER, "Times that a linked peer stopped answering")         \
    X(links_broken, METRIC_COUNTER, "Links that were in use and closed")                     \
    X(links_overflowed, METRIC_COUNTER, "Links closed because their backlog grew too large") \
    X(links_refused, METRIC_COUNTER,                                                         \
      "Links refused: a removed or cloned node, another ring or another protocol version")

struct ring_metrics {
    RING_METRICS(METRIC_FIELD)
};

void ring_metrics(const struct ring *ring, struct ring_metrics *metrics);

#endif

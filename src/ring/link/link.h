/*
 * A link to another node, and the table of all links. The other files of this folder build on it.
 *
 *   dialing -> open -> greeted -> trusted -> active, and from any of them -> closing
 *
 *   greeted: its hello is in; pings flow.
 *   trusted: of this ring, and neither removed nor a clone; its gossip is believed.
 *   active:  the one link in use for that peer, and known to the layer above (`peer.connected`).
 *   closing: delivers nothing; links_flush hangs it up and frees it.
 *
 * This folder carries frames and detects failures. Whom to trust is for src/ring/membership, which
 * it reaches only through `link_hooks`. Times are `awake_us`, unless they say otherwise.
 */
#ifndef RING_LINK_LINK_H
#define RING_LINK_LINK_H

#include <sys/queue.h>

#include "ring/time/clock.h"

#define LINK_TIMEOUT_US (5 * SECOND_US)
/* This much traffic, or any progress in a frame so long, may be holding a pong up. */
#define LINK_BULK_BYTES (16u << 10)

/* Retries one address, with backoff. */
struct dialer {
    struct link *link; /* until it is active or closing */
    uint64_t due_us, backoff_us;
    bool foreign; /* whoever answered last is of another ring */
};

struct seed {
    char *address;
    struct dialer dialer;
    uint64_t id; /* of whoever answered last */
    uint64_t answered_us;
    bool self;
    bool inherited; /* from the predecessor's record, and not in --join */
};

/* What outlasts any one link to a member. */
struct member_link {
    struct dialer dialer, relay_dialer;
    uint32_t dialed_version; /* of its info, which holds the address */
    bool co_owner;           /* it shares a partition with this node */
    char *settings;
    struct ring_report report;
    uint64_t report_as_of_us; /* see struct member_report */
    bool reported;
    struct ring_vitals vitals;
    bool has_vitals;
};

struct link {
    struct peer peer;
    struct links *links;
    TAILQ_ENTRY(link) in_links;
    bool open, greeted, trusted, closing;
    bool must_flush; /* `peer.out` holds a frame of the ring's own */
    uint64_t sent_bytes;

    /* How it came about, and what carries it. */
    bool outbound;
    struct dialer *dialer;
    struct seed *seed;
    void *handle;
    struct circuit *circuit; /* in place of `handle`, if the link is relayed */
    uint64_t relayed_us;     /* when that was opened */
    bool relays;             /* this node has passed frames on between it and another */

    /* The handshake's. */
    struct ring_hello hello;
    char *address; /* dialed, or else from its hello */
    char *settings;
    uint64_t greeted_us; /* steady */
    bool offered;        /* the side with the higher id has offered this link */
    uint64_t selection;  /* later selections for one peer have higher numbers */

    /* Failure detection. */
    bool pinging;      /* a ping is unanswered */
    bool ping_again;   /* another is due when it is answered */
    bool busy;         /* the layer above has sent something since the last ping */
    uint64_t heard_us; /* silence is counted from here */
    uint64_t pinged_us, ping_steady_us;
    uint64_t ping_end_bytes;   /* `sent_bytes` once the ping has been sent */
    uint64_t answered_ping_us; /* steady; when the last answered ping was sent */
    size_t partial_bytes;      /* of the frame that is arriving */
    struct recent_delay silence;
    uint64_t bulk_bytes; /* received since the last ping or sign of life */

    /* What heartbeats carry. */
    int64_t started_us;       /* steady; when the peer started, at the latest */
    uint64_t digest, version; /* of its view */
    bool may_pull;            /* that view differs, and is not older */
    bool compared;            /* its updates have been taken in */
    struct clock_source clock;
    uint64_t report_sent_us;
    uint32_t faults_sent;

    /* vitals.c's. */
    struct ring_vitals vitals; /* the peer's */
    bool has_vitals;
    uint64_t vitals_sent_version, vitals_sent_us;

    /* details.c's. */
    struct buffer details;   /* the peer's */
    uint64_t details_us;     /* steady; when they came, or 0 */
    uint64_t details_ask_us; /* when it may be asked again; 0 until it has been */
    bool wants_details;
};

struct link_hooks {
    void *context;
    /* Sends the hello. */
    void (*opened)(void *context, struct link *link);
    /* One of the ring's own frames. False if it is malformed. */
    bool (*receive)(void *context, struct link *link, struct message *message);
    /* Pointers to the link must be dropped. */
    void (*closing)(void *context, const struct link *link);
};

struct links {
    struct ring_local *local;
    struct ring_clock *clock;
    struct link_hooks hooks;
    TAILQ_HEAD(, link) all;
    struct link **active; /* in order of id */
    size_t active_count;
    bool any_closing, ever_linked;

    /* details.c's. */
    bool details_wanted;

    /* dial.c's. */
    struct seed *seeds;
    size_t seed_count;

    /* relay.c's. */
    LIST_HEAD(, circuit) circuits;
    uint64_t relay_from_us; /* until then the first dials may still succeed; 0 before joining */
};

void links_init(struct links *links, struct ring_clock *clock, struct link_hooks hooks);
/* The active link to that node, or NULL. */
struct link *links_find(const struct links *links, uint64_t id);
/* True of this node too. */
bool links_see_up(const struct links *links, uint64_t id);
/* Ends every call from the host: tells the layer above what changed. */
void links_notify(struct links *links);

struct link *link_new(struct links *links);
/* Bytes can flow from now on. */
void link_open(struct link *link);
/* Logs `reason`, unless it is NULL. The link stays valid until links_flush. */
void link_close(struct link *link, const char *reason);
/* The link no longer stands for a dial in progress, and its dialer backs off. */
void link_release_dialer(struct link *link);
/* Only for active.c, which does all else that goes with these. */
void link_index_add(struct link *link);
void link_index_remove(struct link *link);

/* For the encoders of wire/messages.h: the frame leaves at the end of this turn. */
static inline struct peer *link_out(struct link *link)
{
    link->must_flush = true;
    return &link->peer;
}

static inline const char *link_role(const struct link *link)
{
    return link->hello.router ? "router" : "node";
}

#endif

/*
 * What the ring's files share.
 *
 * A link's life:  dialing -> open -> greeted -> trusted -> chosen, and from any of them -> doomed.
 *   greeted: its hello is in; pings flow.
 *   trusted: of this ring, and neither removed nor a clone; its gossip is believed.
 *   chosen:  the one link in use for that peer, and known to the layer above.
 *   doomed:  delivers nothing; ring_flush hangs it up and frees it.
 *
 * Timeouts use `awake_us`, which leaves out the time for which this node itself stood still.
 */
#ifndef RING_INTERNAL_H
#define RING_INTERNAL_H

#include <sys/queue.h>

#include "base/repeat_filter.h"
#include "ring/clock.h"
#include "ring/relay.h"
#include "ring/roster.h"

#define SMALL_RING_MEMBERS 16 /* up to here, everybody is told everything at once */
#define LINK_TIMEOUT_US (5 * SECOND_US)
#define SET_ASIDE_ADVICE "run `ringctl set-aside`, which keeps the old files, and start it again"

enum frame_type {
    FRAME_HELLO = 1,
    FRAME_REFUSE,
    FRAME_ASK,
    FRAME_CHOOSE,
    FRAME_PING,
    FRAME_PONG,
    FRAME_PULL,
    FRAME_FACTS,
    FRAME_RELAY,
    FRAME_RELAYED,
    FRAME_POLL,
    FRAME_OPINION,
    FRAME_CLAIM,
    FRAME_VERDICT,
};

/* Retries one address. */
struct dialer {
    struct link *link; /* until it is chosen or gone */
    uint64_t due_us, backoff_us;
    bool stranger; /* whoever answered last is of another ring */
};

struct seed {
    char *address;
    struct dialer dialer;
    uint64_t id; /* of whoever answered last */
    uint64_t answered_us;
    bool self;
    bool inherited; /* from the predecessor's record, and not in --join */
};

/* The other members' answers about a node that is to be taken out. */
struct poll {
    uint64_t number, until_us;
    unsigned awaited;
    unsigned sound; /* answers that count towards a majority */
    bool seen_up, needed;
};

/* What this run has learned of a member at first hand. */
struct contact {
    struct dialer dialer, relay_dialer;
    uint32_t dialed_edition;
    bool co_owner, listed;
    enum member_state logged_state;
    char *settings;
    struct clock_sample clock;
    struct ring_report report;
    bool reported;
    uint64_t refused_us; /* when it last said that this node is no member */
    struct poll poll;
};

struct hello {
    struct ring_shape shape; /* `self` is the sender */
    uint64_t incarnation;
    uint64_t ballot; /* see founding.c */
    bool router, candidate;
    bool seeks_member; /* it dialed because its roster lists a member at this address */
};

struct link {
    struct peer peer;
    bool speaking; /* `peer.out` holds a frame of the ring's own */
    bool open, greeted, trusted, doomed;
    bool asked; /* the side with the higher id has offered this link */
    TAILQ_ENTRY(link) in_ring;
    void *handle;
    struct circuit *circuit; /* in place of `handle`, if the link is relayed */
    bool relays;             /* this node has passed frames on between it and another */
    char *address;           /* dialed, or else from its hello */
    char *settings;
    struct dialer *dialer;
    struct seed *seed;
    bool outbound;
    struct hello hello;
    uint64_t choice;     /* later choices for one peer have higher numbers */
    uint64_t greeted_us; /* steady */

    uint64_t sent_bytes;
    size_t partial_bytes; /* of the frame that is arriving */
    uint64_t bulk_bytes;  /* received since the last ping or sign of life */

    bool pinging, ping_now, in_use;
    uint64_t pinged_us, life_us;
    uint64_t ping_steady_us, ping_end_bytes;
    uint64_t proven_us; /* steady; when the last answered ping was sent */
    int64_t started_us; /* steady; when the peer started, at the latest */
    uint64_t report_sent_us;
    uint32_t faults_sent;
    struct clock_sample clock;

    uint64_t digest, version; /* of its roster */
    bool may_pull;
    bool compared; /* facts from it have been taken in */
};

struct ring {
    const struct ring_config *config;
    struct ring_host host;
    struct ring_user user;
    struct ring_shape shape;
    struct roster roster;
    uint64_t incarnation, random;
    bool joined, stopped;
    bool changed; /* the layer above has yet to be told */
    bool others_evict;

    struct instant now;
    uint64_t started_us, awake_us, timers_due_us;

    TAILQ_HEAD(, link) links;
    struct link **chosen; /* in order of id */
    size_t chosen_count;
    uint64_t choices;
    bool any_doomed, ever_linked;

    struct seed *seeds;
    size_t seed_count;
    struct ring_shape predecessor; /* all zeroes if there is none */
    uint64_t ballot;
    struct seed *backed;
    struct seed caller; /* a member that looked for another here; no address if none did */
    uint64_t listen_until_us;
    uint64_t claimed, granted; /* members whose place it has asked for, and may take */
    uint64_t claim_due_us;
    struct buffer obstacle;

    uint64_t polls;
    struct ring_rival rival;
    uint64_t rival_since_us, rival_met_us;
    uint64_t joined_us;
    uint64_t accompanied_us; /* when it last had a link in use */
    bool superseded;

    struct buffer unsaved, saving; /* facts that are not in force yet */
    bool restored;                 /* opened from a saved record */
    bool own_change;               /* some of those facts were made here */
    unsigned departures;           /* and take this many members out */
    uint64_t last_order;
    struct link *pulling;
    uint64_t pulled_us, reconcile_due_us;

    struct ring_report report;
    bool reported, left_at_start, left_acknowledged;
    uint64_t empty_since_us;

    struct clock clock;
    struct relay relay;

    struct repeat_filter logged;
    struct ring_metrics metrics;
};

static inline struct member *ring_self(const struct ring *ring)
{
    return roster_find(&ring->roster, ring->shape.self);
}

/* It has joined, or will on the strength of its saved record. */
static inline bool ring_is_known(const struct ring *ring)
{
    return ring->joined || ring->restored;
}

static inline bool ring_sees_up(const struct ring *ring, uint64_t id)
{
    const struct peer *peer = ring_peer(ring, id);
    return id == ring->shape.self || (peer && peer->up);
}

static inline bool ring_is_small(const struct ring *ring)
{
    return ring_member_count(ring) <= SMALL_RING_MEMBERS;
}

static inline const char *text_or_empty(const char *text)
{
    return text ? text : "";
}

/* ---- ring.c ---- */

/* Ends every call from the host: tells the layer above what changed. */
void ring_notify(struct ring *ring);

/* ---- log.c ---- */

/* Logs a line at most once a minute. */
void ring_log_news(struct ring *ring, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void ring_fatal(struct ring *ring, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- link.c ---- */

struct link *link_new(struct ring *ring);
void link_free(struct ring *ring, struct link *link);
struct link *link_chosen(const struct ring *ring, uint64_t id);
/* Puts the link in use, in place of any other to that peer. */
void link_choose(struct ring *ring, struct link *link);
/* `reason` is NULL for a close that is no news. */
void link_doom(struct ring *ring, struct link *link, const char *reason);
/* Ends a frame begun with peer_begin, and returns its size. */
size_t link_end(struct link *link, size_t start);
void link_flush_all(struct ring *ring);

/* ---- handshake.c. Here and below, a frame's handler returns false if it is malformed. ---- */

void handshake_greet(struct ring *ring, struct link *link);
void handshake_greet_all(struct ring *ring);
/* Takes the link as far as what is now known allows. */
void handshake_review(struct ring *ring, struct link *link);
void handshake_review_all(struct ring *ring);
bool handshake_on_hello(struct ring *ring, struct link *link, struct reader *in);
bool handshake_on_ask(struct ring *ring, struct link *link, struct reader *in);
bool handshake_on_choose(struct ring *ring, struct link *link, struct reader *in);

/* ---- refusal.c ---- */

enum refusal {
    REFUSAL_REMOVED = 1,
    REFUSAL_LEFT,
    REFUSAL_CLONE,
};

/* These two may doom the link when they return false. `news` are sound facts from it. */
bool refusal_admits(struct ring *ring, struct link *link);
bool refusal_admits_facts(struct ring *ring, struct link *link, struct reader news);
/* Before `news` come into force. */
void refusal_review_routers(struct ring *ring, struct reader news);
void refusal_send(struct ring *ring, struct link *link, enum refusal refusal);
void refusal_stop_as_clone(struct ring *ring, const struct link *link);
/* Most active members have saved that this node has left or was removed. */
bool refusal_by_majority(const struct ring *ring);
bool refusal_on_refuse(struct ring *ring, struct link *link, struct reader *in);

/* ---- poll.c ---- */

enum poll_purpose {
    POLL_TO_REMOVE,
    POLL_TO_SUCCEED,
    POLL_TO_WRITE_OFF,
};

/* Whether a node may be taken out. Polls the members if their last answers are too old. */
enum ring_verdict poll_judge(struct ring *ring, uint64_t id, enum poll_purpose purpose);
/* Asks a member whether this node may take that one's place. Then: founding_take_verdict. */
void poll_claim(struct link *link, uint64_t id);
bool poll_on_poll(struct ring *ring, struct link *link, struct reader *in);
bool poll_on_opinion(struct ring *ring, struct link *link, struct reader *in);
bool poll_on_claim(struct ring *ring, struct link *link, struct reader *in);
bool poll_on_verdict(struct ring *ring, struct link *link, struct reader *in);

/* ---- heartbeat.c ---- */

void heartbeat_tick(struct ring *ring, struct link *link);
/* At once, or else when the ping in flight is answered. */
void heartbeat_ping(struct ring *ring, struct link *link);
bool heartbeat_on_ping(struct ring *ring, struct link *link, struct reader *in);
bool heartbeat_on_pong(struct ring *ring, struct link *link, struct reader *in);

/* ---- dial.c ---- */

void dial_add_seed(struct ring *ring, const char *address);
void dial_seed(struct ring *ring, struct seed *seed, bool needed);
void dial_tick(struct ring *ring);
/* A link that stands for the dialer's next attempt, and has yet to be given a way. */
struct link *dial_begin(struct ring *ring, struct dialer *dialer, const char *address,
                        uint64_t backoff_max_us);
uint64_t dial_backoff_max_us(const struct ring *ring);
/* The link no longer stands for a dial in progress. */
void dial_release(struct ring *ring, struct link *link);
/* Dials a member soon, but so that its own dial seldom crosses this one. */
void dial_soon(struct ring *ring, const struct member *member);

/* ---- founding.c ---- */

/* These two return false after ring_fatal. */
bool founding_prepare(struct ring *ring);
bool founding_check_options(struct ring *ring);
/* Of a node that is in no ring: founds one if that is now right. */
void founding_review(struct ring *ring);
bool founding_may_join(const struct ring *ring, const struct link *link);
/* Joins the link's ring or claims a place in it, given all its facts. False if malformed. */
bool founding_join(struct ring *ring, struct link *link, struct reader facts);
void founding_take_verdict(struct ring *ring, uint64_t id, enum ring_verdict verdict);

/* ---- solitude.c ---- */

void solitude_begin(struct ring *ring);
bool solitude_listens(const struct ring *ring);
void solitude_on_hello(struct ring *ring, const struct link *link);
/* Of a restored node that has not joined: does so, or gives its ring up, once it has listened. */
void solitude_resume(struct ring *ring);
/* Notices that the seeds are of another ring. */
void solitude_tick(struct ring *ring);

/* ---- gossip.c ---- */

/* This node may lack facts of that member, and must not work with it yet. */
bool gossip_lags(const struct ring *ring, const struct link *link);
void gossip_review(struct ring *ring);
bool gossip_on_pull(struct ring *ring, struct link *link, struct reader *in);
bool gossip_on_facts(struct ring *ring, struct link *link, struct reader *in);

/* ---- membership.c ---- */

/* Queues a change for saving. */
void membership_propose(struct ring *ring, enum change_kind kind, uint64_t subject, uint64_t other);
/* Queues a new edition of this node's card, if the one in the roster is not right. */
void membership_propose_card(struct ring *ring);
void membership_save(struct ring *ring);
/* Acts on the roster, all of which has been saved. */
void membership_apply(struct ring *ring);
void membership_tick(struct ring *ring);

#endif

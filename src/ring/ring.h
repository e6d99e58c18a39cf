/*
 * Who is in the ring, who should keep what, and links to the others. No I/O: the host dials,
 * carries bytes and saves the ring's record.
 *
 * A link is an ordered, reliable, authenticated byte stream; when it breaks, an unknown tail is
 * lost. There is at most one link in use for each peer, and nothing from an older link is delivered
 * after `disconnected`. A frame is size:4 type:1 body, where size counts the body.
 */
#ifndef RING_RING_H
#define RING_RING_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/instant.h"
#include "base/log_level.h"
#include "base/reader.h"

#define REPLICAS_MAX 7
#define RING_FIRST_USER_MESSAGE 32 /* lower types are the ring's own */
#define RING_FRAME_HEADER_BYTES 5
#define RING_FRAME_MAX_BYTES (136u << 20) /* the largest value, and room to spare */
/* A peer with more unsent bytes than this is disconnected. */
#define RING_BACKLOG_MAX_BYTES (RING_FRAME_MAX_BYTES + (64u << 20))
#define RING_MEMBERS_MAX 4096
#define RING_NAME_MAX_BYTES 300 /* of an address or a zone */

struct link;
struct ring;
struct ring_shape;

/* Another node: a member, a former member or a router. Only the ring writes above `user`. */
struct peer {
    uint64_t id;
    bool connected;
    bool up;     /* connected, and answering: traffic flows both ways */
    bool near;   /* in this node's zone */
    bool urgent; /* `out` should be sent at the end of this turn */
    uint32_t round_trip_us;
    uint64_t backlog_bytes; /* handed to the host and not yet sent */
    struct buffer out;
    void *user;
};

struct message {
    struct reader body;
    uint8_t type;
};

struct ring_config {
    const char *advertise;      /* NULL without a peer listener */
    const char *client_address; /* HOST:PORT, for auto discovery */
    const char *zone;
    const char *const *seeds;
    size_t seed_count;
    unsigned expect;
    unsigned replicas, partitions; /* used when founding */
    unsigned weight_milli;
    bool router;
    bool evicts;          /* this node asks for eviction; see ring_all_evict */
    const char *settings; /* what should be alike on all nodes, for `ringctl status` to compare */
    uint64_t random_seed; /* differs on every start */
    struct reader saved;  /* the last record given to `save`; empty on a new node */
    /*
     * The record of a node whose data was set aside; used only while `saved` is empty. The new
     * node asks that node's fellow members too, and joins as its replacement.
     */
    struct reader predecessor;
};

/* What the ring asks of the world. None of these calls back before it returns. */
struct ring_host {
    void *context;
    /* Returns a handle. Later: ring_link_opened, or ring_link_closed. */
    void *(*dial)(void *context, struct link *link, const char *address);
    /* Takes all bytes of `out`, leaving it empty. Returns the link's unsent bytes. */
    uint64_t (*send)(void *context, void *handle, struct buffer *out);
    /* Sends what it can and closes. The link is gone; the host does not mention it again. */
    void (*hang_up)(void *context, void *handle);
    /* Copies the record, replaces the saved one durably, then calls ring_saved. One at a time. */
    void (*save)(void *context, const uint8_t *bytes, size_t size);
    void (*log)(void *context, enum log_level level, const char *line);
    /* This node must not go on: removed, cloned, or of another ring. */
    void (*fatal)(void *context, const char *line);
    /*
     * Before `joined`, on a node that was alone and is to join a ring: deletes the store and the
     * record, unless there are items. False if there are. May be NULL, which is like false.
     */
    bool (*discard)(void *context, const struct ring_shape *shape);
};

/* What the ring tells the layer above. Never called from inside ring_open or ring_disconnect. */
struct ring_user {
    void *context;
    /* Before all others, and again after ring_start_over: the shape is known and saved. */
    void (*joined)(void *context);
    void (*connected)(void *context, struct peer *peer);
    /* Must release `peer->user`: the peer may be freed afterwards. */
    void (*disconnected)(void *context, struct peer *peer);
    /* A peer's `up`, the members or the placement changed. */
    void (*changed)(void *context);
    /* Frames in order, a few dozen at a time. False if one is malformed: the link is closed. */
    bool (*receive)(void *context, struct peer *peer, struct message *messages, size_t count);
    /* Whether, as far as this node knows, some partition could not go on if that one is removed. */
    bool (*needs)(void *context, uint64_t id);
};

/* The config outlives the ring. NULL, after `fatal`, if the saved record cannot be used. */
struct ring *ring_open(const struct ring_config *config, const struct ring_host *host,
                       const struct ring_user *user, struct instant now);
/* Frees at once and calls nothing. */
void ring_close(struct ring *ring);

/* ---- From the host ---- */

/* Sets the time and runs timers. Called at the start of every turn; cheap when none is due. */
void ring_advance(struct ring *ring, struct instant now);
/* Ends a turn: sends to each peer that is `urgent`. */
void ring_flush(struct ring *ring);
void ring_saved(struct ring *ring);
struct link *ring_link_accepted(struct ring *ring, void *handle);
void ring_link_opened(struct ring *ring, struct link *link);
/* The link is gone after this. `reason` is logged if it is news. */
void ring_link_closed(struct ring *ring, struct link *link, const char *reason);
/*
 * Returns the bytes used, whole frames only; the host keeps the rest. Call it also while a long
 * frame is arriving, since that shows the peer to be alive. Links are hung up only in ring_flush.
 */
size_t ring_link_receive(struct ring *ring, struct link *link, const uint8_t *bytes, size_t size);
/* The link's unsent bytes have fallen to this. */
void ring_link_drained(struct ring *ring, struct link *link, uint64_t backlog_bytes);

/* ---- For the layer above, once joined ---- */

struct ring_shape {
    uint64_t ring_id;
    uint64_t self;    /* this node's id; never 0 */
    uint64_t founder; /* the only owner of every partition at the start */
    uint32_t partitions;
    uint32_t replicas;
};

const struct ring_shape *ring_shape(const struct ring *ring);
unsigned ring_member_count(const struct ring *ring);
unsigned ring_members_up(const struct ring *ring);
/* NULL unless connected. */
struct peer *ring_peer(const struct ring *ring, uint64_t id);

/*
 * The first `max` members of a partition's preference list; returns how many it gave. The first
 * `replicas` should own it, and the rest are stand-ins. Members that leave are not listed.
 */
unsigned ring_preference(const struct ring *ring, uint32_t partition, uint64_t *ids, unsigned max);
/* Rises with every change of the members, and is the same on nodes that know the same changes. */
uint64_t ring_version(const struct ring *ring);
/* The operator has declared this node's data lost, so that partitions may go on without it. */
bool ring_written_off(const struct ring *ring, uint64_t id);
/* The operator has declared this node dead, and every member refuses its links. */
bool ring_removed(const struct ring *ring, uint64_t id);
/* This is a router that reaches no member, and another ring answers at their addresses. */
bool ring_superseded(const struct ring *ring);
/* Forgets a ring that is superseded, to join the one that is there now. */
void ring_start_over(struct ring *ring);
/* Every member, up or not, asks for eviction. It is on their cards, and so outlasts restarts. */
bool ring_all_evict(const struct ring *ring);

/* What is wrong with a member that answers. With any of these, the others cannot rely on it. */
enum member_fault {
    FAULT_DISK_STALLED = 1 << 0,
    FAULT_DISK_FULL = 1 << 1,
    FAULT_ROLLED_BACK = 1 << 2, /* found to have gone back in time, and refilling */
    FAULT_DIVERGED = 1 << 3,    /* two histories of a partition met */
};

/* What each member tells all others about itself, by gossip. */
struct ring_report {
    uint64_t hint_floor; /* it holds no hint born before this, and will take none */
    uint32_t partitions_owned, partitions_led;
    uint32_t partitions_unsettled; /* catching up or moving */
    uint64_t items, bytes;
    uint64_t hints;  /* that it still has to deliver */
    uint32_t faults; /* of enum member_fault */
};

void ring_report(struct ring *ring, const struct ring_report *report);
/* Those in another member's latest report; 0 if there is none. */
uint32_t ring_faults(const struct ring *ring, uint64_t id);
/* The lowest `hint_floor` of all members, up or not; 0 while one is unknown. */
uint64_t ring_hint_floor(const struct ring *ring);

/* Closes the peer's link at the end of the turn and delivers nothing more from it. */
void ring_disconnect(struct ring *ring, struct peer *peer, const char *reason);
void ring_log(const struct ring *ring, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Starts a frame in `peer->out`. Write the body there, then end it with what this returned. */
static inline size_t peer_begin(struct peer *peer, uint8_t type)
{
    buffer_reserve(&peer->out, RING_FRAME_HEADER_BYTES)[4] = type;
    return peer->out.size += RING_FRAME_HEADER_BYTES;
}

/* Ends a frame that can wait for the next urgent one or the next heartbeat. */
static inline void peer_end_lazily(struct peer *peer, size_t start)
{
    uint32_t size = htole32((uint32_t)(peer->out.size - start));
    memcpy(peer->out.bytes + start - RING_FRAME_HEADER_BYTES, &size, sizeof size);
}

static inline void peer_end(struct peer *peer, size_t start)
{
    peer_end_lazily(peer, start);
    peer->urgent = true;
}

#endif

/*
 * Who is in the ring, who should keep what, and links to the others. No I/O: the host dials,
 * carries bytes and saves the ring's record. This header, members.h and ring_time.h are all that
 * code outside src/ring calls.
 */
#ifndef RING_RING_H
#define RING_RING_H

#include "base/instant.h"
#include "ring/api/host.h"
#include "ring/api/limits.h"
#include "ring/api/report.h"

struct ring;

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
/* The link is gone after this. `reason` is logged, unless it was just now. */
void ring_link_closed(struct ring *ring, struct link *link, const char *reason);
/*
 * Returns the bytes used, whole frames only; the host keeps the rest. Call it also while a long
 * frame is arriving, since that shows the peer to be alive. Links are hung up only in ring_flush.
 */
size_t ring_link_receive(struct ring *ring, struct link *link, const uint8_t *bytes, size_t size);
/* The link's unsent bytes have fallen to this. */
void ring_link_drained(struct ring *ring, struct link *link, uint64_t backlog_bytes);

/* ---- For the layer above, once joined ---- */

const struct ring_identity *ring_identity(const struct ring *ring);
/* The owners that a partition should have. Those that it has are in its state record. */
unsigned ring_replicas(const struct ring *ring);
unsigned ring_member_count(const struct ring *ring);
unsigned ring_members_up(const struct ring *ring);
/* NULL unless connected. */
struct peer *ring_peer(const struct ring *ring, uint64_t id);

/*
 * The first `max` members of a partition's preference list; returns how many it gave. The first
 * ring_replicas should own it, and the rest are stand-ins. Members that leave are not listed.
 */
unsigned ring_preference(const struct ring *ring, uint32_t partition, uint64_t *ids, unsigned max);
/* Just those that should own it. */
unsigned ring_owners(const struct ring *ring, uint32_t partition, uint64_t ids[REPLICAS_MAX]);
/* Rises with every change of the ring, and is the same on nodes that know the same changes. */
uint64_t ring_version(const struct ring *ring);
/* The operator has declared this node's data lost, so that partitions may go on without it. */
bool ring_written_off(const struct ring *ring, uint64_t id);
/* The operator has declared this node dead, and every member refuses its links. */
bool ring_removed(const struct ring *ring, uint64_t id);
unsigned ring_removed_count(const struct ring *ring);
/* This is a router that reaches no member, and another ring answers at their addresses. */
bool ring_superseded(const struct ring *ring);
/* Forgets a ring that is superseded, to join the one that is there now. */
void ring_start_over(struct ring *ring);
/* Every member, up or not, asks for eviction. That is gossiped, and so outlasts restarts. */
bool ring_all_evict(const struct ring *ring);
/* Likewise the `retention` of each other member, until ring_version rises. `cursor` starts at 0. */
bool ring_next_retention(const struct ring *ring, size_t *cursor, struct reader *retention);

/* The config's `settings` and `retention` have changed: tells the other nodes. */
void ring_reconfigure(struct ring *ring);

void ring_report(struct ring *ring, const struct ring_report *report);
/* Changes those two fields of it. Every heartbeat from now on shows them. */
void ring_report_hints(struct ring *ring, bool expects_hints, bool importing);
/* Those in another member's latest report; 0 if there is none. */
uint32_t ring_faults(const struct ring *ring, uint64_t id);
/* The latest report of each member, up or not. `cursor` starts at 0. False after the last. */
bool ring_next_report(const struct ring *ring, size_t *cursor, struct member_report *next);

void ring_log(const struct ring *ring, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif

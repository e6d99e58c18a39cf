/*
 * One node of the ring, without I/O: requests, peer bytes, disk results and time go in, and
 * replies, peer bytes and disk jobs come out. The daemon and the simulator are its two hosts. They
 * include only this header and api/.
 *
 * The host works in turns:
 *
 *   node_begin(now); any node_submit, ring_link_* and other calls; node_end()
 *
 * and gives one at least every NODE_TICK_MS, whenever the disk has finished a job, and at once
 * while node_end returns true. A turn needs the node alone. Calls that take a const node need no
 * turn and may run on many threads at once, though not during another thread's turn.
 */
#ifndef CORE_NODE_NODE_H
#define CORE_NODE_NODE_H

#include "base/histogram.h"
#include "base/instant.h"
#include "core/api/config.h"
#include "core/api/metrics.h"
#include "ring/ring.h"

struct admission;
struct node;

/* The config outlives the node. NULL after `fatal`. */
struct node *node_open(const struct node_config *config, const struct node_host *host,
                       struct instant now);
/* Frees at once; requests in flight are not completed. Close the store afterwards. */
void node_close(struct node *node);
struct ring *node_ring(const struct node *node);
bool node_joined(const struct node *node);

/* `now` is read after the input of this turn arrived. */
void node_begin(struct node *node, struct instant now);
bool node_end(struct node *node);

/* Hashes a key and starts to prefetch its bucket. 0 until the node has joined. */
uint64_t node_hash(const struct node *node, const uint8_t *key, size_t size);
/* The second step of prefetching, once a whole batch is hashed. */
void node_prefetch(const struct node *node, uint64_t hash);
/* What a write needs besides, with that step. */
void node_prefetch_write(const struct node *node, uint64_t hash);

/* Whether node_read_now can often succeed: a lone node, or a read engine. */
bool node_reads_locally(const struct node *node);
/*
 * Answers from this node's RAM if that is right; otherwise returns false and the command must be
 * submitted. Only for a client with no request in flight. `now` is read after the command arrived.
 * The result is valid until the next turn.
 */
bool node_read_now(const struct node *node, const struct command *command, uint64_t hash,
                   struct instant now, struct result *result);

/*
 * A flush is not ordered against the client's other requests: the host lets it run alone. A node
 * that has not joined, or not yet heard from the others, holds requests for up to their timeout.
 */
void node_submit(struct node *node, struct request *request);

/* Adds foreground reads, timed from arrival to reply, to what admission control watches. */
void node_observe_reads(struct node *node, const struct histogram *reads);

/*
 * The host has just changed the config's `policy`, `rules`, `admission_p99_ms`, `hint_limit_bytes`,
 * `tombstone_limit` or `ring.settings`, and calls this before anything else. A request in flight
 * has the old policy or the new. If the prefixes differ, their counts start again.
 */
void node_reconfigure(struct node *node);

/* Starts a clean stop: hands partitions over, then drains. Requests are still served. */
void node_stop(struct node *node);
/* It has handed over what it can, and all is on disk. It can only coordinate requests now. */
bool node_drained(const struct node *node);
/* True when nothing is led that another could lead, nothing is in flight and all is on disk. */
bool node_stopped(const struct node *node);

/* ---- For operators ---- */

void node_metrics(const struct node *node, struct node_metrics *metrics);
/* The index of the key's rule in the config; `rule_count` if it has none. */
size_t node_rule_of(const struct node *node, const uint8_t *key, size_t size);
/* For such an index. After a start, items count as the store is read through. */
void node_prefix(const struct node *node, size_t rule, struct node_prefix *prefix);
const struct admission *node_admission(const struct node *node);

void node_partition(const struct node *node, uint32_t index, struct node_partition *view);

/* Some partition would have no caught-up majority if that node were removed, or may not. */
bool node_needs(const struct node *node, uint64_t id);

/* Asks every owner for its version of a key. `done` runs inside a turn, within a second. */
void node_locate(struct node *node, const uint8_t *key, size_t size, node_located *done,
                 void *context);

/* Has every primary compare all its partitions with their replicas now. */
void node_repair(struct node *node);

/*
 * While held, every delete leaves a tombstone and none is collected, so that VERB_OFFER with the
 * returned birth time loses to all later writes and deletes. Holds nest.
 */
uint64_t node_hold_tombstones(struct node *node);
/* How much longer it takes until the other members are sure to heed a hold. */
uint32_t node_hold_wait_us(const struct node *node);
void node_release_tombstones(struct node *node);

#endif

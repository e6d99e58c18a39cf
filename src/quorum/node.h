/*
 * One node of the ring, without I/O: requests, peer bytes, disk results and time go in, and
 * replies, peer bytes and disk jobs come out. The daemon and the simulator are its two hosts.
 *
 * The host works in turns:
 *
 *   node_begin(now); any node_submit, ring_link_* and other calls; node_end()
 *
 * and gives one at least every NODE_TICK_MS, whenever the disk has finished a job, and at once
 * while node_end returns true. A turn needs the node alone. Calls that take a const node need no
 * turn and may run on many threads at once, though not during another thread's turn.
 */
#ifndef QUORUM_NODE_H
#define QUORUM_NODE_H

#include <sys/queue.h>

#include "model/command.h"
#include "quorum/policy.h"
#include "repair/admission.h"
#include "ring/ring.h"
#include "store/store.h"

#define NODE_TICK_MS 25
#define NODE_REQUESTS_MAX 65536 /* in flight; more are answered STATUS_OVERLOADED */

struct node;

/* The host owns it, and keeps it, its key and its value in place until `complete`. */
struct request {
    struct command command;
    uint64_t hash; /* node_hash of the key */
    /* Its writes take effect in the order submitted, and so do all its commands on one key. */
    uint64_t client;

    /* The rest is the coordinator's, and needs no initial value. */
    STAILQ_ENTRY(request) link; /* while it waits for the node to join, or for a flush to end */
    struct request_progress {
        struct request *same_bucket;
        struct request *leader, *follower; /* the client's requests on this key, in order */
        struct write_queue *queue;
        TAILQ_ENTRY(request) in_queue;
        void (*done)(struct node *, struct request *, const struct result *);
        struct contact *primary;
        struct degraded *degraded; /* set during `complete` if the answer is a degraded one */
        struct blob *row;
        uint64_t tag, turn, started_us, progressed_us, since, stamp;
        uint32_t partition, session, epoch, first_epoch;
        uint16_t asked, answered;
        struct policy policy;
        uint8_t stage, class, attempt, needed, intent, intent_attempt;
        bool read_tried, firm, hedged, local, overtakable, followed;
        bool queued, held, passed; /* see pipelining.h */
    } progress;
};

/* Memory that outlives the process but not the machine. All zeroes if there was none before. */
struct volatile_record {
    volatile uint64_t node, run, written, synced;
};

struct node_config {
    struct ring_config ring;
    struct policy policy;
    const struct policy_rule *rules; /* the longest matching prefix wins */
    size_t rule_count;
    uint32_t value_max_bytes;
    uint32_t admission_p99_ms;
    uint64_t hint_limit_bytes;
    bool memory_only;
    /* Identifies this boot of the machine: on another, unsynced journal writes may be gone. */
    uint64_t boot_id;
    struct volatile_record *volatile_record;
};

struct node_host {
    struct ring_host ring;
    void *context;
    /* Once, in a turn, when the ring's shape is known; never on a router. The host closes it. */
    struct store *(*open_store)(void *context, const struct ring_shape *shape);
    /*
     * Exactly once for each request, inside a turn and perhaps inside its node_submit. The result
     * is valid only during the call (retain its blob to keep that). It must not call the node.
     */
    void (*complete)(void *context, struct request *request, const struct result *result);
};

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

/* Starts a clean stop: hands partitions over, then drains. Requests are still served. */
void node_stop(struct node *node);
/* True when nothing is led that another could lead, nothing is in flight and all is on disk. */
bool node_stopped(const struct node *node);

/* ---- For operators ---- */

#define NODE_METRICS(X)                                                                           \
    X(members, METRIC_GAUGE, "Members of the ring")                                               \
    X(members_up, METRIC_GAUGE, "Members that answer this node, itself included")                 \
    X(joined, METRIC_GAUGE, "1 once this node has founded or joined a ring")                      \
    X(ready, METRIC_GAUGE, "1 when this node knows a live primary for every partition")           \
    X(settled, METRIC_GAUGE, "1 when this node is caught up and moves no partition")              \
    X(partitions_owned, METRIC_GAUGE, "Partitions of which this node keeps a replica")            \
    X(partitions_led, METRIC_GAUGE, "Partitions of which this node is the primary")               \
    X(partitions_leaderless, METRIC_GAUGE, "Partitions without a primary that answers this node") \
    X(partitions_behind, METRIC_GAUGE, "Partitions on which this node is catching up")            \
    X(partitions_moving, METRIC_GAUGE, "Partitions moving to or from this node, or led by it")    \
    X(partitions_at_risk, METRIC_GAUGE,                                                           \
      "Partitions that would lack a caught-up majority without this node")                        \
    X(partitions_leased, METRIC_GAUGE, "Partitions that this node may read without asking")       \
    X(hints_pending, METRIC_GAUGE, "Writes that this node owes to an owner")                      \
    X(hints_stored, METRIC_COUNTER, "Degraded writes stored here")                                \
    X(hints_delivered, METRIC_COUNTER, "Degraded writes handed to their primary")                 \
    X(requests_in_flight, METRIC_GAUGE, "Requests that entered here and await their answer")      \
    X(quorum_errors, METRIC_COUNTER, "Requests refused for want of a quorum")                     \
    X(doubt_errors, METRIC_COUNTER, "Writes whose outcome could not be learned")                  \
    X(overload_errors, METRIC_COUNTER, "Requests refused because a queue was full")               \
    X(degraded_reads, METRIC_COUNTER, "Reads answered without a majority of owners")              \
    X(degraded_writes, METRIC_COUNTER, "Writes accepted without a majority of owners")            \
    X(hedged_reads, METRIC_COUNTER, "Reads that asked a further owner because one was slow")      \
    X(primary_reads, METRIC_COUNTER, "Reads that a quorum could not decide, sent to the primary") \
    X(retried_requests, METRIC_COUNTER, "Requests sent again after a failover or a broken link")  \
    X(elections_won, METRIC_COUNTER, "Times that this node became a partition's primary")         \
    X(handovers, METRIC_COUNTER, "Times that it passed a partition on to another owner")          \
    X(step_downs, METRIC_COUNTER, "Times that it ceased to be a primary otherwise")               \
    X(refills, METRIC_COUNTER,                                                                    \
      "Partitions that it was filled with, as a new owner or after a loss")                       \
    X(rollbacks, METRIC_COUNTER, "Times that its data was found to have gone back in time")       \
    X(partitions_rolled_back, METRIC_GAUGE, "Partitions still to be refilled on that account")    \
    X(disk_stalled, METRIC_GAUGE, "1 while its disk hangs or is very slow")                       \
    X(read_repairs, METRIC_COUNTER, "Keys sent for repair because a read saw replicas differ")    \
    X(repaired_rows, METRIC_COUNTER, "Rows that this node copied or rewrote to heal a replica")   \
    X(repair_bytes, METRIC_COUNTER, "Bytes sent for anti-entropy, copied rows included")          \
    X(transfer_bytes, METRIC_COUNTER, "Bytes of rows sent to or received by a new owner")         \
    X(expired_items, METRIC_COUNTER, "Items that this node, as primary, found expired")           \
    X(evicted_items, METRIC_COUNTER, "Items that this node, as primary, evicted from the ring")   \
    X(reads_of_1_version, METRIC_COUNTER, "Reads under conflicts=siblings that saw one version")  \
    X(reads_of_2_versions, METRIC_COUNTER, "Those that saw two")                                  \
    X(reads_of_3_versions, METRIC_COUNTER, "Those that saw three")                                \
    X(reads_of_more_versions, METRIC_COUNTER, "Those that saw four or more")

struct node_metrics {
    NODE_METRICS(METRIC_FIELD)
};

void node_metrics(const struct node *node, struct node_metrics *metrics);
const struct admission *node_admission(const struct node *node);

/* A partition as this node knows it. */
struct node_partition {
    uint64_t primary; /* 0 if none answers */
    uint32_t epoch;
    unsigned owner_count;
    uint64_t owners[2 * REPLICAS_MAX]; /* while it moves, old and new together */
    bool moving;
    bool voter; /* this node counts towards its majorities */
};

void node_partition(const struct node *node, uint32_t index, struct node_partition *view);

/* Some partition would have no caught-up majority if that node were removed, or may not. */
bool node_needs(const struct node *node, uint64_t id);

struct node_replica {
    uint64_t id;
    bool answered, present;
    struct row row; /* header only */
};

/* Asks every owner for its version of a key. `done` runs inside a turn, within a second. */
void node_locate(struct node *node, const uint8_t *key, size_t size,
                 void (*done)(void *context, uint32_t partition,
                              const struct node_replica *replicas, unsigned count),
                 void *context);

/* Has every primary compare all its partitions with their replicas now. */
void node_repair(struct node *node);

/*
 * While held, every delete leaves a tombstone and none is collected, so that VERB_OFFER with the
 * returned birth time loses to all later writes and deletes. Holds nest.
 */
uint64_t node_hold_tombstones(struct node *node);
void node_release_tombstones(struct node *node);

#endif

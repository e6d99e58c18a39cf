/* What a node shows to operators. */
#ifndef CORE_API_METRICS_H
#define CORE_API_METRICS_H

#include "base/metric.h"
#include "model/row.h"
#include "ring/api/limits.h"

#define NODE_METRICS(X)                                                                            \
    X(members, METRIC_GAUGE, "Members of the ring")                                                \
    X(members_up, METRIC_GAUGE, "Members that answer this node, itself included")                  \
    X(joined, METRIC_GAUGE, "1 once this node has founded or joined a ring")                       \
    X(ready, METRIC_GAUGE, "1 when this node knows a live primary for every partition")            \
    X(settled, METRIC_GAUGE, "1 when this node is caught up and moves no partition")               \
    X(partitions_owned, METRIC_GAUGE, "Partitions of which this node keeps a replica")             \
    X(partitions_led, METRIC_GAUGE, "Partitions of which this node is the primary")                \
    X(partitions_leaderless, METRIC_GAUGE, "Partitions without a primary that answers this node")  \
    X(partitions_behind, METRIC_GAUGE, "Partitions on which this node is catching up")             \
    X(partitions_moving, METRIC_GAUGE, "Partitions moving to or from this node, or led by it")     \
    X(partitions_at_risk, METRIC_GAUGE,                                                            \
      "Partitions that would lack a caught-up majority without this node")                         \
    X(partitions_leased, METRIC_GAUGE, "Partitions that this node may read without asking")        \
    X(hints_pending, METRIC_GAUGE, "Writes that this node owes to an owner")                       \
    X(hints_stored, METRIC_COUNTER, "Degraded writes stored here")                                 \
    X(hints_delivered, METRIC_COUNTER, "Degraded writes handed to their primary")                  \
    X(requests_in_flight, METRIC_GAUGE, "Requests that entered here and await their answer")       \
    X(quorum_errors, METRIC_COUNTER, "Requests refused for want of a quorum")                      \
    X(doubt_errors, METRIC_COUNTER, "Writes whose outcome could not be learned")                   \
    X(overload_errors, METRIC_COUNTER, "Requests refused because a queue was full")                \
    X(degraded_reads, METRIC_COUNTER, "Reads answered without a majority of owners")               \
    X(degraded_writes, METRIC_COUNTER, "Writes accepted without a majority of owners")             \
    X(hedged_reads, METRIC_COUNTER, "Reads that asked a further owner because one was slow")       \
    X(primary_reads, METRIC_COUNTER, "Reads that a quorum could not decide, sent to the primary")  \
    X(retried_requests, METRIC_COUNTER, "Requests sent again after a failover or a broken link")   \
    X(elections_won, METRIC_COUNTER, "Times that this node became a partition's primary")          \
    X(handovers, METRIC_COUNTER, "Times that it passed a partition on to another owner")           \
    X(step_downs, METRIC_COUNTER, "Times that it ceased to be a primary otherwise")                \
    X(refills, METRIC_COUNTER,                                                                     \
      "Partitions that it was filled with, as a new owner or after a loss")                        \
    X(rollbacks, METRIC_COUNTER, "Times that its data was found to have gone back in time")        \
    X(partitions_rolled_back, METRIC_GAUGE, "Partitions still to be refilled on that account")     \
    X(disk_stalled, METRIC_GAUGE, "1 while its disk hangs or is very slow")                        \
    X(read_repairs, METRIC_COUNTER, "Keys sent for repair because a read saw replicas differ")     \
    X(repaired_rows, METRIC_COUNTER, "Rows that this node copied or rewrote to heal a replica")    \
    X(repair_bytes, METRIC_COUNTER, "Bytes sent for anti-entropy, copied rows included")           \
    X(transfer_bytes, METRIC_COUNTER, "Bytes of rows sent to or received by a new owner")          \
    X(deltas_taken, METRIC_COUNTER, "Touches, appends and prepends taken without the whole value") \
    X(missing_bases, METRIC_COUNTER, "Those that it could not take, so that it had to catch up")   \
    X(expired_items, METRIC_COUNTER, "Items that this node, as primary, found expired")            \
    X(forced_collections, METRIC_COUNTER,                                                          \
      "Times that tombstones went without a member, at the limit")                                 \
    X(hint_cutoffs, METRIC_COUNTER, "Those for which it may have had the only copy of a hint")     \
    X(evicted_items, METRIC_COUNTER, "Items that this node, as primary, evicted from the ring")    \
    X(reads_of_1_version, METRIC_COUNTER, "Reads under conflicts=siblings that saw one version")   \
    X(reads_of_2_versions, METRIC_COUNTER, "Those that saw two")                                   \
    X(reads_of_3_versions, METRIC_COUNTER, "Those that saw three")                                 \
    X(reads_of_more_versions, METRIC_COUNTER, "Those that saw four or more")

struct node_metrics {
    NODE_METRICS(METRIC_FIELD)
};

/* The keys whose longest prefix is that of one policy, or that have none. */
struct node_prefix {
    uint64_t items, bytes; /* that this node keeps */
    uint64_t evictions;    /* that it has made, as a primary or alone */
    uint64_t quota_bytes;  /* this and the next as the members have agreed */
    bool never_evicted;
};

/* A partition as this node knows it. */
struct node_partition {
    uint64_t primary; /* 0 if none answers */
    uint32_t epoch;
    unsigned owner_count;
    uint64_t owners[2 * REPLICAS_MAX]; /* while it moves, old and new together */
    bool moving;
    bool voter; /* this node counts towards its majorities */
};

struct node_replica {
    uint64_t id;
    bool answered, present;
    struct row row; /* header only */
};

typedef void node_located(void *context, uint32_t partition, const struct node_replica *replicas,
                          unsigned count);

#endif

/* What a change of the number of replicas would give up, in words for the operator. */
#include <stdlib.h>
#include <sys/param.h>

#include "admin/report.h"

struct replica_change {
    unsigned from, to;
    json_t *costs;
};

static unsigned failures_borne(unsigned replicas)
{
    return (replicas - 1) / 2;
}

static void judge_copies(struct replica_change *change, const struct ring *ring)
{
    unsigned members = ring_member_count(ring);
    unsigned from = MIN(change->from, members), to = MIN(change->to, members);
    if (to < from)
        json_array_append_new(
            change->costs,
            json_sprintf("Each key goes from %u copies to %u, and the others are deleted. It will "
                         "be served with %u of its owners down, where now %u may be.",
                         from, to, failures_borne(to), failures_borne(from)));
    if (to < from && to == 1)
        json_array_append_new(change->costs,
                              json_string("A node that loses its data will take acknowledged "
                                          "writes with it."));
    if (to > from && ring_all_evict(ring))
        json_array_append_new(
            change->costs,
            json_sprintf("The members evict at their limits, where %u copies leave room for only "
                         "%u%% as many items as %u do.",
                         to, 100 * from / to, from));
}

/* `quorums` is as in the node's vitals. */
static void judge_quorums(struct replica_change *change, uint64_t id, uint64_t quorums)
{
    for (unsigned quorum = 1; quorum <= REPLICAS_MAX; quorum++) {
        const char *cost = NULL;
        if (2 * quorum > change->from && 2 * quorum <= change->to)
            cost = "will be no majority: reads may be stale, and acknowledged writes lost";
        else if (quorum < change->from && quorum >= change->to && change->to > 1)
            cost = "will need every owner: requests fail while one is down";
        if (cost && quorums >> quorum & 1)
            json_array_append_new(change->costs, json_sprintf("Node " RING_ID_FORMAT
                                                              " has a quorum of %u, which %s. "
                                                              "Set it to majority first.",
                                                              id, quorum, cost));
    }
}

/* Releases `nodes`. */
static void judge_nodes(struct replica_change *change, const struct options *options,
                        struct ring_member *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        judge_quorums(change, nodes[i].id,
                      nodes[i].self ? options_quorums(options) : nodes[i].vitals.quorums);
    free(nodes);
}

json_t *report_replica_change(const struct daemon *daemon, const struct ring *ring,
                              unsigned replicas)
{
    struct replica_change change = {ring_replicas(ring), replicas, json_array()};
    judge_copies(&change, ring);
    size_t count;
    struct ring_member *nodes = ring_members(ring, false, &count);
    judge_nodes(&change, daemon->options, nodes, count);
    nodes = ring_routers(ring, &count);
    judge_nodes(&change, daemon->options, nodes, count);
    return json_pack("{si so}", "replicas", (int)change.from, "costs", change.costs);
}

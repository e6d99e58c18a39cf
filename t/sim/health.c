#include "health.h"

#include <stdarg.h>

#include "machine.h"
#include "ring/members.h"

__attribute__((format(printf, 2, 3))) static const char *blame(const struct machine *machine,
                                                               const char *format, ...)
{
    static char text[200];
    size_t size = (size_t)snprintf(text, sizeof text, "%s ", machine->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + size, sizeof text - size, format, arguments);
    va_end(arguments);
    return text;
}

static const char *unsettled(const struct machine *machine, unsigned members)
{
    if (!machine->node)
        return blame(machine, "is down");
    if (machine->operator_command || machine->leaving || machine->stopping)
        return blame(machine, "has not done what the operator asked");
    struct ring_metrics links;
    ring_metrics(node_ring(machine->node), &links);
    if (links.peer_links_relayed)
        return blame(machine, "has a relayed link, and will lose what is in flight when it ends");
    if (network_half_open(&machine->host))
        return blame(machine, "has a link that a power cut has ended, and has yet to notice");
    struct node_metrics metrics;
    node_metrics(machine->node, &metrics);
    if (metrics.members == members && metrics.members_up == members && metrics.ready &&
        (metrics.settled || machine->router) && !metrics.hints_pending)
        return NULL;
#define SHOW(name) (unsigned)metrics.name
    return blame(machine,
                 "has members=%u (of %u) members_up=%u ready=%u settled=%u hints_pending=%u "
                 "leaderless=%u behind=%u moving=%u",
                 SHOW(members), members, SHOW(members_up), SHOW(ready), SHOW(settled),
                 SHOW(hints_pending), SHOW(partitions_leaderless), SHOW(partitions_behind),
                 SHOW(partitions_moving));
}

const char *health_unsettled(struct world *world)
{
    unsigned members = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        members += machine_is_member(world->machines[i]);
    const char *reason = NULL;
    unsigned replicas = 0;
    for (unsigned i = 0; !reason && i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        if (machine->retired || (reason = unsettled(machine, members)))
            continue;
        if (replicas && ring_replicas(node_ring(machine->node)) != replicas)
            reason = blame(machine, "has another number of replicas than others do");
        replicas = ring_replicas(node_ring(machine->node));
    }
    return reason;
}

static bool lists(const uint64_t *ids, unsigned count, uint64_t id)
{
    while (count && ids[count - 1] != id)
        count--;
    return count;
}

static const char *misplaced(const struct machine *machine, uint32_t partition,
                             const uint64_t *owners, unsigned owner_count)
{
    struct node_partition view;
    node_partition(machine->node, partition, &view);
    bool alike = view.owner_count == owner_count && !view.moving;
    for (unsigned i = 0; alike && i < owner_count; i++)
        alike = lists(view.owners, view.owner_count, owners[i]);
    return alike ? NULL
                 : blame(machine, "has owners of partition %u that are not placed", partition);
}

static const char *diverged(const struct world *world, uint32_t partition)
{
    const struct store_summary *first = NULL;
    uint64_t owners[REPLICAS_MAX];
    unsigned owner_count = 0;
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        if (!machine_is_member(machine))
            continue;
        if (!owner_count)
            owner_count = ring_owners(node_ring(machine->node), partition, owners);
        const struct store_summary *summary = store_summary(machine->store, partition);
        if (!lists(owners, owner_count, machine->id)) {
            if (summary->items || summary->tombstones)
                return blame(machine, "keeps rows of partition %u, which it lost", partition);
            continue;
        }
        const char *reason = misplaced(machine, partition, owners, owner_count);
        if (reason)
            return reason;
        first = first ? first : summary;
        if (summary->inexact || summary->sweeping)
            return blame(machine, "has inexact leaves of partition %u, or sweeps it", partition);
        if (memcmp(first->leaves, summary->leaves, sizeof first->leaves) != 0)
            return blame(machine, "differs from another replica of partition %u", partition);
    }
    return NULL;
}

/* After a power cut, "The first write through a router that has been idle may fail." */
static const char *misrouted(const struct world *world, uint32_t partition)
{
    uint32_t epoch = 0;
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        if (machine->retired)
            continue;
        struct node_partition view;
        node_partition(machine->node, partition, &view);
        if (epoch && view.epoch != epoch)
            return blame(machine, "knows another epoch of partition %u than others do", partition);
        epoch = view.epoch;
    }
    return NULL;
}

static const char *uninformed(const struct world *world)
{
    uint64_t version = 0;
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        if (machine->retired)
            continue;
        uint64_t own = ring_version(node_ring(machine->node));
        if (version && own != version)
            return blame(machine, "has another view of the members than others have");
        version = own;
    }
    return NULL;
}

const char *health_diverged(struct world *world)
{
    const char *reason = health_unsettled(world);
    reason = reason ? reason : uninformed(world);
    for (uint32_t partition = 0; !reason && partition < world->settings.partitions; partition++)
        reason = diverged(world, partition);
    for (uint32_t partition = 0; !reason && partition < world->settings.partitions; partition++)
        reason = misrouted(world, partition);
    return reason;
}

const char *health_tombstones(struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *machine = world->machines[i];
        for (uint32_t at = 0; machine_is_member(machine) && at < world->settings.partitions; at++)
            if (store_summary(machine->store, at)->tombstones)
                return blame(machine, "keeps tombstones in partition %u", at);
    }
    return NULL;
}

static void trace_partition(const struct machine *machine, uint32_t partition)
{
    const struct world *world = machine->world;
    struct node_partition view;
    node_partition(machine->node, partition, &view);
    if (!world_traces(world, TRACE_EVENTS))
        return;
    printf("%s knows partition %u at epoch %u%s%s%s, on", machine->name, partition, view.epoch,
           view.primary ? "" : ", leaderless", view.moving ? ", moving" : "",
           view.voter ? ", as a voter" : "");
    for (unsigned i = 0; i < world->machine_count; i++)
        if (lists(view.owners, view.owner_count, world->machines[i]->id))
            printf(" %s", world->machines[i]->name);
    putchar('\n');
}

void health_trace(const struct world *world)
{
    for (uint32_t partition = 0; partition < world->settings.partitions; partition++)
        for (unsigned i = 0; i < world->machine_count; i++)
            if (world->machines[i]->node && node_joined(world->machines[i]->node))
                trace_partition(world->machines[i], partition);
}

uint64_t health_owners(const struct world *world, uint32_t partition)
{
    uint64_t ids[REPLICAS_MAX];
    struct machine *const *running = world->machines;
    while (!(*running)->node)
        running++;
    unsigned count = ring_owners(node_ring((*running)->node), partition, ids);
    uint64_t owners = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        if (lists(ids, count, world->machines[i]->id))
            owners |= machine_bit(world->machines[i]);
    return owners;
}

bool health_linked(const struct machine *machine)
{
    const struct ring *ring =
        machine->node && node_joined(machine->node) ? node_ring(machine->node) : NULL;
    return ring && ring_members_up(ring) > 1 && ring_members_up(ring) == ring_member_count(ring);
}

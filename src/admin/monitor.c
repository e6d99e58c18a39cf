#include "admin/monitor.h"

#include <stdlib.h>
#include <sys/param.h>

#include "admin/own_vitals.h"
#include "admin/ring_prefixes.h"
#include "admin/ring_traffic.h"
#include "admin/timeline.h"
#include "base/check.h"

/* How long a node may take to join or link, or a partition to elect, before that is a problem. */
#define ROUTINE_US (10 * SECOND_US)
/* Likewise, a member that has stopped cleanly to come back. */
#define RESTART_US (60 * SECOND_US)
/* Likewise, the others to see a member that has returned, and to say so. */
#define RETURN_US (3 * SECOND_US)
#define READINESS_EVERY_US (100 * MILLISECOND_US)

/* Times are steady. */
struct member_memory {
    uint64_t id;
    uint64_t listed_us;   /* when it first was among the members */
    uint64_t up_us;       /* when it last answered; 0 if never */
    uint64_t stopping_us; /* when it last was stopped or stopping; 0 if never */
};

struct monitor {
    const struct daemon *daemon;
    struct vitals_window window;
    struct timeline *timeline;
    struct ring_prefixes *prefixes;
    struct ring_traffic *traffic;
    enum ring_health health;
    bool was_ready, stopping;
    uint64_t readiness_due_us;

    struct member_memory *members; /* in order of id */
    size_t member_count;
    uint64_t *leaderless_since_us; /* for each partition; NULL while all have a primary */
    uint32_t partitions;
    bool primaries_overdue;
    uint64_t link_down_since_us; /* of the problem of that name; 0 while there is none */
};

struct monitor *monitor_open(const struct daemon *daemon)
{
    struct monitor *monitor = must_calloc(1, sizeof *monitor);
    monitor->daemon = daemon;
    monitor->timeline = timeline_new();
    monitor->prefixes = ring_prefixes_new(daemon);
    monitor->traffic = ring_traffic_new(daemon);
    monitor->health = HEALTH_SETTLING;
    return monitor;
}

void monitor_close(struct monitor *monitor)
{
    timeline_free(monitor->timeline);
    ring_prefixes_free(monitor->prefixes);
    ring_traffic_free(monitor->traffic);
    free(monitor->members);
    free(monitor->leaderless_since_us);
    free(monitor);
}

static uint64_t now_us(const struct monitor *monitor)
{
    return monitor->daemon->turns->now.steady_us;
}

static uint64_t since_us(const struct monitor *monitor, uint64_t then_us)
{
    return now_us(monitor) - MIN(now_us(monitor), then_us);
}

/* ---- What is routine ---- */

static int compare_id(const void *id, const void *memory)
{
    uint64_t left = *(const uint64_t *)id, right = ((const struct member_memory *)memory)->id;
    return (left > right) - (left < right);
}

static struct member_memory recall(const struct monitor *monitor, uint64_t id)
{
    const struct member_memory *known =
        monitor->members
            ? bsearch(&id, monitor->members, monitor->member_count, sizeof *known, compare_id)
            : NULL;
    return known ? *known : (struct member_memory){.id = id, .listed_us = now_us(monitor)};
}

static enum member_presence presence_of(const struct monitor *monitor,
                                        const struct ring_member *member)
{
    struct member_memory memory = recall(monitor, member->id);
    bool is_new = since_us(monitor, memory.listed_us) < ROUTINE_US;
    bool stopped = member->vitals.symptoms & SYMPTOM_STOPPING;
    if (member->up) {
        /* A node that comes up may be reached through another before the next dial is due. */
        bool excused = is_new || stopped ||
                       (memory.stopping_us && since_us(monitor, memory.stopping_us) < ROUTINE_US);
        return !member->relayed_by ? PRESENCE_UP : excused ? PRESENCE_LINKING : PRESENCE_RELAYED;
    }
    if (stopped && since_us(monitor, MAX(memory.up_us, memory.listed_us)) < RESTART_US)
        return PRESENCE_STOPPED;
    return is_new && !memory.up_us && !member->reported ? PRESENCE_LINKING : PRESENCE_DOWN;
}

static void remember_members(struct monitor *monitor, const struct member_list *members)
{
    struct member_memory *memories = must_calloc(members->count + 1, sizeof *memories);
    for (size_t i = 0; i < members->count; i++) {
        memories[i] = recall(monitor, members->members[i].id);
        if (members->members[i].up)
            memories[i].up_us = now_us(monitor);
        if (members->members[i].vitals.symptoms & SYMPTOM_STOPPING)
            memories[i].stopping_us = now_us(monitor);
    }
    free(monitor->members);
    monitor->members = memories;
    monitor->member_count = members->count;
}

/* Each by itself: while many change hands, some partition may lack a primary at every look. */
static void time_elections(struct monitor *monitor, const struct report_situation *situation)
{
    uint32_t partitions =
        situation->readings.node.partitions_leaderless ? situation->identity->partitions : 0;
    if (partitions != monitor->partitions) {
        free(monitor->leaderless_since_us);
        monitor->leaderless_since_us =
            partitions ? must_calloc(partitions, sizeof(uint64_t)) : NULL;
        monitor->partitions = partitions;
    }
    monitor->primaries_overdue = false;
    for (uint32_t i = 0; i < partitions; i++) {
        uint64_t *since = &monitor->leaderless_since_us[i];
        struct node_partition view;
        node_partition(monitor->daemon->turns->node, i, &view);
        *since = view.primary ? 0 : *since ? *since : now_us(monitor);
        monitor->primaries_overdue |= *since && since_us(monitor, *since) >= ROUTINE_US;
    }
}

static void time_link_down(struct monitor *monitor, const json_t *problems)
{
    uint64_t since = monitor->link_down_since_us ? monitor->link_down_since_us : now_us(monitor);
    monitor->link_down_since_us = 0;
    size_t i;
    const json_t *problem;
    json_array_foreach (problems, i, problem)
        if (strcmp(json_string_value(json_object_get(problem, "code")), "link-down") == 0)
            monitor->link_down_since_us = since;
}

/* ---- Looking ---- */

/* What a node tells its peers about itself is up to half a second old. */
static void refresh_self(struct ring_member *self, const struct metric_readings *now)
{
    struct ring_report *report = &self->report;
    self->reported = true;
    report->partitions_owned = (uint32_t)now->node.partitions_owned;
    report->partitions_led = (uint32_t)now->node.partitions_led;
    report->partitions_unsettled =
        (uint32_t)MAX(now->node.partitions_moving, now->node.partitions_behind);
    report->items = now->store.curr_items;
    report->bytes = now->process.data_bytes;
    report->hints = now->node.hints_pending;
    report->faults &= ~(uint32_t)FAULT_DISK_FULL;
    report->faults |= now->store.disk_full || now->process.memory_full ? FAULT_DISK_FULL : 0;
}

static void add_vitals(struct member_list *nodes, const struct ring_vitals *own)
{
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->members[i].self) {
            nodes->members[i].vitals = *own;
            nodes->members[i].has_vitals = true;
        }
}

void monitor_look(const struct monitor *monitor, struct report_situation *situation)
{
    const struct daemon *daemon = monitor->daemon;
    const struct ring *ring = node_ring(daemon->turns->node);
    *situation = (struct report_situation){
        .options = daemon->options,
        .front = daemon->front,
        .stopping = daemon->stopping,
        .starting = since_us(monitor, daemon->started.steady_us) < ROUTINE_US,
        .replicas = ring_replicas(ring),
        .link_down_is_new = !monitor->link_down_since_us ||
                            since_us(monitor, monitor->link_down_since_us) < RETURN_US,
        .obstacle = ring_obstacle(ring),
        .conflict = ring_conflict(ring)};
    readings_take(&situation->readings, daemon);
    situation->identity = situation->readings.node.joined ? ring_identity(ring) : NULL;
    situation->primaries_overdue =
        monitor->primaries_overdue && situation->readings.node.partitions_leaderless;
    situation->routers.members = ring_routers(ring, &situation->routers.count);

    struct member_list *members = &situation->members;
    members->members = ring_members(ring, false, &members->count);
    situation->presences = must_calloc(members->count + 1, sizeof *situation->presences);
    for (size_t i = 0; i < members->count; i++) {
        situation->presences[i] = presence_of(monitor, &members->members[i]);
        if (members->members[i].self)
            refresh_self(&members->members[i], &situation->readings);
    }
    situation->vitals = own_vitals(&monitor->window, situation);
    add_vitals(members, &situation->vitals);
    add_vitals(&situation->routers, &situation->vitals);
}

/* A new owner has the rows a moment before it has a vote, and is not ready until then. */
static bool is_ready(const struct node *node)
{
    struct node_metrics now;
    node_metrics(node, &now);
    if (!now.ready || now.partitions_behind)
        return false;
    const struct ring *ring = node_ring(node);
    const struct ring_identity *identity = ring_identity(ring);
    for (uint32_t i = 0; i < identity->partitions; i++) {
        struct node_partition view;
        uint64_t ids[REPLICAS_MAX];
        node_partition(node, i, &view);
        for (unsigned count = ring_owners(ring, i, ids); count--;)
            if (ids[count] == identity->self && !view.voter)
                return false;
    }
    return true;
}

void monitor_tick(struct monitor *monitor)
{
    const struct daemon *daemon = monitor->daemon;
    ring_traffic_tick(monitor->traffic, monitor->prefixes);
    if (!monitor->was_ready && now_us(monitor) >= monitor->readiness_due_us) {
        monitor->readiness_due_us = now_us(monitor) + READINESS_EVERY_US;
        monitor->was_ready = is_ready(daemon->turns->node);
    }
    uint64_t period = since_us(monitor, daemon->started.steady_us) / VITALS_SAMPLE_US + 1;
    /* The others must hear of a stop before the node is gone. */
    if (period == monitor->window.period && monitor->stopping == daemon->stopping)
        return;
    monitor->stopping = daemon->stopping;

    struct client_metrics clients;
    clients_metrics(daemon->clients, &clients);
    own_vitals_sample(&monitor->window, period, &clients);
    ring_prefixes_sample(monitor->prefixes, period);

    struct report_situation situation;
    monitor_look(monitor, &situation);
    ring_publish_vitals(node_ring(daemon->turns->node), &situation.vitals);
    remember_members(monitor, &situation.members);
    time_elections(monitor, &situation);
    struct report_verdict verdict;
    json_t *report = report_problems(&situation, &verdict);
    monitor->health = verdict.health;
    time_link_down(monitor, json_object_get(report, "problems"));
    timeline_note(monitor->timeline, &situation, json_object_get(report, "problems"),
                  verdict.to_settle, daemon->turns->now);
    json_decref(report);
    report_situation_free(&situation);
}

enum ring_health monitor_health(const struct monitor *monitor)
{
    return monitor->health;
}

bool monitor_was_ready(const struct monitor *monitor)
{
    return monitor->was_ready;
}

void monitor_restart_prefixes(struct monitor *monitor)
{
    ring_prefixes_free(monitor->prefixes);
    monitor->prefixes = ring_prefixes_new(monitor->daemon);
}

json_t *monitor_prefixes(const struct monitor *monitor)
{
    return ring_prefixes_report(monitor->prefixes);
}

json_t *monitor_traffic(struct monitor *monitor)
{
    return ring_traffic_report(monitor->traffic);
}

const struct timeline *monitor_timeline(const struct monitor *monitor)
{
    return monitor->timeline;
}

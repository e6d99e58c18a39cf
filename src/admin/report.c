#include "admin/report.h"

#include <stdlib.h>

#include "admin/monitor.h"
#include "admin/prefix_readings.h"
#include "admin/timeline.h"
#include "base/check.h"
#include "proto/control.h"
#include "ring/ring_time.h"

static json_t *number(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *text(const char *string)
{
    return control_text(string, strlen(string));
}

static json_t *id_text(uint64_t id)
{
    return json_sprintf(RING_ID_FORMAT, id);
}

static int append(const char *bytes, size_t size, void *out)
{
    buffer_put(out, bytes, size);
    return 0;
}

void report_encode(struct buffer *out, json_t *report)
{
    CHECK(json_dump_callback(report, append, out, JSON_COMPACT) == 0);
    json_decref(report);
}

/* ---- Members ---- */

static struct member_list list_members(const struct ring *ring, bool former)
{
    struct member_list members;
    members.members = ring_members(ring, former, &members.count);
    return members;
}

static int compare_id(const void *id, const void *member)
{
    uint64_t left = *(const uint64_t *)id;
    uint64_t right = ((const struct ring_member *)member)->id;
    return (left > right) - (left < right);
}

static const struct ring_member *find_member(const struct member_list *members, uint64_t id)
{
    return bsearch(&id, members->members, members->count, sizeof *members->members, compare_id);
}

static json_t *name_of(const struct member_list *members, uint64_t id)
{
    const struct ring_member *member = find_member(members, id);
    return json_pack("{so so}", "id", id_text(id), "address", text(member ? member->address : ""));
}

json_t *report_name(const struct ring *ring, uint64_t id)
{
    struct member_list members = list_members(ring, true);
    json_t *name = name_of(&members, id);
    free(members.members);
    return name;
}

static const char *condition_of(const struct ring_member *member, enum member_presence presence)
{
    if (!member->up)
        return presence == PRESENCE_STOPPED   ? "stopped"
               : presence == PRESENCE_LINKING ? "linking"
                                              : "down";
    if (member->report.faults)
        return "faulty";
    if (member->state == MEMBER_LEAVING)
        return "leaving";
    return member_unsettled_partitions(member) ? "syncing" : "up";
}

static json_t *vitals_report(const struct ring_vitals *vitals)
{
    json_t *report = json_object();
#define SET_FIGURE(name, metric) json_object_set_new(report, #name, number(vitals->name));
    VITALS_FIGURES(SET_FIGURE)
    return report;
}

/* Null if the member has not reported since this node's start: it is not known to be 0. */
static json_t *reported(const struct ring_member *member, uint64_t value)
{
    return member->reported ? number(value) : json_null();
}

static json_t *router_report(const struct ring_member *router)
{
    return json_pack("{so so sb sb so so}", "id", id_text(router->id), "address",
                     text(router->address), "self", router->self, "up", router->up, "round_trip_us",
                     number(router->round_trip_us), "vitals",
                     router->has_vitals ? vitals_report(&router->vitals) : json_null());
}

static json_t *member_report(const struct ring_member *member, enum member_presence presence)
{
    const struct ring_report *own = &member->report;
    json_t *report =
        json_pack("{so so so so sf sb sb ss ss so}", "id", id_text(member->id), "address",
                  text(member->address), "client_address", text(member->client_address), "zone",
                  text(member->zone), "weight", member->weight_milli / 1000.0, "self", member->self,
                  "up", member->up, "state", member_state_name(member->state), "condition",
                  condition_of(member, presence), "settings", text(member->settings));
    json_object_set_new(report, "evicts", json_boolean(member->evicts));
    json_object_set_new(report, "share", number(member->share));
    json_object_set_new(report, "partitions_owned", reported(member, own->partitions_owned));
    json_object_set_new(report, "partitions_led", number(member->up ? own->partitions_led : 0));
    json_object_set_new(report, "partitions_unsettled", number(own->partitions_unsettled));
    json_object_set_new(report, "items", reported(member, own->items));
    json_object_set_new(report, "bytes", reported(member, own->bytes));
    json_object_set_new(report, "hints", reported(member, own->hints));
    json_object_set_new(report, "round_trip_us", number(member->round_trip_us));
    json_object_set_new(report, "clock_offset_us",
                        member->clock_known ? json_integer(member->clock_offset_us) : json_null());
    json_object_set_new(report, "vitals",
                        member->has_vitals ? vitals_report(&member->vitals) : json_null());
    return report;
}

/* ---- Status ---- */

json_t *report_ring(const struct node *node)
{
    const struct ring_identity *identity = ring_identity(node_ring(node));
    return json_pack("{so so so}", "id", id_text(identity->ring_id), "partitions",
                     number(identity->partitions), "replicas",
                     number(ring_replicas(node_ring(node))));
}

static json_t *metrics_report(const struct metric_readings *readings)
{
    json_t *report = json_object();
    for (size_t i = 0; i < metric_count; i++)
        json_object_set_new(report, metrics[i].name, number(metric_value(&metrics[i], readings)));
    return report;
}

/* Finds a zone that some partitions cannot do without, and counts them. */
static void find_vital_zone(struct report_situation *situation, const struct ring *ring)
{
    for (uint32_t partition = 0; partition < situation->identity->partitions; partition++) {
        uint64_t ids[REPLICAS_MAX];
        const char *zones[REPLICAS_MAX];
        unsigned count = ring_owners(ring, partition, ids);
        for (unsigned i = 0; i < count; i++)
            zones[i] = find_member(&situation->members, ids[i])->zone;
        for (unsigned i = 0; i < count; i++) {
            unsigned sharing = 0;
            for (unsigned j = 0; j < count; j++)
                sharing += !strcmp(zones[i], zones[j]);
            if (sharing * 2 >= count &&
                (!situation->vital_zone || !strcmp(situation->vital_zone, zones[i]))) {
                situation->vital_zone = zones[i];
                situation->vital_partitions++;
                break;
            }
        }
    }
}

static bool spans_zones(const struct member_list *members)
{
    for (size_t i = 1; i < members->count; i++)
        if (strcmp(members->members[i].zone, members->members[0].zone) != 0)
            return true;
    return false;
}

/* Null unless this node or some member has --migrate-from. */
static json_t *migration_report(const struct report_situation *situation)
{
    bool migrating = situation->options->migrate_from.count;
    uint64_t carried = 0;
    for (size_t i = 0; i < situation->members.count; i++) {
        const struct ring_member *member = &situation->members.members[i];
        migrating |= member->report.migrating;
        carried += member->up ? member->report.carried : 0;
    }
    return migrating ? json_pack("{so}", "reads_in_last_minute", number(carried)) : json_null();
}

/* What needs the other nodes' vitals, or a memory. */
static json_t *activity_report(const struct daemon *daemon,
                               const struct report_situation *situation, uint32_t to_settle)
{
    const struct timeline *timeline = monitor_timeline(daemon->monitor);
    struct ring_vitals totals = report_situation_totals(situation);
    json_t *routers = json_array();
    for (size_t i = 0; i < situation->routers.count; i++)
        json_array_append_new(routers, router_report(&situation->routers.members[i]));
    return json_pack("{si so so so so}", "vitals_window_s", VITALS_WINDOW_S, "vitals",
                     vitals_report(&totals), "routers", routers, "progress",
                     timeline_progress(timeline, to_settle, daemon->turns->now), "events",
                     timeline_events(timeline));
}

json_t *report_status(const struct daemon *daemon, const struct node *node)
{
    struct report_situation situation;
    monitor_look(daemon->monitor, &situation);
    bool joined = situation.identity != NULL;
    if (joined && spans_zones(&situation.members))
        find_vital_zone(&situation, node_ring(node));

    json_t *members = json_array();
    for (size_t i = 0; i < situation.members.count; i++)
        json_array_append_new(members,
                              member_report(&situation.members.members[i], situation.presences[i]));
    uint64_t uptime_s = (instant_now().steady_us - daemon->started.steady_us) / SECOND_US;

    struct report_verdict verdict;
    json_t *status = report_problems(&situation, &verdict);
    json_object_update_new(status, activity_report(daemon, &situation, verdict.to_settle));
    json_object_set_new(status, "prefixes", prefix_readings_report(daemon));
    json_object_set_new(status, "memory_only", json_boolean(daemon->options->memory_only));
    json_object_set_new(status, "migration", migration_report(&situation));
    json_object_update_new(
        status, json_pack("{ss so sb so so so so}", "version", PACKAGE_VERSION, "node",
                          joined ? id_text(situation.identity->self) : json_null(), "router",
                          daemon->options->router, "uptime_s", number(uptime_s), "ring",
                          joined ? report_ring(node) : json_null(), "members", members, "metrics",
                          metrics_report(&situation.readings)));
    report_situation_free(&situation);
    return status;
}

/* ---- Partitions ---- */

json_t *report_map(const struct node *node)
{
    struct member_list members = list_members(node_ring(node), false);
    json_t *primaries = json_array();
    json_t *moving = json_array();
    for (uint32_t i = 0; i < ring_identity(node_ring(node))->partitions; i++) {
        struct node_partition view;
        node_partition(node, i, &view);
        const struct ring_member *primary = find_member(&members, view.primary);
        json_array_append_new(primaries, json_integer(primary ? primary - members.members : -1));
        if (view.moving)
            json_array_append_new(moving, number(i));
    }
    free(members.members);
    return json_pack("{so so}", "primaries", primaries, "moving", moving);
}

static json_t *version_report(const struct node_replica *replica, int64_t lead_s)
{
    const struct row *row = &replica->row;
    if (!replica->answered || !replica->present)
        return json_pack("{ss}", "state", replica->answered ? "absent" : "silent");
    json_t *stamp = json_sprintf("%" PRIu64, row->stamp);
    if (row->marks & ROW_TOMBSTONE)
        return json_pack("{ss so}", "state", "deleted", "stamp", stamp);
    return json_pack("{ss so so so so so}", "state", "present", "stamp", stamp, "cas",
                     json_sprintf("%" PRIu64, row->cas), "size", number(row->value_size), "flags",
                     number(row->flags), "expires",
                     number(expiry_shifted(row->expires_s, -lead_s)));
}

json_t *report_location(const struct node *node, uint32_t partition,
                        const struct node_replica *replicas, unsigned count)
{
    struct member_list members = list_members(node_ring(node), true);
    struct node_partition view;
    node_partition(node, partition, &view);
    json_t *reports = json_array();
    for (unsigned i = 0; i < count; i++) {
        json_t *report = name_of(&members, replicas[i].id);
        json_object_set_new(report, "primary", json_boolean(replicas[i].id == view.primary));
        json_object_update_new(report,
                               version_report(&replicas[i], ring_time_lead_s(node_ring(node))));
        json_array_append_new(reports, report);
    }
    free(members.members);
    return json_pack("{so so}", "partition", number(partition), "replicas", reports);
}

struct report_losses {
    struct member_list members;
    bool *blocking; /* for each member */
    uint32_t without_replica, with_minority;
};

static void weigh_partition(struct report_losses *losses, const struct node *node,
                            uint32_t partition)
{
    const struct ring *ring = node_ring(node);
    struct node_partition view;
    node_partition(node, partition, &view);
    /* Of a partition that it neither keeps nor has heard of since its start, it knows no more. */
    if (!view.epoch && !view.voter)
        view.owner_count = ring_owners(ring, partition, view.owners);

    size_t dead[COUNT_OF(view.owners)];
    unsigned dead_count = 0;
    unsigned alive_count = 0;
    for (unsigned i = 0; i < view.owner_count; i++) {
        const struct ring_member *owner = find_member(&losses->members, view.owners[i]);
        if (owner && owner->up)
            alive_count++;
        else if (owner && !owner->written_off)
            dead[dead_count++] = (size_t)(owner - losses->members.members);
    }
    /* A majority that answers is not enough if it is not caught up; then there is no primary. */
    if (dead_count == 0 || (alive_count > dead_count && view.primary))
        return;
    ++*(alive_count ? &losses->with_minority : &losses->without_replica);
    for (unsigned i = 0; i < dead_count; i++)
        losses->blocking[dead[i]] = true;
}

json_t *report_losses(const struct node *node)
{
    struct report_losses losses = {.members = list_members(node_ring(node), true)};
    losses.blocking = must_calloc(losses.members.count, sizeof *losses.blocking);
    uint32_t partitions = ring_identity(node_ring(node))->partitions;
    for (uint32_t i = 0; i < partitions; i++)
        weigh_partition(&losses, node, i);
    /* A minority writes off all that it cannot reach: one kept could join two histories. */
    if (ring_members_up(node_ring(node)) * 2 <= ring_member_count(node_ring(node)))
        for (size_t i = 0; i < losses.members.count; i++) {
            const struct ring_member *member = &losses.members.members[i];
            losses.blocking[i] |= !member->up && member->state <= MEMBER_LEAVING;
        }

    json_t *nodes = json_array();
    for (size_t i = 0; i < losses.members.count; i++)
        if (losses.blocking[i])
            json_array_append_new(nodes, name_of(&losses.members, losses.members.members[i].id));
    free(losses.blocking);
    free(losses.members.members);
    return json_pack("{so so so so}", "nodes", nodes, "partitions", number(partitions),
                     "without_replica", number(losses.without_replica), "with_minority",
                     number(losses.with_minority));
}

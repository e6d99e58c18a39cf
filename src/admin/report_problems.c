#include "admin/report_problems.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "proto/control.h"

#define DISK_SPACE_REMEDY "Free or add disk space, or add a node."

enum problem_severity {
    SEVERITY_ERROR,    /* requests fail */
    SEVERITY_WARNING,  /* needs the operator */
    SEVERITY_SETTLING, /* passes by itself */
    SEVERITY_NOTICE,   /* may be intended */
    SEVERITY_COUNT,
};

struct problem_list {
    const struct report_situation *situation;
    json_t *problems[SEVERITY_COUNT];
};

static void __attribute__((format(printf, 5, 6)))
find(struct problem_list *findings, enum problem_severity severity, const char *code,
     const char *remedy, const char *format, ...)
{
    static const char *const names[SEVERITY_COUNT] = {"error", "warning", "settling", "notice"};
    char *what;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&what, format, arguments);
    va_end(arguments);
    CHECK(size >= 0);
    json_array_append_new(findings->problems[severity],
                          json_pack("{ss ss so ss}", "severity", names[severity], "code", code,
                                    "what", control_text(what, (size_t)size), "remedy", remedy));
    free(what);
}

uint32_t member_unsettled_partitions(const struct ring_member *member)
{
    const struct ring_report *report = &member->report;
    uint32_t distance = report->partitions_owned > member->share
                            ? report->partitions_owned - member->share
                            : member->share - report->partitions_owned;
    return distance > report->partitions_unsettled ? distance : report->partitions_unsettled;
}

/* ---- This node ---- */

static void examine_service(struct problem_list *findings)
{
    const struct metric_readings *readings = &findings->situation->readings;
    const struct node_metrics *node = &readings->node;
    if (node->partitions_leaderless && node->members_up < node->members)
        find(findings, SEVERITY_ERROR, "no-majority",
             "Bring the nodes that are down back. If they are gone for good, run ringctl recover.",
             "%" PRIu64 " partitions have no primary, so requests on them fail or are degraded.",
             node->partitions_leaderless);
    else if (node->partitions_leaderless)
        find(findings, SEVERITY_ERROR, "no-primary",
             "Elections take a moment. If this lasts, check ringctl status on the other nodes.",
             "%" PRIu64 " partitions have no primary, though all members answer this node.",
             node->partitions_leaderless);
    if (findings->situation->stopping)
        find(findings, SEVERITY_WARNING, "stopping", "Wait for it to exit.",
             "This node is stopping.");
    if (readings->admission.threshold_us &&
        readings->admission.read_p99_us > readings->admission.threshold_us)
        find(findings, SEVERITY_NOTICE, "slow-reads",
             "Raise -m or add nodes; or raise --admission-p99 if this latency is acceptable.",
             "The read p99 of %.1f ms is over --admission-p99, so background work is held back.",
             (double)readings->admission.read_p99_us / MILLISECOND_US);
}

static void examine_disk(struct problem_list *findings)
{
    const struct store_metrics *store = &findings->situation->readings.store;
    if (store->disk_full)
        find(findings, SEVERITY_ERROR, "disk-full", DISK_SPACE_REMEDY,
             "This node's disk is full, so it refuses writes.");
    else if (store->disk_low)
        find(findings, SEVERITY_WARNING, "disk-low", DISK_SPACE_REMEDY,
             "This node's disk is nearly full: %" PRIu64 " MB are free.",
             store->disk_free_bytes / 1000000);
}

static void examine_rival(struct problem_list *findings)
{
    const struct ring_conflict *conflict = findings->situation->conflict;
    if (conflict && conflict->of_this_ring)
        find(findings, SEVERITY_WARNING, "ring-split",
             "Neither side is overwritten. Choose the side to keep, and save what the other has "
             "with ringctl backup. Then stop the other's nodes, run ringctl set-aside on each, and "
             "start them with --join.",
             "Node " RING_ID_FORMAT " (%s) runs, but its side and this one have parted: one has "
             "removed members of the other. They may hold different data.",
             conflict->id, conflict->address);
    else if (conflict)
        find(findings, SEVERITY_WARNING, "other-ring",
             "Clients that use both see different data. If they should be one ring, save one with "
             "ringctl backup, and let its nodes join the other after ringctl set-aside. If not, "
             "correct --join, and remove members whose addresses have passed to the other ring.",
             "Node " RING_ID_FORMAT " (%s) is of another ring, and one of the two keeps dialing "
             "the other.",
             conflict->id, conflict->address);
}

/* ---- Members ---- */

static bool has_word(const char *words, const char *word, size_t size)
{
    for (const char *next = words; *next; next += strspn(next, " ")) {
        size_t length = strcspn(next, " ");
        if (length == size && memcmp(next, word, size) == 0)
            return true;
        next += length;
    }
    return false;
}

/* Appends the words of `words` that `others` lacks. */
static void put_difference(struct buffer *out, const char *words, const char *others)
{
    size_t start = out->size;
    for (const char *next = words; *next; next += strspn(next, " ")) {
        size_t length = strcspn(next, " ");
        if (!has_word(others, next, length))
            buffer_printf(out, " %.*s", (int)length, next);
        next += length;
    }
    if (out->size == start)
        buffer_printf(out, " no such setting");
}

static void compare_settings(struct problem_list *findings, const struct ring_member *member,
                             const struct ring_member *model)
{
    if (!*member->settings || strcmp(member->settings, model->settings) == 0)
        return;
    struct buffer difference = {0};
    put_difference(&difference, member->settings, model->settings);
    buffer_printf(&difference, " where %s has", model->self ? "this node" : model->address);
    put_difference(&difference, model->settings, member->settings);
    find(findings, SEVERITY_NOTICE, "settings-differ",
         "A request follows the settings of the node that it enters by. "
         "Unless this is meant, make them alike and restart one node at a time.",
         "Node " RING_ID_FORMAT " (%s) has%s.", member->id, member->address,
         (const char *)difference.bytes);
    buffer_free(&difference);
}

/* This node or, on a router, the first member whose settings are known. */
static const struct ring_member *model_member(const struct member_list *members)
{
    const struct ring_member *model = NULL;
    for (size_t i = 0; i < members->count; i++) {
        const struct ring_member *member = &members->members[i];
        if (*member->settings && (!model || member->self))
            model = member;
    }
    return model;
}

static void examine_faults(struct problem_list *findings, const struct ring_member *member)
{
    static const struct {
        enum member_fault bit;
        const char *code, *what, *remedy;
    } faults[] = {
        {FAULT_DISK_STALLED, "disk-stalled", "has a disk that is hung or very slow",
         "Mend its disk; it then catches up by itself. Until then, stop no other node."},
        {FAULT_DISK_FULL, "disk-full", "has a full disk", DISK_SPACE_REMEDY},
        {FAULT_ROLLED_BACK, "rolled-back", "has data that went back in time",
         "The others refill it; ringctl wait shows the progress. Until then, stop no other node."},
        {FAULT_DIVERGED, "diverged", "has met a node with another history of the data",
         "Neither is overwritten. Its log names the other node, and that node's log says how to "
         "keep its items and let it return."},
    };
    uint32_t bits = member->report.faults;
    if (member->self && findings->situation->readings.store.disk_full)
        bits &= ~(uint32_t)FAULT_DISK_FULL; /* examine_disk has said so */
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (bits & faults[i].bit)
            find(findings, SEVERITY_WARNING, faults[i].code, faults[i].remedy,
                 "Node " RING_ID_FORMAT " (%s) %s, and counts as down.", member->id,
                 member->address, faults[i].what);
}

static void examine_eviction(struct problem_list *findings)
{
    const struct member_list *members = &findings->situation->members;
    const struct ring_member *asking = NULL, *declining = NULL;
    for (size_t i = 0; i < members->count; i++)
        *(members->members[i].evicts ? &asking : &declining) = &members->members[i];
    if (asking && declining)
        find(findings, SEVERITY_NOTICE, "eviction-differs",
             "Make the nodes alike in --disk-limit, --memory-only and -M. Once all ask for "
             "eviction, the ring deletes items to make room.",
             "Node " RING_ID_FORMAT " (%s) asks for eviction and node " RING_ID_FORMAT
             " (%s) does not, so nothing is evicted, and a node at its limit counts as full.",
             asking->id, asking->address, declining->id, declining->address);
}

static void examine_migration(struct problem_list *findings)
{
    const struct report_situation *situation = findings->situation;
    struct old_server_view old;
    for (size_t i = 0; front_old_server(situation->front, i, &old); i++) {
        if (old.fault)
            find(findings, SEVERITY_WARNING, "old-server-down",
                 "Mend it: it is then sent what it has missed. Until then its items are misses, "
                 "and the application must not go back to the old pool.",
                 "The old server %s is down: %s.", old.name, old.fault);
        else if (old.owed)
            find(
                findings, SEVERITY_SETTLING, "old-server-owed",
                "This ends by itself. Until then the application must not go back to the old pool.",
                "The old server %s has still to get writes that it missed.", old.name);
    }
    bool migrating = situation->options->migrate_from.count;
    for (size_t i = 0; i < situation->members.count; i++) {
        const struct ring_member *member = &situation->members.members[i];
        if (member->reported && !member->self && member->report.migrating != migrating) {
            find(findings, SEVERITY_WARNING, "migration-differs",
                 "Give it to every node and router before clients come, or drop it from all. What "
                 "enters by a node without it neither sees nor reaches the old pool.",
                 "Node " RING_ID_FORMAT " (%s) has %s--migrate-from, unlike this one.", member->id,
                 member->address, migrating ? "no " : "");
            break;
        }
    }
}

static void examine_member(struct problem_list *findings, const struct ring_member *member)
{
    if (!member->up)
        find(findings, SEVERITY_WARNING, "node-down",
             "Start it, or mend the network. If it is gone for good, join a new node and run "
             "ringctl replace NODE there, or shrink the ring with ringctl remove NODE.",
             "Node " RING_ID_FORMAT " (%s) does not answer.", member->id, member->address);
    else if (member->clock_known && (uint64_t)llabs(member->clock_offset_us) > RING_SKEW_WARNING_US)
        find(findings, SEVERITY_WARNING, "clock-skew",
             "Check its time service. TTLs do not depend on it; absolute expiry times go by the "
             "median.",
             "The clock of node " RING_ID_FORMAT " (%s) is %.1f s %s.", member->id, member->address,
             (double)llabs(member->clock_offset_us) / SECOND_US,
             member->clock_offset_us > 0 ? "ahead" : "behind");
    if (member->up && member->relayed_by)
        find(findings, SEVERITY_WARNING, "link-relayed",
             "Mend the network between this node and that one.",
             "Node " RING_ID_FORMAT " (%s) is reached only through node " RING_ID_FORMAT ".",
             member->id, member->address, member->relayed_by);
}

static void examine_members(struct problem_list *findings)
{
    const struct report_situation *situation = findings->situation;
    const struct member_list *members = &situation->members;
    const struct ring_member *model = model_member(members);
    for (size_t i = 0; i < members->count; i++) {
        examine_member(findings, &members->members[i]);
        if (members->members[i].up)
            examine_faults(findings, &members->members[i]);
        if (model)
            compare_settings(findings, &members->members[i], model);
    }
    if (situation->options->peer_listen && members->count < situation->identity->replicas)
        find(findings, SEVERITY_NOTICE, "few-members", "Start more nodes with --join.",
             "The ring has members for only %zu of its %" PRIu32 " replicas.", members->count,
             situation->identity->replicas);
    if (situation->vital_zone)
        find(findings, SEVERITY_NOTICE, "few-zones",
             "To outlast the loss of a zone, a ring needs three zones and three replicas.",
             "The loss of zone \"%s\" would leave %" PRIu32 " partitions without a majority.",
             situation->vital_zone, situation->vital_partitions);
}

/* Returns the partitions that the member with the most has still to settle. */
static uint32_t examine_movement(struct problem_list *findings)
{
    const struct member_list *members = &findings->situation->members;
    const struct node_metrics *node = &findings->situation->readings.node;
    bool all_up = node->members_up == node->members;
    for (size_t i = 0; i < members->count; i++)
        all_up &= !(members->members[i].report.faults & ~(uint32_t)FAULT_ROLLED_BACK);
    const char *remedy = all_up ? "This ends by itself; ringctl wait shows the progress."
                                : "This may have to wait for the nodes that are down or faulty.";
    uint32_t most = 0;
    uint64_t hints = 0;
    bool leaving = false;
    for (size_t i = 0; i < members->count; i++) {
        const struct ring_member *member = &members->members[i];
        if (!member->up)
            continue;
        if (member_unsettled_partitions(member) > most)
            most = member_unsettled_partitions(member);
        hints += member->report.hints;
        leaving |= member->state == MEMBER_LEAVING;
    }
    if (node->partitions_behind)
        find(findings, SEVERITY_SETTLING, "catching-up", remedy,
             "This node is catching up on %" PRIu64 " partitions.", node->partitions_behind);
    else if (most || leaving || (!node->settled && !findings->situation->options->router))
        find(findings, SEVERITY_SETTLING, "moving", remedy,
             "Partitions are moving or catching up: %" PRIu32 " on the node with the most.", most);
    /* Writes owed to a member that is down are expected, and waiting will not deliver them. */
    if (hints && all_up)
        find(findings, SEVERITY_SETTLING, "hints", remedy,
             "%" PRIu64 " writes have still to reach an owner.", hints);
    return most;
}

static const char *health_of(const struct problem_list *findings)
{
    if (json_array_size(findings->problems[SEVERITY_ERROR]) ||
        json_array_size(findings->problems[SEVERITY_WARNING]))
        return "unhealthy";
    return json_array_size(findings->problems[SEVERITY_SETTLING]) ? "settling" : "healthy";
}

json_t *report_problems(const struct report_situation *situation)
{
    struct problem_list findings = {.situation = situation};
    for (size_t i = 0; i < SEVERITY_COUNT; i++)
        findings.problems[i] = json_array();
    uint32_t to_settle = 0;
    if (situation->identity) {
        examine_service(&findings);
        examine_disk(&findings);
        examine_rival(&findings);
        examine_members(&findings);
        examine_eviction(&findings);
        examine_migration(&findings);
        to_settle = examine_movement(&findings);
    } else {
        find(&findings, SEVERITY_ERROR, "not-joined",
             "Check that the nodes in --join run (all of --expect, for a new ring) and share this "
             "node's secret. The log says why each link failed.",
             "This node has not joined a ring, so it answers every request with an error%s%s.",
             *situation->obstacle ? ": " : "", situation->obstacle);
    }

    const char *health = health_of(&findings);
    bool settled = situation->identity && situation->readings.node.ready &&
                   json_array_size(findings.problems[SEVERITY_SETTLING]) == 0;
    json_t *problems = json_array();
    for (size_t i = 0; i < SEVERITY_COUNT; i++) {
        json_array_extend(problems, findings.problems[i]);
        json_decref(findings.problems[i]);
    }
    return json_pack("{ss sb sI so}", "health", health, "settled", settled, "partitions_to_settle",
                     (json_int_t)to_settle, "problems", problems);
}

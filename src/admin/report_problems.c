#include "admin/report_problems.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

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
    size_t
        stops; /* settling problems that do not end by themselves, and are not to be waited for */
};

/* "ID (ADDRESS)", or the id alone. */
struct node_name {
    char text[RING_NAME_MAX_BYTES + 24];
};

static struct node_name name_of(const struct ring_member *node)
{
    struct node_name name;
    snprintf(name.text, sizeof name.text, RING_ID_FORMAT "%s%s%s", node->id,
             *node->address ? " (" : "", node->address, *node->address ? ")" : "");
    return name;
}

/* Returns the problem, which the list owns. */
static json_t *__attribute__((format(printf, 5, 6)))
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
    json_t *problem = json_pack("{ss ss so ss}", "severity", names[severity], "code", code, "what",
                                control_text(what, (size_t)size), "remedy", remedy);
    json_array_append_new(findings->problems[severity], problem);
    free(what);
    return problem;
}

/* A problem of one member. `what` follows its name. */
static void find_of(struct problem_list *findings, const struct ring_member *member,
                    enum problem_severity severity, const char *code, const char *remedy,
                    const char *what)
{
    json_t *problem =
        find(findings, severity, code, remedy, "Node %s %s.", name_of(member).text, what);
    json_object_set_new(problem, "node", json_sprintf(RING_ID_FORMAT, member->id));
}

/* The members, and then the routers; NULL past the last. */
static const struct ring_member *node_at(const struct report_situation *situation, size_t index)
{
    if (index < situation->members.count)
        return &situation->members.members[index];
    index -= situation->members.count;
    return index < situation->routers.count ? &situation->routers.members[index] : NULL;
}

static unsigned count_presence(const struct report_situation *situation,
                               enum member_presence presence)
{
    unsigned count = 0;
    for (size_t i = 0; i < situation->members.count; i++)
        count += situation->presences[i] == presence;
    return count;
}

/* Whether some partition may have no majority without so many members. */
static bool may_cost_majority(const struct report_situation *situation, unsigned members)
{
    return members * 2 >= MIN(situation->replicas, situation->members.count);
}

void report_situation_free(struct report_situation *situation)
{
    free(situation->members.members);
    free(situation->presences);
    free(situation->routers.members);
}

struct ring_vitals report_situation_totals(const struct report_situation *situation)
{
    struct ring_vitals totals = {0};
    uint64_t worst_us = 0;
    const struct ring_member *node;
    for (size_t i = 0; (node = node_at(situation, i)); i++) {
        if (!node->up) {
            totals.disk_bytes += node->vitals.disk_bytes;
            continue;
        }
#define ADD_FIGURE(name, metric) totals.name += node->vitals.name;
        VITALS_FIGURES(ADD_FIGURE)
        worst_us = MAX(worst_us, node->vitals.read_p99_us);
    }
    totals.read_p99_us = worst_us;
    return totals;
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

static void examine_primaries(struct problem_list *findings)
{
    const struct report_situation *situation = findings->situation;
    const struct node_metrics *node = &situation->readings.node;
    if (!node->partitions_leaderless)
        return;
    unsigned down = count_presence(situation, PRESENCE_DOWN);
    if (may_cost_majority(situation, down) &&
        (situation->primaries_overdue || down * 2 >= situation->members.count))
        find(findings, SEVERITY_ERROR, "no-majority",
             "Bring the nodes that are down back. If they are gone for good, run ringctl recover.",
             "%" PRIu64 " partitions have no primary, so requests on them fail or are degraded.",
             node->partitions_leaderless);
    else if (situation->primaries_overdue)
        find(findings, SEVERITY_ERROR, "no-primary",
             node->members_up < node->members
                 ? "Bring the nodes that are down or stopped back."
                 : "Look for links that are down between the other nodes, and for faulty disks.",
             "%" PRIu64 " partitions have no primary, and their election is overdue.",
             node->partitions_leaderless);
    else
        find(findings, SEVERITY_SETTLING, "electing", "This takes a moment, and requests wait.",
             "%" PRIu64 " partitions are getting a new primary.", node->partitions_leaderless);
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

/* ---- What members and routers say of themselves ---- */

static uint64_t ring_errors(const struct ring_vitals *vitals)
{
    return vitals->errors - MIN(vitals->errors, vitals->space_errors + vitals->origin_errors);
}

static uint64_t space_errors(const struct ring_vitals *vitals)
{
    return vitals->space_errors;
}

static uint64_t origin_errors(const struct ring_vitals *vitals)
{
    return vitals->origin_errors;
}

static uint64_t rejected_connections(const struct ring_vitals *vitals)
{
    return vitals->rejected_connections;
}

static void examine_failures(struct problem_list *findings)
{
    static const struct failure_kind {
        uint64_t (*count)(const struct ring_vitals *vitals);
        enum problem_severity severity;
        const char *code, *what, *remedy;
    } kinds[] = {
        {ring_errors, SEVERITY_ERROR, "requests-failing", "Failed requests",
         "Mend the other problems. If there are none, see quorum_errors, doubt_errors and "
         "overload_errors in that node's stats ring, and its log."},
        {space_errors, SEVERITY_ERROR, "writes-refused", "Writes refused for want of space",
         "Make room on the nodes that are full, or delete items."},
        {origin_errors, SEVERITY_WARNING, "origin-failing", "Reads that an origin failed",
         "That node's log names the origin and the cause."},
        {rejected_connections, SEVERITY_ERROR, "connections-refused", "Refused connections",
         "Raise --conn-limit, or let the clients keep fewer connections."},
    };
    for (const struct failure_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        const struct ring_member *node, *worst = NULL;
        uint64_t total = 0;
        for (size_t i = 0; (node = node_at(findings->situation, i)); i++) {
            uint64_t count = node->up ? kind->count(&node->vitals) : 0;
            total += count;
            if (count > (worst ? kind->count(&worst->vitals) : 0))
                worst = node;
        }
        if (worst)
            find(findings, kind->severity, kind->code, kind->remedy,
                 "%s in the last %d s: %" PRIu64 ", of which %" PRIu64 " at node %s.", kind->what,
                 VITALS_WINDOW_S, total, kind->count(&worst->vitals), name_of(worst).text);
    }
}

#define ASK_THERE "ringctl status on that node says more."

/* Each in one problem, however many nodes have it. */
static void examine_symptoms(struct problem_list *findings)
{
    static const struct symptom_kind {
        enum node_symptom bit;
        enum problem_severity severity;
        const char *code, *what, *remedy;
    } kinds[] = {
        {SYMPTOM_NO_PRIMARY, SEVERITY_ERROR, "no-primary", "finds no primary for some partitions",
         ASK_THERE},
        {SYMPTOM_MEMBER_DOWN, SEVERITY_WARNING, "link-down",
         "cannot reach a member that this node reaches", ASK_THERE},
        {SYMPTOM_RELAYED, SEVERITY_WARNING, "link-relayed", "reaches a member only through another",
         ASK_THERE},
        {SYMPTOM_RING_SPLIT, SEVERITY_WARNING, "ring-split",
         "has met a side of this ring that has parted from it", ASK_THERE},
        {SYMPTOM_OTHER_RING, SEVERITY_WARNING, "other-ring", "has met another ring", ASK_THERE},
        {SYMPTOM_OLD_SERVER_DOWN, SEVERITY_WARNING, "old-server-down",
         "cannot reach a server of the old pool", ASK_THERE},
        {SYMPTOM_OLD_SERVER_OWED, SEVERITY_SETTLING, "old-server-owed",
         "owes writes to the old pool", ASK_THERE},
        {SYMPTOM_SLOW_READS, SEVERITY_NOTICE, "slow-reads",
         "has a read p99 over --admission-p99, which holds a member's background work back",
         "Raise -m or add nodes; or raise --admission-p99 if this latency is acceptable."},
    };
    const struct report_situation *situation = findings->situation;
    /* What this node has itself is told in detail elsewhere. */
    uint64_t told = situation->vitals.symptoms & ~(uint64_t)SYMPTOM_SLOW_READS;
    if (situation->readings.node.members_up < situation->readings.node.members)
        told |= SYMPTOM_MEMBER_DOWN;
    for (const struct symptom_kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        const struct ring_member *node, *first = NULL;
        unsigned count = 0;
        for (size_t i = 0; (node = node_at(situation, i)); i++)
            if (node->up && (node->vitals.symptoms & kind->bit & ~told) && !count++)
                first = node;
        bool passing = kind->bit == SYMPTOM_MEMBER_DOWN && situation->link_down_is_new;
        enum problem_severity severity = passing ? SEVERITY_SETTLING : kind->severity;
        if (count == 1)
            find(findings, severity, kind->code, kind->remedy, "Node %s %s.", name_of(first).text,
                 kind->what);
        else if (count)
            find(findings, severity, kind->code, kind->remedy, "Node %s, like %u more, %s.",
                 name_of(first).text, count - 1, kind->what);
    }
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

static void examine_space(struct problem_list *findings, const struct ring_member *member,
                          bool vital)
{
    const struct ring_vitals *vitals = &member->vitals;
    char what[128];
    if (!(member->report.faults & FAULT_DISK_FULL)) {
        snprintf(what, sizeof what, "has a disk that is nearly full: %" PRIu64 " MB are free",
                 vitals->disk_free_bytes / 1000000);
        if (vitals->symptoms & SYMPTOM_DISK_LOW)
            find_of(findings, member, SEVERITY_WARNING, "disk-low", DISK_SPACE_REMEDY, what);
        return;
    }
    const char *code = "disk-full", *state = "has a full disk", *remedy = DISK_SPACE_REMEDY;
    if (vitals->symptoms & SYMPTOM_MEMORY_FULL) {
        code = "memory-full";
        state = "has filled the RAM that -m gives it";
        remedy = "Raise -m, delete items or add a node; or let every member evict.";
    } else if (vitals->symptoms & SYMPTOM_AT_DISK_LIMIT) {
        state = "has reached its --disk-limit";
        remedy = "Raise --disk-limit, delete items or add a node; or let every member evict.";
    }
    snprintf(what, sizeof what, "%s, %s", state,
             vital ? "so the ring refuses writes" : "and counts as down");
    find_of(findings, member, vital ? SEVERITY_ERROR : SEVERITY_WARNING, code, remedy, what);
}

static void examine_faults(struct problem_list *findings, const struct ring_member *member)
{
    static const struct {
        enum member_fault bit;
        const char *code, *what, *remedy;
    } faults[] = {
        {FAULT_DISK_STALLED, "disk-stalled",
         "has a disk that is hung or very slow, and counts as down",
         "Mend its disk; it then catches up by itself. Until then, stop no other node."},
        {FAULT_ROLLED_BACK, "rolled-back", "has data that went back in time, and counts as down",
         "The others refill it; ringctl wait shows the progress. Until then, stop no other node."},
        {FAULT_DIVERGED, "diverged",
         "has met a node with another history of the data, and counts as down",
         "Neither is overwritten. Its log names the other node, and that node's log says how to "
         "keep its items and let it return."},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        if (member->report.faults & faults[i].bit)
            find_of(findings, member, SEVERITY_WARNING, faults[i].code, faults[i].remedy,
                    faults[i].what);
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

static void examine_presence(struct problem_list *findings, const struct ring_member *member,
                             enum member_presence presence)
{
    char words[256];
    if (presence == PRESENCE_DOWN) {
        snprintf(words, sizeof words,
                 "Start it, or mend the network. If it is gone for good, join a new node and run "
                 "ringctl replace " RING_ID_FORMAT
                 " there, or shrink the ring with ringctl remove " RING_ID_FORMAT ".",
                 member->id, member->id);
        find_of(findings, member, SEVERITY_WARNING, "node-down", words, "does not answer");
    } else if (presence == PRESENCE_RELAYED) {
        snprintf(words, sizeof words, "is reached only through node " RING_ID_FORMAT,
                 member->relayed_by);
        find_of(findings, member, SEVERITY_WARNING, "link-relayed",
                "Mend the network between this node and that one.", words);
    } else if (presence == PRESENCE_STOPPED) {
        find_of(findings, member, SEVERITY_SETTLING, "node-stopped",
                "Start it again. After a minute it counts as a node that is down.",
                "was stopped cleanly");
        findings->stops++;
    } else if (member->vitals.symptoms & SYMPTOM_STOPPING) {
        find_of(findings, member, SEVERITY_SETTLING, "stopping", "It hands over, and then exits.",
                "is stopping");
        findings->stops++;
    }
}

static void examine_clock(struct problem_list *findings, const struct ring_member *member)
{
    if (!member->clock_known || (uint64_t)llabs(member->clock_offset_us) <= RING_SKEW_WARNING_US)
        return;
    json_t *problem =
        find(findings, SEVERITY_WARNING, "clock-skew",
             "Check its time service. TTLs do not depend on it; absolute expiry times go by the "
             "median.",
             "The clock of node %s is %.1f s %s.", name_of(member).text,
             (double)llabs(member->clock_offset_us) / SECOND_US,
             member->clock_offset_us > 0 ? "ahead" : "behind");
    json_object_set_new(problem, "node", json_sprintf(RING_ID_FORMAT, member->id));
}

static void examine_members(struct problem_list *findings)
{
    const struct report_situation *situation = findings->situation;
    const struct member_list *members = &situation->members;
    const struct ring_member *model = model_member(members);
    unsigned full = 0, linking = count_presence(situation, PRESENCE_LINKING);
    for (size_t i = 0; i < members->count; i++)
        full += members->members[i].up && (members->members[i].report.faults & FAULT_DISK_FULL);
    if (linking)
        find(findings, SEVERITY_SETTLING, "linking", "This takes a moment after a start or a join.",
             "This node is linking to %u of the members.", linking);
    for (size_t i = 0; i < members->count; i++) {
        const struct ring_member *member = &members->members[i];
        examine_presence(findings, member, situation->presences[i]);
        if (member->up) {
            examine_clock(findings, member);
            examine_faults(findings, member);
            examine_space(findings, member, may_cost_majority(situation, full));
        }
        if (model)
            compare_settings(findings, member, model);
    }
    if (situation->options->peer_listen && members->count < situation->replicas)
        find(findings, SEVERITY_NOTICE, "few-members", "Start more nodes with --join.",
             "The ring has members for only %zu of its %" PRIu32 " replicas.", members->count,
             situation->replicas);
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
    else if (most || leaving ||
             (node->ready && !node->settled && !findings->situation->options->router))
        find(findings, SEVERITY_SETTLING, "moving", remedy,
             "Partitions are moving or catching up: %" PRIu32 " on the node with the most.", most);
    /* Writes owed to a member that is down are expected, and waiting will not deliver them. */
    if (hints && all_up)
        find(findings, SEVERITY_SETTLING, "hints", remedy,
             "%" PRIu64 " writes have still to reach an owner.", hints);
    return most;
}

static enum ring_health health_of(const struct problem_list *findings)
{
    if (json_array_size(findings->problems[SEVERITY_ERROR]) ||
        json_array_size(findings->problems[SEVERITY_WARNING]))
        return HEALTH_UNHEALTHY;
    return json_array_size(findings->problems[SEVERITY_SETTLING]) ? HEALTH_SETTLING
                                                                  : HEALTH_HEALTHY;
}

static void examine_outsider(struct problem_list *findings)
{
    const struct report_situation *situation = findings->situation;
    const char *colon = *situation->obstacle ? ": " : "";
    if (situation->starting && !situation->vitals.errors)
        find(findings, SEVERITY_SETTLING, "not-joined",
             "Requests wait. If this lasts, check that the nodes in --join run.",
             "This node is starting, and has not joined a ring yet%s%s.", colon,
             situation->obstacle);
    else
        find(findings, SEVERITY_ERROR, "not-joined",
             "Check that the nodes in --join run (all of --expect, for a new ring) and share this "
             "node's secret. The log says why each link failed.",
             "This node has not joined a ring, so it answers every request with an error%s%s.",
             colon, situation->obstacle);
}

json_t *report_problems(const struct report_situation *situation, struct report_verdict *verdict)
{
    static const char *const names[] = {[HEALTH_HEALTHY] = "healthy",
                                        [HEALTH_SETTLING] = "settling",
                                        [HEALTH_UNHEALTHY] = "unhealthy"};
    struct problem_list findings = {.situation = situation};
    for (size_t i = 0; i < SEVERITY_COUNT; i++)
        findings.problems[i] = json_array();
    verdict->to_settle = 0;
    if (situation->identity) {
        examine_primaries(&findings);
        examine_failures(&findings);
        examine_rival(&findings);
        examine_members(&findings);
        examine_symptoms(&findings);
        examine_eviction(&findings);
        examine_migration(&findings);
        verdict->to_settle = examine_movement(&findings);
    } else {
        examine_outsider(&findings);
    }

    verdict->health = health_of(&findings);
    bool settled = situation->identity && situation->readings.node.ready &&
                   json_array_size(findings.problems[SEVERITY_SETTLING]) == findings.stops;
    json_t *problems = json_array();
    for (size_t i = 0; i < SEVERITY_COUNT; i++) {
        json_array_extend(problems, findings.problems[i]);
        json_decref(findings.problems[i]);
    }
    return json_pack("{ss sb sI so}", "health", names[verdict->health], "settled", settled,
                     "partitions_to_settle", (json_int_t)verdict->to_settle, "problems", problems);
}

/* The commands that only look: `status`, `ok-to-stop`, `locate` and `hot-keys`. */
#include "ctl/inspect.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/check.h"
#include "ctl/commands.h"
#include "ctl/top_tables.h"

uint64_t status_metric(const json_t *status, const char *name)
{
    return field_number(json_object_get(status, "metrics"), name);
}

void status_print_problems(const json_t *status)
{
    size_t i;
    const json_t *problem;
    json_array_foreach (json_object_get(status, "problems"), i, problem)
        printf("\n%s: %s\n  %s\n", field_text(problem, "severity"), field_text(problem, "what"),
               field_text(problem, "remedy"));
}

void inspect_show(bool json, json_t *answer, void (*print)(const json_t *answer))
{
    if (json) {
        json_dumpf(answer, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print(answer);
    }
    json_decref(answer);
}

/* ---- status ---- */

/* In characters, since printf's widths count bytes. */
static int text_width(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

static int column_width(const json_t *rows, const char *name)
{
    int width = text_width(name);
    size_t i;
    const json_t *row;
    json_array_foreach (rows, i, row)
        if (text_width(field_text(row, name)) > width)
            width = text_width(field_text(row, name));
    return width;
}

static void print_cell(const char *text, int width)
{
    printf("%s%*s  ", *text ? text : "-", width - (*text ? text_width(text) : 1), "");
}

static void print_figures(const json_t *member)
{
    char partitions[48];
    if (json_is_null(json_object_get(member, "items"))) {
        snprintf(partitions, sizeof partitions, "?/%" PRIu64, field_number(member, "share"));
        printf("%11s %5s %11s %9s", partitions, "?", "?", "?");
        return;
    }
    snprintf(partitions, sizeof partitions, "%" PRIu64 "/%" PRIu64,
             field_number(member, "partitions_owned"), field_number(member, "share"));
    printf("%11s %5" PRIu64 " %11" PRIu64 " %9s", partitions,
           field_number(member, "partitions_led"), field_number(member, "items"),
           words_of_bytes((double)field_number(member, "bytes")).text);
    const json_t *offset = json_object_get(member, "clock_offset_us");
    if (json_is_integer(offset))
        printf(" %+7.2f s", (double)json_integer_value(offset) / 1e6);
}

static void print_members(const json_t *members)
{
    int address_width = column_width(members, "address");
    int zone_width = column_width(members, "zone");
    printf("\n  %-16s  %-*s  %-*s  %-7s %11s %5s %11s %9s %9s\n", "NODE", address_width, "ADDRESS",
           zone_width, "ZONE", "STATE", "OWNS/SHARE", "LEADS", "ITEMS", "DATA", "CLOCK");
    size_t i;
    const json_t *member;
    json_array_foreach (members, i, member) {
        printf("%c %s  ", field_flag(member, "self") ? '*' : ' ', field_text(member, "id"));
        print_cell(field_text(member, "address"), address_width);
        print_cell(field_text(member, "zone"), zone_width);
        printf("%-7s ", field_text(member, "condition"));
        print_figures(member);
        putchar('\n');
    }
}

static void print_prefixes(const json_t *prefixes)
{
    static const char *const counts[] = {"hits", "misses", "writes", "evictions", "errors"};
    if (!json_array_size(prefixes))
        return;
    int width = column_width(prefixes, "prefix");
    printf("\nOn this node:\n  %-*s  %11s %9s %11s %11s %11s %11s %11s\n", width, "PREFIX", "ITEMS",
           "DATA", "HITS", "MISSES", "WRITES", "EVICTIONS", "ERRORS");
    size_t i;
    const json_t *prefix;
    json_array_foreach (prefixes, i, prefix) {
        printf("  ");
        print_cell(field_text(prefix, "prefix"), width);
        printf("%11" PRIu64 " %9s", field_number(prefix, "items"),
               words_of_bytes((double)field_number(prefix, "bytes")).text);
        for (size_t j = 0; j < COUNT_OF(counts); j++)
            printf(" %11" PRIu64, field_number(prefix, counts[j]));
        putchar('\n');
    }
}

static void print_status(const json_t *status)
{
    const json_t *ring = json_object_get(status, "ring");
    if (json_is_object(ring)) {
        printf("Ring %s is %s: %" PRIu64 " of %" PRIu64 " members up, %" PRIu64
               " replicas, %" PRIu64 " partitions%s\n",
               field_text(ring, "id"), field_text(status, "health"),
               status_metric(status, "members_up"), status_metric(status, "members"),
               field_number(ring, "replicas"), field_number(ring, "partitions"),
               field_flag(status, "router") ? " (seen from a router)" : "");
        print_members(json_object_get(status, "members"));
        print_prefixes(json_object_get(status, "prefixes"));
        const json_t *migration = json_object_get(status, "migration");
        if (json_is_object(migration))
            printf("Reads that came from the old pool in the last minute: %" PRIu64 "\n",
                   field_number(migration, "reads_in_last_minute"));
    } else {
        puts("This node is in no ring");
    }
    status_print_problems(status);
}

enum ctl_outcome run_status(const struct invocation *invocation)
{
    json_t *status = session_call(invocation->session, "status", NULL);
    bool healthy = strcmp(field_text(status, "health"), "healthy") == 0;
    inspect_show(invocation->json, status, print_status);
    return healthy ? OUTCOME_YES : OUTCOME_NO;
}

enum ctl_outcome run_ok_to_stop(const struct invocation *invocation)
{
    json_t *status = session_call(invocation->session, "status", NULL);
    uint64_t at_risk = status_metric(status, "partitions_at_risk");
    if (at_risk) {
        printf("No: without this node, %" PRIu64 " partitions would lack a caught-up majority\n",
               at_risk);
        if (status_metric(status, "members") < 3)
            puts("A ring needs three members to do without one.");
        status_print_problems(status);
    } else {
        puts("Yes: every partition keeps a caught-up majority without this node");
    }
    json_decref(status);
    return at_risk ? OUTCOME_NO : OUTCOME_YES;
}

/* ---- locate ---- */

static void print_version(const json_t *replica)
{
    printf("%s", field_text(replica, "state"));
    if (json_object_get(replica, "stamp"))
        printf("  stamp %s", field_text(replica, "stamp"));
    if (!json_object_get(replica, "size"))
        return;
    uint64_t expires_s = field_number(replica, "expires");
    printf("  cas %s  %" PRIu64 " bytes  flags %" PRIu64 "  expires %s", field_text(replica, "cas"),
           field_number(replica, "size"), field_number(replica, "flags"),
           expires_s ? words_of_time(expires_s).text : "never");
}

static void print_location(const json_t *location)
{
    printf("Partition %" PRIu64 "\n", field_number(location, "partition"));
    const json_t *replicas = json_object_get(location, "replicas");
    int address_width = column_width(replicas, "address");
    size_t i;
    const json_t *replica;
    json_array_foreach (replicas, i, replica) {
        printf("  %s  ", field_text(replica, "id"));
        print_cell(field_text(replica, "address"), address_width);
        printf("%s  ", field_flag(replica, "primary") ? "primary" : "replica");
        print_version(replica);
        putchar('\n');
    }
}

enum ctl_outcome run_locate(const struct invocation *invocation)
{
    const char *key = invocation->argument;
    session_send(invocation->session, CONTROL_LOCATE, 0, key, strlen(key));
    inspect_show(invocation->json, session_receive_json(invocation->session, CONTROL_LOCATE),
                 print_location);
    return OUTCOME_YES;
}

/* ---- hot-keys ---- */

static void print_hot_keys(const json_t *answer)
{
    printf("%" PRIu64 " samples, of one command in %" PRIu64 ", from the last %s\n",
           field_number(answer, "samples"), field_number(answer, "one_in"),
           words_of_seconds((double)field_number(answer, "span_us") / 1e6).text);
    top_print_table(answer, TOP_KEYS, SIZE_MAX);
}

enum ctl_outcome run_hot_keys(const struct invocation *invocation)
{
    inspect_show(invocation->json, session_call(invocation->session, "hot-keys", NULL),
                 print_hot_keys);
    return OUTCOME_YES;
}

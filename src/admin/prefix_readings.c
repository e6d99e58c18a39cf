#include "admin/prefix_readings.h"

#include "proto/control.h"

void prefix_readings_take(struct prefix_readings *readings, const struct daemon *daemon,
                          size_t rule)
{
    struct node_prefix stored;
    node_prefix(daemon->turns->node, rule, &stored);
#define COPY_STORED(name, kind, help) readings->name = stored.name;
    PREFIX_STORED_METRICS(COPY_STORED)
    struct prefix_counts counts;
    clients_prefix_counts(daemon->clients, rule, &counts);
#define COPY_COUNT(name, kind, help) readings->name = counts.name;
    PREFIX_COUNTERS(COPY_COUNT)
}

json_t *prefix_readings_report(const struct daemon *daemon)
{
    json_t *reports = json_array();
    for (size_t i = 0; i < daemon->options->rule_count; i++) {
        const struct policy_rule *rule = &daemon->options->rules[i];
        struct prefix_readings readings;
        prefix_readings_take(&readings, daemon, i);
        json_t *report = json_pack("{so}", "prefix", control_text(rule->prefix, rule->prefix_size));
#define REPORT_READING(name, kind, help) \
    json_object_set_new(report, #name, json_integer((json_int_t)readings.name));
        PREFIX_METRICS(REPORT_READING)
        json_array_append_new(reports, report);
    }
    return reports;
}

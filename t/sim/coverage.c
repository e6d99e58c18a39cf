#include "coverage.h"

#include <inttypes.h>

#define COLUMNS 4
#define RARE_ONE_IN 5000 /* so many seeds are sure to have met what is rare */

struct table {
    unsigned cells;
    bool complete;
};

void coverage_add(struct coverage *total, const struct coverage *part)
{
    for (size_t i = 0; i < sizeof *total / sizeof(uint64_t); i++)
        ((uint64_t *)total)[i] += ((const uint64_t *)part)[i];
}

static void show(struct table *table, const char *name, uint64_t count)
{
    printf("%10" PRIu64 " %-20s%s", count, name, ++table->cells % COLUMNS ? "" : "\n");
    table->complete &= count != 0;
}

static void end_row(struct table *table)
{
    if (table->cells % COLUMNS)
        putchar('\n');
    table->cells = 0;
}

static bool report_rare(const struct coverage *coverage)
{
    struct table table = {.complete = true};
    uint64_t seeds = 0;
    puts("scenarios:");
    for (unsigned scenario = 0; scenario < SCENARIO_COUNT; scenario++) {
        seeds += coverage->scenarios[scenario];
        if (scenario != SCENARIO_large_ring)
            show(&table, settings_scenario_name(scenario), coverage->scenarios[scenario]);
    }
    end_row(&table);
    puts("disks put back to:");
    for (unsigned kind = 0; kind < IMAGE_KIND_COUNT; kind++)
        show(&table, images_name(kind), coverage->images[kind]);
    end_row(&table);
    puts("rare paths:");
    show(&table, "removed_in_a_split", coverage->removals);
    show(&table, "hint_cutoffs", coverage->nodes.hint_cutoffs);
    show(&table, "found_rolled_back", coverage->nodes.rollbacks);
    end_row(&table);
    return table.complete || seeds < RARE_ONE_IN;
}

bool coverage_report(const struct coverage *coverage)
{
    struct table table = {.complete = true};
    puts("faults:");
    for (unsigned kind = 0; kind < FAULT_COUNT; kind++)
        show(&table, settings_fault_name(kind), coverage->faults[kind]);
    end_row(&table);
    puts("commands that succeeded:");
    for (unsigned verb = 0; verb < OP_EVICTION; verb++)
        show(&table, operation_verb_name(verb), coverage->succeeded[verb]);
    end_row(&table);
    puts("paths:");
    show(&table, "doubtful", coverage->fates[FATE_DOUBTFUL]);
    show(&table, "refused", coverage->fates[FATE_REFUSED]);
#define SHOW(name) show(&table, #name, coverage->name)
#define SHOW_METRIC(name) show(&table, #name, coverage->nodes.name)
    SHOW_METRIC(degraded_reads), SHOW_METRIC(degraded_writes), SHOW_METRIC(hints_delivered);
    SHOW_METRIC(hedged_reads), SHOW_METRIC(primary_reads), SHOW_METRIC(retried_requests);
    SHOW_METRIC(elections_won), SHOW_METRIC(read_repairs), SHOW_METRIC(repaired_rows);
    SHOW_METRIC(transfer_bytes), SHOW_METRIC(expired_items), SHOW_METRIC(evicted_items);
    SHOW_METRIC(reads_of_2_versions), SHOW_METRIC(forced_collections), SHOW_METRIC(deltas_taken);
    SHOW(local_reads), SHOW(disk_reads), SHOW(rollbacks), SHOW(no_space);
    SHOW(turns), SHOW(peer_bytes), SHOW(simulated_ms);
    end_row(&table);
    return report_rare(coverage) && table.complete;
}

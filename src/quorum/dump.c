#include "quorum/dump.h"

#include "quorum/timekeeping.h"

struct dump {
    struct errand errand;
    struct partition *partition;
    struct asker asker;
    uint32_t epoch;
    bool values;
};

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct dump *dump = context;
    struct node *node = dump->errand.node;
    struct buffer *out = &dump->errand.buffers[0];
    struct lead *lead = lead_of(dump->partition, dump->epoch);
    for (size_t i = 0; lead && i < count; i++) {
        struct row row = rows[i].row;
        if (!row_alive(&row) || row_expired(&row, node->now_s) ||
            !state_keeps(&dump->partition->accepted, &row))
            continue;
        if (!dump->values) {
            row.stamp = row.value_size;
            row.value_size = 0;
        }
        timekeeping_export(node, row, out);
    }
    if (count)
        core_refund(node, count, out->size);
    struct result result = {.value = out->bytes, .value_size = (uint32_t)out->size, .number = next};
    if (lead)
        commit_wait(lead, dump->partition->sole, (struct answer){&dump->asker, &result});
    else
        asker_answer(node, &dump->asker, OUTCOME_BOUNCED, NULL);
    errand_free(&dump->errand);
}

bool dump_start(struct lead *lead, const struct order *order)
{
    struct node *node = lead->node;
    uint32_t index = lead->partition->index;
    if (lead->unsettled || (store_summary(node->store, index)->items &&
                            !admission_reserve(node->admission, TASK_BACKUP, node->now.steady_us)))
        return false;
    struct dump *dump = errand_new(node, sizeof *dump);
    dump->partition = lead->partition;
    dump->asker = order->asker;
    dump->epoch = lead->epoch;
    dump->values = !(order->command.options & OPTION_NO_VALUE);
    core_scan(node, index, MIN(order->command.delta, SCAN_END - 1), SCAN_END, dump->values, scanned,
              dump);
    return true;
}

#include "core/primary/dump.h"

#include "core/primary/replication.h"
#include "core/shared/continuation.h"
#include "core/shared/flow.h"
#include "core/shared/timekeeping.h"

struct dump {
    struct continuation continuation;
    struct partition *partition;
    struct reply_to reply_to;
    uint32_t epoch;
    bool values;
    uint64_t since; /* of an internal scan; otherwise 0 */
    struct buffer rows;
};

static void release(void *self)
{
    buffer_free(&((struct dump *)self)->rows);
}

static void scanned(void *context, const struct scanned_row *rows, size_t count, uint64_t next)
{
    struct dump *dump = context;
    struct node *node = dump->continuation.node;
    struct buffer *out = &dump->rows;
    struct primary *primary = primary_of(dump->partition, dump->epoch);
    size_t left_out_bytes = 0;
    for (size_t i = 0; primary && i < count; i++) {
        struct row row = rows[i].row;
        struct store_key key = scanned_key(&rows[i], dump->partition->index);
        if (!state_keeps(&dump->partition->replica.accepted, &row) ||
            replica_flushed(node, &key, &row))
            continue;
        if (dump->since) {
            /* A touch keeps the birth, so any row that has had one may be meant. */
            row.value_size = 0;
            if (row.born >= dump->since || row.cas != row.stamp)
                row_encode(out, &row);
            continue;
        }
        /* A backup needs no page that an origin will give again. */
        if (!row_alive(&row) || row_expired(&row, node->now_s) ||
            (dump->values && row.marks & ROW_INTERNAL))
            continue;
        if (!dump->values) {
            row.stamp = row.value_size;
            row.value_size = 0;
        }
        if (flow_is_huge(node, row.value_size)) {
            row.born = timekeeping_export_born(node, row.born);
            buffer_put_u8(out, SCAN_VALUE_LEFT_OUT);
            row_encode_without_value(out, &row);
            left_out_bytes += row.value_size;
        } else {
            timekeeping_export(node, row, out);
        }
    }
    if (count)
        context_refund(node, count, out->size + left_out_bytes);
    struct result result = {.value = out->bytes, .value_size = (uint32_t)out->size, .number = next};
    if (primary)
        replicate_wait(primary, primary_sole_voter(dump->partition),
                       (struct primary_reply){&dump->reply_to, &result});
    else
        proposal_reply(node, &dump->reply_to, OUTCOME_REDIRECTED, NULL);
    continuation_free(&dump->continuation);
}

bool dump_start(struct primary *primary, const struct proposal *proposal)
{
    struct node *node = primary->node;
    uint32_t index = primary->partition->index;
    if (primary->unreconciled ||
        (store_summary(node->store, index)->items &&
         !admission_reserve(node->admission, TASK_BACKUP, node->now.steady_us)))
        return false;
    struct dump *dump = continuation_new(node, sizeof *dump, release);
    dump->partition = primary->partition;
    dump->reply_to = proposal->reply_to;
    dump->epoch = primary->epoch;
    dump->values = !(proposal->command.options & OPTION_NO_VALUE);
    dump->since = proposal->command.options & OPTION_INTERNAL ? proposal->command.compare_cas : 0;
    context_scan(node, index, MIN(proposal->command.delta, SCAN_END - 1), SCAN_END,
                 dump->values ? flow_huge_bytes(node) : 0, scanned, dump);
    return true;
}

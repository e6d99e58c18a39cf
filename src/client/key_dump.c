/* Lists the ring's keys one scan at a time; the next starts only once the client has kept up. */
#include "client/worker.h"
#include "proto/admin.h"

void key_dump_begin(struct pending_request *pending)
{
    admin_reply_dump_begin(connection_writer(pending->connection), &pending->context);
    pending->submission.request.command =
        (struct command){.key = pending->bytes, .verb = VERB_SCAN, .options = OPTION_NO_VALUE};
}

static uint32_t partition_count(struct turns *turns)
{
    uint32_t partitions = ring_identity(node_ring(turns_share(turns)))->partitions;
    turns_unshare(turns);
    return partitions;
}

bool key_dump_continue(struct pending_request *pending, const struct result *result)
{
    struct proto_writer *writer = connection_writer(pending->connection);
    struct command *scan = &pending->submission.request.command;
    enum status status = result->status;
    struct reader rows = reader_of(result->value, result->value_size);
    bool enough = false;
    while (status == STATUS_OK && rows.left && !enough) {
        struct row row;
        if (!row_decode(&rows, &row)) {
            status = STATUS_NO_QUORUM;
        } else if (access_to_key(&pending->connection->access, row.key, row.key_size) ==
                   ACCESS_ADMIN) {
            admin_reply_dump_row(writer, &pending->context, &row);
            enough = pending->admin.number && --pending->admin.number == 0;
        }
    }
    if (status != STATUS_OK) {
        admin_reply_error(writer, &pending->context, admin_status_line(status));
        return false;
    }

    scan->delta = result->number;
    if (scan->delta >= SCAN_END) {
        scan->delta = 0;
        enough |= ++scan->flags == partition_count(pending->connection->worker->config->turns);
    }
    if (enough)
        admin_reply_done(writer, &pending->context);
    return !enough;
}

/* `backup`: scans every partition, several at a time, into an archive. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "ctl/archive.h"
#include "ctl/commands.h"
#include "model/versions.h"

#define SCANS_IN_FLIGHT 8

struct backup_scan {
    uint32_t partition;
    uint64_t position;
    double failing_since_s;
    struct buffer left_out; /* rows before `position` whose values must be asked for one by one */
};

struct backup {
    struct channel *session;
    struct archive *archive;
    struct backup_scan scans[SCANS_IN_FLIGHT];
    struct buffer rows; /* of the last reply */
    uint32_t next_partition;
    struct progress progress;
};

static void send_scan(struct backup *backup, uint16_t tag)
{
    struct buffer body = {0};
    buffer_put_u32(&body, backup->scans[tag].partition);
    buffer_put_u64(&body, backup->scans[tag].position);
    session_send(backup->session, CONTROL_SCAN, tag, body.bytes, body.size);
    buffer_free(&body);
}

static size_t first_row_bytes(const struct buffer *left_out)
{
    struct reader in = reader_of(left_out->bytes, left_out->size);
    row_decode_without_value(&in, &(struct row){0});
    return left_out->size - in.left;
}

static void send_next(struct backup *backup, uint16_t tag)
{
    const struct buffer *left_out = &backup->scans[tag].left_out;
    if (left_out->size)
        session_send(backup->session, CONTROL_VALUE, tag, left_out->bytes,
                     first_row_bytes(left_out));
    else
        send_scan(backup, tag);
}

static void start_partition(struct backup *backup, uint16_t tag)
{
    if (backup->next_partition == archive_label(backup->archive)->partitions)
        return;
    backup->scans[tag] = (struct backup_scan){.partition = backup->next_partition++};
    send_scan(backup, tag);
}

static _Noreturn void fail_malformed(void)
{
    fail("the node sent malformed rows; the backup is incomplete");
}

static void take_scan(struct backup *backup, struct backup_scan *scan, struct reader in)
{
    scan->position = reader_u64(&in);
    while (in.left) {
        bool left_out = *in.next == SCAN_VALUE_LEFT_OUT;
        reader_bytes(&in, left_out);
        const uint8_t *start = in.next;
        struct row row;
        if (!(left_out ? row_decode_without_value : row_decode)(&in, &row))
            fail_malformed();
        if (!left_out || archive_prefix_covers(&archive_label(backup->archive)->prefix, &row))
            buffer_put(left_out ? &scan->left_out : &backup->rows, start,
                       (size_t)(in.next - start));
    }
}

/* The item may have gone since the scan. */
static void take_value(struct backup *backup, struct backup_scan *scan, struct reader in,
                       bool found)
{
    int64_t lead_s = (int64_t)reader_u64(&in);
    struct row row;
    if (!scan->left_out.size || (found && !row_decode(&in, &row)))
        fail_malformed();
    if (found)
        versions_encode_shifted(&backup->rows, &row, -lead_s);
    buffer_consume(&scan->left_out, first_row_bytes(&scan->left_out));
}

static void receive(struct backup *backup)
{
    bool of_value = session_next_type(backup->session) == CONTROL_VALUE;
    struct session_reply reply =
        session_receive(backup->session, of_value ? CONTROL_VALUE : CONTROL_SCAN, SCANS_IN_FLIGHT);
    struct backup_scan *scan = &backup->scans[reply.tag];
    enum status status = reader_u8(&reply.body);
    if (status != STATUS_OK && !(of_value && status == STATUS_NOT_FOUND)) {
        session_endure(status, &scan->failing_since_s, "the backup is incomplete");
        pause_ms(SESSION_RETRY_MS);
        send_next(backup, reply.tag);
        return;
    }

    scan->failing_since_s = 0;
    backup->rows.size = 0;
    if (of_value)
        take_value(backup, scan, reply.body, status == STATUS_OK);
    else
        take_scan(backup, scan, reply.body);
    bool last = scan->position == SCAN_END && !scan->left_out.size;
    if (!archive_append(backup->archive, scan->partition,
                        reader_of(backup->rows.bytes, backup->rows.size), last))
        fail("%s; the backup is incomplete", archive_error(backup->archive));
    backup->progress.bytes += backup->rows.size;
    if (last) {
        backup->progress.done++;
        buffer_free(&scan->left_out);
        start_partition(backup, reply.tag);
    } else {
        send_next(backup, reply.tag);
    }
}

static struct archive_label label_now(struct channel *session)
{
    json_t *ring = session_call(session, "shape", NULL);
    struct archive_label label = {
        .ring_id = strtoull(field_text(ring, "id"), NULL, 16),
        .started_us = clock_us(CLOCK_REALTIME),
        .partitions = (uint32_t)field_number(ring, "partitions"),
    };
    json_decref(ring);
    return label;
}

void print_prefix_clause(const struct archive_prefix *prefix)
{
    if (!prefix->size)
        return;
    json_t *text = control_text(prefix->bytes, prefix->size);
    printf(" with the prefix \"%s\"", json_string_value(text));
    json_decref(text);
}

enum ctl_outcome run_backup(const struct invocation *invocation)
{
    struct archive_label label = label_now(invocation->session);
    label.prefix = invocation->prefix;
    struct backup backup = {
        .session = invocation->session,
        .archive = archive_new(invocation->argument),
        .progress = progress_start("Backing up", "partitions", label.partitions),
    };
    if (!archive_create(backup.archive, &label))
        fail("%s", archive_error(backup.archive));

    for (uint16_t tag = 0; tag < SCANS_IN_FLIGHT; tag++)
        start_partition(&backup, tag);
    while (backup.progress.done < label.partitions) {
        receive(&backup);
        progress_show(&backup.progress);
    }
    buffer_free(&backup.rows);
    if (!archive_commit(backup.archive))
        fail("%s; the backup is incomplete", archive_error(backup.archive));

    double elapsed_s = progress_end(&backup.progress);
    struct archive_totals totals = archive_totals(backup.archive);
    printf("Backed up %" PRIu64 " items", totals.rows);
    print_prefix_clause(&label.prefix);
    printf(" to %s (%s) in %s\n", invocation->argument, words_of_bytes((double)totals.bytes).text,
           words_of_seconds(elapsed_s).text);
    archive_free(backup.archive);
    return OUTCOME_YES;
}

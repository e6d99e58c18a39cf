/* `backup`: scans every partition, several at a time, into an archive. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "ctl/archive.h"
#include "ctl/commands.h"

#define SCANS_IN_FLIGHT 8

struct backup_scan {
    uint32_t partition;
    uint64_t position;
    double failing_since_s;
};

struct backup {
    struct channel *session;
    struct archive *archive;
    struct backup_scan scans[SCANS_IN_FLIGHT];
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

static void start_partition(struct backup *backup, uint16_t tag)
{
    if (backup->next_partition == archive_label(backup->archive)->partitions)
        return;
    backup->scans[tag] = (struct backup_scan){.partition = backup->next_partition++};
    send_scan(backup, tag);
}

static void receive_scan(struct backup *backup)
{
    struct session_reply reply = session_receive(backup->session, CONTROL_SCAN, SCANS_IN_FLIGHT);
    struct backup_scan *scan = &backup->scans[reply.tag];
    enum status status = reader_u8(&reply.body);
    uint64_t next = reader_u64(&reply.body);
    if (status != STATUS_OK) {
        session_endure(status, &scan->failing_since_s, "the backup is incomplete");
        pause_ms(SESSION_RETRY_MS);
        send_scan(backup, reply.tag);
        return;
    }

    if (!archive_append(backup->archive, scan->partition, reply.body, next == SCAN_END))
        fail("%s; the backup is incomplete", archive_error(backup->archive));
    backup->progress.bytes += reply.body.left;
    if (next == SCAN_END) {
        backup->progress.done++;
        start_partition(backup, reply.tag);
    } else {
        *scan = (struct backup_scan){.partition = scan->partition, .position = next};
        send_scan(backup, reply.tag);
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
        receive_scan(&backup);
        progress_show(&backup.progress);
    }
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

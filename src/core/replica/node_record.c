#include "core/replica/node_record.h"

#include <stdlib.h>

#include "base/check.h"
#include "ring/ring_time.h"

/*
 * Stored:  version:1 boot_id:8 acks_unsynced:1 supports_leases:1 running:1 time runs
 * Version 1 ends after `supports_leases`.
 */

void node_record_open(struct node *node)
{
    node->record = must_calloc(1, sizeof *node->record);
}

void node_record_close(struct node *node)
{
    free(node->record);
}

void node_record_sync(struct node *node)
{
    node->record->sync_wanted = store_progress(node->store)->appended;
    store_sync(node->store);
}

void node_record_put(struct node *node)
{
    struct buffer out = {0};
    buffer_put_u8(&out, STORED_VERSION);
    buffer_put_u64(&out, node->config->boot_id);
    buffer_put_u8(&out, node->record->acks_unsynced);
    buffer_put_u8(&out, node->record->supports_leases);
    buffer_put_u8(&out, !node->draining);
    ring_time_record(node->ring, node->config->boot_id, &out);
    runs_encode(node, &node->record->runs, &out);
    store_put_state(node->store, node->identity.partitions, out.bytes, out.size);
    buffer_free(&out);
}

void node_record_save(struct node *node)
{
    node_record_put(node);
    node_record_sync(node);
}

unsigned stored_version_decode(struct reader *in)
{
    unsigned version = reader_u8(in);
    in->failed |= !version || version > STORED_VERSION;
    return version;
}

/* Whether the host's volatile record shows that the last run has lost no unsynced write. */
static bool kept_unsynced(const struct node *node)
{
    const struct volatile_record *record = node->config->volatile_record;
    const struct runs *runs = &node->record->runs;
    return !runs->count ||
           (record->node == node->identity.self && record->run == runs_current(runs) &&
            runs_reached(runs, record->run, record->written));
}

bool node_record_load(struct node *node, bool *lost_unsynced)
{
    struct reader in = store_get_state(node->store, node->identity.partitions);
    *lost_unsynced = false;
    if (!in.left)
        return true;
    unsigned version = stored_version_decode(&in);
    bool rebooted = reader_u64(&in) != node->config->boot_id;
    bool acked_unsynced = reader_u8(&in);
    node->record->supports_leases = reader_u8(&in);
    if (version >= 2) {
        if (reader_u8(&in))
            ring_log(node->ring, LOG_LEVEL_WARNING, "the last run did not stop cleanly");
        ring_time_resume(node->ring, node->config->boot_id, &in);
        runs_decode(node, &node->record->runs, &in);
    }
    *lost_unsynced = acked_unsynced && (rebooted || !kept_unsynced(node));
    return !in.failed;
}

bool node_record_may_support(struct node *node)
{
    struct node_record *record = node->record;
    if (!record->supports_leases && !node->draining) {
        record->supports_leases = true;
        node_record_save(node);
        record->support_from = store_progress(node->store)->appended;
    }
    return record->supports_leases && store_progress(node->store)->synced >= record->support_from;
}

void node_record_save_last(struct node *node)
{
    node->record->acks_unsynced = false;
    node_record_save(node);
}

void node_record_keep_time(struct node *node)
{
    struct node_record *record = node->record;
    if (node->now.steady_us < record->time_due_us || node->draining)
        return;
    const struct store_progress *progress = store_progress(node->store);
    if (progress->appended == record->time_saved && !ring_time_record_outdated(node->ring))
        return;
    node_record_put(node);
    record->time_saved = progress->appended;
    record->time_due_us = node->now.steady_us + RING_TIME_RECORD_INTERVAL_US;
}

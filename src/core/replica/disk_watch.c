#include "core/replica/disk_watch.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/replica/node_record.h"
#include "core/replica/status.h"
#include "ring/ring.h"

#define SLOW_US (250 * MILLISECOND_US)
#define STALLED_US SECOND_US
#define TABLE_STALLED_US (1500 * MILLISECOND_US) /* one of its syncs may cover much */
#define HUNG_US SECOND_US                        /* after either */
#define RECOVERED_US (3 * SECOND_US)
#define PROBE_EVERY_US (200 * MILLISECOND_US)
/* On a slow disk, a probe is found slow this soon after the last wait was. */
#define STILL_SLOW_US (PROBE_EVERY_US + SLOW_US + 150 * MILLISECOND_US)
/* A disk that takes long over much is merely busy. */
#define BYTES_PER_US 20
/* The node's own pause says nothing of its disk. */
#define STEP_MAX_US (50 * MILLISECOND_US)

struct disk_watch {
    struct table_watch {
        uint64_t steps, waited_us, allowed_us;
    } drain, loads;
    uint64_t written, synced; /* the journal positions that it waits for */
    uint64_t waited_us, allowed_us;
    uint64_t slow_us; /* of the slow waits just before */
    uint64_t ticked_us, slow_at_us, probe_at_us;
    bool busy; /* it waits for a sync */
};

void disk_watch_open(struct node *node)
{
    node->disk_watch = must_calloc(1, sizeof *node->disk_watch);
}

void disk_watch_close(struct node *node)
{
    free(node->disk_watch);
}

static void set_stalled(struct node *node, bool stalled)
{
    if (stalled == node->self.stalled)
        return;
    status_set_stalled(node, stalled);
    if (stalled)
        ring_log(node->ring, LOG_LEVEL_WARNING,
                 "the disk has stalled; other owners take over where they can");
    else
        ring_log(node->ring, LOG_LEVEL_INFO, "the disk answers again");
}

static bool table_hangs(struct table_watch *watch, struct store_wait wait, uint64_t step_us,
                        uint64_t bytes)
{
    watch->waited_us = wait.awaited && wait.steps == watch->steps ? watch->waited_us + step_us : 0;
    watch->steps = wait.steps;
    watch->allowed_us = TABLE_STALLED_US + bytes / BYTES_PER_US;
    return watch->waited_us > watch->allowed_us;
}

bool disk_watch_still_slow(const struct node *node)
{
    return node->now.steady_us - node->disk_watch->slow_at_us < STILL_SLOW_US;
}

void disk_watch_note_room(struct node *node)
{
    if (node->self.stalled && !disk_watch_still_slow(node) && store_room(node->store) == ROOM_NONE)
        set_stalled(node, false);
}

bool disk_watch_hung(const struct node *node)
{
    const struct disk_watch *watch = node->disk_watch;
    return watch->waited_us > watch->allowed_us + STALLED_US + HUNG_US ||
           watch->drain.waited_us > watch->drain.allowed_us + HUNG_US ||
           watch->loads.waited_us > watch->loads.allowed_us + HUNG_US;
}

static void watch_waits(struct node *node)
{
    struct disk_watch *watch = node->disk_watch;
    const struct store_progress *progress = store_progress(node->store);
    uint64_t now_us = node->now.steady_us, step_us = MIN(now_us - watch->ticked_us, STEP_MAX_US);
    watch->ticked_us = now_us;
    status_set_slow(node, watch->slow_at_us && now_us - watch->slow_at_us <= RECOVERED_US);
    bool drain_hangs = table_hangs(&watch->drain, store_drain_wait(node->store), step_us, 0);
    /* One load may be of the largest value. */
    if (table_hangs(&watch->loads, store_load_wait(node->store), step_us,
                    node->config->value_max_bytes) ||
        drain_hangs) {
        watch->slow_at_us = now_us;
        set_stalled(node, true);
    }
    if (progress->written < watch->written || progress->synced < watch->synced) {
        watch->waited_us += step_us;
        /* What has been written since may be part of the sync that it waits for. */
        watch->allowed_us =
            MAX(watch->allowed_us, (progress->written - progress->synced) / BYTES_PER_US);
        if (watch->waited_us > watch->allowed_us + SLOW_US)
            watch->slow_at_us = now_us;
        if (watch->slow_us + watch->waited_us > watch->allowed_us + STALLED_US)
            set_stalled(node, true);
        return;
    }

    if (watch->waited_us > watch->allowed_us + SLOW_US)
        watch->slow_us += watch->waited_us - watch->allowed_us;
    else if (watch->busy)
        watch->slow_us = 0;
    if (node->self.stalled && now_us - watch->slow_at_us > RECOVERED_US)
        set_stalled(node, false);
    if (node->self.stalled && now_us >= watch->probe_at_us && !node->draining) {
        watch->probe_at_us = now_us + PROBE_EVERY_US;
        node_record_save(node);
    }
    watch->written = progress->appended;
    watch->synced = node->record->sync_wanted;
    watch->busy = progress->synced < watch->synced;
    watch->waited_us = 0;
    watch->allowed_us = (progress->appended - progress->synced) / BYTES_PER_US;
}

void disk_watch_tick(struct node *node)
{
    watch_waits(node);
    status_set_stuck(node,
                     node->self.stalled && node->disk_watch->slow_at_us == node->now.steady_us);
}

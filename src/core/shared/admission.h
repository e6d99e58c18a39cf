/*
 * The one controller from which background tasks reserve time slices. It grants fewer as the
 * foreground suffers, and never none.
 */
#ifndef CORE_SHARED_ADMISSION_H
#define CORE_SHARED_ADMISSION_H

#include <stdbool.h>

#include "base/histogram.h"
#include "base/metric.h"

/* A slice is about this much work, or one millisecond. */
#define ADMISSION_SLICE_BYTES (256u << 10)
/* A node that serves requests spends a slice in steps of this size, so that none waits for long. */
#define ADMISSION_BUSY_STEP_BYTES (ADMISSION_SLICE_BYTES / 8)
/* Slices a second: the least that is granted, and what an idle node gets. */
#define ADMISSION_SLICES_MIN 10
#define ADMISSION_SLICES_MAX 4000

enum admission_task {
    TASK_HINTS,
    TASK_ANTI_ENTROPY,
    TASK_TRANSFER,
    TASK_EXPIRY,
    TASK_STORE,
    TASK_BACKUP,
    TASK_COUNT,
};

/* Totals since the start; the controller keeps the window. */
struct admission_signals {
    const struct histogram *reads; /* every foreground read, arrival to reply */
    const struct histogram *disk_reads;
    const struct histogram *queue_wait;
    const struct histogram *syncs;
    uint64_t conflicts;
    uint64_t requests; /* foreground work of any kind, that for other nodes' clients included */
};

#define ADMISSION_METRICS(X)                                                                    \
    X(window_seconds, METRIC_GAUGE, "Length of the window over which latency is judged")        \
    X(read_p99_us, METRIC_GAUGE, "99th percentile of foreground reads in the window")           \
    X(threshold_us, METRIC_GAUGE, "The --admission-p99 setting")                                \
    X(slices, METRIC_GAUGE, "Time slices a second now granted to background tasks")             \
    X(disk_read_p99_us, METRIC_GAUGE, "99th percentile of disk reads in the window")            \
    X(queue_wait_p99_us, METRIC_GAUGE, "99th percentile of their wait for a storage thread")    \
    X(sync_p99_us, METRIC_GAUGE, "99th percentile of journal syncs in the window")              \
    X(window_conflicts, METRIC_GAUGE, "Storage conflicts in the window")                        \
    X(quiet_p99_us, METRIC_GAUGE, "99th percentile of reads while little background work runs") \
    X(brakes, METRIC_COUNTER, "Times that a spike in latency cut the slices")                   \
    X(slices_granted, METRIC_COUNTER, "Slices, or steps of one, that background tasks took")

struct admission_metrics {
    ADMISSION_METRICS(METRIC_FIELD)
};

struct admission;

/* A threshold of 0 turns the controller off: every slice is granted. */
struct admission *admission_new(uint64_t threshold_us, uint64_t now_us);
void admission_set_threshold(struct admission *admission, uint64_t threshold_us);
void admission_free(struct admission *admission);
/* Call at least every 50 ms; cheap when nothing is due. */
void admission_observe(struct admission *admission, const struct admission_signals *signals,
                       uint64_t now_us);
/* How much work one reservation now covers. */
uint32_t admission_step_bytes(const struct admission *admission);
/* Takes one step if there is one. A task that keeps asking is not starved by the others. */
bool admission_reserve(struct admission *admission, enum admission_task task, uint64_t now_us);
/* After a step that found so many bytes of work: gives most of the rest back, or takes more. */
void admission_refund(struct admission *admission, uint64_t used_bytes);
void admission_metrics(const struct admission *admission, struct admission_metrics *metrics);

#endif

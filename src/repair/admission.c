#include "repair/admission.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/instant.h"

#define WINDOW_SECONDS 60
#define PERIOD_US (100 * MILLISECOND_US) /* of the brake */
/* Slices a second: on an idle node, at most beside foreground traffic, and at least. */
#define SLICES_IDLE 4000
#define SLICES_BUSY 200
#define SLICES_FLOOR 10
#define BURST_US (30 * MILLISECOND_US) /* unused slices are kept this long */
#define BUSY_READS 20                  /* in a period; fewer are no traffic to protect */
#define CONFLICTS_PER_SECOND_MAX 1000
#define SYNC_THRESHOLDS 4 /* a sync may take this many times a read's threshold */

enum signal {
    SIGNAL_READS,
    SIGNAL_DISK_READS,
    SIGNAL_QUEUE_WAIT,
    SIGNAL_SYNCS,
    SIGNAL_COUNT,
};

/* Totals at one moment. What happened between two of them is their difference. */
struct totals {
    struct histogram signals[SIGNAL_COUNT];
    uint64_t conflicts;
};

struct admission {
    uint64_t threshold_us;
    uint64_t period_at_us, second_at_us, refilled_us;
    uint64_t read_p99_us;
    double window_pressure; /* 1 is at the threshold */
    double brake;           /* the part of the slices that spikes have left */
    double slices, tokens;
    uint64_t asked_us[TASK_COUNT], granted_us[TASK_COUNT];
    struct totals period;
    unsigned oldest;
    struct totals *seconds; /* a ring of WINDOW_SECONDS, made on first use */
};

struct admission *admission_new(uint64_t threshold_us, uint64_t now_us)
{
    struct admission *admission = must_calloc(1, sizeof *admission);
    admission->threshold_us = threshold_us;
    admission->period_at_us = admission->second_at_us = admission->refilled_us = now_us;
    admission->brake = 1;
    admission->slices = SLICES_IDLE;
    admission->tokens = 1;
    return admission;
}

void admission_free(struct admission *admission)
{
    free(admission->seconds);
    free(admission);
}

static double clamp(double value, double low, double high)
{
    return value < low ? low : value > high ? high : value;
}

static uint64_t p99_between(const struct totals *then, const struct totals *now, enum signal signal)
{
    if (now->signals[signal].count == then->signals[signal].count)
        return 0;
    struct histogram between = now->signals[signal];
    histogram_subtract(&between, &then->signals[signal]);
    return histogram_quantile_us(&between, 0.99);
}

/* How near the worst signal came to its threshold. */
static double pressure(const struct admission *admission, const struct totals *then,
                       const struct totals *now, double seconds)
{
    double worst = (double)(now->conflicts - then->conflicts) / seconds / CONFLICTS_PER_SECOND_MAX;
    for (unsigned signal = 0; signal < SIGNAL_COUNT; signal++) {
        double share = (double)p99_between(then, now, signal) / (double)admission->threshold_us /
                       (signal == SIGNAL_SYNCS ? SYNC_THRESHOLDS : 1);
        worst = share > worst ? share : worst;
    }
    return worst;
}

static void slide_window(struct admission *admission, const struct totals *now, uint64_t now_us)
{
    if (!admission->seconds)
        admission->seconds = must_calloc(WINDOW_SECONDS, sizeof *admission->seconds);
    for (unsigned i = 0; i < WINDOW_SECONDS && admission->second_at_us + SECOND_US <= now_us; i++) {
        admission->second_at_us += SECOND_US;
        admission->seconds[admission->oldest] = admission->period;
        admission->oldest = (admission->oldest + 1) % WINDOW_SECONDS;
    }
    if (admission->second_at_us + SECOND_US <= now_us)
        admission->second_at_us = now_us;
    const struct totals *then = &admission->seconds[admission->oldest];
    admission->read_p99_us = p99_between(then, now, SIGNAL_READS);
    if (admission->threshold_us)
        admission->window_pressure = pressure(admission, then, now, WINDOW_SECONDS);
}

void admission_observe(struct admission *admission, const struct admission_signals *signals,
                       uint64_t now_us)
{
    if (now_us < admission->period_at_us)
        return;
    admission->period_at_us = now_us + PERIOD_US;
    struct totals now = {
        {*signals->reads, *signals->disk_reads, *signals->queue_wait, *signals->syncs},
        signals->conflicts};
    if (admission->second_at_us + SECOND_US <= now_us)
        slide_window(admission, &now, now_us);
    if (admission->threshold_us) {
        bool spike = pressure(admission, &admission->period, &now, 0.1) > 1;
        admission->brake = clamp(admission->brake * (spike ? 0.5 : 1.1), 1.0 / 1024, 1);
        bool busy =
            signals->reads->count - admission->period.signals[SIGNAL_READS].count >= BUSY_READS;
        /* Slices fall off from half the threshold, and reach the floor at it. */
        double headroom = clamp(2 * (1 - admission->window_pressure), 0, 1);
        admission->slices = clamp((busy ? SLICES_BUSY : SLICES_IDLE) * headroom * admission->brake,
                                  SLICES_FLOOR, SLICES_IDLE);
    }
    admission->period = now;
}

/* Whether another task has been refused lately, and has gone longer without a slice. */
static bool others_first(const struct admission *admission, enum admission_task task,
                         uint64_t now_us)
{
    for (unsigned other = 0; other < TASK_COUNT; other++)
        if (admission->asked_us[other] && now_us - admission->asked_us[other] < PERIOD_US &&
            admission->granted_us[other] < admission->granted_us[task])
            return true;
    return false;
}

bool admission_reserve(struct admission *admission, enum admission_task task, uint64_t now_us)
{
    if (!admission->threshold_us)
        return true;
    double earned = admission->slices * (double)(now_us - admission->refilled_us) / SECOND_US;
    admission->tokens =
        clamp(admission->tokens + earned, 0, 1 + admission->slices * BURST_US / SECOND_US);
    admission->refilled_us = now_us;
    if (admission->tokens < 1 || (admission->tokens < 2 && others_first(admission, task, now_us))) {
        admission->asked_us[task] = now_us;
        return false;
    }
    admission->tokens--;
    admission->asked_us[task] = 0;
    admission->granted_us[task] = now_us;
    return true;
}

void admission_metrics(const struct admission *admission, struct admission_metrics *metrics)
{
    *metrics = (struct admission_metrics){.window_seconds = WINDOW_SECONDS,
                                          .read_p99_us = admission->read_p99_us,
                                          .threshold_us = admission->threshold_us,
                                          .slices = (uint64_t)admission->slices};
}

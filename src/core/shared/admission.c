/*
 * Slices come from a token bucket whose rate is the lower of two:
 *
 * - The ceiling falls from the maximum to the floor as the worst signal of the last minute goes
 *   from half its threshold to all of it.
 * - The pace reacts within a tenth of a second. A signal over its threshold cuts it, and so do
 *   reads that are slow more often than they were without background work. Otherwise it grows.
 */
#include "core/shared/admission.h"

#include <math.h>
#include <stdlib.h>

#include "base/check.h"
#include "base/instant.h"

#define WINDOW_SECONDS 60
#define WINDOW_PARTS 20
#define PART_US (WINDOW_SECONDS * SECOND_US / WINDOW_PARTS)
#define PERIOD_US (100 * MILLISECOND_US)
#define CONFLICTS_PER_SECOND_MAX 20.0

/* Reads are judged when there are this many. Fewer than the least in a second is an idle node. */
#define SAMPLE_READS 100
#define SAMPLE_READS_LEAST 20
#define SILENCE_US (300 * MILLISECOND_US) /* so is one that has had no request for this long */
#define SLOWDOWN_ALLOWED 1.25
#define SLOWDOWN_NOISE_US 10
#define SLOW_SHARE_GAIN (1.0 / 32)
#define PACE_GROWTH 1.1
#define PACE_CUT 0.6
#define BUSY_PACE 100.0 /* where a busy node starts, and stays if it has no reads to judge by */

#define STEP_OVERHEAD (1.0 / 16) /* of its price: what a step costs that finds nothing to do */
#define BURST_US (50 * MILLISECOND_US)
#define WAITING_LAPSE_US (100 * MILLISECOND_US)

enum admission_signal {
    SIGNAL_READS,
    SIGNAL_DISK_READS,
    SIGNAL_QUEUE_WAIT,
    SIGNAL_SYNCS,
    SIGNAL_COUNT
};

struct admission_totals {
    struct histogram latencies[SIGNAL_COUNT];
    uint64_t conflicts;
};

struct admission_claim {
    uint64_t served;     /* the number of its last slice */
    uint64_t refused_us; /* 0 unless it waits for one */
};

struct admission {
    struct admission_metrics metrics;
    double ceiling, pace;
    double quiet_us;   /* the usual p99 of quiet samples */
    double quiet_slow; /* the share of them that are slow all the same */
    bool busy;

    double tokens;
    uint64_t filled_us;
    struct admission_claim tasks[TASK_COUNT];

    uint64_t period_us;
    struct admission_totals at_period;

    uint64_t sample_us;
    double used_in_sample; /* slices */
    bool refused_in_sample;
    struct histogram at_sample;
    uint64_t requests_at_sample;
    uint64_t foreground, foreground_us; /* reads and requests, and when that total last grew */

    uint64_t opened_us, part;
    struct admission_totals at_part[WINDOW_PARTS];
};

struct admission *admission_new(uint64_t threshold_us, uint64_t now_us)
{
    struct admission *admission = must_calloc(1, sizeof *admission);
    admission->metrics.window_seconds = WINDOW_SECONDS;
    admission->metrics.threshold_us = threshold_us;
    admission->ceiling = admission->pace = ADMISSION_SLICES_MAX;
    admission->tokens = 1;
    admission->filled_us = admission->period_us = admission->sample_us = now_us;
    admission->opened_us = now_us;
    return admission;
}

void admission_set_threshold(struct admission *admission, uint64_t threshold_us)
{
    admission->metrics.threshold_us = threshold_us;
}

void admission_free(struct admission *admission)
{
    free(admission);
}

/* ---- Watching ---- */

static uint64_t p99_since(const struct histogram *now, const struct histogram *then)
{
    if (now->count == then->count)
        return 0;
    struct histogram difference = *now;
    histogram_subtract(&difference, then);
    return histogram_quantile_us(&difference, 0.99);
}

/* The worst signal between two moments, as a fraction of its threshold. */
static double pressure(const struct admission *admission, const struct admission_totals *now,
                       const struct admission_totals *then, double seconds, uint64_t *p99_us)
{
    static const double thresholds[SIGNAL_COUNT] = {
        [SIGNAL_READS] = 1, [SIGNAL_DISK_READS] = 1, [SIGNAL_QUEUE_WAIT] = 0.5, [SIGNAL_SYNCS] = 4};
    double worst = (double)(now->conflicts - then->conflicts) / seconds / CONFLICTS_PER_SECOND_MAX;
    double threshold_us = fmax((double)admission->metrics.threshold_us, 1);
    for (int i = 0; i < SIGNAL_COUNT; i++) {
        p99_us[i] = p99_since(&now->latencies[i], &then->latencies[i]);
        worst = fmax(worst, (double)p99_us[i] / (thresholds[i] * threshold_us));
    }
    return worst;
}

static void slide_window(struct admission *admission, const struct admission_totals *now,
                         uint64_t now_us)
{
    uint64_t part = (now_us - admission->opened_us) / PART_US;
    if (part - admission->part > WINDOW_PARTS)
        admission->part = part - WINDOW_PARTS;
    while (admission->part < part)
        admission->at_part[++admission->part % WINDOW_PARTS] = admission->at_period;

    const struct admission_totals *then = &admission->at_part[(part + 1) % WINDOW_PARTS];
    uint64_t p99_us[SIGNAL_COUNT];
    double room = 2 * (1 - pressure(admission, now, then, WINDOW_SECONDS, p99_us));
    admission->ceiling =
        ADMISSION_SLICES_MIN *
        pow((double)ADMISSION_SLICES_MAX / ADMISSION_SLICES_MIN, fmin(fmax(room, 0), 1));
    admission->metrics.read_p99_us = p99_us[SIGNAL_READS];
    admission->metrics.disk_read_p99_us = p99_us[SIGNAL_DISK_READS];
    admission->metrics.queue_wait_p99_us = p99_us[SIGNAL_QUEUE_WAIT];
    admission->metrics.sync_p99_us = p99_us[SIGNAL_SYNCS];
    admission->metrics.window_conflicts = now->conflicts - then->conflicts;
}

static void set_pace(struct admission *admission, double pace)
{
    admission->pace = fmin(fmax(pace, ADMISSION_SLICES_MIN), ADMISSION_SLICES_MAX);
}

static double rate(const struct admission *admission)
{
    return fmin(admission->pace, admission->ceiling);
}

/* Follows the median rather than the mean, which a few stalls would lift far above the usual. */
static void learn_quiet(struct admission *admission, double p99_us, bool slow, double gain)
{
    if (!admission->quiet_us)
        admission->quiet_us = p99_us + 1;
    double error_us = fmin(p99_us - admission->quiet_us, admission->quiet_us / 2);
    admission->quiet_us += error_us * gain;
    admission->quiet_slow += (slow - admission->quiet_slow) * SLOW_SHARE_GAIN;
}

/*
 * Reads also wait behind writes and for the processor, so some samples are slow whatever the
 * background does. At full strength, cuts for one sample in six outweigh the growth in the rest. So
 * a cut is as much weaker as makes the pace fall only if one in six more are slow than usual.
 */
static double cut_factor(const struct admission *admission)
{
    double margin = log(PACE_GROWTH) / log(PACE_GROWTH / PACE_CUT);
    double tolerated = admission->quiet_slow + margin * (1 - admission->quiet_slow);
    return pow(PACE_GROWTH, 1 - 1 / tolerated);
}

static void judge_reads(struct admission *admission, double p99_us, double seconds)
{
    double used = admission->used_in_sample;
    bool quiet = used <= ADMISSION_SLICES_MIN * seconds + 2;
    bool slow =
        admission->quiet_us && p99_us > admission->quiet_us * SLOWDOWN_ALLOWED + SLOWDOWN_NOISE_US;
    /* Work at the floor may be the cause, but so may the foreground: this counts a little. */
    bool suspect = admission->refused_in_sample && p99_us > admission->quiet_us;
    if (quiet)
        learn_quiet(admission, p99_us, slow, suspect ? 1.0 / 48 : 1.0 / 8);

    if (!admission->quiet_us)
        set_pace(admission, ADMISSION_SLICES_MIN);
    else if (quiet && !admission->refused_in_sample)
        set_pace(admission, fmin(admission->pace * 1.25, BUSY_PACE));
    else if (slow)
        set_pace(admission, fmin(rate(admission), used / seconds) * cut_factor(admission));
    else if (admission->refused_in_sample)
        set_pace(admission, rate(admission) * PACE_GROWTH + 2);
}

static void become_busy(struct admission *admission)
{
    if (!admission->busy)
        set_pace(admission, fmin(admission->pace, BUSY_PACE));
    admission->busy = true;
}

static void sample_foreground(struct admission *admission, const struct histogram *reads,
                              uint64_t requests, uint64_t now_us)
{
    uint64_t count = reads->count - admission->at_sample.count;
    uint64_t elapsed_us = now_us - admission->sample_us;
    if (reads->count + requests != admission->foreground)
        admission->foreground_us = now_us;
    admission->foreground = reads->count + requests;
    bool silent = now_us - admission->foreground_us >= SILENCE_US;
    bool busy = !silent && (count >= SAMPLE_READS_LEAST ||
                            requests - admission->requests_at_sample >= SAMPLE_READS_LEAST);
    if (busy)
        become_busy(admission);
    if (count < SAMPLE_READS && elapsed_us < SECOND_US && !silent)
        return;
    admission->busy = busy;
    if (count >= SAMPLE_READS_LEAST)
        judge_reads(admission, (double)p99_since(reads, &admission->at_sample),
                    (double)elapsed_us / SECOND_US);
    else if (busy)
        set_pace(admission, fmin(admission->pace * 2, BUSY_PACE));
    admission->requests_at_sample = requests;
    admission->at_sample = *reads;
    admission->sample_us = now_us;
    admission->used_in_sample = 0;
    admission->refused_in_sample = false;
}

void admission_observe(struct admission *admission, const struct admission_signals *signals,
                       uint64_t now_us)
{
    if (now_us < admission->period_us + PERIOD_US)
        return;
    const struct histogram *sources[SIGNAL_COUNT] = {signals->reads, signals->disk_reads,
                                                     signals->queue_wait, signals->syncs};
    struct admission_totals now = {.conflicts = signals->conflicts};
    for (int i = 0; i < SIGNAL_COUNT; i++)
        if (sources[i])
            now.latencies[i] = *sources[i];

    slide_window(admission, &now, now_us);
    sample_foreground(admission, &now.latencies[SIGNAL_READS], signals->requests, now_us);
    uint64_t p99_us[SIGNAL_COUNT];
    double seconds = (double)(now_us - admission->period_us) / SECOND_US;
    if (admission->metrics.threshold_us &&
        pressure(admission, &now, &admission->at_period, seconds, p99_us) > 1) {
        admission->metrics.brakes++;
        set_pace(admission, rate(admission) / 4);
    } else if (!admission->busy) {
        set_pace(admission, admission->pace * 3);
    }
    admission->at_period = now;
    admission->period_us = now_us;
}

/* ---- Granting ---- */

uint32_t admission_step_bytes(const struct admission *admission)
{
    bool careful = admission->busy && admission->metrics.threshold_us;
    return careful ? ADMISSION_BUSY_STEP_BYTES : ADMISSION_SLICE_BYTES;
}

/* In slices. */
static double step_price(const struct admission *admission)
{
    return (double)admission_step_bytes(admission) / ADMISSION_SLICE_BYTES;
}

static void refill(struct admission *admission, uint64_t now_us)
{
    if (now_us <= admission->filled_us)
        return;
    double per_us = rate(admission) / SECOND_US;
    double earned = per_us * (double)(now_us - admission->filled_us);
    /* Slices saved up and then spent in one turn would stall the reads of a busy node. */
    double kept =
        admission->busy ? fmin(admission->tokens, step_price(admission)) : admission->tokens;
    admission->tokens = fmin(kept + earned, per_us * BURST_US + 1);
    admission->filled_us = now_us;
}

/* The tasks that still wait for a slice and had their last before this one did. */
static unsigned tasks_ahead(const struct admission *admission, const struct admission_claim *task,
                            uint64_t now_us)
{
    unsigned ahead = 0;
    for (const struct admission_claim *other = admission->tasks;
         other < admission->tasks + TASK_COUNT; other++)
        ahead += other->refused_us && now_us < other->refused_us + WAITING_LAPSE_US &&
                 other->served < task->served;
    return ahead;
}

bool admission_reserve(struct admission *admission, enum admission_task task, uint64_t now_us)
{
    struct admission_claim *own = &admission->tasks[task];
    double price = step_price(admission);
    if (admission->metrics.threshold_us) {
        refill(admission, now_us);
        if (admission->tokens < price * (1 + tasks_ahead(admission, own, now_us))) {
            own->refused_us = now_us;
            admission->refused_in_sample = true;
            return false;
        }
        admission->tokens -= price;
    }
    admission->used_in_sample += price;
    *own = (struct admission_claim){.served = ++admission->metrics.slices_granted};
    return true;
}

void admission_refund(struct admission *admission, uint64_t used_bytes)
{
    double price = step_price(admission);
    double used = fmax(price * STEP_OVERHEAD, (double)used_bytes / ADMISSION_SLICE_BYTES);
    double unused = price - fmin(used, 1);
    admission->tokens += unused;
    admission->used_in_sample -= unused;
}

void admission_metrics(const struct admission *admission, struct admission_metrics *metrics)
{
    *metrics = admission->metrics;
    metrics->slices =
        metrics->threshold_us ? (uint64_t)lround(rate(admission)) : ADMISSION_SLICES_MAX;
    metrics->quiet_p99_us = (uint64_t)admission->quiet_us;
}

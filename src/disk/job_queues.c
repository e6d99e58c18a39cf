#include "disk/job_queues.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/clock.h"

/* Readers wait while they have read so much of large values that the store has not yet taken. */
#define LOADED_MAX_BYTES (4 * MEGABYTE)
/* A drain job that has so many more behind it is not worth a turn of its own. */
#define DRAINS_IN_HAND 3
/*
 * Loads from the page cache take less time than waking a thread does. So a reader works through so
 * many before it tells the node, and calls another reader only if more wait, or if it must wait.
 */
#define LOAD_BATCH 16

struct job_queues {
    struct volume *volume;
    atomic_bool has_finished;
    _Atomic size_t load_count; /* of those that wait; it may be read without the lock */

    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t work[LANES], loads_taken;
    struct disk_job_queue waiting[LANES], finished;
    struct disk_job_queue running;         /* of the ordered ones */
    uint64_t loaded_bytes, finished_bytes; /* reserved by all loads, and by those in `finished` */
};

struct job_queues *job_queues_new(struct volume *volume)
{
    struct job_queues *queues = must_calloc(1, sizeof *queues);
    queues->volume = volume;
    pthread_mutex_init(&queues->lock, NULL);
    pthread_cond_init(&queues->loads_taken, NULL);
    for (enum job_lane lane = 0; lane < LANES; lane++) {
        pthread_cond_init(&queues->work[lane], NULL);
        STAILQ_INIT(&queues->waiting[lane]);
    }
    STAILQ_INIT(&queues->running);
    STAILQ_INIT(&queues->finished);
    return queues;
}

void job_queues_stop(struct job_queues *queues)
{
    pthread_mutex_lock(&queues->lock);
    for (enum job_lane lane = 0; lane < LANES; lane++)
        pthread_cond_broadcast(&queues->work[lane]);
    pthread_cond_broadcast(&queues->loads_taken);
    pthread_mutex_unlock(&queues->lock);
}

void job_queues_free(struct job_queues *queues)
{
    for (enum job_lane lane = 0; lane < LANES; lane++)
        job_free_all(&queues->waiting[lane]);
    job_free_all(&queues->running);
    job_free_all(&queues->finished);
    free(queues);
}

static enum job_lane lane_of(const struct disk_job *job)
{
    return job->kind == JOB_LOAD    ? LANE_LOADS
           : job->kind == JOB_STAGE ? LANE_STAGINGS
                                    : LANE_ORDERED;
}

void job_queues_submit(struct job_queues *queues, struct disk_job_queue *jobs)
{
    uint64_t now_us = instant_steady_us();
    bool has_work[LANES] = {false};
    pthread_mutex_lock(&queues->lock);
    for (struct disk_job *job = STAILQ_FIRST(jobs), *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        job->waited_us = now_us;
        STAILQ_INSERT_TAIL(&queues->waiting[lane_of(job)], job, link);
        queues->load_count += job->kind == JOB_LOAD;
        has_work[lane_of(job)] = true;
    }
    pthread_mutex_unlock(&queues->lock);
    STAILQ_INIT(jobs);
    for (enum job_lane lane = 0; lane < LANES; lane++)
        if (has_work[lane])
            pthread_cond_signal(&queues->work[lane]);
}

void job_queues_submit_first(struct job_queues *queues, struct disk_job *job)
{
    pthread_mutex_lock(&queues->lock);
    STAILQ_INSERT_HEAD(&queues->waiting[LANE_ORDERED], job, link);
    pthread_mutex_unlock(&queues->lock);
}

void job_queues_collect(struct job_queues *queues, struct disk_job_queue *finished)
{
    if (!atomic_load(&queues->has_finished))
        return;
    pthread_mutex_lock(&queues->lock);
    atomic_store(&queues->has_finished, false);
    STAILQ_CONCAT(finished, &queues->finished);
    if (queues->loaded_bytes >= LOADED_MAX_BYTES)
        pthread_cond_broadcast(&queues->loads_taken);
    queues->loaded_bytes -= queues->finished_bytes;
    queues->finished_bytes = 0;
    pthread_mutex_unlock(&queues->lock);
}

static bool is_closing(const struct job_queues *queues)
{
    return atomic_load(&queues->volume->closing);
}

static void tell_node(struct job_taker *taker)
{
    if (taker->untold)
        volume_wake(taker->queues->volume);
    taker->untold = 0;
}

/* This and the next two are called with the lock. */
static bool conflicts_with_running(const struct job_queues *queues, const struct disk_job *job)
{
    const struct disk_job *running;
    STAILQ_FOREACH (running, &queues->running, link)
        if (jobs_conflict(running, job))
            return true;
    return false;
}

/*
 * The first job that may start, or NULL. One that is passed over waits for a job of its partition,
 * and so does every later one that it conflicts with.
 */
static struct disk_job *next_job(const struct job_queues *queues, enum job_lane lane)
{
    struct disk_job *job = STAILQ_FIRST(&queues->waiting[lane]);
    while (job && lane == LANE_ORDERED && conflicts_with_running(queues, job))
        job = job_runs_alone(job) ? NULL : STAILQ_NEXT(job, link);
    return job;
}

static bool drains_follow(const struct job_queues *queues)
{
    const struct disk_job *job = STAILQ_FIRST(&queues->waiting[LANE_ORDERED]);
    for (int i = 0; i < DRAINS_IN_HAND; i++, job = STAILQ_NEXT(job, link))
        if (!job || job->kind != JOB_DRAIN)
            return false;
    return true;
}

struct disk_job *job_take(struct job_taker *taker)
{
    struct job_queues *queues = taker->queues;
    enum job_lane lane = taker->lane;
    pthread_mutex_lock(&queues->lock);
    if (taker->untold && !next_job(queues, lane)) {
        pthread_mutex_unlock(&queues->lock);
        tell_node(taker);
        pthread_mutex_lock(&queues->lock);
    }
    while (!next_job(queues, lane) && !is_closing(queues))
        pthread_cond_wait(&queues->work[lane], &queues->lock);
    struct disk_job *job = is_closing(queues) ? NULL : next_job(queues, lane);
    if (job) {
        STAILQ_REMOVE(&queues->waiting[lane], job, disk_job, link);
        if (lane == LANE_ORDERED)
            STAILQ_INSERT_TAIL(&queues->running, job, link);
        queues->load_count -= lane == LANE_LOADS;
    }
    bool more = lane == LANE_LOADS ? queues->load_count > 2 * LOAD_BATCH : !!next_job(queues, lane);
    pthread_mutex_unlock(&queues->lock);
    if (more)
        pthread_cond_signal(&queues->work[lane]);
    if (job)
        job->waited_us = instant_steady_us() - job->waited_us;
    return job;
}

void job_finish(struct job_taker *taker, struct disk_job *job, bool wanted)
{
    struct job_queues *queues = taker->queues;
    pthread_mutex_lock(&queues->lock);
    queues->finished_bytes += taker->reserved_bytes;
    taker->reserved_bytes = 0;
    bool can_wait = job->kind == JOB_LOAD ? queues->load_count && taker->untold < LOAD_BATCH
                                          : job->kind == JOB_DRAIN && drains_follow(queues);
    if (taker->lane == LANE_ORDERED)
        STAILQ_REMOVE(&queues->running, job, disk_job, link);
    if (wanted)
        STAILQ_INSERT_TAIL(&queues->finished, job, link);
    else
        job_free(job);
    atomic_store(&queues->has_finished, true);
    pthread_mutex_unlock(&queues->lock);
    taker->untold++;
    if (!can_wait)
        tell_node(taker);
}

void job_pause(struct job_taker *reader)
{
    tell_node(reader);
    if (reader->queues->load_count)
        pthread_cond_signal(&reader->queues->work[LANE_LOADS]);
}

void job_reserve(struct job_taker *reader, size_t bytes)
{
    struct job_queues *queues = reader->queues;
    pthread_mutex_lock(&queues->lock);
    if (queues->loaded_bytes >= LOADED_MAX_BYTES) {
        pthread_mutex_unlock(&queues->lock);
        job_pause(reader);
        pthread_mutex_lock(&queues->lock);
    }
    while (queues->loaded_bytes >= LOADED_MAX_BYTES && !is_closing(queues))
        pthread_cond_wait(&queues->loads_taken, &queues->lock);
    queues->loaded_bytes += bytes;
    reader->reserved_bytes += bytes;
    pthread_mutex_unlock(&queues->lock);
}

/*
 * The disk's jobs on their way to its threads and back: which may start, which thread is woken for
 * it, and when the node is told. All calls are safe on any thread.
 */
#ifndef DISK_JOB_QUEUES_H
#define DISK_JOB_QUEUES_H

#include "disk/volume.h"

enum job_lane {
    LANE_ORDERED,
    LANE_LOADS,
    LANE_STAGINGS,
    LANES,
};

struct job_queues;

/* One thread's, and only for it to pass. Set the first two and zero the rest. */
struct job_taker {
    struct job_queues *queues;
    enum job_lane lane;
    uint64_t reserved_bytes; /* by the load that it is doing */
    unsigned untold;         /* jobs that it has finished without waking the node */
};

struct job_queues *job_queues_new(struct volume *volume);
/* Once the volume is `closing`: ends all waits. */
void job_queues_stop(struct job_queues *queues);
/* With all jobs that were not collected, those that were taken included. */
void job_queues_free(struct job_queues *queues);

/* Empties `jobs`. */
void job_queues_submit(struct job_queues *queues, struct disk_job_queue *jobs);
/* For a writer: an ordered job that goes before those that wait. It wakes no thread. */
void job_queues_submit_first(struct job_queues *queues, struct disk_job *job);
/* Adds those that are finished to `finished`. */
void job_queues_collect(struct job_queues *queues, struct disk_job_queue *finished);

/* Waits for a job that may start. NULL once the volume is closing. */
struct disk_job *job_take(struct job_taker *taker);
/* Unless the job is `wanted` by the node, it is freed. */
void job_finish(struct job_taker *taker, struct disk_job *job, bool wanted);
/* A reader is about to wait, so the node and the other loads must not wait for it. */
void job_pause(struct job_taker *reader);
/* Before a load reads a large value: waits while the node has too many of them to take. */
void job_reserve(struct job_taker *reader, size_t bytes);

#endif

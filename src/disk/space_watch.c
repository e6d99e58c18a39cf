#include "disk/space_watch.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/clock.h"

#define MEASURE_BUSY_US (50 * MILLISECOND_US)
#define MEASURE_IDLE_US (250 * MILLISECOND_US)

struct space_watch {
    struct volume *volume;
    const struct journal *journal;
    pthread_t thread;
    pthread_mutex_t measuring; /* so that measurements are published in order */
    atomic_bool news;          /* in `space` */

    pthread_mutex_t lock; /* over what follows, and never held during I/O */
    pthread_cond_t closed;
    struct log_space log;
    uint64_t reusable_bytes;
    struct disk_space space;
};

struct space_watch *space_watch_new(struct volume *volume, const struct journal *journal)
{
    struct space_watch *watch = must_malloc(sizeof *watch);
    *watch = (struct space_watch){volume, journal, .measuring = PTHREAD_MUTEX_INITIALIZER,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&watch->closed, &steady);
    return watch;
}

static void measure(struct space_watch *watch)
{
    pthread_mutex_lock(&watch->measuring);
    struct disk_space space = {.position = journal_written(watch->journal)};
    pthread_mutex_lock(&watch->lock);
    space.log = watch->log;
    space.reusable_bytes = watch->reusable_bytes;
    pthread_mutex_unlock(&watch->lock);
    volume_measure(watch->volume, &space);
    space.reusable_bytes = MIN(space.reusable_bytes, space.table_bytes);
    pthread_mutex_lock(&watch->lock);
    watch->space = space;
    atomic_store(&watch->news, true);
    pthread_mutex_unlock(&watch->lock);
    pthread_mutex_unlock(&watch->measuring);
}

/* False once the volume is closing. */
static bool rest(struct space_watch *watch, uint64_t duration_us)
{
    uint64_t until_us = clock_us(CLOCK_MONOTONIC) + duration_us;
    struct timespec until = {(time_t)(until_us / SECOND_US), (long)(until_us % SECOND_US * 1000)};
    pthread_mutex_lock(&watch->lock);
    if (!atomic_load(&watch->volume->closing))
        pthread_cond_timedwait(&watch->closed, &watch->lock, &until);
    pthread_mutex_unlock(&watch->lock);
    return !atomic_load(&watch->volume->closing);
}

static void *run(void *context)
{
    struct space_watch *watch = context;
    uint64_t position = 0;
    for (bool busy = false; rest(watch, busy ? MEASURE_BUSY_US : MEASURE_IDLE_US);) {
        busy = position != journal_written(watch->journal);
        position = journal_written(watch->journal);
        measure(watch);
    }
    return NULL;
}

void space_watch_start(struct space_watch *watch)
{
    watch->thread = volume_start_thread(watch->volume, "space", run, watch);
}

void space_watch_close(struct space_watch *watch)
{
    pthread_mutex_lock(&watch->lock);
    pthread_cond_broadcast(&watch->closed);
    pthread_mutex_unlock(&watch->lock);
    pthread_join(watch->thread, NULL);
    free(watch);
}

void space_watch_publish(struct space_watch *watch, struct log_space log, uint64_t reusable_bytes)
{
    pthread_mutex_lock(&watch->lock);
    watch->log = log;
    watch->reusable_bytes = reusable_bytes;
    pthread_mutex_unlock(&watch->lock);
    measure(watch);
}

uint64_t space_watch_set_log_bytes(struct space_watch *watch, uint64_t log_bytes)
{
    pthread_mutex_lock(&watch->lock);
    watch->log.bytes = log_bytes;
    uint64_t bytes = watch->space.table_bytes + log_bytes;
    pthread_mutex_unlock(&watch->lock);
    return bytes;
}

void space_watch_poll(struct space_watch *watch, struct disk_space *space)
{
    if (!atomic_load(&watch->news))
        return;
    pthread_mutex_lock(&watch->lock);
    atomic_store(&watch->news, false);
    *space = watch->space;
    pthread_mutex_unlock(&watch->lock);
}

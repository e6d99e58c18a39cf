#include "net/turns.h"

#include <event2/event.h>
#include <time.h>

#include "base/check.h"

static uint64_t clock_us(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (uint64_t)time.tv_sec * SECOND_US + (uint64_t)time.tv_nsec / 1000;
}

uint64_t instant_steady_us(void)
{
    return clock_us(CLOCK_BOOTTIME);
}

struct instant instant_now(void)
{
    return (struct instant){.steady_us = instant_steady_us(), .wall_us = clock_us(CLOCK_REALTIME)};
}

void turns_init(struct turns *turns)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    CHECK(pthread_rwlock_init(&turns->lock, &attributes) == 0);
    pthread_rwlockattr_destroy(&attributes);
}

void turns_destroy(struct turns *turns)
{
    pthread_rwlock_destroy(&turns->lock);
}

struct node *turns_begin(struct turns *turns)
{
    CHECK(pthread_rwlock_wrlock(&turns->lock) == 0);
    turns->now = instant_now();
    node_begin(turns->node, turns->now);
    return turns->node;
}

void turns_end(struct turns *turns)
{
    bool again = node_end(turns->node);
    pthread_rwlock_unlock(&turns->lock);
    if (again)
        event_active(turns->again, 0, 0);
}

const struct node *turns_share(struct turns *turns)
{
    CHECK(pthread_rwlock_rdlock(&turns->lock) == 0);
    return turns->node;
}

void turns_unshare(struct turns *turns)
{
    pthread_rwlock_unlock(&turns->lock);
}

void turns_complete(void *context, struct request *request, const struct result *result)
{
    (void)context;
    struct submission *submission = CONTAINER_OF(request, struct submission, request);
    submission->complete(submission, result);
}

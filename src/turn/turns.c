#include "turn/turns.h"

#include "base/check.h"

static void on_begin(struct turn_hooks *hooks)
{
    turns_begin(CONTAINER_OF(hooks, struct turns, hooks));
}

static void on_end(struct turn_hooks *hooks)
{
    turns_end(CONTAINER_OF(hooks, struct turns, hooks));
}

void turns_init(struct turns *turns)
{
    turns->hooks = (struct turn_hooks){.begin = on_begin, .end = on_end};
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

bool turns_takes_value(void *context, struct request *request, const struct result *result)
{
    (void)context;
    struct submission *submission = CONTAINER_OF(request, struct submission, request);
    return !submission->takes_value || submission->takes_value(submission, result);
}

void turns_complete(void *context, struct request *request, const struct result *result)
{
    (void)context;
    struct submission *submission = CONTAINER_OF(request, struct submission, request);
    submission->complete(submission, result);
}

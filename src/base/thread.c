#include "base/thread.h"

#include <errno.h>
#include <linux/sched.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROMPT_SLICE_NS 300000
/* A third of an ordinary thread's share: enough to keep up on a host that others keep busy. */
#define BACKGROUND_NICENESS 5

/* The kernel's sched_attr, whose own header clashes with the C library's. */
struct thread_schedule {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
};

bool thread_start_behind(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    errno = pthread_create(thread, NULL, run, context);
    if (errno)
        return false;
    pthread_setname_np(*thread, name);
    pthread_setschedparam(*thread, SCHED_BATCH, &(struct sched_param){0});
    return true;
}

void thread_lower_priority(void)
{
    /* On Linux, each thread has a niceness of its own. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + BACKGROUND_NICENESS);
}

void thread_wake_promptly(void)
{
    struct thread_schedule schedule;
    /* A policy or a priority that the operator chose stays, and is passed on to new threads. */
    if (syscall(SYS_sched_getattr, 0, &schedule, sizeof schedule, 0) != 0 ||
        schedule.policy != SCHED_NORMAL || schedule.nice < 0)
        return;
    schedule.flags = SCHED_FLAG_RESET_ON_FORK;
    schedule.slice_ns = PROMPT_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &schedule, 0);
}

/* How threads ask the kernel's scheduler to treat them. */
#ifndef BASE_THREAD_H
#define BASE_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/*
 * Starts a thread that does not preempt the event loop that wakes it, and so finds a larger batch.
 * Sets errno if it returns false.
 */
bool thread_start_behind(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
/* Gives the calling thread a smaller share of a processor that others want too. */
void thread_lower_priority(void);
/*
 * Lets the calling thread, when it wakes, preempt those that work in long runs, WiredTiger's among
 * them. Its share of the processor stays the same. Linux before 6.12 ignores this.
 */
void thread_wake_promptly(void);

#endif

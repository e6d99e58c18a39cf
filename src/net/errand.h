/* A call that blocks, run on a thread of its own so that a loop need not wait for it. */
#ifndef NET_ERRAND_H
#define NET_ERRAND_H

#include "net/loop.h"

struct errand;

/*
 * Runs `work` elsewhere, then `done` on the loop, then `release` if given. Any thread may start
 * one; the handle is valid until `done` begins.
 */
struct errand *errand_start(struct loop *loop, void (*work)(void *context),
                            void (*done)(void *context), void (*release)(void *context),
                            void *context);
/* On the loop's thread: `done` will not run, and `release` runs on any thread once `work` ends. */
void errand_cancel(struct errand *errand, bool wait);

#endif

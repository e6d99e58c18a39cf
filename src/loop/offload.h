/* A call that blocks, run on a thread of its own so that a loop need not wait for it. */
#ifndef LOOP_OFFLOAD_H
#define LOOP_OFFLOAD_H

#include "loop/loop.h"

struct offload;

/*
 * Runs `work` elsewhere, then `done` on the loop, then `release` if given. Any thread may start
 * one; the handle is valid until `done` begins.
 */
struct offload *offload_start(struct loop *loop, void (*work)(void *context),
                              void (*done)(void *context), void (*release)(void *context),
                              void *context);
/* On the loop's thread: `done` will not run, and `release` runs on any thread once `work` ends. */
void offload_cancel(struct offload *offload, bool wait);

#endif

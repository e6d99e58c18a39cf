/* Asks the installed program whether it could take a running node over. Both sides are here. */
#ifndef DAEMON_TRIAL_H
#define DAEMON_TRIAL_H

#include "daemon/inheritance.h"
#include "loop/loop.h"

struct trial;

/* `objection` is NULL if it could. */
typedef void trial_done(void *context, const char *objection);

/*
 * Runs the inheritance's program with these arguments. `done` runs once, on the loop or before this
 * returns NULL, and the trial is gone after it.
 */
struct trial *trial_start(struct loop *loop, const struct inheritance *inheritance, char **argv,
                          trial_done *done, void *context);
/* Accepts NULL. */
void trial_cancel(struct trial *trial);

/* In the program that is tried: says yes. Its objection is the last line that it logs. */
void trial_pass(void);

#endif

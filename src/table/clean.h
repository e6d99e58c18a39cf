/*
 * Cleaning: one pass over the table, in steps, that moves all that is live out of the log's
 * emptiest segments. The next checkpoint then removes them. A restart forgets a pass under way.
 */
#ifndef TABLE_CLEAN_H
#define TABLE_CLEAN_H

#include "table/state.h"

/* Begins a pass or goes on with it. */
void clean_step(struct table *table, struct clean_job *job);

#endif

/* Parts of the node's status report that several commands show. */
#ifndef CTL_INSPECT_H
#define CTL_INSPECT_H

#include "ctl/session.h"

/* 0 if the node has no such metric, as a router has none of a store's. */
uint64_t status_metric(const json_t *status, const char *name);
void status_print_problems(const json_t *status);
/* Prints an answer as JSON or through `print`, and releases it. */
void inspect_show(bool json, json_t *answer, void (*print)(const json_t *answer));

#endif

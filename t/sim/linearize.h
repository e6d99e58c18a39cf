/* Searches for an order of one key's operations that explains their answers. */
#ifndef SIM_LINEARIZE_H
#define SIM_LINEARIZE_H

#include "order.h"

/* On one key: answered operations in flight at once; and all writes of other fates. */
#define LINEARIZE_OPEN_MAX 64
#define LINEARIZE_OPTIONAL_MAX 64

/*
 * NULL if there is an order. Otherwise the operation that none explains, and what the key could
 * have held then is written to `report`. A search that grows too large fails too, and says so.
 */
const struct operation *linearize(const struct key_history *history, const struct order *order,
                                  FILE *report);

#endif

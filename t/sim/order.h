/*
 * The order across keys: if a client sent the write `first` and then the write `second`, and
 * `first` succeeded, whoever has seen `second` does not miss `first`. This turns that into pairs
 * of operations on one key, so that each key can still be judged alone.
 */
#ifndef SIM_ORDER_H
#define SIM_ORDER_H

#include "history.h"

struct order;

/* `keys` covers the history, and both outlive the order. */
struct order *order_infer(const struct history *history, const struct key_history *keys,
                          size_t key_count);
void order_free(struct order *order);
/* Whether `later` must take effect after `first`, although that was not yet answered. */
bool order_requires(const struct order *order, const struct operation *first,
                    const struct operation *later);
/* Prints what `later` must follow, and why. */
void order_explain(const struct order *order, const struct operation *later, FILE *report);

#endif

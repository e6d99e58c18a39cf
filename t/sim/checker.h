/*
 * Judges a history by the promises of doc/guarantees.md, one key at a time; see order.h. Here and
 * in the simulator, a sentence in quotation marks is from that page.
 */
#ifndef SIM_CHECKER_H
#define SIM_CHECKER_H

#include "history.h"

/* On failure, writes the reason and the first failing key's operations to `report`. */
bool history_check(const struct history *history, FILE *report);

#endif

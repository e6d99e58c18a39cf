/* Shares out RAM and disk. Owns `limits`. */
#ifndef STORE_LIMITS_H
#define STORE_LIMITS_H

#include "store/state.h"

/* Once a turn. */
void limits_review(struct store *store);
/* Learns, after a checkpoint, what rows cost on disk. */
void limits_calibrate(struct store *store);

#endif

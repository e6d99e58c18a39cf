/*
 * Carries a key that the ring has never decided over from the old pool. It enters the ring by an
 * offer that loses to any row, tombstone or flush, so a lookup can undo nothing and nobody can tell
 * when it ran.
 */
#ifndef FRONT_MIGRATION_LOOKUP_H
#define FRONT_MIGRATION_LOOKUP_H

#include "front/migration/old_pool.h"

/*
 * The waiter gets STATUS_OK once the ring's answers on the command's key are the right ones, or an
 * error. STATUS_NO_SPACE comes with the item, as a plain get would give it.
 */
void lookup_start(struct old_pool *pool, const struct command *command, struct waiter *waiter);

#endif

/*
 * Brings writes to the old pool. Every server gets each, since any may be the application's.
 * `since` is the birth clock's reading from before the command ran.
 */
#ifndef FRONT_MIGRATION_MIRROR_H
#define FRONT_MIGRATION_MIRROR_H

#include "front/migration/old_pool.h"

/*
 * Makes the old pool hold what the ring holds of the command's key, as of now or later. The waiter
 * gets STATUS_OK once every server has that or is owed it. Any other status says that the ring
 * could not be read or has no row, and that nothing was sent.
 */
void mirror_start(struct old_pool *pool, const struct command *command, uint64_t since,
                  struct waiter *waiter);

/*
 * For a command that has taken effect, when the ring cannot be read: passes a plain set or a flush
 * on as it is, and deletes the key after any other. The waiter gets STATUS_OK.
 */
void mirror_broadcast(struct old_pool *pool, const struct command *command, uint64_t since,
                      struct waiter *waiter);

#endif

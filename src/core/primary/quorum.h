/*
 * The rules of commit: who has an entry, and whether they are enough under its W, its durability
 * and the leases. It writes nothing but the status of an entry that falls short of its W.
 */
#ifndef CORE_PRIMARY_QUORUM_H
#define CORE_PRIMARY_QUORUM_H

#include "core/primary/replication.h"

/* An entry that a majority has, and that can never reach a higher W, commits as STATUS_IN_DOUBT. */
bool quorum_may_commit(const struct primary *primary, struct replication_entry *entry);
/* Whether an entry has reached a W that is below a majority. */
bool quorum_may_answer_early(const struct primary *primary, const struct replication_entry *entry);
/* The slots that have received that much, or have since been attached with all that matters. */
unsigned quorum_received(const struct primary *primary, uint64_t offset);
/* Whether those and this node are a majority and every lease holder, under a committed state. */
bool quorum_covered(const struct primary *primary, unsigned slots);
/* False if the oldest entry needs a follower that is gone. */
bool quorum_possible(const struct primary *primary);
/* What the oldest entry waits for, and perhaps for which `peer`. For operators. */
enum request_wait quorum_awaited(const struct primary *primary, const struct contact **peer);
/* Whether a lease of an earlier epoch may still be used. An attached owner has given its up. */
bool quorum_old_leases_may_last(const struct primary *primary);

#endif

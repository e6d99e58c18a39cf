/*
 * Tells when this node's disk has stalled: one write or sync of the journal, or a run of slow ones,
 * has taken a second, or clients wait for a table that does not move. The node then hands its
 * partitions over and the others stop counting on it, if they can do without it. It probes its disk
 * until that has been quick for a while. A disk that has had one slow wait in that while is `slow`.
 * It writes its own counts, and the node's status.
 */
#ifndef CORE_REPLICA_DISK_WATCH_H
#define CORE_REPLICA_DISK_WATCH_H

#include "core/shared/context.h"

void disk_watch_open(struct node *node);
void disk_watch_close(struct node *node);
void disk_watch_tick(struct node *node);
/* Before the node's room is reviewed. A disk that is quick again is waited for, not left behind. */
void disk_watch_note_room(struct node *node);
/* A disk counts as stalled for a while after its last slow wait. This says that it has not ended.
 */
bool disk_watch_still_slow(const struct node *node);
/* One wait has gone on for a second beyond what makes a disk stalled. */
bool disk_watch_hung(const struct node *node);

#endif

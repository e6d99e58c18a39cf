/*
 * The ring's three clocks, for the layer above. Calls on a const ring need no turn.
 *
 *   Ring time  runs with the members' steady clocks. Expiry is stored in it. It starts at the
 *              founder's wall time, and may come to lie any distance from Unix time.
 *   Unix time  is the median of the members' wall clocks, and steps when most of them do. It only
 *              translates the dates that clients and backups use.
 *   Births     run like ring time, but never fall: a node takes the highest that it hears of.
 */
#ifndef RING_RING_TIME_H
#define RING_RING_TIME_H

#include "ring/api/time.h"
#include "ring/ring.h"

uint64_t ring_time_us(const struct ring *ring, struct instant now);
uint64_t ring_unix_time_us(const struct ring *ring, struct instant now);
/* Ring time less Unix time, to the nearest second. */
int64_t ring_time_lead_s(const struct ring *ring);

/* The `born` of a row that is written now. */
uint64_t ring_birth(const struct ring *ring, struct instant now);
/* This node keeps a row that was born so. From now on it gives no lower birth. */
void ring_birth_seen(struct ring *ring, uint64_t born);

/*
 * A time record carries the clocks over a restart. Keep one with the rows, and renew it whenever it
 * is outdated, and every RING_TIME_RECORD_INTERVAL_US while rows are written. `boot_id` changes
 * when the steady clock starts anew.
 */
void ring_time_record(struct ring *ring, uint64_t boot_id, struct buffer *out);
bool ring_time_record_outdated(const struct ring *ring);
/* Only from within `joined`. `in` fails if it holds no time record. */
void ring_time_resume(struct ring *ring, uint64_t boot_id, struct reader *in);

#endif

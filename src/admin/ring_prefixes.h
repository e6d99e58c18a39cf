/*
 * The figures of each prefix, over the whole ring. Each node works out its own, and gives them at
 * the start of its details (ring/members.h) to whoever asks. All calls need a turn.
 */
#ifndef ADMIN_RING_PREFIXES_H
#define ADMIN_RING_PREFIXES_H

#include <jansson.h>

#include "admin/daemon_state.h"

/* Older answers were for somebody who has stopped looking. */
#define DETAILS_MAX_AGE_US (5 * SECOND_US)

struct ring_prefixes;

/* These two need no turn. */
struct ring_prefixes *ring_prefixes_new(const struct daemon *daemon);
void ring_prefixes_free(struct ring_prefixes *prefixes);

/* Once in each period of the vitals. Samples this node's figures. */
void ring_prefixes_sample(struct ring_prefixes *prefixes, uint64_t period);
/* Their size:4, then the figures. They leave the details within RING_DETAILS_MAX_BYTES. */
void ring_prefixes_encode(const struct ring_prefixes *prefixes, struct buffer *details);
/* Moves past them. Needs no turn. */
struct reader ring_prefixes_take(struct reader *details);
/*
 * {"asked", "answered", "prefixes"}, from this node and from the recent answers of the others, whom
 * it asks again. So a first call has this node's alone, and one a second later has all.
 */
json_t *ring_prefixes_report(const struct ring_prefixes *prefixes);

#endif

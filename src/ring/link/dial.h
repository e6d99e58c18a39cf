/* Whom to dial, and when. Whoever answers is taken for who it says it is, not for who was meant. */
#ifndef RING_LINK_DIAL_H
#define RING_LINK_DIAL_H

#include "ring/link/link.h"

/* Only before the first dial, since links point to seeds. */
void dial_add_seed(struct links *links, const char *address);
/* Dials it if that is due, which is sooner if it is `needed`. */
void dial_seed(struct links *links, struct seed *seed, bool needed);
/* Dials the members that lack a link, and the seeds. */
void dial_tick(struct links *links);
/* Dials a member soon, but so that its own dial seldom crosses this one. */
void dial_soon(struct links *links, const struct member *member);

/* A link that stands for the dialer's next attempt, and has no carrier yet. */
struct link *dial_begin(struct links *links, struct dialer *dialer, const char *address,
                        uint64_t backoff_max_us);
uint64_t dial_backoff_max_us(const struct links *links);

#endif

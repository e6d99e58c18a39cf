/*
 * How a node with no record comes to be in a ring: it joins that of any seed, or founds one.
 *
 * With --expect K the empty seeds elect one founder. The lowest id among those that a seed can see
 * stands as candidate under a random ballot, and the others back it by repeating the ballot in
 * their hellos. K seeds with one ballot found the ring. A backer stays bound, linked or not, until
 * that seed's address answers without the ballot, so two candidates never count the same backer.
 *
 * A backer that restarts or loses its disk forgets its vote. So nobody votes unless K is all of the
 * seeds, or so many that any two groups of K have two seeds in common.
 *
 * A node that would found a ring, but was dialed by a member looking for another (old_peers.h),
 * joins that member's ring instead. A node at a member's address, or in its data directory, is that
 * member come back empty. It stays outside until it may replace that member (poll.h).
 */
#ifndef RING_MEMBERSHIP_FOUNDING_H
#define RING_MEMBERSHIP_FOUNDING_H

#include "ring/membership/membership.h"
#include "ring/membership/old_peers.h"

struct founding {
    struct ring_local *local;
    struct links *links;
    struct membership *membership;
    struct old_peers *old_peers;
    struct ring_identity
        predecessor; /* of the data that was set aside; all zeroes if there is none */
    uint64_t ballot;
    struct seed *backed;  /* the candidate that this node has voted for */
    uint64_t replacing;   /* the member that it has asked to replace */
    uint64_t may_replace; /* the one that it may replace */
    uint64_t ask_due_us;
    struct buffer obstacle;
};

/* These two return false after local_fatal. */
bool founding_prepare(struct founding *founding);
bool founding_check_options(struct founding *founding);
void founding_free(struct founding *founding);

/* Of a node that is in no ring: founds one if that is now right. */
void founding_review(struct founding *founding);
/* As ring_obstacle. */
const char *founding_obstacle(const struct founding *founding);

/* Whether a node that is in no ring should now ask this link for its view. */
bool founding_may_pull(const struct founding *founding, const struct link *link);
/* Given all its updates, joins the link's ring or asks to replace a member. False if malformed. */
bool founding_join(struct founding *founding, struct link *link, struct reader updates);
bool founding_on_replace_reply(struct founding *founding, struct link *link, struct reader *in);

#endif

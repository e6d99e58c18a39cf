/*
 * No node is taken out on one member's word, since it may only be cut off from that one. So that
 * member polls all others that it reaches: does the node answer them, and does any partition need
 * it? An empty node that would replace a member has no links to poll by, and has a member do it.
 */
#ifndef RING_MEMBERSHIP_POLL_H
#define RING_MEMBERSHIP_POLL_H

#include "ring/link/link.h"

enum poll_purpose {
    POLL_TO_REMOVE,
    POLL_TO_SUCCEED, /* for an empty node that has the member's address or data directory */
    POLL_TO_WRITE_OFF,
};

struct polls {
    struct ring_local *local;
    struct links *links;
    uint64_t last_number;
};

/* Whether a node may be taken out. Polls the members if their last answers are too old. */
enum ring_verdict poll_judge(struct polls *polls, uint64_t id, enum poll_purpose purpose);

/* These return false if the frame is malformed. */
bool poll_on_request(struct polls *polls, struct link *link, struct reader *in);
bool poll_on_reply(struct polls *polls, struct link *link, struct reader *in);
bool poll_on_replace_request(struct polls *polls, struct link *link, struct reader *in);

#endif

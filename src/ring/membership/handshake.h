/*
 * From an open link to the one active link for a peer.
 *
 * Both sides say hello and ping. Once it trusts the other, the side with the higher id offers every
 * link that it has to it. The side with the lower id alone decides: it keeps a link that answers
 * and closes the new one, or else selects the new one. Selections are numbered, since two may
 * travel on different links and overtake each other.
 */
#ifndef RING_MEMBERSHIP_HANDSHAKE_H
#define RING_MEMBERSHIP_HANDSHAKE_H

#include "ring/membership/refusal.h"

struct handshake {
    struct ring_local *local;
    struct links *links;
    struct refusals *refusals;
    uint64_t selections;
    /* What hellos say of the founding election; founding.c sets them. */
    uint64_t ballot;
    bool candidate;
};

void handshake_greet(struct handshake *handshake, struct link *link);
void handshake_greet_all(struct handshake *handshake);
/* Takes the link as far as what is now known allows. */
void handshake_review(struct handshake *handshake, struct link *link);
void handshake_review_all(struct handshake *handshake);
/* Whether the link is held up until gossip has pulled from it, even if its view is older. */
bool handshake_awaits_pull(const struct link *link);

enum hello_outcome {
    HELLO_MALFORMED,
    HELLO_OTHER_VERSION, /* the link is closing */
    HELLO_TAKEN,
};

enum hello_outcome handshake_on_hello(struct handshake *handshake, struct link *link,
                                      struct reader *in);
/* These return false if the frame is malformed, or out of place. */
bool handshake_on_offer(struct handshake *handshake, struct link *link);
bool handshake_on_select(struct handshake *handshake, struct link *link, struct reader *in);

#endif

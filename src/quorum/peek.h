/* Asks a replica for its row of a key, outside the quorum read: to settle, degrade or locate. */
#ifndef QUORUM_PEEK_H
#define QUORUM_PEEK_H

#include "quorum/witness.h"

enum peek_purpose {
    PEEK_SETTLE,
    PEEK_DEGRADED, /* the later of the row and a hint */
    PEEK_LOCATE,
};

/* The request about which a settling peek also wants testimony. */
struct inquiry {
    struct ticket ticket;
    uint64_t since;
};

struct peeked {
    struct contact *from;
    uint64_t tag;
    struct row row; /* stamp 0 if there is none */
    struct reader encoded_row;
    struct testimony testimony;
    bool owner; /* it has lost nothing of this partition, so its "none" means something */
};

/* `inquiry` may be NULL. The contact must be connected. */
void peek_send(struct contact *to, const struct store_key *key, uint64_t tag,
               enum peek_purpose purpose, const struct inquiry *inquiry);
/* This node's own testimony. */
struct testimony peek_testify(const struct node *node, const struct partition *partition,
                              const struct inquiry *inquiry);

bool peek_on_peek(struct node *node, const struct delivery *delivery);
bool peek_on_reply(struct node *node, const struct delivery *delivery);

#endif

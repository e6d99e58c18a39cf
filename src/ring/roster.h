/*
 * What the nodes of a ring agree on by gossip: a set of facts, merged by union in any order.
 *
 * A change is a fact that is kept for ever. Sorted and replayed, the changes give each member's
 * state and the placement. A card holds a node's addresses and whether it asks for eviction; only
 * its latest edition is kept. doc/membership.md gives the encodings.
 */
#ifndef RING_ROSTER_H
#define RING_ROSTER_H

#include "ring/members.h"
#include "ring/placement.h"

#define ROSTER_BUCKETS 64
#define ROSTER_ALL_BUCKETS UINT64_MAX

enum change_kind {
    CHANGE_JOIN = 1,
    CHANGE_ADJUST, /* zone or weight */
    CHANGE_LEAVE,
    CHANGE_LEFT,
    CHANGE_REMOVE,
    CHANGE_REPLACE, /* the subject joins, if it has not, and `other` is removed */
    CHANGE_WRITE_OFF,
};

struct change {
    uint64_t order; /* above that of every change that its author knew */
    uint64_t subject, other;
    uint64_t zone; /* roster_zone_key */
    uint32_t weight;
    uint8_t kind;
};

struct card {
    uint32_t edition; /* 0 if there is none yet */
    const char *address, *client_address, *zone;
    bool evicts;
};

struct member {
    uint64_t id;
    bool known; /* a change has given it a state */
    bool written_off;
    enum member_state state;
    uint64_t zone;
    uint32_t weight;
    struct card card;
    uint64_t card_hash;
    struct contact *contact; /* the roster's user's */
};

/* All zeroes is empty. A member stays in place until the roster is freed. */
struct roster {
    struct member **members; /* in order of id */
    size_t member_count;
    struct change *changes;
    size_t change_count, replayed;
    unsigned active, leaving;
    uint64_t version;
    uint64_t digest;
    uint64_t buckets[ROSTER_BUCKETS]; /* the digest's parts, by the id that a fact is about */
    struct placement *placement;
};

void roster_free(struct roster *roster);
struct member *roster_find(const struct roster *roster, uint64_t id);
uint64_t roster_zone_key(const char *zone);

static inline bool member_present(const struct member *member)
{
    return member && member->known && member->state <= MEMBER_LEAVING;
}

static inline bool member_gone(const struct member *member)
{
    return member && member->known && member->state > MEMBER_LEAVING;
}

void roster_put_change(struct buffer *facts, const struct change *change);
void roster_put_card(struct buffer *facts, uint64_t id, const struct card *card);
/* All facts of the buckets whose bits are set. */
void roster_put_buckets(struct buffer *facts, const struct roster *roster, uint64_t buckets);

/* Appends to `news` the facts that the roster lacks. False, adding none, if any is malformed. */
bool roster_sift(const struct roster *roster, struct reader facts, struct buffer *news);
/* Reads on to the next write-off among sound facts, and returns its subject; 0 at the end. */
uint64_t roster_next_write_off(struct reader *facts);
/* Takes facts in, up to the first malformed one. False if there is such a one. */
bool roster_merge(struct roster *roster, struct reader facts);
/* Brings states and placement up to date after merging. */
void roster_replay(struct roster *roster, const struct ring_shape *shape);

#endif

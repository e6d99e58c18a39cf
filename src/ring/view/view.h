/*
 * A node's view of the membership: a set of updates, which gossip merges by union, in any order.
 *
 * An update is a change or a member's info. Changes are kept for ever; sorted and replayed, they
 * give each member's state, the number of replicas and the placement. Of a member's info only the
 * latest version is kept. doc/membership.md gives the encodings.
 */
#ifndef RING_VIEW_VIEW_H
#define RING_VIEW_VIEW_H

#include "ring/placement/placement.h"
#include "ring/wire/messages.h"

#define VIEW_ALL_BUCKETS UINT64_MAX

enum change_kind {
    CHANGE_JOIN = 1,
    CHANGE_ADJUST, /* zone or weight */
    CHANGE_LEAVE,
    CHANGE_LEFT,
    CHANGE_REMOVE,
    CHANGE_REPLACE, /* the subject joins, if it has not, and `other` is removed */
    CHANGE_WRITE_OFF,
    CHANGE_REPLICAS, /* the subject is its author */
};

struct view_change {
    uint64_t order; /* above that of every change that its author knew */
    uint64_t subject, other;
    uint64_t zone; /* view_zone_key */
    union {
        uint32_t weight;
        uint32_t replicas; /* of CHANGE_REPLICAS */
    };
    uint8_t kind;
};

/* What a member announces of itself. */
struct member_info {
    uint32_t version; /* 0 if there is none yet */
    const char *address, *client_address, *zone;
    bool evicts;
    struct reader retention;
};

struct member {
    uint64_t id;
    bool known; /* a change has given it a state */
    bool written_off;
    enum member_state state;
    uint64_t zone;
    uint32_t weight;
    struct member_info info;
    uint64_t info_hash;

    /* What the folders above learn of it in this run. NULL until the view has been applied. */
    struct clock_sample *clock;
    struct member_link *link;
    struct member_observations *observed;
};

/* All zeroes is empty. A member stays in place until the view is freed. */
struct ring_view {
    struct member **members; /* in order of id */
    size_t member_count;
    struct view_change *changes;
    size_t change_count, replayed;
    unsigned active, leaving;
    unsigned replicas;
    uint64_t version;
    uint64_t digest;
    uint64_t buckets[DIGEST_BUCKETS]; /* the digest's parts, by the id that an update is about */
    struct placement *placement;
};

void view_free(struct ring_view *view);
struct member *view_find(const struct ring_view *view, uint64_t id);
uint64_t view_zone_key(const char *zone);

static inline bool member_present(const struct member *member)
{
    return member && member->known && member->state <= MEMBER_LEAVING;
}

static inline bool member_gone(const struct member *member)
{
    return member && member->known && member->state > MEMBER_LEAVING;
}

void view_put_change(struct buffer *updates, const struct view_change *change);
void view_put_info(struct buffer *updates, uint64_t id, const struct member_info *info);
/* All updates of the buckets whose bits are set. */
void view_put_buckets(struct buffer *updates, const struct ring_view *view, uint64_t buckets);

/* Appends to `unseen` the updates that the view lacks. False, adding none, if any is malformed. */
bool view_filter_unseen(const struct ring_view *view, struct reader updates, struct buffer *unseen);
/* Reads on to the next write-off among sound updates, and returns its subject; 0 at the end. */
uint64_t view_next_write_off(struct reader *updates);
/* Takes updates in, up to the first malformed one. False if there is such a one. */
bool view_merge(struct ring_view *view, struct reader updates);
/* Brings states and placement up to date after merging. */
void view_replay(struct ring_view *view, const struct ring_identity *identity);

#endif

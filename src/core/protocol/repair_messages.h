/*
 * The messages of anti-entropy and of eviction. See message.h, and background/anti_entropy.h for
 * their sequence. Encoders that return a size give that of the frame, for `repair_bytes`.
 */
#ifndef CORE_PROTOCOL_REPAIR_MESSAGES_H
#define CORE_PROTOCOL_REPAIR_MESSAGES_H

#include "core/protocol/message.h"

/* p tag root:8 patient:1 */
struct message_compare {
    uint64_t tag;
    uint64_t root; /* of the Merkle tree; 0 if a leaf is inexact */
    bool patient;  /* the primary would rather ask again than list inexact leaves */
};

enum leaves_verdict {
    LEAVES_SAME,
    LEAVES_UNSURE, /* ask again when the follower's drain has caught up */
    LEAVES_FOLLOW,
};

#define MESSAGE_LEAVES_COUNT 64

/* p tag verdict:1 [inexact:8 leaf:8*64] */
struct message_leaves {
    uint64_t tag;
    uint8_t verdict;
    uint64_t inexact, leaves[MESSAGE_LEAVES_COUNT]; /* with LEAVES_FOLLOW */
};

/* p tag from:8 until:8, which are positions. */
struct message_list {
    uint64_t tag, from, until;
};

/* p tag next:8 (key stamp:8 tombstone:1)* */
struct message_listing {
    uint64_t tag;
    uint64_t next;       /* the position that it is complete up to */
    struct reader items; /* for message_decode_listing_item */
};

struct listing_item {
    struct message_key key;
    uint64_t stamp;
    bool tombstone;
};

/* p tag size:4, then that many bytes of rows, LZ4-compressed if they are fewer. */
struct message_copies {
    uint64_t tag;
    struct reader rows; /* each is the body of a COPY */
};

/* p horizon:8 below:8 uses:1 */
struct message_evict {
    uint64_t horizon; /* that the sender knows; an ask from before the last eviction is dropped */
    uint64_t below;   /* rows under this stamp may go; 0 for a purge of the dead */
    uint8_t uses;     /* that it takes to stay */
};

/* p tag below:8 */
struct message_used_ask {
    uint64_t tag, below;
};

/* p tag last:1 (position:4 uses:1)* */
struct message_used {
    uint64_t tag;
    bool last;
    struct reader items; /* for message_decode_used_item */
};

struct used_item {
    uint32_t position;
    uint8_t uses;
};

/*
 * floor:8, then a bit for each partition: where that is clear, the sender has no hint born before
 * the floor, and will take none.
 */
struct message_hinted {
    uint64_t floor;
    const uint8_t *partitions;
};

static inline size_t hinted_bytes(uint32_t partitions)
{
    return (partitions + 7) / 8;
}

/* key: the sender is catching up, and wants this row first. */
void message_send_read_repair(struct peer *to, struct message_key key);
bool message_decode_read_repair(struct reader *in, struct message_key *key);
/* row */
size_t message_send_copy(struct peer *to, const struct row *row);
bool message_decode_copy(struct reader *in, struct row *row);
size_t message_send_compare(struct peer *to, uint32_t partition,
                            const struct message_compare *compare);
bool message_decode_compare(struct reader *in, struct message_compare *compare);
size_t message_send_leaves(struct peer *to, uint32_t partition,
                           const struct message_leaves *leaves);
bool message_decode_leaves(struct reader *in, struct message_leaves *leaves);
size_t message_send_list(struct peer *to, uint32_t partition, const struct message_list *list);
bool message_decode_list(struct reader *in, struct message_list *list);
/* Add its items, and then give what this returned to message_end. */
size_t message_begin_listing(struct peer *to, uint32_t partition, uint64_t tag, uint64_t next);
bool message_decode_listing(struct reader *in, struct message_listing *listing);
void message_add_listing_item(struct peer *to, const struct listing_item *item);
bool message_decode_listing_item(struct reader *items, struct listing_item *item);
size_t message_send_copies(struct peer *to, uint32_t partition,
                           const struct message_copies *copies);
/* The rows may lie in `unpacked`, which must be empty, and which the caller frees in any case. */
bool message_decode_copies(struct reader *in, struct message_copies *copies,
                           struct buffer *unpacked);
/* p tag, which is all of a MESSAGE_COPIES_TAKEN or a MESSAGE_FINISH. */
size_t message_send_tag(struct peer *to, uint8_t type, uint32_t partition, uint64_t tag);
bool message_decode_tag(struct reader *in, uint64_t *tag);
/* p tag finished:1 */
void message_send_finish_reply(struct peer *to, uint32_t partition, uint64_t tag, bool finished);
bool message_decode_finish_reply(struct reader *in, uint64_t *tag, bool *finished);
/* It has no body, and so no decoder. */
void message_send_compare_all(struct peer *to);
void message_send_evict(struct peer *to, uint32_t partition, const struct message_evict *evict);
bool message_decode_evict(struct reader *in, struct message_evict *evict);
void message_send_used_ask(struct peer *to, uint32_t partition, const struct message_used_ask *ask);
bool message_decode_used_ask(struct reader *in, struct message_used_ask *ask);
/* Add its items, and then give what this returned to message_end. */
size_t message_begin_used(struct peer *to, uint32_t partition, uint64_t tag, bool last);
bool message_decode_used(struct reader *in, struct message_used *used);
void message_add_used_item(struct peer *to, struct used_item item);
/* message_decode_used has seen that the items are whole. */
struct used_item message_decode_used_item(struct reader *items);
void message_send_hinted(struct peer *to, uint32_t partitions, const struct message_hinted *hinted);
bool message_decode_hinted(struct reader *in, uint32_t partitions, struct message_hinted *hinted);

#endif

/* The messages of status, routes, elections and leases. See message.h. */
#ifndef CORE_PROTOCOL_CONTROL_MESSAGES_H
#define CORE_PROTOCOL_CONTROL_MESSAGES_H

#include "core/protocol/intent.h"
#include "core/protocol/state_record.h"
#include "ring/api/peer.h"

/* incarnation:8 room:1 flags:1 leased_keys:8 window_bytes:4; struct contact says what each means.
 */
struct message_status {
    uint64_t incarnation, leased_keys;
    uint32_t window_bytes;
    uint8_t room;
    bool large_backlogged, crowded, stopping, stalled, memory_only, shows_orphans, single_hints;
    bool slow;
};

#define RUN_MAX (UINT64_MAX >> 1)

/*
 * run:8 synced:8. A POSITION is the sender's own, and REMEMBERED the last that the receiver gave.
 */
struct message_position {
    uint64_t run, synced;
};

/* p epoch:4 successor:8 */
struct message_resign {
    uint32_t epoch;
    uint64_t successor; /* the node that is to stand at once, or 0 */
};

/* p epoch:4 round:4 prepare:1 */
struct message_campaign {
    uint32_t epoch, round;
    bool prepare; /* a vote is a promise; otherwise this is a pre-vote, which binds nobody */
};

/* p round:4 granted:1 filled:1 lost_rows:1 promised:4 wait_us:4 state intents_version:4 intents */
struct message_vote {
    uint32_t round, promised;
    uint32_t wait_us; /* leases that rest on this voter may last so much longer */
    uint32_t intents_version;
    bool granted, filled;
    bool lost_rows; /* also some that it had synced */
    struct state_record state;
};

/* asked_us:8 wants_leases:1 */
struct message_lease_ask {
    uint64_t asked_us; /* by the sender's clock */
    bool wants_leases; /* besides support for the partitions that it leads */
};

/* asked_us:8 (p duration_ms:2)* */
struct message_lease_grant {
    uint64_t asked_us;
    struct reader items; /* for message_decode_lease_item */
};

struct lease_item {
    uint32_t partition;
    uint16_t duration_ms;
};

#define LEASE_SUPPORT 0xffff /* in place of a duration: a follower supports its primary */

void message_send_status(struct peer *to, const struct message_status *status);
bool message_decode_status(struct reader *in, struct message_status *status);
/* `type` is MESSAGE_POSITION or MESSAGE_REMEMBERED. */
void message_send_position(struct peer *to, uint8_t type, const struct message_position *position);
bool message_decode_position(struct reader *in, struct message_position *position);
/* p committed:8 state: the sender is the primary, under that committed state record. */
void message_send_route(struct peer *to, uint32_t partition, uint64_t committed,
                        const struct state_record *state);
bool message_decode_route(struct reader *in, uint64_t *committed, struct state_record *state);
/* p state: the answer to a route of a history that was left behind. */
void message_send_superseded(struct peer *to, uint32_t partition, const struct state_record *state);
bool message_decode_superseded(struct reader *in, struct state_record *state);
void message_send_resign(struct peer *to, uint32_t partition, const struct message_resign *resign);
bool message_decode_resign(struct reader *in, struct message_resign *resign);
void message_send_campaign(struct peer *to, uint32_t partition,
                           const struct message_campaign *campaign);
bool message_decode_campaign(struct reader *in, struct message_campaign *campaign);
void message_send_vote(struct peer *to, uint32_t partition, const struct message_vote *vote,
                       const struct intent *intents, unsigned intent_count);
bool message_decode_vote(struct reader *in, struct message_vote *vote, struct reader *intents);
void message_send_lease_ask(struct peer *to, const struct message_lease_ask *ask);
bool message_decode_lease_ask(struct reader *in, struct message_lease_ask *ask);
/* Add its items, and then give what this returned to message_end. */
size_t message_begin_lease_grant(struct peer *to, uint64_t asked_us);
bool message_decode_lease_grant(struct reader *in, struct message_lease_grant *grant);
void message_add_lease_item(struct peer *to, struct lease_item item);
bool message_decode_lease_item(struct reader *items, uint32_t partitions, struct lease_item *item);

#endif

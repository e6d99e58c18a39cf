/*
 * What nodes say to each other. A row is as in model/row.h, a state as in quorum/state.c, a key is
 * size:1 and its bytes, `p` is a partition:2. A `tag` names a request of the asking node; a ticket
 * is origin:8 tag:8 status:1, and may be absent. An intent is as in quorum/intent.c, and `intents`
 * is count:2 and so many of them.
 */
#ifndef QUORUM_MESSAGE_H
#define QUORUM_MESSAGE_H

#include "ring/ring.h"

enum message_type {
    /* These start with a key, by which a batch is prefetched. */
    MESSAGE_READ = RING_FIRST_USER_MESSAGE, /* key tag changed:8 stamp:8 flags:1 */
    /* command tag epoch:4 attempt:1 client:4 intent:1 W:1 durability:1 [first_epoch:4 since:8] */
    MESSAGE_FORWARD,
    MESSAGE_WRITE, /* row ticket */
    MESSAGE_PEEK,  /* key tag purpose:1 [origin:8 tag:8 since:8] */
    MESSAGE_HINT,  /* row tag durability:1 */
    MESSAGE_MEND,  /* key */
    MESSAGE_COPY,  /* row */

    MESSAGE_READ_REPLY, /* tag flags:1 stamp:8 [idle_s:4 row] */
    MESSAGE_RESULT,     /* tag attempt:1 outcome:1 [result] */
    MESSAGE_PEEK_REPLY, /* tag purpose:1 flags:1 seen_stamp:8 seen_status:1 [row] */
    MESSAGE_HINT_REPLY, /* tag status:1 */

    MESSAGE_INTENT_ASK, /* intent epoch:4 */
    MESSAGE_INTENT,     /* intent */
    MESSAGE_VERDICT,    /* p tag attempt:1 verdict:1 */
    MESSAGE_RELEASE,    /* p origin:8 tag attempt:1 */

    MESSAGE_STATUS,     /* incarnation:8 room:1 flags:1 leased_keys:8 */
    MESSAGE_POSITION,   /* run:8 synced:8, of the sender */
    MESSAGE_REMEMBERED, /* likewise, the last that the receiver gave */
    MESSAGE_RECEIVED,   /* ordinal:8 */
    MESSAGE_MARK,       /* ordinal:8 flags:1 */
    MESSAGE_ACK,        /* written:8 synced:8 */
    MESSAGE_STATE,      /* p attachment:1 state intents ticket */
    MESSAGE_REJECT,     /* p attached:8 promised:4 */
    MESSAGE_REFUSED,    /* p stamp:8 ticket */
    MESSAGE_SKIPPED,    /* p ticket */
    MESSAGE_COMMITTED,  /* p stamp:8 */
    MESSAGE_ROUTE,      /* p committed:8 state */
    MESSAGE_SUPERSEDED, /* p state: the answer to a route of a history that was left behind */
    MESSAGE_RESIGN,     /* p epoch:4 successor:8 */
    MESSAGE_CAMPAIGN,   /* p epoch:4 round:4 binding:1 */
    MESSAGE_VOTE, /* p round:4 granted:1 filled:1 promised:4 wait_us:4 state version:4 intents */

    MESSAGE_LEASE_ASK,   /* asked_us:8 wants_leases:1 */
    MESSAGE_LEASE_GRANT, /* asked_us:8 (p duration_ms:2)* */

    MESSAGE_COMPARE,      /* p tag root:8 patient:1 */
    MESSAGE_LEAVES,       /* p tag verdict:1 [unsure:8 leaf:8*64] */
    MESSAGE_LIST,         /* p tag from:8 until:8 */
    MESSAGE_LISTING,      /* p tag next:8 (key stamp:8 tombstone:1)* */
    MESSAGE_COPIES,       /* p tag size:4, then rows, LZ4-compressed if shorter than that */
    MESSAGE_COPIES_TAKEN, /* p tag */
    MESSAGE_FINISH,       /* p tag */
    MESSAGE_FINISH_REPLY, /* p tag finished:1 */
    MESSAGE_COMPARE_ALL,

    MESSAGE_EVICT,    /* p horizon:8 below:8 uses:1 */
    MESSAGE_USED_ASK, /* p tag below:8 */
    MESSAGE_USED,     /* p tag last:1 (position:4 uses:1)* */

    MESSAGE_END,
};

#define MESSAGE_LAST_KEYED MESSAGE_COPY

#endif

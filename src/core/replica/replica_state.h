/*
 * What a node keeps of one partition besides its rows: the acceptor of Paxos. Only this folder
 * writes it.
 *
 * A replica's state says three things. It is *filled* if it has lost no write that it acknowledged;
 * only then does it serve reads or make a majority in an election. It may follow a primary's
 * stream. And it is *up to date* if it has been compared with that primary, and has missed nothing
 * since.
 *
 *   follows nobody      follows a primary
 *   BEHIND          <-> FILLING      --.
 *   ROLLED_BACK     <-> RESTORING    --+-> UP_TO_DATE, which falls back to FILLED or CATCHING_UP
 *   FILLED          <-> CATCHING_UP  --'
 *
 * A primary's own replica follows nobody, and becomes LEADING once it is reconciled with the
 * electors. Only the left column is stored.
 */
#ifndef CORE_REPLICA_REPLICA_STATE_H
#define CORE_REPLICA_REPLICA_STATE_H

#include "core/protocol/intent.h"
#include "core/protocol/state_record.h"
#include "core/shared/moves.h"

enum replica_state {
    REPLICA_BEHIND,      /* it is no owner, is a new one, or may have lost unsynced writes */
    REPLICA_ROLLED_BACK, /* behind, and with rows from an earlier time: see runs.h */
    REPLICA_FILLED,
    REPLICA_FILLING,
    REPLICA_RESTORING,
    REPLICA_CATCHING_UP,
    REPLICA_UP_TO_DATE,
    REPLICA_LEADING,
    REPLICA_STATES,
};

#define REPLICA_UP_TO_DATE_STATES (STATE_BIT(REPLICA_UP_TO_DATE) | STATE_BIT(REPLICA_LEADING))
#define REPLICA_FILLED_STATES \
    (STATE_BIT(REPLICA_FILLED) | STATE_BIT(REPLICA_CATCHING_UP) | REPLICA_UP_TO_DATE_STATES)
#define REPLICA_ROLLED_BACK_STATES (STATE_BIT(REPLICA_ROLLED_BACK) | STATE_BIT(REPLICA_RESTORING))

/* See intents.h. */
struct intent_list {
    struct intent *items;
    uint32_t version; /* counts their changes under `accepted` from 1; 0 if unknown */
    uint16_t count;
    uint8_t capacity_log2;
    uint64_t arrivals; /* gives intents and commands their places */
};

/* What a request reads comes first. */
struct replica {
    uint64_t committed;      /* rows up to this stamp are committed, if a majority has them */
    uint64_t lease_until_us; /* it may answer reads alone until then */
    struct contact *source;  /* the primary whose stream it follows, or NULL */
    uint32_t promised;       /* it takes nothing from a lower epoch; this never falls */
    uint8_t state;
    bool voter; /* by `accepted` */
    struct intent_list intents;
    uint64_t missed_below; /* it may have missed request ids and intents below this stamp */
    struct state_record accepted;

    uint64_t attached;           /* the stamp at which `source` attached it */
    uint64_t supported_until_us; /* leases that rest on its word last no longer */
};

/* Set `source` first: it must agree with the new state. */
void replica_move(struct replica *replica, enum replica_state to);
/* The state that it has, or would have, while it neither follows nor leads. */
enum replica_state replica_state_alone(const struct replica *replica);
/* The state that it has, or would have, while it follows and is not up to date. */
enum replica_state replica_state_following(const struct replica *replica);

#endif

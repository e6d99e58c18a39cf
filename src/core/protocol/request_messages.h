/* The messages that serve one request, most of them to or from its coordinator. See message.h. */
#ifndef CORE_PROTOCOL_REQUEST_MESSAGES_H
#define CORE_PROTOCOL_REQUEST_MESSAGES_H

#include "core/protocol/intent.h"
#include "core/protocol/message.h"
#include "core/protocol/request_id.h"
#include "model/command.h"

/* key tag changed:8 stamp:8 flags:1 */
struct message_read {
    struct message_key key;
    uint64_t tag;
    uint64_t changed; /* of the state record that the answer must rest on, or READ_ANY_STATE */
    uint64_t stamp;   /* of the coordinator's own row, or READ_NO_STAMP */
    uint8_t flags;
};

#define READ_ANY_STATE UINT64_MAX /* R is below a majority */
#define READ_NO_STAMP UINT64_MAX

enum read_flag {
    READ_ROW = 1 << 0, /* send the row, and not only its stamp */
    READ_BUMP = 1 << 1,
};

/* tag flags:1 stamp:8 [idle_s:4 row] */
struct message_read_reply {
    uint64_t tag;
    uint8_t flags;
    uint32_t idle_s;
    struct row row; /* only its stamp, which is 0 for no row, without READ_REPLY_ROW */
};

enum read_reply_flag {
    READ_REPLY_VALID = 1 << 0, /* without it the replica may not answer, and has not */
    READ_REPLY_COMMITTED = 1 << 1,
    READ_REPLY_ROW = 1 << 2,
    READ_REPLY_FETCHED = 1 << 3,
    READ_REPLY_UP_TO_DATE = 1 << 4, /* without it, others are likelier to agree */
};

/* command tag epoch:4 attempt:1 client:4 intent:1 W:1 durability:1 waited:1 [first_epoch:4 since:8]
 */
struct message_forward {
    struct command command;
    uint64_t tag;
    uint64_t since;       /* the stamp of the attempt in `first_epoch` would be above this */
    uint32_t epoch;       /* of the primary that it is meant for */
    uint32_t first_epoch; /* of an earlier attempt that may have happened, or 0 */
    uint32_t client;
    uint8_t attempt;
    uint8_t intent; /* the attempt under which it was granted one, or 0 */
    uint8_t write_quorum, durability;
    uint8_t waited; /* at its coordinator, in units of FORWARD_WAITED_US */
};

#define FORWARD_WAITED_US 100000

enum forward_outcome {
    OUTCOME_ANSWERED,
    OUTCOME_REDIRECTED, /* this attempt did nothing: try the next primary */
    OUTCOME_UNDECIDED,  /* it may have happened: the next primary can tell */
};

/* tag attempt:1 outcome:1 [result] */
struct message_result {
    uint64_t tag;
    uint8_t attempt, outcome;
    const struct result *result; /* NULL unless OUTCOME_ANSWERED */
};

enum fetch_purpose {
    FETCH_RECONCILE,
    FETCH_DEGRADED, /* the later of the row and a hint */
    FETCH_LOCATE,
};

/*
 * key tag purpose:1 with_huge:1 [origin:8 tag since:8]: asks for a row, outside the quorum read.
 */
struct message_fetch {
    struct message_key key;
    uint64_t tag;
    uint8_t purpose;
    bool has_query;
    struct dedup_query query;
    bool with_huge; /* otherwise a huge value is left out; never of FETCH_DEGRADED */
};

/* tag purpose:1 flags:1 seen_stamp:8 seen_status:1 [row] */
struct message_fetch_reply {
    uint64_t tag;
    uint8_t purpose;
    bool owner; /* it has lost nothing of this partition, so its "none" means something */
    struct dedup_answer seen;
    struct row row; /* stamp 0 if there is none */
    bool left_out;  /* of the row's value there is only the size */
};

/* row tag durability:1 */
struct message_hint {
    struct row row;
    uint64_t tag;
    uint8_t durability;
};

/* tag status:1 wait_us:4 */
struct message_hint_reply {
    uint64_t tag;
    uint8_t status;
    uint32_t wait_us; /* before the client is told; see HINT_LEASE_US */
};

/* intent epoch:4 */
struct message_intent_ask {
    struct intent intent;
    uint32_t epoch;
};

/* p tag attempt:1 verdict:1 */
struct message_verdict {
    uint64_t tag;
    uint8_t attempt, verdict;
};

/* p origin:8 tag attempt:1: from the coordinator to the primary, and on to its followers. */
struct message_release {
    uint64_t origin, tag;
    uint8_t attempt;
};

void message_send_read(struct peer *to, const struct message_read *read);
bool message_decode_read(struct reader *in, struct message_read *read);
void message_send_read_reply(struct peer *to, const struct message_read_reply *reply);
bool message_decode_read_reply(struct reader *in, struct message_read_reply *reply);
void message_send_forward(struct peer *to, const struct message_forward *forward);
bool message_decode_forward(struct reader *in, struct message_forward *forward);
void message_send_result(struct peer *to, const struct message_result *message);
/* The message points at `result`, if it has one. */
bool message_decode_result(struct reader *in, struct message_result *message,
                           struct result *result);
void message_send_fetch(struct peer *to, const struct message_fetch *fetch);
bool message_decode_fetch(struct reader *in, struct message_fetch *fetch);
void message_send_fetch_reply(struct peer *to, const struct message_fetch_reply *reply);
bool message_decode_fetch_reply(struct reader *in, struct message_fetch_reply *reply);
void message_send_hint(struct peer *to, const struct message_hint *hint);
bool message_decode_hint(struct reader *in, struct message_hint *hint);
void message_send_hint_reply(struct peer *to, const struct message_hint_reply *reply);
bool message_decode_hint_reply(struct reader *in, struct message_hint_reply *reply);
void message_send_intent_ask(struct peer *to, const struct message_intent_ask *ask);
bool message_decode_intent_ask(struct reader *in, struct message_intent_ask *ask);
void message_send_verdict(struct peer *to, uint32_t partition,
                          const struct message_verdict *verdict);
bool message_decode_verdict(struct reader *in, struct message_verdict *verdict);
/* Unless `urgent`, it waits for the next message that is. */
void message_send_release(struct peer *to, uint32_t partition,
                          const struct message_release *release, bool urgent);
bool message_decode_release(struct reader *in, struct message_release *release);

#endif

/*
 * The replication stream from a primary to a follower, and the follower's answers. All of them rest
 * on the order of one link. See message.h, and replica/acks.h for what an ACK means.
 */
#ifndef CORE_PROTOCOL_STREAM_MESSAGES_H
#define CORE_PROTOCOL_STREAM_MESSAGES_H

#include "core/protocol/intent.h"
#include "core/protocol/request_id.h"
#include "core/protocol/state_record.h"
#include "model/delta.h"
#include "ring/api/peer.h"

/* What a state record does to the follower that it is sent to. */
enum state_attachment {
    ATTACHMENT_KEPT,
    ATTACHMENT_NEW,
    ATTACHMENT_RESUMED, /* no more rows are skipped */
};

/* p attachment:1 state intents request_id */
struct message_state {
    uint8_t attachment;
    struct state_record state;
    struct request_id id;
};

enum barrier_flag {
    BARRIER_ACK = 1 << 0,      /* acknowledge it */
    BARRIER_SYNC = 1 << 1,     /* sync now, and say when that is done */
    BARRIER_UNSYNCED = 1 << 2, /* an acknowledgement before the sync will be relied on */
    BARRIER_RECEIPT = 1 << 3,  /* say at once that it has come */
};

/* offset:8 flags:1: ends one turn's stream, of all partitions. */
struct message_barrier {
    uint64_t offset;
    uint8_t flags;
};

/* written:8 synced:8, the offsets of the last barriers that the journal has come so far with. */
struct message_ack {
    uint64_t written, synced;
};

/* p attached:8 promised:4: the follower has left the stream that it joined at that stamp. */
struct message_reject {
    uint64_t attached;
    uint32_t promised;
};

enum reserve_step {
    RESERVE_ASK,
    RESERVE_GRANT,
    RESERVE_STAGED,
    RESERVE_END,
};

/* step:1 serial:8 size:4 spare_size:4; see shared/reservation.h. Only an ASK has sizes. */
struct message_reservation {
    uint8_t step;
    uint64_t serial;
    uint32_t size, spare_size;
};

void message_send_reservation(struct peer *to, const struct message_reservation *message);
bool message_decode_reservation(struct reader *in, struct message_reservation *message);
/* tag: the offer of a value that a WRITE will attach. The tag is 0, or of the follower's request.
 */
void message_send_value_ahead(struct peer *to, uint64_t tag);
bool message_decode_value_ahead(struct reader *in, uint64_t *tag);
/* delta prepends:1 request_id: a WRITE for a follower that has the row before. */
struct message_delta {
    struct row row; /* without its value */
    struct delta delta;
    bool prepends; /* the message's transfer, if it has one; otherwise that is the suffix */
    struct request_id id;
};

/* row request_id */
void message_send_write(struct peer *to, const struct row *row, const struct request_id *id);
bool message_decode_write(struct reader *in, struct row *row, struct request_id *id);
void message_send_delta(struct peer *to, const struct message_delta *message);
bool message_decode_delta(struct reader *in, struct message_delta *message);
void message_send_state(struct peer *to, uint32_t partition, const struct message_state *message,
                        const struct intent *intents, unsigned intent_count);
bool message_decode_state(struct reader *in, struct message_state *message, struct reader *intents);
/* p stamp:8 request_id: the request was refused, and `stamp` was the last before that. */
void message_send_refused(struct peer *to, uint32_t partition, uint64_t stamp,
                          const struct request_id *id);
bool message_decode_refused(struct reader *in, uint64_t *stamp, struct request_id *id);
/* p request_id: in place of a row that the follower has no room for. */
void message_send_skipped(struct peer *to, uint32_t partition, const struct request_id *id);
bool message_decode_skipped(struct reader *in, struct request_id *id);
/* p stamp:8 */
void message_send_committed(struct peer *to, uint32_t partition, uint64_t stamp);
bool message_decode_committed(struct reader *in, uint64_t *stamp);
/* intent */
void message_send_intent(struct peer *to, const struct intent *intent);
bool message_decode_intent(struct reader *in, struct intent *intent);
void message_send_barrier(struct peer *to, const struct message_barrier *barrier);
bool message_decode_barrier(struct reader *in, struct message_barrier *barrier);
/* offset:8, of a barrier with BARRIER_RECEIPT. */
void message_send_received(struct peer *to, uint64_t offset);
bool message_decode_received(struct reader *in, uint64_t *offset);
/* Unless `urgent`, it waits for the next message that is. */
void message_send_ack(struct peer *to, const struct message_ack *ack, bool urgent);
bool message_decode_ack(struct reader *in, struct message_ack *ack);
void message_send_reject(struct peer *to, uint32_t partition, const struct message_reject *reject);
bool message_decode_reject(struct reader *in, struct message_reject *reject);

#endif

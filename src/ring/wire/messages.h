/*
 * The ring's own messages; doc/membership.md has their bytes. An encoder appends a whole frame to
 * the peer's output, and where it returns a size, that is the frame's. A decoder reads a frame's
 * body, and returns false if that is malformed.
 */
#ifndef RING_WIRE_MESSAGES_H
#define RING_WIRE_MESSAGES_H

#include "ring/api/identity.h"
#include "ring/api/member.h"
#include "ring/api/peer.h"
#include "ring/api/report.h"
#include "ring/api/vitals.h"

#define PEER_PROTOCOL_VERSION 2
#define SETTINGS_MAX_BYTES 4096
#define DIGEST_BUCKETS 64

enum frame_type {
    FRAME_HELLO = 1,
    FRAME_REFUSE,
    FRAME_OFFER,
    FRAME_SELECT,
    FRAME_PING,
    FRAME_PONG,
    FRAME_PULL,
    FRAME_UPDATES,
    FRAME_RELAY,
    FRAME_RELAYED,
    FRAME_POLL,
    FRAME_POLL_REPLY,
    FRAME_REPLACE,
    FRAME_REPLACE_REPLY,
    FRAME_TRANSFER,
    FRAME_VITALS,
    FRAME_DETAILS_REQUEST,
    FRAME_DETAILS,
    FRAME_SETTINGS,
};

/* ---- Handshake ---- */

struct ring_hello {
    struct ring_identity identity; /* `self` is the sender */
    uint64_t incarnation;
    uint64_t ballot; /* see membership/founding.h */
    bool router, candidate;
    bool seeks_member; /* it dialed because its view lists a member at this address */
};

struct hello_received {
    unsigned version; /* if it is not PEER_PROTOCOL_VERSION, the rest was not read */
    struct ring_hello hello;
    char address[RING_NAME_MAX_BYTES + 1];
    char settings[SETTINGS_MAX_BYTES + 1];
};

void hello_encode(struct peer *peer, const struct ring_hello *hello, const char *address,
                  const char *settings);
bool hello_decode(struct reader *in, struct hello_received *received);

void settings_encode(struct peer *peer, const char *settings);
bool settings_decode(struct reader *in, char settings[SETTINGS_MAX_BYTES + 1]);

enum refusal {
    REFUSAL_REMOVED = 1,
    REFUSAL_LEFT,
    REFUSAL_CLONE,
};

void refuse_encode(struct peer *peer, enum refusal refusal);
bool refuse_decode(struct reader *in, enum refusal *refusal);

/* It has no body. */
void link_offer_encode(struct peer *peer);

void link_select_encode(struct peer *peer, uint64_t number);
bool link_select_decode(struct reader *in, uint64_t *number);

/* ---- Heartbeats ---- */

/* Part of a pong, and of a time record. */
struct clock_readings {
    uint64_t wall_us, time_us, floor_us, birth_us;
    bool synchronized;
};

void clock_readings_encode(struct buffer *out, const struct clock_readings *readings);
bool clock_readings_decode(struct reader *in, struct clock_readings *readings);

/* A ping or a pong. */
struct heartbeat {
    struct clock_readings clocks; /* only in a pong */
    uint64_t uptime_us;
    uint64_t digest, version; /* of the sender's view */
    bool has_report;
    struct ring_report report;
};

size_t heartbeat_encode(struct peer *peer, enum frame_type type, const struct heartbeat *heartbeat);
bool heartbeat_decode(struct reader *in, enum frame_type type, struct heartbeat *heartbeat);

size_t vitals_encode(struct peer *peer, const struct ring_vitals *vitals);
bool vitals_decode(struct reader *in, struct ring_vitals *vitals);

void details_request_encode(struct peer *peer);
/* The body is just the details. */
void details_encode(struct peer *peer, const struct buffer *details);

/* ---- Gossip ---- */

size_t pull_encode(struct peer *peer, const uint64_t digests[DIGEST_BUCKETS]);
bool pull_decode(struct reader *in, uint64_t digests[DIGEST_BUCKETS]);

/* The body is just the updates, which view/view.c encodes and decodes, since they are saved too. */
size_t updates_encode(struct peer *peer, const struct buffer *updates);

/* ---- Relaying ---- */

#define RELAY_CHUNK_BYTES (64u << 10)

enum relay_step {
    RELAY_OPEN,
    RELAY_DATA,
    RELAY_ACK,
    RELAY_CLOSE,
};

/* FRAME_RELAY goes to the member between, and FRAME_RELAYED comes from it. */
struct relay_message {
    uint64_t node; /* the far end */
    uint64_t circuit;
    enum relay_step step;
    struct reader data;   /* of RELAY_DATA */
    uint32_t acked_bytes; /* of RELAY_ACK */
};

void relay_encode(struct peer *peer, enum frame_type type, const struct relay_message *message);
bool relay_decode(struct reader *in, struct relay_message *message);

/* ---- Transfers of large values ---- */

enum transfer_step {
    /* These keep their place among the messages of the layer above. */
    TRANSFER_OFFER,
    TRANSFER_OFFER_AHEAD,
    TRANSFER_ATTACH,
    TRANSFER_CANCEL,
    /* These may pass them. */
    TRANSFER_PUSH,
    TRANSFER_CHUNK,
    /* So may these, which the value's receiver sends. */
    TRANSFER_ACCEPT,
    TRANSFER_CONFIRM,
    TRANSFER_DECLINE,
};

struct transfer_message {
    enum transfer_step step;
    uint32_t id; /* each side numbers the values that it sends */
    uint32_t
        size; /* of the value or the chunk; of TRANSFER_ACCEPT, what the receiver has already */
    const uint8_t *chunk;
};

void transfer_message_encode(struct peer *peer, const struct transfer_message *message);
bool transfer_message_decode(struct reader *in, struct transfer_message *message);

/* ---- Taking a node out ---- */

struct poll_request {
    uint64_t subject, number;
};

void poll_request_encode(struct peer *peer, struct poll_request request);
bool poll_request_decode(struct reader *in, struct poll_request *request);

struct poll_reply {
    struct poll_request request;
    bool up, needed;
};

void poll_reply_encode(struct peer *peer, struct poll_reply reply);
bool poll_reply_decode(struct reader *in, struct poll_reply *reply);

/* An empty node asks whether it may replace the member `id`. */
void replace_request_encode(struct peer *peer, uint64_t id);
bool replace_request_decode(struct reader *in, uint64_t *id);

struct replace_reply {
    uint64_t id;
    enum ring_verdict verdict;
};

void replace_reply_encode(struct peer *peer, struct replace_reply reply);
bool replace_reply_decode(struct reader *in, struct replace_reply *reply);

#endif

/* What a ring is opened with: its settings, the world below it and the layer above it. */
#ifndef RING_API_HOST_H
#define RING_API_HOST_H

#include "base/log_level.h"
#include "ring/api/identity.h"
#include "ring/api/peer.h"

struct link;

struct ring_config {
    const char *advertise;      /* NULL without a peer listener */
    const char *client_address; /* HOST:PORT, for auto discovery */
    const char *zone;
    const char *const *seeds;
    size_t seed_count;
    unsigned expect;
    unsigned replicas, partitions; /* used when founding */
    unsigned weight_milli;
    bool router;
    bool evicts;             /* this node asks for eviction; see ring_all_evict */
    struct reader retention; /* the layer above's own; see ring_next_retention */
    const char *settings; /* what should be alike on all nodes, for `ringctl status` to compare */
    uint64_t random_seed; /* differs on every start */
    struct reader saved;  /* the last record given to `save`; empty on a new node */
    /*
     * The record of a node whose data was set aside; used only while `saved` is empty. The new
     * node asks that node's fellow members too, and joins as its replacement.
     */
    struct reader predecessor;
};

/* What the ring asks of the world. None of these calls back before it returns. */
struct ring_host {
    void *context;
    /* Returns a handle. Later: ring_link_opened, or ring_link_closed. */
    void *(*dial)(void *context, struct link *link, const char *address);
    /* Takes all bytes of `out`, leaving it empty. Returns the link's unsent bytes. */
    uint64_t (*send)(void *context, void *handle, struct buffer *out);
    /* Sends what it can and closes. The link is gone; the host does not mention it again. */
    void (*hang_up)(void *context, void *handle);
    /* Copies the record, replaces the saved one durably, then calls ring_saved. One at a time. */
    void (*save)(void *context, const uint8_t *bytes, size_t size);
    void (*log)(void *context, enum log_level level, const char *line);
    /* This node must not go on: removed, cloned, or of another ring. */
    void (*fatal)(void *context, const char *line);
    /*
     * Before `joined`, on a node that was alone and is to join a ring: deletes the store and the
     * record, unless there are items. False if there are. May be NULL, which is like false.
     */
    bool (*discard)(void *context, const struct ring_identity *identity);
    /*
     * Whether this turn is of the thread that reads the links. Only those count towards timeouts:
     * while that thread is held up, no peer can be heard. May be NULL, which is like true.
     */
    bool (*reads_links)(void *context);
};

/* What the ring tells the layer above. Never called from inside ring_open. */
struct ring_user {
    void *context;
    /* Before all others, and again after ring_start_over: the identity is known and saved. */
    void (*joined)(void *context);
    void (*connected)(void *context, struct peer *peer);
    /* Must release `peer->user`: the peer may be freed afterwards. */
    void (*disconnected)(void *context, struct peer *peer);
    /* A peer's `up`, the members or the placement changed. */
    void (*changed)(void *context);
    /* Frames in order, a few dozen at a time. False if one is malformed: the link is closed. */
    bool (*receive)(void *context, struct peer *peer, struct message *messages, size_t count);
    /* Whether, as far as this node knows, some partition could not go on if that one is removed. */
    bool (*needs)(void *context, uint64_t id);
};

#endif

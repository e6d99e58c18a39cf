/*
 * A server with no ring and no sockets: the codecs over evaluate() and a list of rows. Commands and
 * results pass through their peer encodings on the way.
 *
 * Keys that start with "cart" have conflicts=siblings, and those that start with "down" no quorum.
 * The one login is "user" with "pass word".
 */
#ifndef UNIT_PROTO_RIG_H
#define UNIT_PROTO_RIG_H

#include "proto/proto.h"

#define RIG_START_S 1700000000
#define RIG_BATCH_MAX 16

struct proto_rig {
    struct proto_config config;
    struct proto_parser parser;
    struct proto_writer writer;
    struct proto_counters counters;
    struct buffer input;  /* not yet consumed */
    struct buffer output; /* all replies, with their blobs copied in */
    struct buffer rows;   /* of struct blob *, each an encoded row */
    uint64_t stamp;
    uint32_t now_s;
    size_t batch;      /* requests asked of each proto_parse */
    size_t spliced;    /* values that went out by reference */
    bool fills_bodies; /* large values go by proto_body_room */
    bool closed;
};

/* A `value_max_bytes` of 0 means 64 KB. */
void proto_rig_open(struct proto_rig *rig, struct proto_config config);
void proto_rig_close(struct proto_rig *rig);
/* As if one read had delivered the bytes. */
void proto_rig_feed(struct proto_rig *rig, const void *bytes, size_t size);

#endif

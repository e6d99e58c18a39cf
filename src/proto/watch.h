/* The lines of memcached's `watch`. */
#ifndef PROTO_WATCH_H
#define PROTO_WATCH_H

#include "proto/proto.h"

#define WATCH_LINE_MAX_BYTES 1400

enum watch_kind {
    WATCH_FETCHERS = 1 << 0,
    WATCH_MUTATIONS = 1 << 1,
    WATCH_DELETIONS = 1 << 2,
    WATCH_EVICTIONS = 1 << 3,
    WATCH_CONNECTIONS = 1 << 4,
};

/* Adds the kinds that an argument of `watch` asks for. False if it is unknown. */
bool watch_add_stream(struct proto_span word, uint32_t *kinds);

/* What one line says, besides its key or host. The strings are literals. */
struct watch_event {
    const char *command; /* of a connection, its transport */
    const char *status;  /* of a connection, why it closed; NULL for a new one */
    int64_t ttl_s;       /* of a store, the command's `exptime` */
    uint32_t value_size, idle_s;
    int descriptor;
    uint16_t port;
    uint8_t kind; /* 0 for what no watcher is shown */
    uint8_t subject_size;
    bool found; /* of an eviction: the item had been fetched */
};

/* Its subject is the command's key. The caller sets `descriptor`. */
struct watch_event watch_event_of(const struct proto_context *context,
                                  const struct command *command, const struct result *result);

void watch_put_line(struct buffer *out, const struct watch_event *event, const uint8_t *subject,
                    uint64_t wall_us, uint64_t serial);
void watch_put_skipped(struct buffer *out, uint64_t lines);

#endif

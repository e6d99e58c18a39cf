/* The `stats` command. Its calls are safe on any worker that does not hold the lock. */
#ifndef ADMIN_STATS_H
#define ADMIN_STATS_H

#include "admin/daemon_state.h"
#include "client/client_tls.h"
#include "client/key_detail.h"

struct stats {
    struct daemon *daemon;
    const struct client_tls *tls; /* may be NULL */
    struct key_detail *detail;
    unsigned connection_limit;
    /* The counters at the last `stats reset`; under the node's lock. */
    struct client_metrics clients_at_reset;
    uint64_t evictions_at_reset;
};

/* The whole reply for the group of that name. Only `prefixes` heeds `access`. */
void stats_reply(const struct stats *stats, struct proto_span name,
                 const struct client_access *access, struct proto_writer *writer,
                 const struct proto_context *context);
void stats_reset(struct stats *stats);

#endif

/*
 * This node's pipelined connection to one server of the old pool. Requests wait for the first
 * attempt to connect and for one after a connection has closed; otherwise nobody waits for a server
 * that is down, and it is tried again in the background. Only for the main thread.
 */
#ifndef FRONT_MIGRATION_OLD_SERVER_H
#define FRONT_MIGRATION_OLD_SERVER_H

#include "loop/loop.h"
#include "net/resolver.h"
#include "pool/access.h"
#include "pool/wire.h"

/* Embedded in its maker, who leaves it in place until it is answered. */
struct old_request {
    /*
     * `reply` is NULL if none will come. `value` is set for POOL_VALUE, unless it is too large. It
     * must not make a request.
     */
    void (*answered)(struct old_request *request, const struct pool_reply *reply,
                     const uint8_t *value);
    STAILQ_ENTRY(old_request) link;
    uint64_t tick;
};

struct old_server_config {
    struct loop *loop;
    struct resolver *resolver;
    const struct pool_access *access;
    uint32_t timeout_ms, value_max_bytes;
};

struct old_server;

/* The config outlives it. */
struct old_server *old_server_open(const struct old_server_config *config,
                                   const struct address *address);
/* Answers no request. */
void old_server_close(struct old_server *server);

/* HOST:PORT. */
const char *old_server_name(const struct old_server *server);
bool old_server_up(const struct old_server *server);
/* Why it is down; NULL while it is up, or requests wait for it. */
const char *old_server_fault(const struct old_server *server);

/*
 * Sends whole request lines, then `value` and a line ending if that is set. The server is not down.
 * The answer never comes before this returns.
 */
void old_server_send(struct old_server *server, struct old_request *request,
                     const struct buffer *line, struct blob *value);

#endif

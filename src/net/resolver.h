/*
 * Looks up the addresses to dial, off the loop. A name has one lookup at a time, which outlasts
 * those who asked, and its last answer stands in while the next is slow or no server answers. So
 * a dial that is repeated succeeds however long a lookup takes.
 *
 * Only the loop's thread may call these.
 */
#ifndef NET_RESOLVER_H
#define NET_RESOLVER_H

#include "loop/loop.h"
#include "net/sockets.h"

#define RESOLVED_MAX 16
/* How long a dial waits for a fresh answer, if there is an earlier one. */
#define RESOLVER_STALE_AFTER_MS 1000

struct resolved {
    struct endpoint {
        struct sockaddr_storage socket;
        socklen_t size;
    } endpoints[RESOLVED_MAX];
    size_t count;
    int error; /* getaddrinfo's, if there is no endpoint */
};

/* Embedded in its caller. It starts as all zeroes. */
struct resolver_query {
    void (*answered)(struct resolver_query *query, const struct resolved *resolved);
    struct resolver_name *name; /* while it waits */
    LIST_ENTRY(resolver_query) in_name;
};

struct resolver;

struct resolver *resolver_open(struct loop *loop);
/* After every query has been answered or cancelled. */
void resolver_close(struct resolver *resolver);
/* Calls `answered` once; for a numeric address, before it returns. */
void resolver_ask(struct resolver *resolver, const struct address *address,
                  struct resolver_query *query);
/* Does nothing to a query that does not wait. */
void resolver_cancel(struct resolver_query *query);

#endif

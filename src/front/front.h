/*
 * The layer between clients and the node, for keys that may be elsewhere: at an origin, or in the
 * pool that the ring replaces. A node that has neither has no front.
 */
#ifndef FRONT_FRONT_H
#define FRONT_FRONT_H

#include "base/budget.h"
#include "front/origin/config.h"
#include "front/task/metrics.h"
#include "turn/turns.h"

struct pool_access;

/* All that it points to outlives the front. */
struct front_config {
    struct origin_config origins;
    const char *const *old_servers; /* HOST or HOST:PORT */
    size_t old_server_count;
    const struct pool_access *old_access;
    uint32_t old_timeout_ms;
};

struct front;

/* NULL if the config asks for nothing. Its sockets are on `main`. */
struct front *front_open(const struct front_config *config, struct loop *main, struct turns *turns,
                         struct budget *budget);
/* On the main thread: ends the work that no client waits for. Accepts NULL. */
void front_stop(struct front *front);
/* After node_close. Requests in flight are not completed. Accepts NULL. */
void front_close(struct front *front);

/* Whether the node's miss on this key is not the last word. Safe on any thread. */
bool front_covers(const struct front *front, const struct command *command);
/* Takes the place of node_submit for all of a client's requests, and keeps its contract. */
void front_submit(struct front *front, struct submission *submission);

/* With the lock, shared or not. Accepts NULL. */
void front_metrics(const struct front *front, struct front_metrics *metrics);

struct old_server_view {
    const char *name;
    const char *fault; /* why it is down, or NULL */
    bool owed;         /* it has missed writes */
};

/* On the main thread. False past the last one; accepts NULL. */
bool front_old_server(const struct front *front, size_t index, struct old_server_view *view);

#endif

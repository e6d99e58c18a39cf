/* The old pool as one node knows it, and a task's exchanges with all its servers at once. */
#ifndef FRONT_MIGRATION_OLD_POOL_H
#define FRONT_MIGRATION_OLD_POOL_H

#include "front/migration/debt.h"
#include "front/migration/old_server.h"
#include "front/task/task.h"

struct old_member {
    struct old_server *server;
    struct task *repair;
    struct debt debt;     /* that this node has yet to record in the ring */
    bool recorded;        /* the ring had a record of a debt when last read */
    uint64_t misses;      /* counts additions to `debt` */
    uint32_t flush_due_s; /* a delayed flush that it missed */
};

struct old_pool {
    struct tasks *tasks;
    struct old_server_config config;
    bool router, stopping;
    size_t count;
    struct old_member members[];
};

static inline bool old_member_owed(const struct old_member *member)
{
    return member->recorded || member->debt.since || member->flush_due_s;
}

void old_member_missed(struct old_member *member, struct debt debt);

/* One server's part in an exchange. */
struct exchange_part {
    struct old_request request;
    struct exchange *exchange;
    bool answered; /* its latest request was, by `reply` */
    struct pool_reply reply;

    /* For the task's own use. */
    bool wanted;    /* it is still to be asked; true at first */
    bool unguarded; /* the latest write to it was under no token */
    bool emptied;   /* it refused a value, and was sent a delete instead */
    bool lost;      /* the latest write to it lost to another's */
};

/* A task that asks old servers. It is the first member of its own struct. */
struct exchange {
    struct task task;
    struct old_pool *pool;
    struct exchange_part *parts; /* one for each member */
    struct blob *value;          /* the first that came, or the one to send */
    bool values_differ;          /* or one was too large */
    unsigned awaited;
    task_step *step;
    struct buffer line;
};

void exchange_init(struct exchange *exchange, struct old_pool *pool);
/* Sends a request about the task's key, unless the server is down. `value` may be NULL. */
void exchange_ask(struct exchange *exchange, size_t index, const char *verb, const char *arguments,
                  struct blob *value);
/* The same for the line in `line`. */
void exchange_send(struct exchange *exchange, size_t index, struct blob *value);
/* Runs the step once all that were asked have answered or failed. */
void exchange_await(struct exchange *exchange, task_step *step);
/* The request failed, but only with its connection: another may get through. */
bool exchange_may_retry(const struct exchange *exchange, size_t index);
void exchange_drop_value(struct exchange *exchange);

#endif

/*
 * Work on one key that takes several steps, with waits for the ring, a timer or a socket between.
 *
 * Every step runs on the main thread, inside a turn, and outside any callback of the node. So it
 * may call the node, use the main loop's sockets, and touch any task. A task awaits one thing at a
 * time. Unless a call says otherwise, it is for steps.
 */
#ifndef FRONT_TASK_TASK_H
#define FRONT_TASK_TASK_H

#include "base/budget.h"
#include "front/task/metrics.h"
#include "turn/turns.h"

#define TASK_BUCKETS 16384

struct task;
typedef void task_step(struct task *task);

/* Tasks are found by owner and key. An owner is one of these, or a client connection's number. */
enum task_owner {
    OWNER_PAGE_READ,
    OWNER_FETCH,
    OWNER_UNSHARED_FETCH,
    OWNER_LOOKUP,
    OWNER_MIRROR,
    OWNER_BROADCAST,
    OWNER_REPAIR,
    OWNER_FLUSH,
};

/* Embedded in whoever waits for a task that it shares with others. */
struct waiter {
    void (*done)(struct waiter *waiter, const struct result *result);
    TAILQ_ENTRY(waiter) link;
};

TAILQ_HEAD(waiter_list, waiter);

struct task {
    struct tasks *tasks;
    void (*release)(struct task *task); /* may be NULL; frees what the rest of its struct owns */
    /* If set, task_reserve waits in this budget alone, and only counts in the node's. */
    struct budget *own_budget;
    /* Of the latest task_ask. Its value lasts until the next one, or task_drop_value. */
    struct result result;
    /* What a task learned before a waiter came may be too old for it, so it joins a later round. */
    struct waiter_list joining, waiting;

    uint64_t owner;
    LIST_ENTRY(task) in_bucket;
    task_step *next, *awaited;
    TAILQ_ENTRY(task) in_queue;
    bool queued, sleeping, claiming;
    uint8_t attempts;
    struct submission submission;
    struct blob *value;
    struct event *timer;
    struct budget_claim claim;
    size_t reserved_bytes;
    uint8_t key_size;
    uint8_t key[KEY_MAX_BYTES];
};

struct tasks {
    struct loop *loop;
    struct turns *turns;
    struct budget *budget;
    struct front_metrics metrics; /* under the node's lock */

    pthread_mutex_t mutex; /* guards `queue`, and each task's `queued` and `next` */
    TAILQ_HEAD(, task) queue;
    bool woken;
    struct event *wake;
    struct deferred drain;
    uint32_t serial;
    uint64_t seed;
    LIST_HEAD(, task) buckets[TASK_BUCKETS];
};

struct tasks *tasks_open(struct loop *loop, struct turns *turns, struct budget *budget);
/* After node_close. Frees every task, and tells no waiter. */
void tasks_close(struct tasks *tasks);

/* These three may be called in any turn, on any thread, for a task that has never slept. */

/* `size` is that of a zeroed struct whose first member is the task. */
void *task_new(struct tasks *tasks, size_t size, uint64_t owner, const uint8_t *key,
               size_t key_size);
/* The newest of that owner and key, or NULL. */
void *task_find(const struct tasks *tasks, uint64_t owner, const uint8_t *key, size_t key_size);
/* Not while the node has its request. */
void task_free(struct task *task);

/* Runs the step soon. Safe on any thread, in a turn or not. */
void task_next(struct task *task, task_step *step);
void task_sleep(struct task *task, unsigned delay_ms, task_step *step);
/* Cuts a sleep short, and does nothing otherwise. On the main thread, in a turn or not. */
void task_wake(struct task *task);

/* Runs a command on the task's key. Its value stays in place until the step. */
void task_ask(struct task *task, struct command command, task_step *step);
/* Takes a result as task_ask does. In any turn. */
void task_keep_result(struct task *task, const struct result *result);
void task_drop_value(struct task *task);

/*
 * Raises what the task has of the node's budget to `bytes`. If that takes a wait, it returns false
 * and the step follows. These two are for the main thread, in a turn or not.
 */
bool task_reserve(struct task *task, size_t bytes, task_step *step);
/* Ends such a wait, if there is one. The step may have been queued: set another, or free it. */
void task_cancel_reserve(struct task *task);
void task_unreserve(struct task *task);

/* Adds a waiter to the task of that owner and key. Makes that task if there is none. */
void *task_join(struct tasks *tasks, size_t size, uint64_t owner, const struct command *command,
                struct waiter *waiter);
void task_answer(struct task *task, struct waiter *waiter, const struct result *result);
/* Answers all who are `waiting`. */
void task_answer_all(struct task *task, const struct result *result);
/* Makes those who are `joining` wait. False if nobody waits then. */
bool task_admit(struct task *task);

/* ---- The ring, as of this turn ---- */

struct ring *tasks_ring(const struct tasks *tasks);
uint64_t tasks_now_us(const struct tasks *tasks);
uint32_t tasks_ring_time_s(const struct tasks *tasks);
int64_t tasks_ring_lead_s(const struct tasks *tasks);
uint64_t tasks_birth(const struct tasks *tasks);
/* Whether another member answers this node. */
bool tasks_member_up(const struct tasks *tasks, uint64_t id);

#endif

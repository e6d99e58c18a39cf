#include "front/task/task.h"

#include <openssl/rand.h>
#include <stdlib.h>

#include "base/check.h"
#include "ring/ring_time.h"

/* More than this wait for the next turn, so that the loop gets back to its sockets. */
#define STEPS_PER_TURN 1024
/* A failover can leave even a read in doubt. */
#define READ_ATTEMPTS_MAX 3
/* Each request is its own client, so that the node orders it against no other. */
#define FIRST_TASK_CLIENT (UINT32_C(1) << 31)

/* ---- The queue of steps ---- */

static void on_wake(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct tasks *tasks = context;
    loop_in_turn(tasks->loop, &tasks->drain);
    tasks->loop->wants_turn = true;
}

/* With the mutex. */
static void dequeue(struct task *task)
{
    if (task->queued)
        TAILQ_REMOVE(&task->tasks->queue, task, in_queue);
    task->queued = false;
}

static struct task *take_first(struct tasks *tasks, task_step **step)
{
    pthread_mutex_lock(&tasks->mutex);
    struct task *task = TAILQ_FIRST(&tasks->queue);
    if (task) {
        dequeue(task);
        *step = task->next;
    } else {
        tasks->woken = false;
    }
    pthread_mutex_unlock(&tasks->mutex);
    return task;
}

static void count_reserved(struct task *task, size_t bytes)
{
    task->reserved_bytes += bytes;
    if (task->own_budget)
        budget_force(task->tasks->budget, BUDGET_FETCH, bytes);
}

static void drain(struct deferred *deferred)
{
    struct tasks *tasks = CONTAINER_OF(deferred, struct tasks, drain);
    for (unsigned count = 0; count < STEPS_PER_TURN; count++) {
        task_step *step;
        struct task *task = take_first(tasks, &step);
        if (!task)
            return;
        if (task->claiming) {
            task->claiming = false;
            count_reserved(task, task->claim.bytes);
        }
        step(task);
    }
    event_active(tasks->wake, 0, 0);
}

void task_next(struct task *task, task_step *step)
{
    struct tasks *tasks = task->tasks;
    pthread_mutex_lock(&tasks->mutex);
    task->next = step;
    if (!task->queued)
        TAILQ_INSERT_TAIL(&tasks->queue, task, in_queue);
    task->queued = true;
    bool wakes = !tasks->woken;
    tasks->woken = true;
    pthread_mutex_unlock(&tasks->mutex);
    if (wakes)
        event_active(tasks->wake, 0, 0);
}

void task_wake(struct task *task)
{
    if (!task->sleeping)
        return;
    task->sleeping = false;
    event_del(task->timer);
    task_next(task, task->next);
}

static void on_timer(evutil_socket_t descriptor, short what, void *task)
{
    (void)descriptor, (void)what;
    task_wake(task);
}

void task_sleep(struct task *task, unsigned delay_ms, task_step *step)
{
    if (!task->timer)
        task->timer = loop_event(task->tasks->loop, on_timer, task);
    task->next = step;
    task->sleeping = true;
    event_add_ms(task->timer, delay_ms);
}

/* ---- The table ---- */

struct tasks *tasks_open(struct loop *loop, struct turns *turns, struct budget *budget)
{
    struct tasks *tasks = must_calloc(1, sizeof *tasks);
    tasks->loop = loop;
    tasks->turns = turns;
    tasks->budget = budget;
    pthread_mutex_init(&tasks->mutex, NULL);
    TAILQ_INIT(&tasks->queue);
    tasks->wake = loop_event(loop, on_wake, tasks);
    tasks->drain.run = drain;
    CHECK(RAND_bytes((uint8_t *)&tasks->seed, sizeof tasks->seed) == 1);
    return tasks;
}

void tasks_close(struct tasks *tasks)
{
    for (size_t i = 0; i < TASK_BUCKETS; i++) {
        for (struct task *task = LIST_FIRST(&tasks->buckets[i]), *next; task; task = next) {
            next = LIST_NEXT(task, in_bucket);
            task_free(task);
        }
    }
    deferred_cancel(&tasks->drain);
    event_free(tasks->wake);
    pthread_mutex_destroy(&tasks->mutex);
    free(tasks);
}

static size_t bucket_of(const struct tasks *tasks, uint64_t owner, const uint8_t *key, size_t size)
{
    return key_hash(tasks->seed + owner, size ? key : (const uint8_t *)"", size) % TASK_BUCKETS;
}

void *task_new(struct tasks *tasks, size_t size, uint64_t owner, const uint8_t *key,
               size_t key_size)
{
    struct task *task = must_calloc(1, size);
    task->tasks = tasks;
    task->owner = owner;
    task->key_size = (uint8_t)key_size;
    if (key_size)
        memcpy(task->key, key, key_size);
    TAILQ_INIT(&task->joining);
    TAILQ_INIT(&task->waiting);
    LIST_INSERT_HEAD(&tasks->buckets[bucket_of(tasks, owner, key, key_size)], task, in_bucket);
    return task;
}

void *task_find(const struct tasks *tasks, uint64_t owner, const uint8_t *key, size_t key_size)
{
    struct task *task;
    LIST_FOREACH (task, &tasks->buckets[bucket_of(tasks, owner, key, key_size)], in_bucket)
        if (task->owner == owner && task->key_size == key_size &&
            (!key_size || memcmp(task->key, key, key_size) == 0))
            break;
    return task;
}

void task_free(struct task *task)
{
    if (task->release)
        task->release(task);
    task_unreserve(task);
    task_drop_value(task);
    if (task->timer)
        event_free(task->timer);
    pthread_mutex_lock(&task->tasks->mutex);
    dequeue(task);
    pthread_mutex_unlock(&task->tasks->mutex);
    LIST_REMOVE(task, in_bucket);
    free(task);
}

/* ---- Asking the ring ---- */

void task_drop_value(struct task *task)
{
    if (task->value && task->value->size >= BLOB_MIN_BYTES)
        budget_give(task->tasks->budget, BUDGET_FETCH, task->value->size);
    blob_release(task->value);
    task->value = task->result.blob = NULL;
    task->result.value = NULL;
    task->result.value_size = 0;
}

void task_keep_result(struct task *task, const struct result *result)
{
    task_drop_value(task);
    task->result = *result;
    if (!result->value_size)
        return;
    task->value =
        result->blob ? blob_retain(result->blob) : blob_copy(result->value, result->value_size);
    task->result.value = task->value->bytes;
    if (result->value_size >= BLOB_MIN_BYTES) {
        task->result.blob = task->value;
        budget_force(task->tasks->budget, BUDGET_FETCH, result->value_size);
    }
}

static void submit(struct task *task)
{
    struct request *request = &task->submission.request;
    request->hash = 0;
    request->client = FIRST_TASK_CLIENT | task->tasks->serial++;
    task->attempts++;
    node_submit(task->tasks->turns->node, request);
}

static void after_answer(struct task *task)
{
    if (task->result.status == STATUS_IN_DOUBT && task->attempts < READ_ATTEMPTS_MAX &&
        task->submission.request.command.verb == VERB_GET)
        submit(task);
    else
        task->awaited(task);
}

static void on_answer(struct submission *submission, const struct result *result)
{
    struct task *task = CONTAINER_OF(submission, struct task, submission);
    task_keep_result(task, result);
    task_next(task, after_answer);
}

void task_ask(struct task *task, struct command command, task_step *step)
{
    task_drop_value(task);
    command.key = task->key;
    command.key_size = task->key_size;
    task->submission.request.command = command;
    task->submission.complete = on_answer;
    task->awaited = step;
    task->attempts = 0;
    submit(task);
}

/* ---- The budget ---- */

static void on_grant(struct budget_claim *claim)
{
    struct task *task = CONTAINER_OF(claim, struct task, claim);
    task_next(task, task->awaited);
}

static struct budget *budget_of(const struct task *task)
{
    return task->own_budget ? task->own_budget : task->tasks->budget;
}

bool task_reserve(struct task *task, size_t bytes, task_step *step)
{
    struct budget *budget = budget_of(task);
    if (bytes <= task->reserved_bytes)
        return true;
    if (budget_try(budget, BUDGET_FETCH, bytes - task->reserved_bytes)) {
        count_reserved(task, bytes - task->reserved_bytes);
        return true;
    }
    task->claim = (struct budget_claim){.share = BUDGET_FETCH,
                                        .bytes = bytes - task->reserved_bytes,
                                        .held[BUDGET_FETCH] = task->reserved_bytes,
                                        .wake = on_grant};
    task->awaited = step;
    task->claiming = true;
    budget_wait(budget, &task->claim);
    return false;
}

void task_cancel_reserve(struct task *task)
{
    if (task->claiming)
        budget_cancel(budget_of(task), &task->claim);
    task->claiming = false;
}

void task_unreserve(struct task *task)
{
    task_cancel_reserve(task);
    if (task->reserved_bytes)
        budget_give(task->tasks->budget, BUDGET_FETCH, task->reserved_bytes);
    if (task->reserved_bytes && task->own_budget)
        budget_give(task->own_budget, BUDGET_FETCH, task->reserved_bytes);
    task->reserved_bytes = 0;
}

/* ---- Waiters ---- */

void *task_join(struct tasks *tasks, size_t size, uint64_t owner, const struct command *command,
                struct waiter *waiter)
{
    struct task *task = task_find(tasks, owner, command->key, command->key_size);
    if (!task)
        task = task_new(tasks, size, owner, command->key, command->key_size);
    TAILQ_INSERT_TAIL(&task->joining, waiter, link);
    task_wake(task);
    return task;
}

void task_answer(struct task *task, struct waiter *waiter, const struct result *result)
{
    TAILQ_REMOVE(&task->waiting, waiter, link);
    waiter->done(waiter, result);
}

void task_answer_all(struct task *task, const struct result *result)
{
    for (struct waiter *waiter; (waiter = TAILQ_FIRST(&task->waiting));)
        task_answer(task, waiter, result);
}

bool task_admit(struct task *task)
{
    TAILQ_CONCAT(&task->waiting, &task->joining, link);
    return !TAILQ_EMPTY(&task->waiting);
}

/* ---- The ring ---- */

struct ring *tasks_ring(const struct tasks *tasks)
{
    return node_ring(tasks->turns->node);
}

uint64_t tasks_now_us(const struct tasks *tasks)
{
    return tasks->turns->now.steady_us;
}

uint32_t tasks_ring_time_s(const struct tasks *tasks)
{
    return (uint32_t)(ring_time_us(tasks_ring(tasks), tasks->turns->now) / SECOND_US);
}

int64_t tasks_ring_lead_s(const struct tasks *tasks)
{
    return ring_time_lead_s(tasks_ring(tasks));
}

uint64_t tasks_birth(const struct tasks *tasks)
{
    return ring_birth(tasks_ring(tasks), tasks->turns->now);
}

bool tasks_member_up(const struct tasks *tasks, uint64_t id)
{
    const struct peer *peer = ring_peer(tasks_ring(tasks), id);
    return peer && peer->up;
}

/*
 * A request on a covered key becomes a job:
 *
 *   read:   run; after a miss, look up in the old pool and run again; after a miss, ask the origin
 *   write:  look up, unless it is a plain set; run; mirror to the old pool
 *
 * The node keeps the order of what it is given, so the front gives it a connection's requests in
 * order. A job starts once the one before it on its key will not be given to the node again, and
 * writes go in the order sent, whatever their keys. Lookups change nothing that anyone can see, and
 * so overlap freely.
 */
#include "front/front.h"

#include <stdlib.h>

#include "base/check.h"
#include "front/migration/lookup.h"
#include "front/migration/mirror.h"
#include "front/migration/repair.h"
#include "front/origin/origins.h"
#include "model/evaluate.h"

struct front {
    struct tasks *tasks;
    struct origins *origins; /* either of these two may be NULL */
    struct old_pool *pool;
};

/* A connection with jobs that the node has yet to get. Its task has no key. */
struct backlog {
    struct task task;
    unsigned jobs;
    TAILQ_HEAD(, job) writes;
};

struct job {
    struct task task; /* its submission is the one that the node gets */
    struct front *front;
    struct submission *client; /* NULL once answered */
    struct backlog *backlog;   /* until it is first given to the node */
    TAILQ_ENTRY(job) in_writes;
    struct job *successor;     /* on its key */
    struct page_reader reader; /* its waiter also serves for the old pool */
    uint64_t ran_us;           /* when it was last given to the node */
    bool writes;
    bool ready;     /* of a write: it waits only for those before it */
    bool released;  /* its successor may start */
    bool looked_up; /* of a read */
    bool degraded;
};

static struct job *job_of(struct task *task)
{
    return CONTAINER_OF(task, struct job, task);
}

static struct job *job_of_waiter(struct waiter *waiter)
{
    return CONTAINER_OF(waiter, struct job, reader.waiter);
}

static const struct command *command_of(const struct job *job)
{
    return &job->task.submission.request.command;
}

static struct waiter *waiter_for(struct job *job,
                                 void (*done)(struct waiter *, const struct result *))
{
    job->reader.waiter.done = done;
    return &job->reader.waiter;
}

/* ---- Order ---- */

static void start(struct task *task);
static void on_node_answer(struct submission *submission, const struct result *result);

static void release_successor(struct job *job)
{
    job->released = true;
    if (job->successor)
        task_next(&job->successor->task, start);
    job->successor = NULL;
}

static void leave_backlog(struct job *job)
{
    struct backlog *backlog = job->backlog;
    job->backlog = NULL;
    if (backlog && --backlog->jobs == 0)
        task_free(&backlog->task);
}

/* In any turn. */
static void finish(struct job *job, const struct result *result)
{
    release_successor(job);
    if (job->client)
        job->client->complete(job->client, result);
    task_free(&job->task);
}

/* The job may be gone afterwards. */
static void run(struct task *task)
{
    struct job *job = job_of(task);
    leave_backlog(job);
    job->ran_us = tasks_now_us(task->tasks);
    if (job->writes)
        release_successor(job);
    node_submit(task->tasks->turns->node, &task->submission.request);
}

/* A write whose `result` is an error fails in its place in the order, without having run. */
static void run_writes(struct job *job)
{
    struct backlog *backlog = job->backlog;
    job->ready = true;
    for (job = TAILQ_FIRST(&backlog->writes); job && job->ready;) {
        struct job *next = TAILQ_NEXT(job, in_writes);
        TAILQ_REMOVE(&backlog->writes, job, in_writes);
        if (job->task.result.status == STATUS_OK) {
            run(&job->task);
        } else {
            leave_backlog(job);
            finish(job, &job->task.result);
        }
        job = next;
    }
}

/* ---- Writes ---- */

/* Counted back, since the node may not have joined a ring when the job ran. */
static uint64_t earliest_birth(const struct job *job)
{
    const struct tasks *tasks = job->task.tasks;
    return tasks_birth(tasks) - (tasks_now_us(tasks) - job->ran_us) / BORN_TICK_US;
}

static void on_mirrored(struct waiter *waiter, const struct result *result)
{
    struct job *job = job_of_waiter(waiter);
    if (result->status != STATUS_OK && job->client)
        mirror_broadcast(job->front->pool, command_of(job), earliest_birth(job), waiter);
    else
        finish(job, &job->task.result);
}

static void mirror(struct task *task)
{
    struct job *job = job_of(task);
    struct waiter *waiter = waiter_for(job, on_mirrored);
    if (job->degraded || command_of(job)->verb == VERB_FLUSH)
        mirror_broadcast(job->front->pool, command_of(job), earliest_birth(job), waiter);
    else
        mirror_start(job->front->pool, command_of(job), earliest_birth(job), waiter);
}

static bool may_have_changed(const struct command *command, enum status status)
{
    if (command->verb == VERB_GET && !(command->options & OPTION_TOUCH))
        return false;
    return status == STATUS_OK || status == STATUS_IN_DOUBT ||
           (status == STATUS_NOT_FOUND && command_class(command) == CLASS_DELETE);
}

static void on_write_answer(struct job *job, const struct result *result)
{
    struct request *request = &job->task.submission.request;
    if (!job->front->pool || !may_have_changed(&request->command, result->status)) {
        finish(job, result);
        return;
    }
    if (result->status == STATUS_IN_DOUBT && request->command.verb != VERB_FLUSH) {
        /* The error need not wait, and takes the command's bytes with it. */
        job->client->complete(job->client, result);
        job->client = NULL;
        request->command.key = job->task.key;
    } else {
        job->degraded = request->degraded;
        task_keep_result(&job->task, result);
    }
    task_next(&job->task, mirror);
}

static void on_write_looked_up(struct waiter *waiter, const struct result *result)
{
    struct job *job = job_of_waiter(waiter);
    /* A delete goes on without a majority or room: it needs the old value only for its reply. */
    if (command_class(command_of(job)) != CLASS_DELETE)
        job->task.result.status = result->status;
    run_writes(job);
}

/* ---- Reads ---- */

/* From the result of a plain get. */
static void finish_read(struct job *job, struct result result)
{
    const struct command *command = command_of(job);
    bool unchanged = result.status == STATUS_OK && command->options & OPTION_UNLESS_CAS &&
                     command->compare_cas == result.cas;
    result.item_size = result.value_size;
    result.marks |= unchanged ? RESULT_UNCHANGED : 0;
    if (unchanged || command->options & OPTION_NO_VALUE) {
        result.value_size = 0;
        result.blob = NULL;
    }
    finish(job, &result);
}

static void on_page(struct waiter *waiter, const struct result *result)
{
    struct job *job = job_of_waiter(waiter);
    if (!result) {
        task_next(&job->task, run);
        return;
    }
    job->task.tasks->metrics.origin_errors += result->status == STATUS_ORIGIN_FAILED;
    finish_read(job, *result);
}

static void park(struct page_reader *reader)
{
    struct submission *client = CONTAINER_OF(reader, struct job, reader)->client;
    client->park(client);
}

static void ask_origin(struct task *task)
{
    struct job *job = job_of(task);
    job->reader.park = park;
    waiter_for(job, on_page);
    origins_read(job->front->origins, command_of(job), &job->reader);
}

static void on_read_looked_up(struct waiter *waiter, const struct result *result)
{
    struct job *job = job_of_waiter(waiter);
    struct result item = *result;
    if (result->status == STATUS_OK) {
        task_next(&job->task, run);
        return;
    }
    if (result->status == STATUS_NO_SPACE && command_of(job)->verb == VERB_GET)
        item.status = STATUS_OK;
    else
        item.value_size = 0;
    finish_read(job, item);
}

static void look_up(struct task *task)
{
    struct job *job = job_of(task);
    job->looked_up = true;
    lookup_start(job->front->pool, command_of(job),
                 waiter_for(job, job->writes ? on_write_looked_up : on_read_looked_up));
}

static void on_node_answer(struct submission *submission, const struct result *result)
{
    struct job *job = CONTAINER_OF(submission, struct job, task.submission);
    const struct front *front = job->front;
    bool miss = result->status == STATUS_NOT_FOUND;
    if (job->writes)
        on_write_answer(job, result);
    else if (miss && front->pool && !job->looked_up)
        task_next(&job->task, look_up);
    else if (miss && front->origins && origins_serve(command_of(job)) &&
             origins_cover(front->origins, command_of(job)))
        task_next(&job->task, ask_origin);
    else
        finish(job, result);
}

/* ---- Taking requests in ---- */

static bool takes_value(struct submission *submission, const struct result *result)
{
    struct submission *client = CONTAINER_OF(submission, struct job, task.submission)->client;
    return client->takes_value(client, result);
}

/* In any turn. */
static void start(struct task *task)
{
    struct job *job = job_of(task);
    const struct command *command = command_of(job);
    if (!job->writes)
        run(task);
    else if (job->front->pool && command->verb != VERB_FLUSH &&
             command_class(command) != CLASS_BLIND)
        task_next(task, look_up);
    else
        run_writes(job);
}

static bool writes(const struct command *command)
{
    return (command->verb != VERB_GET && command->verb != VERB_VERSIONS_GET) ||
           command->options & (OPTION_TOUCH | OPTION_CREATE);
}

bool front_covers(const struct front *front, const struct command *command)
{
    return front->pool || origins_cover(front->origins, command);
}

void front_submit(struct front *front, struct submission *submission)
{
    struct tasks *tasks = front->tasks;
    const struct request *request = &submission->request;
    const struct command *command = &request->command;
    bool keyed = command->verb < VERB_OFFER;
    struct backlog *backlog = task_find(tasks, request->client, NULL, 0);
    if (keyed ? !backlog && !front_covers(front, command)
              : !front->pool || command->verb != VERB_FLUSH) {
        node_submit(tasks->turns->node, &submission->request);
        return;
    }
    if (!backlog) {
        backlog = task_new(tasks, sizeof *backlog, request->client, NULL, 0);
        TAILQ_INIT(&backlog->writes);
    }
    struct job *before =
        keyed ? task_find(tasks, request->client, command->key, command->key_size) : NULL;
    struct job *job = task_new(tasks, sizeof *job, keyed ? request->client : OWNER_FLUSH,
                               command->key, keyed ? command->key_size : 0);
    job->task.submission = (struct submission){
        .request = {.command = *command, .hash = request->hash, .client = request->client},
        .complete = on_node_answer,
        .takes_value = takes_value};
    job->front = front;
    job->client = submission;
    job->writes = writes(command);
    job->backlog = backlog;
    backlog->jobs++;
    if (job->writes)
        TAILQ_INSERT_TAIL(&backlog->writes, job, in_writes);
    if (before && !before->released)
        before->successor = job;
    else
        start(&job->task);
}

/* ---- Opening, and for operators ---- */

static struct old_pool *open_pool(const struct front_config *config, struct tasks *tasks)
{
    struct old_pool *pool =
        must_calloc(1, sizeof *pool + config->old_server_count * sizeof pool->members[0]);
    pool->tasks = tasks;
    pool->config = (struct old_server_config){.loop = tasks->loop,
                                              .resolver = resolver_open(tasks->loop),
                                              .access = config->old_access,
                                              .timeout_ms = config->old_timeout_ms,
                                              .value_max_bytes = config->origins.value_max_bytes};
    pool->router = config->origins.router;
    tasks->metrics.old_servers = pool->count = config->old_server_count;
    for (size_t i = 0; i < pool->count; i++) {
        struct address address;
        CHECK(address_parse(&address, config->old_servers[i], POOL_DEFAULT_PORT));
        pool->members[i].server = old_server_open(&pool->config, &address);
        repair_open(pool, i);
    }
    return pool;
}

struct front *front_open(const struct front_config *config, struct loop *main, struct turns *turns,
                         struct budget *budget)
{
    if (!origin_count(&config->origins) && !config->old_server_count)
        return NULL;
    struct front *front = must_calloc(1, sizeof *front);
    front->tasks = tasks_open(main, turns, budget);
    if (origin_count(&config->origins))
        front->origins = origins_open(front->tasks, &config->origins);
    if (config->old_server_count)
        front->pool = open_pool(config, front->tasks);
    return front;
}

void front_stop(struct front *front)
{
    if (front && front->pool)
        front->pool->stopping = true;
}

void front_close(struct front *front)
{
    if (!front)
        return;
    if (front->pool) {
        for (size_t i = 0; i < front->pool->count; i++)
            old_server_close(front->pool->members[i].server);
        resolver_close(front->pool->config.resolver);
    }
    tasks_close(front->tasks);
    origins_close(front->origins);
    free(front->pool);
    free(front);
}

void front_metrics(const struct front *front, struct front_metrics *metrics)
{
    *metrics = front ? front->tasks->metrics : (struct front_metrics){0};
}

bool front_old_server(const struct front *front, size_t index, struct old_server_view *view)
{
    if (!front || !front->pool || index >= front->pool->count)
        return false;
    const struct old_member *member = &front->pool->members[index];
    *view = (struct old_server_view){.name = old_server_name(member->server),
                                     .fault = old_server_fault(member->server),
                                     .owed = old_member_owed(member)};
    return true;
}

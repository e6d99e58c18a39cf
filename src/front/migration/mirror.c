/*
 * Two coordinators' results could reach an old server in either order. So a round sends no result:
 * it notes the server's CAS token, then reads the ring, then writes under that token. A write that
 * succeeds therefore rests on a later read than the one before it, and a server never goes back.
 *
 * A round that loses is repeated, but only once: whoever beats the second one noted a token that
 * the first winner left, and so read the ring after this node's write.
 *
 * An absent item has no token, so a delete could pass unnoticed between the read and an add. The
 * ring is read again after each add, and the round repeated if the key has changed. The same goes
 * for every write to a server that gives no tokens, under memcached's -C.
 */
#include "front/migration/mirror.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/check.h"
#include "log/log.h"
#include "model/evaluate.h"

#define ROUNDS_MAX 8
#define ARGUMENTS_MAX_BYTES 96

struct mirror {
    struct exchange exchange;
    struct debt waiting_debt, joining_debt; /* of a server that misses those waiters' writes */
    unsigned rounds;
    uint64_t cas; /* of the item that is being sent; 0 for a miss */
};

static struct mirror *mirror_of(struct task *task)
{
    return CONTAINER_OF(task, struct mirror, exchange.task);
}

static void missed(struct exchange *exchange, size_t index, struct debt debt)
{
    old_member_missed(&exchange->pool->members[index], debt);
    exchange->parts[index].wanted = false;
}

/* A server that refuses a value must not keep the one before. True if one did. */
static bool delete_where_refused(struct exchange *exchange)
{
    bool refused = false;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        struct exchange_part *part = &exchange->parts[i];
        if (!exchange->value || !part->wanted || !part->answered ||
            part->reply.code != POOL_REFUSED)
            continue;
        refused = part->emptied = true;
        exchange->task.tasks->metrics.old_pool_unfit++;
        log_line(LOG_LEVEL_WARNING, "the old server %s refused a value of %" PRIu32 " bytes",
                 old_server_name(exchange->pool->members[i].server), exchange->value->size);
        exchange_ask(exchange, i, "md", "", NULL);
    }
    exchange_drop_value(exchange);
    return refused;
}

/* ---- Rounds ---- */

static void begin(struct task *task);
static void ask_tokens(struct task *task);

static void conclude(struct task *task, enum status status)
{
    task_answer_all(task, &(struct result){.status = (uint8_t)status});
    begin(task);
}

static void on_checked(struct task *task)
{
    struct mirror *mirror = mirror_of(task);
    struct exchange *exchange = &mirror->exchange;
    bool changed = task->result.status > STATUS_NOT_FOUND || task->result.cas != mirror->cas;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        struct exchange_part *part = &exchange->parts[i];
        if (changed && part->unguarded) {
            part->wanted = true;
            part->lost = false;
        }
    }
    ask_tokens(task);
}

static void on_written(struct task *task)
{
    struct exchange *exchange = &mirror_of(task)->exchange;
    if (delete_where_refused(exchange)) {
        exchange_await(exchange, on_written);
        return;
    }
    bool unguarded = false;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        struct exchange_part *part = &exchange->parts[i];
        if (!part->wanted || !part->answered)
            continue;
        if (part->emptied && part->reply.code == POOL_MISS)
            part->reply.code = POOL_DONE;
        part->unguarded &= part->reply.code == POOL_DONE && !part->emptied;
        unguarded |= part->unguarded;
        /* An item may also vanish by itself, which proves nothing about other writers. */
        bool lost = part->reply.code == POOL_CONFLICT;
        part->wanted = part->reply.code != POOL_DONE && !(lost && part->lost);
        part->lost = lost;
    }
    if (unguarded)
        task_ask(task,
                 (struct command){.verb = VERB_GET, .options = OPTION_INTERNAL | OPTION_NO_VALUE},
                 on_checked);
    else
        ask_tokens(task);
}

/* The old pool cannot be given the meta protocol's states, and knows nothing of origins. */
static bool is_item(const struct result *result)
{
    bool placeholder = result->marks & RESULT_TAKEN && !result->item_size;
    return result->status == STATUS_OK && !placeholder &&
           !(result->marks & (RESULT_STALE | RESULT_INTERNAL));
}

static int64_t exptime_of(const struct task *task, int32_t ttl_s)
{
    if (ttl_s <= EXPTIME_RELATIVE_MAX_S)
        return ttl_s < 0 ? 0 : MAX(ttl_s, 1);
    return MIN((int64_t)(task->tasks->turns->now.wall_us / SECOND_US) + ttl_s, INT32_MAX);
}

static void write_to(struct exchange *exchange, size_t index)
{
    struct exchange_part *part = &exchange->parts[index];
    const struct result *item = &exchange->task.result;
    bool present = part->reply.code == POOL_DONE;
    char condition[32] = "ME", arguments[ARGUMENTS_MAX_BYTES];
    if (present && !part->reply.cas)
        *condition = '\0';
    else if (present)
        snprintf(condition, sizeof condition, "C%" PRIu64, part->reply.cas);
    if (!exchange->value && !present) {
        part->wanted = false;
        return;
    }
    exchange->task.tasks->metrics.old_pool_writes++;
    part->unguarded = !part->reply.cas;
    if (!exchange->value) {
        exchange_ask(exchange, index, "md", condition, NULL);
        return;
    }
    snprintf(arguments, sizeof arguments, "%" PRIu32 " F%" PRIu32 " T%" PRId64 " %s",
             exchange->value->size, item->flags, exptime_of(&exchange->task, item->ttl_s),
             condition);
    exchange_ask(exchange, index, "ms", arguments, exchange->value);
}

static void on_read(struct task *task)
{
    struct mirror *mirror = mirror_of(task);
    struct exchange *exchange = &mirror->exchange;
    const struct result *result = &task->result;
    for (size_t i = 0; i < exchange->pool->count && result->status > STATUS_NOT_FOUND; i++)
        missed(exchange, i, mirror->waiting_debt);
    if (result->status > STATUS_NOT_FOUND || result->marks & RESULT_UNDECIDED) {
        conclude(task, result->status);
        return;
    }
    mirror->cas = result->cas;
    exchange_drop_value(exchange);
    if (is_item(result))
        exchange->value = task->value ? blob_retain(task->value) : blob_new(0);
    for (size_t i = 0; i < exchange->pool->count; i++)
        if (exchange->parts[i].wanted && exchange->parts[i].answered &&
            exchange->parts[i].reply.code != POOL_REFUSED)
            write_to(exchange, i);
    exchange_await(exchange, on_written);
}

static void on_tokens(struct task *task)
{
    task_ask(task, (struct command){.verb = VERB_GET, .options = OPTION_INTERNAL}, on_read);
}

static void ask_tokens(struct task *task)
{
    struct mirror *mirror = mirror_of(task);
    struct exchange *exchange = &mirror->exchange;
    task_drop_value(task);
    for (size_t i = 0; i < exchange->pool->count; i++) {
        exchange->parts[i].unguarded = exchange->parts[i].emptied = false;
        if (!exchange->parts[i].wanted)
            continue;
        if (mirror->rounds == ROUNDS_MAX || old_server_fault(exchange->pool->members[i].server))
            missed(exchange, i, mirror->waiting_debt);
        else
            exchange_ask(exchange, i, "mg", "c u", NULL);
    }
    mirror->rounds++;
    if (exchange->awaited)
        exchange_await(exchange, on_tokens);
    else
        conclude(task, STATUS_OK);
}

static void begin(struct task *task)
{
    struct mirror *mirror = mirror_of(task);
    struct exchange *exchange = &mirror->exchange;
    if (!task_admit(task)) {
        task_free(task);
        return;
    }
    mirror->waiting_debt = mirror->joining_debt;
    mirror->joining_debt = (struct debt){0};
    mirror->rounds = 0;
    bool nameable = pool_can_name(task->key, task->key_size);
    task->tasks->metrics.old_pool_unfit += !nameable;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        exchange->parts[i].wanted = nameable;
        exchange->parts[i].lost = false;
    }
    ask_tokens(task);
}

void mirror_start(struct old_pool *pool, const struct command *command, uint64_t since,
                  struct waiter *waiter)
{
    struct mirror *mirror = task_join(pool->tasks, sizeof *mirror, OWNER_MIRROR, command, waiter);
    debt_add(&mirror->joining_debt, (struct debt){.since = since});
    if (mirror->exchange.pool)
        return;
    exchange_init(&mirror->exchange, pool);
    task_next(&mirror->exchange.task, begin);
}

/* ---- Broadcasts ---- */

struct broadcast {
    struct exchange exchange;
    uint64_t since;
    uint32_t flush_due_s; /* of a delayed flush */
};

static void on_broadcast(struct task *task)
{
    struct broadcast *broadcast = CONTAINER_OF(task, struct broadcast, exchange.task);
    struct exchange *exchange = &broadcast->exchange;
    if (delete_where_refused(exchange)) {
        exchange_await(exchange, on_broadcast);
        return;
    }
    bool flush = !task->key_size;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        const struct exchange_part *part = &exchange->parts[i];
        bool arrived = part->answered && part->reply.code != POOL_REFUSED;
        if (flush)
            exchange->pool->members[i].flush_due_s = arrived ? 0 : broadcast->flush_due_s;
        /* A flush that arrives may have passed writes which the ring took after its own. */
        if (part->wanted && (flush ? !broadcast->flush_due_s : !arrived))
            missed(exchange, i, (struct debt){broadcast->since, flush && !arrived});
    }
    task_answer_all(task, &(struct result){.status = STATUS_OK});
    task_free(task);
}

static void broadcast_flush(struct broadcast *broadcast, int32_t exptime)
{
    struct exchange *exchange = &broadcast->exchange;
    const struct tasks *tasks = exchange->task.tasks;
    uint32_t now_s = tasks_ring_time_s(tasks);
    uint32_t due_s = exptime > 0 ? expiry_of(exptime, now_s, tasks_ring_lead_s(tasks)) : 0;
    broadcast->flush_due_s = due_s > now_s ? due_s : 0;
    buffer_printf(&exchange->line, "flush_all %" PRId32 "\r\n", due_s > now_s ? exptime : 0);
    for (size_t i = 0; i < exchange->pool->count; i++)
        exchange_send(exchange, i, NULL);
}

static void broadcast_write(struct exchange *exchange, const struct command *command)
{
    char arguments[ARGUMENTS_MAX_BYTES] = "";
    if (command->verb == VERB_SET && !(command->options & OPTION_COMPARE) &&
        command->exptime >= 0) {
        exchange->value = command->blob         ? blob_retain(command->blob)
                          : command->value_size ? blob_copy(command->value, command->value_size)
                                                : blob_new(0);
        snprintf(arguments, sizeof arguments, "%" PRIu32 " F%" PRIu32 " T%" PRId32,
                 command->value_size, command->flags, command->exptime);
    }
    for (size_t i = 0; i < exchange->pool->count; i++) {
        exchange->parts[i].wanted = pool_can_name(command->key, command->key_size);
        exchange->task.tasks->metrics.old_pool_writes += exchange->parts[i].wanted;
        if (exchange->parts[i].wanted)
            exchange_ask(exchange, i, exchange->value ? "ms" : "md", arguments, exchange->value);
    }
}

void mirror_broadcast(struct old_pool *pool, const struct command *command, uint64_t since,
                      struct waiter *waiter)
{
    bool flush = command->verb == VERB_FLUSH;
    struct broadcast *broadcast = task_new(pool->tasks, sizeof *broadcast, OWNER_BROADCAST,
                                           command->key, flush ? 0 : command->key_size);
    struct exchange *exchange = &broadcast->exchange;
    exchange_init(exchange, pool);
    broadcast->since = since;
    TAILQ_INSERT_TAIL(&exchange->task.waiting, waiter, link);
    if (flush)
        broadcast_flush(broadcast, command->exptime);
    else
        broadcast_write(exchange, command);
    exchange_await(exchange, on_broadcast);
}

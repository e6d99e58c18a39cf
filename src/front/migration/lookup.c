#include "front/migration/lookup.h"

#include <sys/param.h>

#include "base/check.h"
#include "log/log.h"

#define ATTEMPTS_MAX 3

struct old_lookup {
    struct exchange exchange;
    unsigned attempts, offers;
    struct result item; /* its value lies in the exchange's */
};

static struct old_lookup *lookup_of(struct task *task)
{
    return CONTAINER_OF(task, struct old_lookup, exchange.task);
}

static void begin(struct task *task);

static void conclude(struct task *task, const struct result *result)
{
    task_answer_all(task, result ? result : &(struct result){.status = STATUS_OK});
    begin(task);
}

static bool holds(const struct exchange_part *part)
{
    return part->wanted && part->answered && part->reply.code <= POOL_VALUE;
}

static void offer(struct task *task);

static void on_offered(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    enum status status = task->result.status;
    if (status == STATUS_IN_DOUBT && lookup->offers < ATTEMPTS_MAX)
        offer(task);
    else if (status_lacks_space(status) && lookup->item.status == STATUS_NO_SPACE)
        conclude(task, &lookup->item);
    else
        conclude(task,
                 status > STATUS_NO_SPACE && !status_lacks_space(status) ? &task->result : NULL);
}

static void offer(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    lookup->offers++;
    task_ask(task,
             (struct command){.verb = VERB_OFFER,
                              .options = OPTION_COMPARE | OPTION_INTERNAL,
                              .value = lookup->exchange.value->bytes,
                              .value_size = lookup->exchange.value->size},
             on_offered);
}

/* Leaves the encoded row as the exchange's value. */
static void prepare_offer(struct old_lookup *lookup, struct row row, uint32_t now_s)
{
    struct exchange *exchange = &lookup->exchange;
    row.key = exchange->task.key;
    row.key_size = exchange->task.key_size;
    row.born = tasks_birth(exchange->task.tasks);
    exchange->line.size = 0;
    row_encode_without_value(&exchange->line, &row);
    struct blob *encoded = blob_new(exchange->line.size + row.value_size);
    memcpy(encoded->bytes, exchange->line.bytes, exchange->line.size);
    if (row.value_size)
        memcpy(encoded->bytes + exchange->line.size, row.value, row.value_size);
    exchange_drop_value(exchange);
    exchange->value = encoded;
    lookup->item =
        (struct result){.status = row.marks & ROW_TOMBSTONE ? STATUS_OK : STATUS_NO_SPACE,
                        .value = encoded->bytes + exchange->line.size,
                        .value_size = row.value_size,
                        .flags = row.flags,
                        .ttl_s = row.expires_s ? (int32_t)(row.expires_s - now_s) : -1};
}

static void ask_sizes(struct task *task);

/* A key would be a false miss if a connection that merely closed counted as a server without it. */
static bool retries(struct old_lookup *lookup)
{
    const struct exchange *exchange = &lookup->exchange;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        if (exchange->parts[i].wanted && exchange_may_retry(exchange, i) &&
            lookup->attempts < ATTEMPTS_MAX) {
            ask_sizes(&lookup->exchange.task);
            return true;
        }
    }
    return false;
}

static void on_values(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    struct exchange *exchange = &lookup->exchange;
    if (retries(lookup))
        return;
    if (!exchange->value) {
        conclude(task, NULL);
        return;
    }
    uint32_t now_s = tasks_ring_time_s(task->tasks);
    struct row row = {.value = exchange->value->bytes, .value_size = exchange->value->size};
    bool first = true, agree = !exchange->values_differ;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        const struct pool_reply *reply = &exchange->parts[i].reply;
        if (!holds(&exchange->parts[i]))
            continue;
        uint32_t expires_s = reply->ttl_s < 0 ? 0 : now_s + (uint32_t)reply->ttl_s;
        agree &= first || reply->flags == row.flags;
        row.flags = reply->flags;
        row.marks = pool_merge_marks(row.marks, reply->marks);
        row.expires_s = first ? expires_s : pool_later_expiry(row.expires_s, expires_s);
        first = false;
    }
    task->tasks->metrics.old_pool_hits += agree;
    task->tasks->metrics.old_pool_conflicts += !agree;
    /* Without a tombstone, the copy that expires last would then pass for the value. */
    prepare_offer(lookup, agree ? row : (struct row){.marks = ROW_TOMBSTONE}, now_s);
    offer(task);
}

static void ask_values(struct task *task)
{
    struct exchange *exchange = &lookup_of(task)->exchange;
    for (size_t i = 0; i < exchange->pool->count; i++) {
        exchange->parts[i].wanted = holds(&exchange->parts[i]);
        if (exchange->parts[i].wanted)
            exchange_ask(exchange, i, "mg", "v f t u", NULL);
    }
    exchange_await(exchange, on_values);
}

static void on_sizes(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    struct exchange *exchange = &lookup->exchange;
    if (retries(lookup))
        return;
    uint64_t size = 0;
    for (size_t i = 0; i < exchange->pool->count; i++)
        if (holds(&exchange->parts[i]))
            size = MAX(size, exchange->parts[i].reply.size);
    if (size > exchange->pool->config.value_max_bytes) {
        task->tasks->metrics.old_pool_unfit++;
        log_line(LOG_LEVEL_WARNING, "an item of the old pool is over --max-item-size, and a miss");
        conclude(task, NULL);
    } else if (task_reserve(task, size < BLOB_MIN_BYTES ? 0 : size, ask_values)) {
        ask_values(task);
    }
}

/* Sizes come first, so that no value is asked for before the budget has room for it. */
static void ask_sizes(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    struct exchange *exchange = &lookup->exchange;
    lookup->attempts++;
    exchange_drop_value(exchange);
    for (size_t i = 0; i < exchange->pool->count; i++) {
        exchange->parts[i].wanted = true;
        exchange_ask(exchange, i, "mg", "s u", NULL);
    }
    exchange_await(exchange, on_sizes);
}

static void on_probed(struct task *task)
{
    const struct result *result = &task->result;
    if (result->status > STATUS_NOT_FOUND) {
        conclude(task, result);
    } else if (!(result->marks & RESULT_UNDECIDED)) {
        conclude(task, NULL);
    } else if (!pool_can_name(task->key, task->key_size)) {
        task->tasks->metrics.old_pool_unfit++;
        conclude(task, NULL);
    } else {
        task->tasks->metrics.old_pool_lookups++;
        ask_sizes(task);
    }
}

static void begin(struct task *task)
{
    struct old_lookup *lookup = lookup_of(task);
    if (!task_admit(task)) {
        task_free(task);
        return;
    }
    lookup->attempts = lookup->offers = 0;
    exchange_drop_value(&lookup->exchange);
    task_unreserve(task);
    task_ask(task, (struct command){.verb = VERB_GET, .options = OPTION_INTERNAL | OPTION_NO_VALUE},
             on_probed);
}

void lookup_start(struct old_pool *pool, const struct command *command, struct waiter *waiter)
{
    struct old_lookup *lookup =
        task_join(pool->tasks, sizeof *lookup, OWNER_LOOKUP, command, waiter);
    if (lookup->exchange.pool)
        return;
    exchange_init(&lookup->exchange, pool);
    task_next(&lookup->exchange.task, begin);
}

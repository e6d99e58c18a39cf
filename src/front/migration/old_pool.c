#include "front/migration/old_pool.h"

#include <stdlib.h>

#include "base/check.h"

#define BIRTH_MARGIN (2 * SECOND_US / BORN_TICK_US)

void old_member_missed(struct old_member *member, struct debt debt)
{
    /* Another node gave the write its birth, by a clock that may lag a little. */
    debt.since -= BIRTH_MARGIN;
    debt_add(&member->debt, debt);
    member->misses++;
    if (!member->recorded || debt.flush)
        task_wake(member->repair);
}

static void take_value(struct exchange *exchange, const uint8_t *value, size_t size)
{
    if (value && !exchange->value)
        exchange->value = blob_copy(value, size);
    else if (!value || size != exchange->value->size ||
             memcmp(value, exchange->value->bytes, size) != 0)
        exchange->values_differ = true;
}

static void on_answered(struct old_request *request, const struct pool_reply *reply,
                        const uint8_t *value)
{
    struct exchange_part *part = CONTAINER_OF(request, struct exchange_part, request);
    struct exchange *exchange = part->exchange;
    part->answered = reply != NULL;
    if (reply)
        part->reply = *reply;
    if (reply && reply->code == POOL_VALUE)
        take_value(exchange, value, reply->size);
    if (--exchange->awaited == 0)
        task_next(&exchange->task, exchange->step);
}

void exchange_drop_value(struct exchange *exchange)
{
    blob_release(exchange->value);
    exchange->value = NULL;
    exchange->values_differ = false;
}

static void release(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, task);
    exchange_drop_value(exchange);
    buffer_free(&exchange->line);
    free(exchange->parts);
}

void exchange_init(struct exchange *exchange, struct old_pool *pool)
{
    exchange->task.release = release;
    exchange->pool = pool;
    exchange->parts = must_calloc(pool->count, sizeof *exchange->parts);
    for (size_t i = 0; i < pool->count; i++)
        exchange->parts[i] = (struct exchange_part){
            .request.answered = on_answered, .exchange = exchange, .wanted = true};
}

void exchange_send(struct exchange *exchange, size_t index, struct blob *value)
{
    struct old_server *server = exchange->pool->members[index].server;
    exchange->parts[index].answered = false;
    if (old_server_fault(server))
        return;
    exchange->awaited++;
    old_server_send(server, &exchange->parts[index].request, &exchange->line, value);
}

void exchange_ask(struct exchange *exchange, size_t index, const char *verb, const char *arguments,
                  struct blob *value)
{
    exchange->line.size = 0;
    pool_put_request(&exchange->line, verb, exchange->task.key, exchange->task.key_size, arguments);
    exchange_send(exchange, index, value);
}

void exchange_await(struct exchange *exchange, task_step *step)
{
    exchange->step = step;
    if (!exchange->awaited)
        task_next(&exchange->task, step);
}

bool exchange_may_retry(const struct exchange *exchange, size_t index)
{
    return !exchange->parts[index].answered &&
           !old_server_fault(exchange->pool->members[index].server);
}

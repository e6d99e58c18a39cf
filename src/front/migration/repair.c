/*
 * The record of a server's debt is changed only by compare-and-swap. Any node adds to its `open`
 * debt. A member that reaches the server moves that to `taken`, and clears it once it is paid. So
 * what is missed during a repair waits for the next.
 */
#include "front/migration/repair.h"

#include <stdio.h>

#include "base/check.h"
#include "front/migration/mirror.h"
#include "log/log.h"

#define REVIEW_MS 500
#define RETRY_MS 100
#define MIRRORS_MAX 16

struct repair {
    struct exchange exchange;
    struct old_member *member;
    size_t index;
    struct debt recording;     /* the member's, on its way into the ring */
    struct debt_record record; /* as last read or written */
    bool paid;                 /* `record.taken` is */
    bool takes;                /* this node is to pay it */

    uint64_t misses; /* the member's, when this repair began */
    uint32_t partition;
    uint64_t position;
    struct reader rows; /* of the latest scan, still to be mirrored */
    unsigned mirroring;
    struct repair_slot {
        struct waiter waiter;
        struct repair *repair;
    } slots[MIRRORS_MAX];
};

static struct repair *repair_of(struct task *task)
{
    return CONTAINER_OF(task, struct repair, exchange.task);
}

static void review(struct task *task);

/* ---- Paying ---- */

static void scan(struct task *task);
static void mirror_rows(struct task *task);

static void on_mirrored(struct waiter *waiter, const struct result *result)
{
    (void)result; /* a failure counts among the member's misses */
    struct repair *repair = CONTAINER_OF(waiter, struct repair_slot, waiter)->repair;
    if (--repair->mirroring == 0)
        task_next(&repair->exchange.task, mirror_rows);
}

static void mirror_rows(struct task *task)
{
    struct repair *repair = repair_of(task);
    struct row row;
    while (repair->member->misses == repair->misses && repair->mirroring < MIRRORS_MAX &&
           repair->rows.left && row_decode(&repair->rows, &row))
        mirror_start(repair->exchange.pool,
                     &(struct command){.key = row.key, .key_size = row.key_size},
                     tasks_birth(task->tasks), &repair->slots[repair->mirroring++].waiter);
    if (!repair->mirroring)
        scan(task);
}

static void on_scanned(struct task *task)
{
    struct repair *repair = repair_of(task);
    if (task->result.status != STATUS_OK) {
        task_sleep(task, REVIEW_MS, review);
        return;
    }
    repair->rows = reader_of(task->result.value, task->result.value_size);
    repair->position = task->result.number % SCAN_END;
    repair->partition += task->result.number >= SCAN_END;
    mirror_rows(task);
}

static void scan(struct task *task)
{
    struct repair *repair = repair_of(task);
    if (repair->member->misses != repair->misses || repair->exchange.pool->stopping) {
        task_sleep(task, REVIEW_MS, review);
    } else if (repair->partition == ring_identity(tasks_ring(task->tasks))->partitions) {
        repair->paid = true;
        review(task);
    } else {
        task_ask(task,
                 (struct command){.verb = VERB_SCAN,
                                  .options = OPTION_INTERNAL | OPTION_NO_VALUE,
                                  .flags = repair->partition,
                                  .delta = repair->position,
                                  .compare_cas = repair->record.taken.since},
                 on_scanned);
    }
}

static void on_flushed(struct task *task)
{
    struct repair *repair = repair_of(task);
    const struct exchange_part *part = &repair->exchange.parts[repair->index];
    if (part->answered && part->reply.code == POOL_DONE) {
        scan(task);
        return;
    }
    if (part->answered)
        log_line(LOG_LEVEL_WARNING, "the old server %s refuses flush_all, and so has stale items",
                 old_server_name(repair->member->server));
    task_sleep(task, REVIEW_MS, review);
}

static void pay(struct repair *repair)
{
    struct exchange *exchange = &repair->exchange;
    repair->misses = repair->member->misses;
    repair->partition = 0;
    repair->position = 0;
    if (!repair->record.taken.flush) {
        scan(&exchange->task);
        return;
    }
    exchange->line.size = 0;
    buffer_printf(&exchange->line, "flush_all\r\n");
    exchange_send(exchange, repair->index, NULL);
    exchange_await(exchange, on_flushed);
}

/* ---- The record ---- */

static void on_recorded(struct task *task)
{
    struct repair *repair = repair_of(task);
    struct old_member *member = repair->member;
    if (task->result.status != STATUS_OK) {
        /* The write may have happened all the same, and taken a debt that is not paid. */
        repair->paid &= !repair->takes;
        debt_add(&member->debt, repair->recording);
        task_sleep(task, RETRY_MS, review);
        return;
    }
    member->recorded = !debt_record_empty(&repair->record);
    repair->paid = false;
    if (repair->takes)
        pay(repair);
    else
        task_sleep(task, member->debt.since && !member->recorded ? 0 : REVIEW_MS, review);
}

static void amend(struct repair *repair)
{
    const struct tasks *tasks = repair->exchange.task.tasks;
    struct debt_record *record = &repair->record;
    uint64_t self = ring_identity(tasks_ring(tasks))->self;
    debt_add(&record->open, repair->recording);
    if (record->repairer == self) {
        record->repairer = 0;
        record->taken = repair->paid ? (struct debt){0} : record->taken;
    }
    repair->takes = !debt_record_empty(record) && !repair->exchange.pool->router &&
                    old_server_up(repair->member->server) &&
                    !(record->repairer && tasks_member_up(tasks, record->repairer));
    if (repair->takes) {
        record->repairer = self;
        debt_add(&record->taken, record->open);
        record->open = (struct debt){0};
    }
}

static void on_record_read(struct task *task)
{
    struct repair *repair = repair_of(task);
    const struct result *result = &task->result;
    if (result->status > STATUS_NOT_FOUND) {
        on_recorded(task);
        return;
    }
    bool present = result->status == STATUS_OK;
    /* A client's item has no token that an internal set would take, so that goes first. */
    bool foreign = present && !(result->marks & RESULT_INTERNAL);
    repair->record = debt_record_decode(reader_of(result->value, foreign ? 0 : result->value_size));
    amend(repair);
    struct buffer *encoded = &repair->exchange.line;
    encoded->size = 0;
    debt_record_encode(encoded, &repair->record);

    bool empty = debt_record_empty(&repair->record);
    struct command write = {.verb = present ? VERB_SET : VERB_ADD,
                            .options = OPTION_INTERNAL | OPTION_COMPARE,
                            .compare_cas = result->cas};
    if (empty ? !present
              : result->value_size == encoded->size &&
                    memcmp(result->value, encoded->bytes, encoded->size) == 0) {
        task->result.status = STATUS_OK;
        on_recorded(task);
    } else if (empty || foreign) {
        write.verb = VERB_DELETE;
        debt_add(&repair->member->debt, repair->recording);
        repair->takes = false;
        task_ask(task, write, on_recorded);
    } else {
        write.value = encoded->bytes;
        write.value_size = (uint32_t)encoded->size;
        task_ask(task, write, on_recorded);
    }
}

static void count_members(const struct old_pool *pool)
{
    struct front_metrics *metrics = &pool->tasks->metrics;
    metrics->old_servers_down = metrics->old_servers_owed = 0;
    for (const struct old_member *each = pool->members; each < pool->members + pool->count;
         each++) {
        metrics->old_servers_down += old_server_fault(each->server) != NULL;
        metrics->old_servers_owed += old_member_owed(each);
    }
}

static void review(struct task *task)
{
    struct repair *repair = repair_of(task);
    struct old_member *member = repair->member;
    count_members(repair->exchange.pool);
    if (!node_joined(task->tasks->turns->node) ||
        (repair->exchange.pool->stopping && !member->debt.since)) {
        task_sleep(task, REVIEW_MS, review);
        return;
    }
    if (member->flush_due_s && member->flush_due_s <= tasks_ring_time_s(task->tasks)) {
        uint64_t late_us = (tasks_ring_time_s(task->tasks) - member->flush_due_s + 1) * SECOND_US;
        member->flush_due_s = 0;
        old_member_missed(member,
                          (struct debt){tasks_birth(task->tasks) - late_us / BORN_TICK_US, true});
    }
    /* Taken before the read, so that a repair which begins after it covers these writes. */
    repair->recording = member->debt;
    repair->takes = false;
    member->recorded |= member->debt.since != 0;
    member->debt = (struct debt){0};
    task_ask(task, (struct command){.verb = VERB_GET, .options = OPTION_INTERNAL}, on_record_read);
}

void repair_open(struct old_pool *pool, size_t index)
{
    struct old_member *member = &pool->members[index];
    char key[KEY_MAX_BYTES + 1];
    snprintf(key, sizeof key, "ringcached:missed:%.230s", old_server_name(member->server));
    struct repair *repair =
        task_new(pool->tasks, sizeof *repair, OWNER_REPAIR, (const uint8_t *)key, strlen(key));
    exchange_init(&repair->exchange, pool);
    repair->member = member;
    repair->index = index;
    for (size_t i = 0; i < COUNT_OF(repair->slots); i++)
        repair->slots[i] = (struct repair_slot){.waiter.done = on_mirrored, .repair = repair};
    member->repair = &repair->exchange.task;
    task_next(member->repair, review);
}

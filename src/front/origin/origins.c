/*
 * All of a node's readers of a key share one task. It reads the key's page at the primary, answers
 * those whom that page can serve, and has it fetched for the rest unless some node is doing so.
 * Then it polls. Readers are answered from the ring, not from the fetch, so none is given a value
 * that a delete has overtaken.
 */
#include "front/origin/origins.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "front/origin/fetch.h"
#include "front/origin/url.h"
#include "model/prefix_table.h"

#define POLL_MIN_MS 4
#define POLL_MAX_MS 100
/* A claimant must be down this long before its claim is taken: it may only have been slow. */
#define CLAIMANT_PATIENCE_US SECOND_US

struct origins {
    struct origin_config config;
    struct downloads *downloads;
    struct prefix_table *prefixes;
    struct origin each[]; /* one for each rule */
};

struct page_read {
    struct task task;
    struct origin *origin;
    struct page_row row;
    uint8_t etag[PAGE_ETAG_MAX_BYTES];
    uint64_t claimant_down_since_us;
    unsigned poll_ms;
    bool refused;     /* the ring would not keep the latest fetch */
    bool fetch_ended; /* since the latest look began */
};

enum page_use {
    USE_WAIT,
    USE_BODY,
    USE_STALE_BODY,
    USE_MISS,
    USE_OWN_FETCH,
    USE_ERROR,
};

/* Time enough for a fetch that is lost with its node, or for a turn, and then for another. */
static uint64_t deadline_us(const struct origin *origin, const struct page_reader *reader)
{
    return reader->arrived_us + (2 * origin->config->timeout_s + CLAIM_MARGIN_S) * SECOND_US;
}

static enum page_use use_for(const struct page_read *read, const struct page_reader *reader,
                             bool claimed)
{
    static const enum page_use uses[PAGE_KIND_COUNT] = {
        [PAGE_BODY] = USE_BODY, [PAGE_MISSING] = USE_MISS, [PAGE_UNSHARED] = USE_OWN_FETCH};
    const struct page *page = &read->row.page;
    uint64_t now_s = tasks_ring_time_s(read->task.tasks);
    /* A fetch that ended during the wait serves this reader, however short its page's life. */
    bool awaited = page->fetch && page->fetch != reader->earlier_fetch;
    if (page->kind != PAGE_UNKNOWN && (now_s < page->fresh_until_s || (awaited && !page->failed)))
        return uses[page->kind];

    bool has_body = page->kind == PAGE_BODY;
    if (has_body && now_s < (uint64_t)page->fresh_until_s + page->terms.revalidate_s)
        return USE_STALE_BODY;
    bool failed = (page->failed && (awaited || now_s < page->retry_at_s)) ||
                  tasks_now_us(read->task.tasks) > deadline_us(read->origin, reader);
    /* After a failure, only those who start the next attempt wait for it. */
    bool retried_by_others = page->failed && claimed && !reader->looked;
    if (has_body && now_s < (uint64_t)page->fresh_until_s + page->terms.error_s &&
        (failed || retried_by_others))
        return USE_STALE_BODY;
    return failed ? USE_ERROR : read->refused ? USE_OWN_FETCH : USE_WAIT;
}

static bool claim_stands(struct page_read *read)
{
    const struct tasks *tasks = read->task.tasks;
    const struct page *page = &read->row.page;
    if (fetch_under_way(&read->task, read->row.cas))
        return true;
    if (!page->claimant || page->claimed_until_s <= tasks_ring_time_s(tasks) ||
        page->claimant == ring_identity(tasks_ring(tasks))->self)
        return false;
    if (page->claimant == CLAIMANT_ROUTER || tasks_member_up(tasks, page->claimant)) {
        read->claimant_down_since_us = 0;
        return true;
    }
    if (!read->claimant_down_since_us)
        read->claimant_down_since_us = tasks_now_us(tasks);
    return tasks_now_us(tasks) - read->claimant_down_since_us < CLAIMANT_PATIENCE_US;
}

static void on_fetch_ended(struct task *fetch, enum fetch_end end, uint64_t began_us,
                           const struct result *result)
{
    struct page_read *read = task_find(fetch->tasks, OWNER_PAGE_READ, fetch->key, fetch->key_size);
    if (!read)
        return;
    struct waiter *first = TAILQ_FIRST(&read->task.waiting);
    if (end == FETCH_UNSHARED && first &&
        CONTAINER_OF(first, struct page_reader, waiter)->arrived_us <= began_us)
        task_answer(&read->task, first, result);
    read->refused |= end == FETCH_REFUSED;
    read->fetch_ended = true;
    task_wake(&read->task);
}

/* `body` is made for the first reader, and shared by all. */
static void give_body(struct page_read *read, struct waiter *waiter, bool stale, struct blob **body)
{
    const struct page *page = &read->row.page;
    uint32_t now_s = tasks_ring_time_s(read->task.tasks);
    if (!*body && page->body_size >= BLOB_MIN_BYTES)
        *body = blob_copy(page->body, page->body_size);
    read->task.tasks->metrics.origin_stale_hits += stale;
    task_answer(&read->task, waiter,
                &(struct result){.value = *body ? (*body)->bytes : page->body,
                                 .blob = *body,
                                 .value_size = page->body_size,
                                 .cas = read->row.cas,
                                 .ttl_s = (int32_t)(MAX(page->fresh_until_s, now_s) - now_s),
                                 .marks = stale ? RESULT_STALE | RESULT_TAKEN : 0});
}

/* True if a stale body was given. */
static bool answer_readers(struct page_read *read, bool claimed, bool has_value)
{
    struct task *task = &read->task;
    struct blob *body = NULL;
    bool gave_stale = false;
    for (struct waiter *waiter = TAILQ_FIRST(&task->waiting), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, link);
        struct page_reader *reader = CONTAINER_OF(waiter, struct page_reader, waiter);
        if (!reader->looked)
            reader->earlier_fetch = read->row.page.fetch;
        enum page_use use = use_for(read, reader, claimed);
        reader->looked = true;
        if (use == USE_WAIT || use == USE_OWN_FETCH)
            reader->park(reader);
        if ((use == USE_BODY || use == USE_STALE_BODY) && !has_value) {
            read->poll_ms = 0;
        } else if (use == USE_BODY || use == USE_STALE_BODY) {
            gave_stale |= use == USE_STALE_BODY;
            give_body(read, waiter, use == USE_STALE_BODY, &body);
        } else if (use == USE_OWN_FETCH) {
            TAILQ_REMOVE(&task->waiting, waiter, link);
            fetch_unshared(read->origin, task, waiter, deadline_us(read->origin, reader));
        } else if (use != USE_WAIT) {
            enum status status = use == USE_MISS ? STATUS_NOT_FOUND : STATUS_ORIGIN_FAILED;
            task_answer(task, waiter, &(struct result){.status = status});
        }
    }
    blob_release(body);
    return gave_stale;
}

static void serve(struct page_read *read, bool has_value)
{
    struct task *task = &read->task;
    struct origin *origin = read->origin;
    bool claimed = claim_stands(read);
    bool gave_stale = answer_readers(read, claimed, has_value);
    read->refused = false;
    struct waiter *last = TAILQ_LAST(&task->waiting, waiter_list);
    if (claimed || (!has_value && !read->poll_ms))
        return;
    /* Nobody waits for a refresh, so it does not queue. */
    bool refreshes = gave_stale && origin->running < origin->config->fetches_max &&
                     tasks_ring_time_s(task->tasks) >= read->row.page.retry_at_s;
    if (last || refreshes)
        fetch_start(origin, task, &read->row,
                    last ? deadline_us(origin, CONTAINER_OF(last, struct page_reader, waiter))
                         : UINT64_MAX,
                    on_fetch_ended);
}

/* False if the row is no page. */
static bool take_row(struct page_read *read)
{
    const struct result *result = &read->task.result;
    struct page_row *row = &read->row;
    *row = (struct page_row){0};
    if (result->status == STATUS_NOT_FOUND)
        return true;
    if (!(result->marks & RESULT_INTERNAL))
        return false;
    row->cas = result->cas;
    row->expires_s = (uint32_t)result->number;
    if (!page_decode(reader_of(result->value, result->value_size), row->expires_s, &row->page))
        row->page = (struct page){0};
    if (row->page.etag_size)
        row->page.etag = memcpy(read->etag, row->page.etag, row->page.etag_size);
    return true;
}

static void look(struct task *task);

static void on_looked(struct task *task)
{
    struct page_read *read = CONTAINER_OF(task, struct page_read, task);
    bool unchanged = task->result.marks & RESULT_UNCHANGED;
    read->poll_ms = MIN(MAX(2 * read->poll_ms, POLL_MIN_MS), POLL_MAX_MS);
    if (task->result.status > STATUS_NOT_FOUND)
        task_answer_all(task, &task->result);
    else if (unchanged || take_row(read))
        serve(read, !unchanged);
    else
        task_answer_all(task, NULL);
    task_drop_value(task);
    if (TAILQ_EMPTY(&task->waiting) || !TAILQ_EMPTY(&task->joining) || read->fetch_ended)
        look(task);
    else
        task_sleep(task, read->poll_ms, look);
}

static void look(struct task *task)
{
    struct page_read *read = CONTAINER_OF(task, struct page_read, task);
    /* A poll spares the body of a page that has not changed. */
    bool polls = TAILQ_EMPTY(&task->joining) && read->poll_ms && read->row.cas;
    read->fetch_ended = false;
    if (task_admit(task))
        task_ask(task,
                 (struct command){.verb = VERB_GET,
                                  .options = OPTION_INTERNAL | (polls ? OPTION_UNLESS_CAS : 0),
                                  .compare_cas = read->row.cas},
                 on_looked);
    else
        task_free(task);
}

/* ---- Rules ---- */

static const struct origin_rule *rule_of(const struct origins *origins,
                                         const struct command *command)
{
    size_t index = prefix_table_find(origins->prefixes, command->key, command->key_size);
    return index != NO_PREFIX && origins->config.rules[index].url ? &origins->config.rules[index]
                                                                  : NULL;
}

bool origins_cover(const struct origins *origins, const struct command *command)
{
    return rule_of(origins, command) != NULL;
}

bool origins_serve(const struct command *command)
{
    return command->verb == VERB_GET &&
           !(command->options & (OPTION_TOUCH | OPTION_CREATE | OPTION_NO_VALUE));
}

void origins_read(struct origins *origins, const struct command *command,
                  struct page_reader *reader)
{
    const struct origin_rule *rule = rule_of(origins, command);
    if (!url_takes(command->key + rule->prefix_size, command->key_size - rule->prefix_size)) {
        reader->waiter.done(&reader->waiter, &(struct result){.status = STATUS_NOT_FOUND});
        return;
    }
    struct origin *origin = &origins->each[rule - origins->config.rules];
    if (!reader->arrived_us)
        reader->arrived_us = tasks_now_us(origin->tasks);
    struct page_read *read =
        task_join(origin->tasks, sizeof *read, OWNER_PAGE_READ, command, &reader->waiter);
    if (!read->origin) {
        read->origin = origin;
        task_next(&read->task, look);
    }
}

struct origins *origins_open(struct tasks *tasks, const struct origin_config *config)
{
    struct origins *origins =
        must_calloc(1, sizeof *origins + config->rule_count * sizeof origins->each[0]);
    origins->config = *config;
    origins->downloads = downloads_open(
        tasks->loop,
        &(struct download_limits){
            .ca = config->ca,
            .timeout_s = config->timeout_s,
            .body_max_bytes = MIN(config->value_max_bytes, VALUE_MAX_BYTES - PAGE_HEAD_MAX_BYTES),
            .idle_connections_max = config->fetches_max});
    struct reader *prefixes = must_calloc(config->rule_count, sizeof *prefixes);
    for (size_t i = 0; i < config->rule_count; i++) {
        prefixes[i] = reader_of(config->rules[i].prefix, config->rules[i].prefix_size);
        struct origin *origin = &origins->each[i];
        *origin = (struct origin){.rule = &config->rules[i],
                                  .config = &origins->config,
                                  .tasks = tasks,
                                  .downloads = origins->downloads};
        budget_init(&origin->budget, 0);
        TAILQ_INIT(&origin->queue);
    }
    origins->prefixes = prefix_table_new(prefixes, config->rule_count);
    free(prefixes);
    return origins;
}

void origins_close(struct origins *origins)
{
    if (!origins)
        return;
    for (size_t i = 0; i < origins->config.rule_count; i++)
        budget_destroy(&origins->each[i].budget);
    downloads_close(origins->downloads);
    prefix_table_free(origins->prefixes);
    free(origins);
}

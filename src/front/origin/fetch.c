#include "front/origin/fetch.h"

#include <sys/param.h>

#include "base/check.h"
#include "front/origin/url.h"
#include "log/log.h"
#include "ring/ring_time.h"

#define MISSING_MAX_S 5
#define UNSHARED_S 3
#define RETRY_AFTER_S 1
/* Every outcome stays this long, so that readers on other nodes get to see it. */
#define OUTCOME_KEPT_S 3
/* A stale page with an ETag stays at least this long, to be confirmed rather than sent again. */
#define ETAG_KEPT_S 600
#define STORE_ATTEMPTS_MAX 5
#define STORE_PAUSE_MS 100

struct fetch {
    struct download download;
    struct origin *origin;
    TAILQ_ENTRY(fetch) in_queue;
    fetch_ended *ended;
    uint64_t deadline_us, began_us;
    uint32_t began_s;
    bool claimed;
    unsigned attempts;
    struct page_row row; /* as read, then as claimed, then as it is to be stored; has no body */
    uint8_t etag[PAGE_ETAG_MAX_BYTES];
    struct command write;
    struct blob *written; /* that command's value */
};

static struct fetch *fetch_of(struct task *task)
{
    return CONTAINER_OF(task, struct fetch, download.task);
}

/* ---- Taking turns ---- */

static void begin(struct task *task);

static void run_queue(struct origin *origin)
{
    struct fetch *fetch;
    while (origin->running < origin->config->fetches_max && (fetch = TAILQ_FIRST(&origin->queue))) {
        TAILQ_REMOVE(&origin->queue, fetch, in_queue);
        origin->running++;
        origin->tasks->metrics.origin_fetches_running++;
        task_next(&fetch->download.task, begin);
    }
}

static void release(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    download_close(&fetch->download);
    blob_release(fetch->written);
}

static struct fetch *enqueue(struct origin *origin, const struct task *read, enum task_owner owner,
                             uint64_t deadline_us)
{
    struct fetch *fetch = task_new(origin->tasks, sizeof *fetch, owner, read->key, read->key_size);
    fetch->download.task.release = release;
    fetch->download.task.own_budget = &origin->budget;
    fetch->origin = origin;
    fetch->deadline_us = deadline_us;
    TAILQ_INSERT_TAIL(&origin->queue, fetch, in_queue);
    run_queue(origin);
    return fetch;
}

/* `result` may be NULL. */
static void finish(struct fetch *fetch, enum fetch_end end, const struct result *result)
{
    struct origin *origin = fetch->origin;
    struct task *task = &fetch->download.task;
    if (fetch->ended)
        fetch->ended(task, end, fetch->began_us, result);
    else
        task_answer_all(task, result ? result : &(struct result){.status = STATUS_ORIGIN_FAILED});
    task_free(task);
    origin->running--;
    origin->tasks->metrics.origin_fetches_running--;
    run_queue(origin);
}

/* ---- What a response means ---- */

enum fetch_verdict {
    VERDICT_BODY,
    VERDICT_CONFIRMED,
    VERDICT_MISSING,
    VERDICT_ERROR,   /* as RFC 5861 means it: a stale page may stand in */
    VERDICT_REFUSAL, /* the origin works, and no longer gives this page */
};

static enum fetch_verdict judge(const struct fetch *fetch)
{
    const struct download *download = &fetch->download;
    const struct page *page = &fetch->row.page;
    switch (download->status) {
    case 200:
    case 203:
        return download->response.encoded ? VERDICT_ERROR : VERDICT_BODY;
    case 304:
        return response_confirms(&download->response, page->etag, page->etag_size)
                   ? VERDICT_CONFIRMED
                   : VERDICT_REFUSAL;
    case 404:
    case 410:
        return VERDICT_MISSING;
    default:
        return !download->status || download->status >= 500 ? VERDICT_ERROR : VERDICT_REFUSAL;
    }
}

static void report(const struct fetch *fetch, enum fetch_verdict verdict)
{
    const struct download *download = &fetch->download;
    const char *url = fetch->origin->rule->url;
    struct front_metrics *metrics = &fetch->origin->tasks->metrics;
    metrics->origin_not_modified += verdict == VERDICT_CONFIRMED;
    if (verdict < VERDICT_ERROR)
        return;
    metrics->origin_failures++;
    if (!download->status)
        log_line(LOG_LEVEL_WARNING, "a fetch from %s failed: %s", url, download->failure);
    else
        log_line(
            LOG_LEVEL_WARNING, "a fetch from %s failed: it answered %ld%s", url, download->status,
            download->status / 100 == 2 && download->response.encoded ? " with a Content-Encoding"
                                                                      : "");
}

static struct result result_of(const struct fetch *fetch, enum fetch_verdict verdict)
{
    const struct buffer *body = &fetch->download.body;
    if (verdict == VERDICT_BODY)
        return (struct result){.value = body->bytes, .value_size = (uint32_t)body->size};
    return (struct result){.status = verdict == VERDICT_MISSING ? STATUS_NOT_FOUND
                                                                : STATUS_ORIGIN_FAILED};
}

/* The page's age counts from the request, and the response may have had one already. */
static void set_terms(struct fetch *fetch, struct page_terms usual, uint32_t lifetime_max_s)
{
    const struct response *response = &fetch->download.response;
    const struct tasks *tasks = fetch->origin->tasks;
    struct page *page = &fetch->row.page;
    uint64_t unix_time_us = ring_unix_time_us(tasks_ring(tasks), tasks->turns->now);
    page->terms = response_terms(response, usual, (int64_t)(unix_time_us / SECOND_US));
    page->terms.lifetime_s = MIN(page->terms.lifetime_s, lifetime_max_s);
    uint32_t end_s = fetch->began_s + page->terms.lifetime_s;
    page->fresh_until_s = end_s - MIN((uint32_t)response->age.value, end_s);
}

static void describe_outcome(struct fetch *fetch, enum fetch_verdict verdict, uint32_t now_s)
{
    const struct response *response = &fetch->download.response;
    struct page *page = &fetch->row.page;
    if (verdict <= VERDICT_CONFIRMED && response->unshared) {
        *page = (struct page){.kind = PAGE_UNSHARED, .fresh_until_s = now_s + UNSHARED_S};
    } else if (verdict == VERDICT_BODY) {
        *page = (struct page){
            .kind = PAGE_BODY, .etag = response->etag, .etag_size = response->etag_size};
        set_terms(fetch, (struct page_terms){.lifetime_s = fetch->origin->config->ttl_s},
                  RESPONSE_SECONDS_MAX);
    } else if (verdict == VERDICT_CONFIRMED) {
        set_terms(fetch, page->terms, RESPONSE_SECONDS_MAX);
    } else if (verdict == VERDICT_MISSING) {
        *page = (struct page){.kind = PAGE_MISSING};
        set_terms(fetch, (struct page_terms){.lifetime_s = MISSING_MAX_S}, MISSING_MAX_S);
        page->terms = (struct page_terms){0};
    } else if (verdict == VERDICT_REFUSAL || page->kind != PAGE_BODY) {
        *page = (struct page){.kind = PAGE_UNKNOWN};
    }
    page->failed = verdict >= VERDICT_ERROR;
    page->retry_at_s = page->failed ? now_s + RETRY_AFTER_S : 0;
    page->fetch = fetch->row.cas;
    page->claimant = page->claimed_until_s = 0;
}

/* Also cuts the page's times down to the rule's max-ttl. */
static uint32_t expiry_of_outcome(struct fetch *fetch, uint32_t now_s)
{
    struct page *page = &fetch->row.page;
    struct page_terms *terms = &page->terms;
    if (page->failed && page->kind == PAGE_BODY)
        return MAX(fetch->row.expires_s, now_s + OUTCOME_KEPT_S);
    uint32_t max_ttl_s = fetch->origin->rule->max_ttl_s;
    uint32_t limit_s = max_ttl_s ? now_s + max_ttl_s : UINT32_MAX;
    page->fresh_until_s = MIN(page->fresh_until_s, limit_s);
    terms->revalidate_s = MIN(terms->revalidate_s, limit_s - page->fresh_until_s);
    terms->error_s = MIN(terms->error_s, limit_s - page->fresh_until_s);
    uint32_t stale_s = MAX(terms->revalidate_s, terms->error_s);
    stale_s = MAX(stale_s, page->etag_size ? ETAG_KEPT_S : 0);
    return MAX(MIN(page->fresh_until_s + stale_s, limit_s), now_s + OUTCOME_KEPT_S);
}

/* ---- Claim, request, store ---- */

/* Prepares a write of `row`, if its token still stands. Without a `body` the row's own stays. */
static void prepare_write(struct fetch *fetch, const struct buffer *body)
{
    const struct page_row *row = &fetch->row;
    struct buffer head = {0};
    page_encode_head(&head, &row->page, row->expires_s);
    blob_release(fetch->written);
    struct blob *blob = fetch->written = blob_new(head.size + (body ? body->size : 0));
    memcpy(blob->bytes, head.bytes, head.size);
    if (body && body->size)
        memcpy(blob->bytes + head.size, body->bytes, body->size);
    buffer_free(&head);
    bool keeps_body = !body && row->page.kind == PAGE_BODY;
    fetch->write = (struct command){.verb = row->cas ? VERB_SET : VERB_ADD,
                                    .options = OPTION_INTERNAL | OPTION_COMPARE |
                                               (keeps_body ? OPTION_KEEP_BODY : 0),
                                    .compare_cas = row->cas,
                                    .delta = row->expires_s,
                                    .value = blob->bytes,
                                    .value_size = blob->size,
                                    .blob = blob->size >= BLOB_MIN_BYTES ? blob : NULL};
}

static void on_given_up(struct task *task)
{
    finish(fetch_of(task), FETCH_REFUSED, NULL);
}

static void store(struct task *task);

static void on_stored(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    enum status status = task->result.status;
    if (status_lacks_space(status)) {
        task_ask(task,
                 (struct command){.verb = VERB_DELETE,
                                  .options = OPTION_INTERNAL | OPTION_COMPARE,
                                  .compare_cas = fetch->row.cas},
                 on_given_up);
    } else if (status > STATUS_NO_SPACE && fetch->attempts < STORE_ATTEMPTS_MAX) {
        task_sleep(task, STORE_PAUSE_MS, store);
    } else if (status == STATUS_OK && fetch->row.page.kind == PAGE_UNSHARED &&
               judge(fetch) == VERDICT_BODY) {
        struct result result = result_of(fetch, VERDICT_BODY);
        finish(fetch, FETCH_UNSHARED, &result);
    } else {
        finish(fetch, FETCH_ENDED, NULL);
    }
}

static void store(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    fetch->attempts++;
    task_ask(task, fetch->write, on_stored);
}

static void on_response(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    enum fetch_verdict verdict = judge(fetch);
    report(fetch, verdict);
    if (!fetch->ended) {
        struct result result = result_of(fetch, verdict);
        finish(fetch, FETCH_UNSHARED, &result);
        return;
    }
    uint32_t now_s = tasks_ring_time_s(task->tasks);
    describe_outcome(fetch, verdict, now_s);
    fetch->row.expires_s = expiry_of_outcome(fetch, now_s);
    bool brings_body = verdict == VERDICT_BODY && fetch->row.page.kind == PAGE_BODY;
    prepare_write(fetch, brings_body ? &fetch->download.body : NULL);
    if (brings_body)
        buffer_free(&fetch->download.body);
    store(task);
}

static void request(struct fetch *fetch)
{
    struct origin *origin = fetch->origin;
    const struct task *task = &fetch->download.task;
    size_t skipped = origin->rule->prefix_size;
    struct buffer url = {0};
    url_of_key(&url, origin->rule->url, task->key + skipped, task->key_size - skipped);
    origin->tasks->metrics.origin_fetches++;
    fetch->began_us = tasks_now_us(origin->tasks);
    fetch->began_s = tasks_ring_time_s(origin->tasks);
    download_start(&fetch->download, origin->downloads, (const char *)url.bytes, fetch->etag,
                   fetch->row.page.etag_size, on_response);
    buffer_free(&url);
}

static void on_claimed(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    enum status status = task->result.status;
    if (status != STATUS_OK) {
        bool refused = status_lacks_space(status) || status == STATUS_NO_QUORUM;
        finish(fetch, refused ? FETCH_REFUSED : FETCH_ENDED, NULL);
        return;
    }
    fetch->claimed = true;
    fetch->row.cas = task->result.cas;
    request(fetch);
}

static void claim(struct fetch *fetch)
{
    const struct origin *origin = fetch->origin;
    struct page *page = &fetch->row.page;
    page->claimant =
        origin->config->router ? CLAIMANT_ROUTER : ring_identity(tasks_ring(origin->tasks))->self;
    page->claimed_until_s =
        tasks_ring_time_s(origin->tasks) + origin->config->timeout_s + CLAIM_MARGIN_S;
    fetch->row.expires_s = MAX(fetch->row.expires_s, page->claimed_until_s + OUTCOME_KEPT_S);
    prepare_write(fetch, NULL);
    task_ask(&fetch->download.task, fetch->write, on_claimed);
}

static void begin(struct task *task)
{
    struct fetch *fetch = fetch_of(task);
    if (tasks_now_us(task->tasks) > fetch->deadline_us)
        finish(fetch, FETCH_ENDED, NULL);
    else if (fetch->ended)
        claim(fetch);
    else
        request(fetch);
}

void fetch_start(struct origin *origin, const struct task *read, const struct page_row *row,
                 uint64_t deadline_us, fetch_ended *ended)
{
    struct fetch *fetch = enqueue(origin, read, OWNER_FETCH, deadline_us);
    fetch->ended = ended;
    fetch->row = *row;
    if (row->page.etag_size)
        memcpy(fetch->etag, row->page.etag, row->page.etag_size);
    fetch->row.page.etag = fetch->etag;
    fetch->row.page.body = NULL;
}

bool fetch_under_way(const struct task *read, uint64_t cas)
{
    const struct fetch *fetch = task_find(read->tasks, OWNER_FETCH, read->key, read->key_size);
    return fetch && (!fetch->claimed || fetch->row.cas == cas);
}

void fetch_unshared(struct origin *origin, const struct task *read, struct waiter *waiter,
                    uint64_t deadline_us)
{
    struct fetch *fetch = enqueue(origin, read, OWNER_UNSHARED_FETCH, deadline_us);
    TAILQ_INSERT_TAIL(&fetch->download.task.waiting, waiter, link);
}

#include "quorum/pipelining.h"

#include <stdlib.h>

#include "quorum/coordinator.h"

#define QUEUE_BUCKETS 1024
/* Intents that one client may have asked for at a time. A denial wastes those behind it. */
#define WINDOW_MIN 2
#define WINDOW_INITIAL 128
#define WINDOW_MAX 1024
#define PREFETCH_MAX 32

/*
 * A client's writes that later ones must wait for, oldest first. Those before `held` have been let
 * go without an intent; those from `held` to before `unasked` have asked for one.
 */
struct write_queue {
    struct write_queue *next; /* in its bucket, or among the spare */
    struct write_queue *next_due;
    uint64_t client;
    TAILQ_HEAD(write_list, request) writes;
    struct request *held, *unasked;
    unsigned unfinished;  /* writes, in the queue or past it */
    unsigned conditional; /* those of them that are not plain sets */
    unsigned asked, window;
    uint64_t progressed_us;
    bool due;
};

struct pipelining {
    struct write_queue *due, **due_end, *spare;
    unsigned count;
    struct write_queue *buckets[QUEUE_BUCKETS];
};

void pipelining_open(struct node *node)
{
    node->pipelining = must_calloc(1, sizeof *node->pipelining);
    node->pipelining->due_end = &node->pipelining->due;
}

static void free_queues(struct write_queue *queue)
{
    for (struct write_queue *next; queue; queue = next) {
        next = queue->next;
        free(queue);
    }
}

void pipelining_close(struct node *node)
{
    for (size_t i = 0; i < QUEUE_BUCKETS; i++)
        free_queues(node->pipelining->buckets[i]);
    free_queues(node->pipelining->spare);
    free(node->pipelining);
}

/* The link that points at the client's queue, or where that would be. */
static struct write_queue **queue_link(struct pipelining *pipelining, uint64_t client)
{
    uint64_t mixed = client * UINT64_C(0x9e3779b97f4a7c15);
    struct write_queue **link = &pipelining->buckets[(mixed >> 40) % QUEUE_BUCKETS];
    while (*link && (*link)->client != client)
        link = &(*link)->next;
    return link;
}

static struct write_queue *queue_of(struct pipelining *pipelining, uint64_t client)
{
    struct write_queue **link = queue_link(pipelining, client), *queue = *link;
    if (queue)
        return queue;
    queue = pipelining->spare;
    if (queue)
        pipelining->spare = queue->next;
    else
        queue = must_malloc(sizeof *queue);
    *queue = (struct write_queue){.client = client, .window = WINDOW_INITIAL};
    TAILQ_INIT(&queue->writes);
    pipelining->count++;
    return *link = queue;
}

static void retire_if_idle(struct pipelining *pipelining, struct write_queue *queue)
{
    if (queue->unfinished || queue->due)
        return;
    *queue_link(pipelining, queue->client) = queue->next;
    queue->next = pipelining->spare;
    pipelining->spare = queue;
    pipelining->count--;
}

static void make_due(struct pipelining *pipelining, struct write_queue *queue)
{
    if (queue->due)
        return;
    queue->due = true;
    queue->next_due = NULL;
    *pipelining->due_end = queue;
    pipelining->due_end = &queue->next_due;
}

static struct request *next_write(const struct request *request)
{
    return TAILQ_NEXT(request, progress.in_queue);
}

static bool has_intent(const struct request *request)
{
    return request->progress.intent == INTENT_ASKED || request->progress.intent == INTENT_GRANTED;
}

static struct write_queue *enqueue(struct pipelining *pipelining, struct request *request)
{
    struct write_queue *queue = request->progress.queue = queue_of(pipelining, request->client);
    TAILQ_INSERT_TAIL(&queue->writes, request, progress.in_queue);
    request->progress.queued = true;
    queue->unfinished++;
    queue->conditional += request->progress.class != CLASS_BLIND;
    return queue;
}

static void dequeue(struct write_queue *queue, struct request *request)
{
    if (queue->held == request)
        queue->held = next_write(request);
    if (queue->unasked == request)
        queue->unasked = next_write(request);
    queue->asked -= has_intent(request);
    TAILQ_REMOVE(&queue->writes, request, progress.in_queue);
    request->progress.queued = false;
}

static void loaded(void *context)
{
    (void)context;
}

/* So that the disk reads of a pipeline overlap, although its writes run one by one. */
static void prefetch_cold_row(struct node *node, const struct request *request)
{
    struct store_key key = request_key(request);
    struct row row;
    if (request->progress.class != CLASS_BLIND && node->partitions[key.partition].sole &&
        core_get(node, &key, &row, NULL) == STORE_ON_DISK)
        store_load(node->store, &key, loaded, NULL);
}

void pipelining_submit(struct node *node, struct request *request)
{
    struct pipelining *pipelining = node->pipelining;
    if (node->partitions[request->progress.partition].sole) {
        const struct write_queue *queue =
            pipelining->count ? *queue_link(pipelining, request->client) : NULL;
        if (!queue || TAILQ_EMPTY(&queue->writes)) {
            uint64_t tag = request->progress.tag;
            coordinator_dispatch(node, request);
            if (coordinator_find(node, tag) && !request->progress.passed)
                enqueue(pipelining, request);
            return;
        }
        prefetch_cold_row(node, request);
    }
    /* It stays until the end of the turn, which shows whether more are behind it. */
    struct write_queue *queue = enqueue(pipelining, request);
    request->progress.held = true;
    if (!queue->held)
        queue->held = request;
    if (!queue->unasked)
        queue->unasked = request;
    coordinator_dispatch(node, request);
}

void pipelining_pass(struct node *node, struct request *request)
{
    request->progress.passed = true;
    if (request->progress.queued) {
        dequeue(request->progress.queue, request);
        make_due(node->pipelining, request->progress.queue);
    }
}

static void give_up_intent(struct node *node, struct request *request)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    if (contact_up(partition->primary))
        intent_release(node, partition->primary, partition, progress->tag,
                       progress->intent_attempt);
    progress->intent = INTENT_NONE;
}

/* Has the writes from `first` on give their intents up. None of them has been let go. */
static void withdraw(struct node *node, struct write_queue *queue, struct request *first)
{
    for (struct request *request = first; request != queue->unasked;
         request = next_write(request)) {
        queue->asked--;
        give_up_intent(node, request);
    }
    queue->unasked = first;
}

static void deny(struct node *node, struct request *request)
{
    struct write_queue *queue = request->progress.queue;
    withdraw(node, queue, request);
    request->progress.intent = INTENT_DENIED;
    queue->window = MAX(WINDOW_MIN, queue->window / 2);
    make_due(node->pipelining, queue);
}

static bool may_ask(const struct node *node, const struct request *request)
{
    const struct request_progress *progress = &request->progress;
    return next_write(request) && progress->stage == STAGE_WAITING &&
           progress->intent == INTENT_NONE && progress->intent_attempt < UINT8_MAX &&
           contact_up(node->partitions[progress->partition].primary);
}

static void ask(struct node *node, struct write_queue *queue, struct request *request)
{
    struct request_progress *progress = &request->progress;
    const struct partition *partition = &node->partitions[progress->partition];
    struct intent intent = {.hash = request->hash,
                            .tag = progress->tag,
                            .client = (uint32_t)request->client,
                            .attempt = ++progress->intent_attempt,
                            .exclusive = queue->conditional};
    progress->primary = partition->primary;
    progress->session = partition->primary->session;
    if (partition->primary != &node->self) {
        intent_send(partition->primary, partition->epoch, &intent);
    } else if (!intent_ask(node, &node->self, partition->epoch, intent)) {
        progress->intent = INTENT_DENIED;
        return;
    }
    progress->intent = INTENT_ASKED;
    queue->unasked = next_write(request);
    queue->asked++;
}

/* Whether the first write that is held had better go without an intent, or has to. */
static bool goes_without_intent(const struct node *node, const struct request *request)
{
    const struct request *last = TAILQ_LAST(&request->progress.queue->writes, write_list);
    return !may_ask(node, request) ||
           (next_write(request)->hash == request->hash && last->hash == request->hash) ||
           node->partitions[request->progress.partition].sole;
}

/* Lets the first write that is held go, if it may. */
static bool let_go(struct node *node, struct write_queue *queue)
{
    struct request *request = queue->held, *first = TAILQ_FIRST(&queue->writes);
    if (!request || request->progress.intent == INTENT_ASKED ||
        request->progress.stage == STAGE_READING)
        return false;
    if (request->progress.intent == INTENT_GRANTED) {
        dequeue(queue, request);
    } else if (request == first ? goes_without_intent(node, request)
                                : request->hash == first->hash) {
        queue->held = queue->unasked = next_write(request);
    } else {
        return false;
    }
    request->progress.held = false;
    coordinator_dispatch(node, request);
    return true;
}

/* What was prefetched when they came has left the cache while they waited. */
static void prefetch_granted(const struct node *node, const struct write_queue *queue)
{
    for (int step = 0; step < 2; step++) {
        const struct request *request = queue->held;
        for (unsigned i = 0;
             request && request->progress.intent == INTENT_GRANTED && i < PREFETCH_MAX;
             i++, request = next_write(request)) {
            cache_prefetch(request->command.value);
            uint32_t index = request->progress.partition;
            if (request->progress.primary != &node->self) {
                core_prefetch_partition(&node->partitions[index]);
            } else if (step) {
                node_prefetch(node, request->hash);
            } else {
                core_prefetch(node, index, request->hash);
                store_prefetch_put(node->store, index, request->hash);
            }
        }
    }
}

static void advance(struct node *node, struct write_queue *queue)
{
    prefetch_granted(node, queue);
    do {
        while (let_go(node, queue))
            continue;
        while (queue->held == TAILQ_FIRST(&queue->writes) && queue->unasked &&
               queue->asked < queue->window && may_ask(node, queue->unasked))
            ask(node, queue, queue->unasked);
    } while (let_go(node, queue));
}

void pipelining_review(struct node *node, struct request *request)
{
    const struct request_progress *progress = &request->progress;
    if (progress->intent == INTENT_ASKED &&
        (progress->primary->session != progress->session || !contact_up(progress->primary)))
        deny(node, request);
    else
        make_due(node->pipelining, progress->queue);
}

void pipelining_end(struct node *node, struct request *request, const struct result *result)
{
    struct request_progress *progress = &request->progress;
    struct write_queue *queue = progress->queue;
    if (progress->queued) {
        dequeue(queue, request);
        if (queue->held)
            make_due(node->pipelining, queue);
    }
    if (has_intent(request) && (result->status >= STATUS_NO_SPACE || progress->degraded))
        give_up_intent(node, request);
    if (result->status < STATUS_NO_SPACE)
        queue->progressed_us = node->now.steady_us;
    queue->unfinished--;
    queue->conditional -= progress->class != CLASS_BLIND;
    retire_if_idle(node->pipelining, queue);
}

uint64_t pipelining_progressed_us(struct node *node, uint64_t client)
{
    const struct write_queue *queue = *queue_link(node->pipelining, client);
    return queue ? queue->progressed_us : 0;
}

void pipelining_answer(struct node *node, struct contact *from, const struct partition *partition,
                       uint64_t tag, uint8_t attempt, enum intent_verdict verdict)
{
    struct request *request = coordinator_find(node, tag);
    if (!request || !has_intent(request) || request->progress.intent_attempt != attempt) {
        if (verdict != VERDICT_DENIED)
            intent_release(node, from, partition, tag, attempt);
        return;
    }
    struct write_queue *queue = request->progress.queue;
    if (request->progress.intent != INTENT_ASKED || verdict == VERDICT_QUERY)
        return;
    if (verdict == VERDICT_DENIED ||
        (verdict == VERDICT_GRANTED_IF_HELD &&
         (partition->source != from || !intent_held(node, partition, tag, attempt)))) {
        deny(node, request);
        return;
    }
    request->progress.intent = INTENT_GRANTED;
    queue->window = MIN(WINDOW_MAX, queue->window + 1);
    if (request == queue->held)
        make_due(node->pipelining, queue);
}

bool pipelining_on_verdict(struct node *node, const struct delivery *delivery)
{
    uint64_t tag = reader_u64(delivery->in);
    uint8_t attempt = reader_u8(delivery->in), verdict = reader_u8(delivery->in);
    if (delivery->in->failed || verdict > VERDICT_QUERY)
        return false;
    pipelining_answer(node, delivery->from, delivery->partition, tag, attempt, verdict);
    return true;
}

void pipelining_run(struct node *node)
{
    struct pipelining *pipelining = node->pipelining;
    for (struct write_queue *queue; (queue = pipelining->due);) {
        advance(node, queue);
        pipelining->due = queue->next_due;
        if (!pipelining->due)
            pipelining->due_end = &pipelining->due;
        queue->due = false;
        retire_if_idle(pipelining, queue);
    }
}

bool pipelining_busy(const struct node *node)
{
    return node->pipelining->due != NULL;
}

#include "core/coordinator/pipelining.h"

#include <stdlib.h>

#include "core/coordinator/credit.h"
#include "core/coordinator/progress.h"
#include "core/coordinator/requests.h"
#include "core/primary/grants.h"
#include "core/primary/primary.h"
#include "core/replica/intents.h"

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
    TAILQ_HEAD(write_list, request_progress) writes;
    struct request *held, *unasked;
    unsigned unfinished;  /* writes, in the queue or past it */
    unsigned conditional; /* those of them that are not plain sets */
    unsigned asked, window;
    uint64_t progressed_us;
    bool due;
};

struct pipelining {
    pipelining_dispatch *dispatch;
    struct write_queue *due, **due_end, *spare;
    unsigned count;
    struct write_queue *buckets[QUEUE_BUCKETS];
};

void pipelining_open(struct node *node, pipelining_dispatch *dispatch)
{
    node->pipelining = must_calloc(1, sizeof *node->pipelining);
    node->pipelining->dispatch = dispatch;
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
    return request_of(TAILQ_NEXT(progress_of(request), in_queue));
}

static bool has_intent(const struct request *request)
{
    return progress_of(request)->intent == INTENT_ASKED ||
           progress_of(request)->intent == INTENT_GRANTED;
}

static struct write_queue *enqueue(struct pipelining *pipelining, struct request *request)
{
    struct write_queue *queue = progress_of(request)->queue = queue_of(pipelining, request->client);
    TAILQ_INSERT_TAIL(&queue->writes, progress_of(request), in_queue);
    progress_of(request)->queued = true;
    queue->unfinished++;
    queue->conditional += progress_of(request)->class != CLASS_BLIND;
    return queue;
}

static void dequeue(struct write_queue *queue, struct request *request)
{
    if (queue->held == request)
        queue->held = next_write(request);
    if (queue->unasked == request)
        queue->unasked = next_write(request);
    queue->asked -= has_intent(request);
    TAILQ_REMOVE(&queue->writes, progress_of(request), in_queue);
    progress_of(request)->queued = false;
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
    if (progress_of(request)->class != CLASS_BLIND &&
        primary_sole_voter(&node->partitions[key.partition]) &&
        replica_get(node, &key, &row, NULL) == STORE_ON_DISK)
        store_load_up_to(node->store, &key, flow_huge_bytes(node), loaded, NULL);
}

void pipelining_submit(struct node *node, struct request *request)
{
    struct pipelining *pipelining = node->pipelining;
    if (primary_sole_voter(&node->partitions[progress_of(request)->partition])) {
        const struct write_queue *queue =
            pipelining->count ? *queue_link(pipelining, request->client) : NULL;
        if (!queue || TAILQ_EMPTY(&queue->writes)) {
            uint64_t tag = progress_of(request)->tag;
            node->pipelining->dispatch(node, request);
            if (requests_find(node, tag) && !progress_of(request)->passed)
                enqueue(pipelining, request);
            return;
        }
        prefetch_cold_row(node, request);
    }
    /* It stays until the end of the turn, which shows whether more are behind it. */
    struct write_queue *queue = enqueue(pipelining, request);
    progress_of(request)->held = true;
    if (!queue->held)
        queue->held = request;
    if (!queue->unasked)
        queue->unasked = request;
    node->pipelining->dispatch(node, request);
}

void pipelining_pass(struct node *node, struct request *request)
{
    progress_of(request)->passed = true;
    if (progress_of(request)->queued) {
        dequeue(progress_of(request)->queue, request);
        make_due(node->pipelining, progress_of(request)->queue);
    }
}

static void release_intent(struct node *node, struct contact *to, const struct partition *partition,
                           uint64_t tag, uint8_t attempt)
{
    message_send_release(to->peer, partition->index,
                         &(struct message_release){node->self.incarnation, tag, attempt}, true);
}

static void give_up_intent(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    if (contact_up(partition->route.primary))
        release_intent(node, partition->route.primary, partition, progress->tag,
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
    struct write_queue *queue = progress_of(request)->queue;
    withdraw(node, queue, request);
    progress_of(request)->intent = INTENT_DENIED;
    queue->window = MAX(WINDOW_MIN, queue->window / 2);
    make_due(node->pipelining, queue);
}

static bool may_ask(const struct node *node, const struct request *request)
{
    const struct request_progress *progress = progress_of(request);
    return next_write(request) && progress->stage == STAGE_WAITING &&
           progress->intent == INTENT_NONE && progress->intent_attempt < UINT8_MAX &&
           contact_up(node->partitions[progress->partition].route.primary);
}

static void ask(struct node *node, struct write_queue *queue, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    const struct partition *partition = &node->partitions[progress->partition];
    struct intent intent = {.hash = request->hash,
                            .tag = progress->tag,
                            .client = (uint32_t)request->client,
                            .attempt = ++progress->intent_attempt,
                            .exclusive = queue->conditional};
    progress->primary = partition->route.primary;
    progress->session = partition->route.primary->session;
    if (partition->route.primary != &node->self) {
        message_send_intent_ask(partition->route.primary->peer,
                                &(struct message_intent_ask){intent, partition->route.epoch});
    } else if (!grants_ask(node, &node->self, partition->route.epoch, intent)) {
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
    const struct request *last =
        request_of(TAILQ_LAST(&progress_of(request)->queue->writes, write_list));
    return !may_ask(node, request) ||
           (next_write(request)->hash == request->hash && last->hash == request->hash) ||
           primary_sole_voter(&node->partitions[progress_of(request)->partition]);
}

/* Lets the first write that is held go, if it may. */
static bool let_go(struct node *node, struct write_queue *queue)
{
    struct request *request = queue->held, *first = request_of(TAILQ_FIRST(&queue->writes));
    if (!request || progress_of(request)->intent == INTENT_ASKED ||
        progress_of(request)->stage == STAGE_READING || !credit_take(node, request))
        return false;
    if (progress_of(request)->intent == INTENT_GRANTED) {
        dequeue(queue, request);
    } else if (request == first ? goes_without_intent(node, request)
                                : request->hash == first->hash) {
        queue->held = queue->unasked = next_write(request);
    } else {
        return false;
    }
    progress_of(request)->held = false;
    node->pipelining->dispatch(node, request);
    return true;
}

/* What was prefetched when they came has left the cache while they waited. */
static void prefetch_granted(const struct node *node, const struct write_queue *queue)
{
    for (int step = 0; step < 2; step++) {
        const struct request *request = queue->held;
        for (unsigned i = 0;
             request && progress_of(request)->intent == INTENT_GRANTED && i < PREFETCH_MAX;
             i++, request = next_write(request)) {
            cache_prefetch(request->command.value);
            uint32_t index = progress_of(request)->partition;
            if (progress_of(request)->primary != &node->self) {
                partition_prefetch(&node->partitions[index]);
            } else if (step) {
                primaries_prefetch(node, request->hash);
            } else {
                partition_prefetch_key(node, index, request->hash);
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
        while (queue->held == request_of(TAILQ_FIRST(&queue->writes)) && queue->unasked &&
               queue->asked < queue->window && may_ask(node, queue->unasked) &&
               credit_take(node, queue->unasked))
            ask(node, queue, queue->unasked);
    } while (let_go(node, queue));
}

void pipelining_review(struct node *node, struct request *request)
{
    const struct request_progress *progress = progress_of(request);
    if (progress->intent == INTENT_ASKED &&
        (progress->primary->session != progress->session || !contact_up(progress->primary)))
        deny(node, request);
    else
        make_due(node->pipelining, progress->queue);
}

void pipelining_end(struct node *node, struct request *request, const struct result *result)
{
    struct request_progress *progress = progress_of(request);
    struct write_queue *queue = progress->queue;
    if (progress->queued) {
        dequeue(queue, request);
        if (queue->held)
            make_due(node->pipelining, queue);
    }
    if (progress->creditor) {
        credit_return(node, request);
        for (struct request *next; (next = credit_grant_next(node, progress->creditor));)
            make_due(node->pipelining, progress_of(next)->queue);
    }
    bool found_nothing = progress->class == CLASS_DELETE && result->status == STATUS_NOT_FOUND;
    if (has_intent(request) &&
        (result->status >= STATUS_NO_SPACE || progress->degraded || found_nothing))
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

void pipelining_take_verdict(struct node *node, struct contact *from,
                             const struct partition *partition,
                             const struct message_verdict *message)
{
    uint64_t tag = message->tag;
    uint8_t attempt = message->attempt, verdict = message->verdict;
    struct request *request = requests_find(node, tag);
    if (!request || !has_intent(request) || progress_of(request)->intent_attempt != attempt) {
        if (verdict != VERDICT_DENIED)
            release_intent(node, from, partition, tag, attempt);
        return;
    }
    struct write_queue *queue = progress_of(request)->queue;
    if (progress_of(request)->intent != INTENT_ASKED || verdict == VERDICT_QUERY)
        return;
    if (verdict == VERDICT_DENIED ||
        (verdict == VERDICT_GRANTED_IF_HELD &&
         (partition->replica.source != from ||
          !intents_find_attempt(partition, node->self.incarnation, tag, attempt)))) {
        deny(node, request);
        return;
    }
    progress_of(request)->intent = INTENT_GRANTED;
    queue->window = MIN(WINDOW_MAX, queue->window + 1);
    if (request == queue->held)
        make_due(node->pipelining, queue);
}

bool pipelining_on_verdict(struct node *node, const struct delivery *delivery)
{
    struct message_verdict message;
    if (!message_decode_verdict(delivery->in, &message))
        return false;
    pipelining_take_verdict(node, delivery->from, delivery->partition, &message);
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

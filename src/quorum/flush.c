/*
 * flush_all: a round of one request to the primary of each partition. One round runs at a time,
 * and answers all the flushes with its delay that came before it began.
 */
#include "quorum/coordinator.h"

struct flush {
    struct errand errand;
    struct request_list parents;
    uint32_t awaited, refused, failed;
    struct flush_part {
        struct request request;
        struct flush *flush;
    } parts[];
};

static void count_down(struct node *node, struct flush *flush)
{
    if (--flush->awaited)
        return;
    struct result result = {.status = flush->failed ? STATUS_IN_DOUBT : STATUS_OK};
    if (flush->refused == node->shape.partitions)
        result.status = STATUS_NO_QUORUM;
    for (struct request *parent; (parent = STAILQ_FIRST(&flush->parents));) {
        STAILQ_REMOVE_HEAD(&flush->parents, link);
        node->counters.requests_in_flight--;
        node->host.complete(node->host.context, parent, &result);
    }
    node->flushing = false;
    errand_free(&flush->errand);
}

static void part_done(struct node *node, struct request *request, const struct result *result)
{
    struct flush *flush = CONTAINER_OF(request, struct flush_part, request)->flush;
    flush->failed += result->status != STATUS_OK;
    flush->refused += result->status != STATUS_OK && result->status != STATUS_IN_DOUBT;
    count_down(node, flush);
}

void flush_submit(struct node *node, struct request *request, uint64_t arrived_us)
{
    request->progress = (struct request_progress){.started_us = arrived_us};
    node->counters.requests_in_flight++;
    STAILQ_INSERT_TAIL(&node->flushes, request, link);
}

bool flush_due(const struct node *node)
{
    return !node->flushing && !STAILQ_EMPTY(&node->flushes);
}

static void take_flushes(struct node *node, struct flush *flush, int32_t exptime)
{
    struct request_list others = STAILQ_HEAD_INITIALIZER(others);
    STAILQ_INIT(&flush->parents);
    for (struct request *request; (request = STAILQ_FIRST(&node->flushes));) {
        STAILQ_REMOVE_HEAD(&node->flushes, link);
        struct request_list *list = request->command.exptime == exptime ? &flush->parents : &others;
        STAILQ_INSERT_TAIL(list, request, link);
    }
    STAILQ_CONCAT(&node->flushes, &others);
}

void flush_start(struct node *node)
{
    const struct request *first = STAILQ_FIRST(&node->flushes);
    uint32_t count = node->shape.partitions;
    struct flush *flush = errand_new(node, sizeof *flush + count * sizeof flush->parts[0]);
    take_flushes(node, flush, first->command.exptime);
    node->flushing = true;
    flush->awaited = count + 1;
    for (uint32_t i = 0; i < count; i++) {
        flush->parts[i].flush = flush;
        flush->parts[i].request.command =
            (struct command){.verb = VERB_FLUSH, .flags = i, .exptime = first->command.exptime};
        coordinator_submit_since(node, &flush->parts[i].request, part_done,
                                 first->progress.started_us);
    }
    count_down(node, flush);
}

#include "core/coordinator/flush_all.h"

#include <stdlib.h>

#include "core/coordinator/coordinator.h"
#include "core/coordinator/progress.h"
#include "core/shared/continuation.h"

struct flush_rounds {
    struct request_list waiting; /* for the next round */
    bool running;
};

struct flush_round {
    struct continuation continuation;
    struct request_list parents;
    uint32_t awaited, refused, failed;
    struct flush_part {
        struct request request;
        struct flush_round *flush;
    } parts[];
};

void flush_all_open(struct node *node)
{
    node->flushes = must_calloc(1, sizeof *node->flushes);
    STAILQ_INIT(&node->flushes->waiting);
}

void flush_all_close(struct node *node)
{
    free(node->flushes);
}

static void count_down(struct node *node, struct flush_round *flush)
{
    if (--flush->awaited)
        return;
    struct result result = {.status = flush->failed ? STATUS_IN_DOUBT : STATUS_OK};
    if (flush->refused == node->identity.partitions)
        result.status = STATUS_NO_QUORUM;
    for (struct request *parent; (parent = request_of(STAILQ_FIRST(&flush->parents)));) {
        STAILQ_REMOVE_HEAD(&flush->parents, link);
        node->counters.requests_in_flight--;
        node->host.complete(node->host.context, parent, &result);
    }
    node->flushes->running = false;
    continuation_free(&flush->continuation);
}

static void part_done(struct node *node, struct request *request, const struct result *result)
{
    struct flush_round *flush = CONTAINER_OF(request, struct flush_part, request)->flush;
    flush->failed += result->status != STATUS_OK;
    flush->refused += result->status != STATUS_OK && result->status != STATUS_IN_DOUBT;
    count_down(node, flush);
}

void flush_all_submit(struct node *node, struct request *request, uint64_t arrived_us)
{
    *progress_of(request) = (struct request_progress){.started_us = arrived_us};
    node->counters.requests_in_flight++;
    STAILQ_INSERT_TAIL(&node->flushes->waiting, progress_of(request), link);
}

bool flush_all_due(const struct node *node)
{
    return !node->flushes->running && !STAILQ_EMPTY(&node->flushes->waiting);
}

static void take_flushes(struct node *node, struct flush_round *flush, int32_t exptime)
{
    struct request_list others = STAILQ_HEAD_INITIALIZER(others);
    STAILQ_INIT(&flush->parents);
    for (struct request *request; (request = request_of(STAILQ_FIRST(&node->flushes->waiting)));) {
        STAILQ_REMOVE_HEAD(&node->flushes->waiting, link);
        struct request_list *list = request->command.exptime == exptime ? &flush->parents : &others;
        STAILQ_INSERT_TAIL(list, progress_of(request), link);
    }
    STAILQ_CONCAT(&node->flushes->waiting, &others);
}

void flush_all_start(struct node *node)
{
    const struct request *first = request_of(STAILQ_FIRST(&node->flushes->waiting));
    uint32_t count = node->identity.partitions;
    struct flush_round *flush =
        continuation_new(node, sizeof *flush + count * sizeof flush->parts[0], NULL);
    take_flushes(node, flush, first->command.exptime);
    node->flushes->running = true;
    flush->awaited = count + 1;
    for (uint32_t i = 0; i < count; i++) {
        flush->parts[i].flush = flush;
        flush->parts[i].request.command =
            (struct command){.verb = VERB_FLUSH, .flags = i, .exptime = first->command.exptime};
        coordinator_submit(node, &flush->parts[i].request, part_done,
                           progress_of(first)->started_us);
    }
    count_down(node, flush);
}

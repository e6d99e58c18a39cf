/* flush_all: one request to the primary of each partition. */
#include "quorum/coordinator.h"

struct flush {
    struct errand errand;
    struct request *parent;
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
    node->host.complete(node->host.context, flush->parent, &result);
    errand_free(&flush->errand);
}

static void part_done(struct node *node, struct request *request, const struct result *result)
{
    struct flush *flush = CONTAINER_OF(request, struct flush_part, request)->flush;
    flush->failed += result->status != STATUS_OK;
    flush->refused += result->status != STATUS_OK && result->status != STATUS_IN_DOUBT;
    count_down(node, flush);
}

void flush_start(struct node *node, struct request *request, uint64_t arrived_us)
{
    uint32_t count = node->shape.partitions;
    struct flush *flush = errand_new(node, sizeof *flush + count * sizeof flush->parts[0]);
    request->progress = (struct request_progress){0};
    flush->parent = request;
    flush->awaited = count + 1;
    for (uint32_t i = 0; i < count; i++) {
        flush->parts[i].flush = flush;
        flush->parts[i].request.command =
            (struct command){.verb = VERB_FLUSH, .flags = i, .exptime = request->command.exptime};
        coordinator_submit_since(node, &flush->parts[i].request, part_done, arrived_us);
    }
    count_down(node, flush);
}

#include "core/coordinator/flush_all.h"

#include <stdlib.h>

#include "core/coordinator/coordinator.h"
#include "core/coordinator/progress.h"
#include "core/primary/migration.h"
#include "core/shared/continuation.h"

#define ROUND_PREFIXES_MAX 64

struct flush_rounds {
    struct request_list waiting; /* for the next round */
    bool running;
};

struct flush_round {
    struct continuation continuation;
    struct request_list parents;
    struct buffer names; /* of their prefixes, encoded */
    uint32_t awaited, refused, failed;
    enum status refusal; /* one that says more than that a partition failed; or STATUS_OK */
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

static void release(void *self)
{
    buffer_free(&((struct flush_round *)self)->names);
}

static void complete(struct node *node, struct request *request, enum status status)
{
    node->counters.requests_in_flight--;
    node->host.complete(node->host.context, request, &(struct result){.status = status});
}

static void count_down(struct node *node, struct flush_round *flush)
{
    if (--flush->awaited)
        return;
    enum status status = flush->failed ? STATUS_IN_DOUBT : STATUS_OK;
    if (flush->refused == node->identity.partitions)
        status = flush->refusal ? flush->refusal : STATUS_NO_QUORUM;
    for (struct request *parent; (parent = request_of(STAILQ_FIRST(&flush->parents)));) {
        STAILQ_REMOVE_HEAD(&flush->parents, link);
        complete(node, parent, status);
    }
    node->flushes->running = false;
    continuation_free(&flush->continuation);
}

static void part_done(struct node *node, struct request *request, const struct result *result)
{
    struct flush_round *flush = CONTAINER_OF(request, struct flush_part, request)->flush;
    flush->failed += result->status != STATUS_OK;
    flush->refused += result->status != STATUS_OK && result->status != STATUS_IN_DOUBT;
    if (result->status == STATUS_TOO_MANY_FLUSHES || result->status == STATUS_MIGRATING)
        flush->refusal = result->status;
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

/* How many more prefixes every partition can list, as far as this node has heard. */
static size_t room_for_prefixes(const struct node *node)
{
    size_t most = 0;
    for (uint32_t i = 0; i < node->identity.partitions; i++)
        most = MAX(most, node->partitions[i].route.known.flush_count);
    return PREFIX_FLUSHES_MAX - most;
}

static bool same_kind(const struct command *one, const struct command *other)
{
    return one->exptime == other->exptime && !one->key_size == !other->key_size;
}

/* Takes the first flush that waits, and those that can share its round. */
static void take_flushes(struct node *node, struct flush_round *flush, size_t most_prefixes)
{
    const struct command *first = &request_of(STAILQ_FIRST(&node->flushes->waiting))->command;
    struct request_list others = STAILQ_HEAD_INITIALIZER(others);
    STAILQ_INIT(&flush->parents);
    for (struct request *request; (request = request_of(STAILQ_FIRST(&node->flushes->waiting)));) {
        const struct command *command = &request->command;
        bool taken = same_kind(command, first) && (!command->key_size || most_prefixes);
        STAILQ_REMOVE_HEAD(&node->flushes->waiting, link);
        STAILQ_INSERT_TAIL(taken ? &flush->parents : &others, progress_of(request), link);
        if (taken && command->key_size) {
            uint64_t hash = key_hash(node->identity.ring_id, command->key, command->key_size);
            prefix_name_encode(&flush->names, (struct prefix_name){hash, command->key_size});
            most_prefixes--;
        }
    }
    STAILQ_CONCAT(&node->flushes->waiting, &others);
}

void flush_all_start(struct node *node)
{
    struct request *first = request_of(STAILQ_FIRST(&node->flushes->waiting));
    size_t room = room_for_prefixes(node);
    /* Refused here, it takes effect nowhere. */
    if (first->command.key_size && (!room || migration_running(node))) {
        STAILQ_REMOVE_HEAD(&node->flushes->waiting, link);
        complete(node, first, room ? STATUS_MIGRATING : STATUS_TOO_MANY_FLUSHES);
        return;
    }
    uint32_t count = node->identity.partitions;
    struct flush_round *flush =
        continuation_new(node, sizeof *flush + count * sizeof flush->parts[0], release);
    take_flushes(node, flush, MIN(room, ROUND_PREFIXES_MAX));
    node->flushes->running = true;
    flush->awaited = count + 1;
    for (uint32_t i = 0; i < count; i++) {
        flush->parts[i].flush = flush;
        flush->parts[i].request.command =
            (struct command){.verb = VERB_FLUSH,
                             .flags = i,
                             .exptime = first->command.exptime,
                             .value = flush->names.bytes,
                             .value_size = (uint32_t)flush->names.size};
        coordinator_submit(node, &flush->parts[i].request, part_done,
                           progress_of(first)->started_us);
    }
    count_down(node, flush);
}

#include "core/coordinator/credit.h"

#include "core/coordinator/progress.h"
#include "core/coordinator/requests.h"
#include "core/replica/partition.h"
#include "core/shared/flow.h"

/* What a waiting command costs its primary, besides its value. */
#define CREDIT_COMMAND_BYTES 256

/* A large value stays here until the primary accepts it. */
static size_t credit_bytes(const struct node *node, const struct request *request)
{
    uint32_t size = request->command.value_size;
    return CREDIT_COMMAND_BYTES + (flow_is_large(node, size) ? 0 : size);
}

static bool has_credit(const struct contact *primary)
{
    return primary->flow.credit_bytes < 2 * (size_t)primary->flow.window_bytes;
}

static void grant(const struct node *node, struct request *request, struct contact *primary)
{
    progress_of(request)->credited = true;
    progress_of(request)->creditor = primary;
    primary->flow.credit_bytes += credit_bytes(node, request);
}

bool credit_take(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    struct contact *primary = node->partitions[progress->partition].route.primary;
    if (progress->credited || primary == &node->self || !contact_up(primary)) {
        progress->credited = true;
    } else if (!primary->flow.awaiting_credit.count && has_credit(primary)) {
        grant(node, request, primary);
    } else if (!progress->awaits_credit) {
        progress->awaits_credit = true;
        fifo_push(&primary->flow.awaiting_credit, progress->tag, 0);
    }
    return progress->credited;
}

void credit_return(const struct node *node, const struct request *request)
{
    progress_of(request)->creditor->flow.credit_bytes -= credit_bytes(node, request);
}

struct request *credit_grant_next(struct node *node, struct contact *primary)
{
    while (primary->flow.awaiting_credit.count && has_credit(primary)) {
        struct request *next = requests_find(node, fifo_pop(&primary->flow.awaiting_credit).key);
        if (next && !progress_of(next)->credited) {
            grant(node, next, primary);
            return next;
        }
    }
    return NULL;
}

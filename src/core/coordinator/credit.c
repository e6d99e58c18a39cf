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

static bool has_credit(const struct contact *to)
{
    return to->flow.credit_bytes < 2 * (size_t)to->flow.window_bytes;
}

static void grant(const struct node *node, struct request *request, struct contact *to)
{
    progress_of(request)->credited = true;
    progress_of(request)->creditor = to;
    to->flow.credit_bytes += credit_bytes(node, request);
}

bool credit_take(struct node *node, struct request *request)
{
    struct request_progress *progress = progress_of(request);
    struct contact *to = node->partitions[progress->partition].route.primary;
    if (progress->credited || to == &node->self || !contact_up(to)) {
        progress->credited = true;
    } else if (!to->flow.awaiting_credit.count && has_credit(to)) {
        grant(node, request, to);
    } else if (!progress->awaits_credit) {
        progress->awaits_credit = true;
        fifo_push(&to->flow.awaiting_credit, progress->tag, 0);
    }
    return progress->credited;
}

void credit_return(const struct node *node, const struct request *request)
{
    progress_of(request)->creditor->flow.credit_bytes -= credit_bytes(node, request);
}

struct request *credit_grant_next(struct node *node, struct contact *to)
{
    while (to->flow.awaiting_credit.count && has_credit(to)) {
        struct request *next = requests_find(node, fifo_pop(&to->flow.awaiting_credit).key);
        if (next && !progress_of(next)->credited) {
            grant(node, next, to);
            return next;
        }
    }
    return NULL;
}

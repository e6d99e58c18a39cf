#include "core/coordinator/submit.h"

#include <stdlib.h>

#include "core/coordinator/coordinator.h"
#include "core/coordinator/flush_all.h"
#include "core/coordinator/progress.h"
#include "ring/ring.h"

struct submissions {
    struct request_list early;
};

void submit_open(struct node *node)
{
    node->submissions = must_calloc(1, sizeof *node->submissions);
    STAILQ_INIT(&node->submissions->early);
}

void submit_close(struct node *node)
{
    free(node->submissions);
}

static void start_request(struct node *node, struct request *request, uint64_t arrived_us)
{
    if (request->command.verb == VERB_FLUSH)
        flush_all_submit(node, request, arrived_us);
    else
        coordinator_submit(node, request, NULL, arrived_us);
}

static bool takes_requests(const struct node *node)
{
    return node->partitions && !ring_superseded(node->ring);
}

void submit_request(struct node *node, struct request *request)
{
    request->degraded = false;
    if (takes_requests(node) && STAILQ_EMPTY(&node->submissions->early)) {
        start_request(node, request, node->now.steady_us);
        return;
    }
    *progress_of(request) = (struct request_progress){.started_us = node->now.steady_us};
    request->hash = 0; /* it may be of another ring */
    STAILQ_INSERT_TAIL(&node->submissions->early, progress_of(request), link);
}

void submit_review(struct node *node)
{
    for (struct request *request;
         (request = request_of(STAILQ_FIRST(&node->submissions->early)));) {
        if (!takes_requests(node) && !node->self.stopping &&
            node->now.steady_us - progress_of(request)->started_us < REQUEST_TIMEOUT_US)
            return;
        STAILQ_REMOVE_HEAD(&node->submissions->early, link);
        request->waits.us[WAIT_PRIMARY] +=
            (uint32_t)(node->now.steady_us - progress_of(request)->started_us);
        if (takes_requests(node))
            start_request(node, request, progress_of(request)->started_us);
        else
            node->host.complete(node->host.context, request,
                                &(struct result){.status = STATUS_NOT_JOINED});
    }
}

bool submit_idle(const struct node *node)
{
    return STAILQ_EMPTY(&node->submissions->early);
}

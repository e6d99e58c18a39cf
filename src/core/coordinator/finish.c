#include "core/coordinator/finish.h"

#include "core/coordinator/pipelining.h"
#include "core/coordinator/progress.h"
#include "core/coordinator/requests.h"

void request_answer(struct node *node, struct request *request, const struct result *result)
{
    struct node_metrics *counters = &node->counters;
    if (result->status >= STATUS_NO_QUORUM) {
        counters->quorum_errors += result->status == STATUS_NO_QUORUM;
        counters->doubt_errors += result->status == STATUS_IN_DOUBT;
        counters->overload_errors += result->status == STATUS_OVERLOADED;
    } else if (result->versions) {
        counters->reads_of_1_version += result->versions == 1;
        counters->reads_of_2_versions += result->versions == 2;
        counters->reads_of_3_versions += result->versions == 3;
        counters->reads_of_more_versions += result->versions > 3;
    }
    if (progress_of(request)->done)
        progress_of(request)->done(node, request, result);
    else
        node->host.complete(node->host.context, request, result);
}

static bool plain_get(const struct command *command)
{
    return command->verb == VERB_GET && !command->options;
}

/*
 * The same read right behind this one, if both arrived before either began. Whatever moment the
 * answer is true of then lies within both, so one answer does for the two.
 */
static struct request *duplicate_of(const struct request *request, const struct result *result)
{
    struct request *duplicate = progress_of(request)->next;
    if (!duplicate || progress_of(request)->previous || progress_of(request)->degraded ||
        result->status > STATUS_NOT_FOUND || result->value_size < result->item_size ||
        progress_of(duplicate)->turn != progress_of(request)->turn ||
        progress_of(duplicate)->attempt)
        return NULL;
    const struct command *first = &request->command, *second = &duplicate->command;
    return plain_get(first) && plain_get(second) && first->key_size == second->key_size &&
                   !memcmp(first->key, second->key, first->key_size)
               ? duplicate
               : NULL;
}

static void conclude(struct node *node, struct request *request, const struct result *result)
{
    const struct request_progress *progress = progress_of(request);
    /* A stopping node renews no timeout. */
    if (progress->next && result->status < STATUS_NO_SPACE && !node->self.stopping)
        progress_of(progress->next)->progressed_us = node->now.steady_us;
    requests_remove(node, request);
    if (progress->queue)
        pipelining_end(node, request, result);
    request_answer(node, request, result);
}

void request_finish(struct node *node, struct request *request, const struct result *result)
{
    /* The result may point into these, and the request is the host's again once answered. */
    struct blob *row_reply = progress_of(request)->row_reply;
    struct transfer *value = progress_of(request)->value;
    struct degraded *degraded = progress_of(request)->degraded;
    for (struct request *duplicate; request; request = duplicate) {
        duplicate = duplicate_of(request, result);
        conclude(node, request, result);
    }
    requests_free_owned(row_reply, value, degraded);
}

bool request_takes_value(struct node *node, struct request *request, const struct result *result)
{
    if (progress_of(request)->done || !node->host.takes_value ||
        node->host.takes_value(node->host.context, request, result))
        return true;
    request_finish(node, request, &(struct result){.item_size = result->value_size});
    return false;
}

void request_fail(struct node *node, struct request *request, enum status status)
{
    struct result result = {.status = progress_of(request)->first_epoch ? STATUS_IN_DOUBT : status};
    request_finish(node, request, &result);
}

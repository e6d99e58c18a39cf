/* ringctl restart. The answer comes from the new program, once that serves. */
#include <inttypes.h>
#include <stdio.h>

#include "ctl/commands.h"
#include "ctl/inspect.h"

/* Says why not, or asks where items would be lost. */
static bool may_restart(const struct invocation *invocation, const json_t *status)
{
    uint64_t at_risk = status_metric(status, "partitions_at_risk");
    bool alone = status_metric(status, "members") < 2;
    if (at_risk && !alone && !invocation->force) {
        printf("Without this node, %" PRIu64 " partitions would lack a caught-up majority, and "
               "requests could fail.\nWait until ringctl ok-to-stop says yes, or give --force.\n",
               at_risk);
        status_print_problems(status);
        return false;
    }
    if (!at_risk || !field_flag(status, "memory_only"))
        return true;
    printf("This node has --memory-only, so a restart loses %s %" PRIu64 " items%s.\n",
           alone ? "all its" : "its copies of", status_metric(status, "curr_items"),
           alone ? "" : ", of which some may be the only ones");
    return invocation->yes || confirm("Restart it?");
}

enum ctl_outcome run_restart(const struct invocation *invocation)
{
    struct channel *session = invocation->session;
    json_t *status = session_call(session, "status", NULL);
    bool allowed = may_restart(invocation, status);
    json_decref(status);
    if (!allowed) {
        puts("The node was not restarted");
        return OUTCOME_NO;
    }
    fflush(stdout);
    double since_s = steady_seconds();
    session_send(session, CONTROL_RESTART, 0, NULL, 0);
    if (!channel_await(session, CONTROL_HEADER_BYTES))
        fail("the node has stopped, and has not started again; see its log");
    json_t *answer = session_receive_json(session, CONTROL_RESTART);
    printf("Restarted as ringcached %s after %s. Client connections: %" PRIu64 " kept, %" PRIu64
           " closed.\n",
           field_text(answer, "version"), words_of_seconds(steady_seconds() - since_s).text,
           field_number(answer, "kept"), field_number(answer, "closed"));
    json_decref(answer);
    return OUTCOME_YES;
}

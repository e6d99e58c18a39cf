/* The commands that change the ring or watch it change. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "ctl/commands.h"
#include "ctl/inspect.h"

#define POLL_MS 100
#define STALL_S 30
#define SECOND_LOOK_MS 1500
#define MEMBERS_PATIENCE_S 10

/* ---- Watching partitions move ---- */

struct move_watch {
    struct progress progress;
    uint64_t left, first_bytes;
    double advanced_s;
    bool begun;
};

static void watch_update(struct move_watch *watch, const json_t *status, uint64_t left)
{
    uint64_t bytes =
        status_metric(status, "transfer_bytes") + status_metric(status, "repair_bytes");
    if (!watch->begun)
        watch->first_bytes = bytes;
    if (!watch->begun || left != watch->left)
        watch->advanced_s = steady_seconds();
    watch->begun = true;
    watch->left = left;

    struct progress *progress = &watch->progress;
    if (left > progress->total)
        progress->total = left;
    progress->done = progress->total - left;
    progress->bytes = bytes - watch->first_bytes;
    progress_show(progress);

    if (watch->advanced_s != 0 && steady_seconds() - watch->advanced_s > STALL_S) {
        progress_end(progress);
        printf("No partition has been finished for %d s; still waiting.\n", STALL_S);
        status_print_problems(status);
        fflush(stdout);
        watch->advanced_s = 0;
    }
}

enum ctl_outcome run_wait(const struct invocation *invocation)
{
    struct move_watch watch = {.progress = progress_start("Settling", "partitions", 0)};
    for (bool settled = false; !settled;) {
        json_t *status = session_call(invocation->session, "status", NULL);
        settled = field_flag(status, "settled");
        watch_update(&watch, status, field_number(status, "partitions_to_settle"));
        json_decref(status);
        if (!settled)
            pause_ms(POLL_MS);
    }
    printf("Settled after %s\n", words_of_seconds(progress_end(&watch.progress)).text);
    return OUTCOME_YES;
}

/* ---- Changes ---- */

/* Repeats a call for as long as the node is asking the other members. */
static json_t *call_polled(struct channel *session, const char *name, json_t *arguments)
{
    for (double since_s = steady_seconds();; pause_ms(POLL_MS / 10)) {
        json_t *answer = session_call(session, name, json_incref(arguments));
        if (!json_object_get(answer, "pending")) {
            json_decref(arguments);
            return answer;
        }
        if (steady_seconds() - since_s > MEMBERS_PATIENCE_S)
            fail("%s", field_text(answer, "pending"));
        json_decref(answer);
    }
}

/* Returns the node's answer once the change is on its disk. */
static json_t *change(struct channel *session, const char *name, json_t *arguments)
{
    json_t *answer = call_polled(session, name, arguments);
    for (bool saved = false; !saved;) {
        json_t *state = session_call(session, "saved", NULL);
        saved = field_flag(state, "saved");
        json_decref(state);
        if (!saved)
            pause_ms(POLL_MS / 10);
    }
    return answer;
}

enum ctl_outcome run_leave(const struct invocation *invocation)
{
    struct channel *session = invocation->session;
    json_decref(session_call(session, "leave", json_pack("{sb}", "force", invocation->force)));
    struct move_watch watch = {.progress = progress_start("Leaving", "partitions", 0)};
    for (;; pause_ms(POLL_MS)) {
        session_send_call(session, "status", NULL);
        if (!channel_await(session, CONTROL_HEADER_BYTES))
            fail("the node stopped before it had left; start it, and it will go on leaving");
        if (session_next_type(session) == CONTROL_LEFT)
            break;
        json_t *status = session_receive_json(session, CONTROL_CALL);
        watch_update(&watch, status, status_metric(status, "partitions_owned"));
        json_decref(status);
    }
    printf("The node has left the ring and stopped, after %s. Its data directory can be deleted.\n",
           words_of_seconds(progress_end(&watch.progress)).text);
    return OUTCOME_YES;
}

static enum ctl_outcome take_out(const struct invocation *invocation, const char *call,
                                 const char *done)
{
    const char *name = invocation->argument;
    json_t *node = change(
        invocation->session, call,
        json_pack("{so sb}", "node", control_text(name, strlen(name)), "force", invocation->force));
    printf("%s node %s (%s). Its partitions are being refilled; ringctl wait shows the progress.\n",
           done, field_text(node, "id"), field_text(node, "address"));
    json_decref(node);
    return OUTCOME_YES;
}

enum ctl_outcome run_remove(const struct invocation *invocation)
{
    return take_out(invocation, "remove", "Removed");
}

enum ctl_outcome run_replace(const struct invocation *invocation)
{
    return take_out(invocation, "replace", "Replaced");
}

enum ctl_outcome run_repair(const struct invocation *invocation)
{
    json_decref(session_call(invocation->session, "repair", NULL));
    puts("Every primary is comparing its partitions with their replicas, in the background");
    return OUTCOME_YES;
}

/* ---- replicas ---- */

static uint64_t replicas_now(struct channel *session)
{
    json_t *ring = session_call(session, "shape", NULL);
    uint64_t replicas = field_number(ring, "replicas");
    json_decref(ring);
    return replicas;
}

/* The answer holds for the ring as it was shown. */
static bool costs_accepted(const struct invocation *invocation, json_t *arguments,
                           const json_t *plan)
{
    size_t i;
    const json_t *costs = json_object_get(plan, "costs"), *cost;
    json_array_foreach (costs, i, cost)
        puts(json_string_value(cost));
    if (!json_array_size(costs) || invocation->yes)
        return true;
    if (!confirm("Change the number of replicas?"))
        return false;
    json_t *now = session_call(invocation->session, "may-set-replicas", json_incref(arguments));
    if (!json_equal(now, plan))
        fail("the ring has changed meanwhile, so nothing was done; see ringctl status");
    json_decref(now);
    return true;
}

/* With a member down, waiting might have no end. */
static enum ctl_outcome await_replicas(const struct invocation *invocation, uint64_t replicas)
{
    if (invocation->force) {
        puts("Partitions move as far as the members allow; ringctl wait shows the progress.");
        return OUTCOME_YES;
    }
    fflush(stdout);
    run_wait(invocation);
    uint64_t now = replicas_now(invocation->session);
    if (now != replicas)
        printf("A later command has set the number of replicas to %" PRIu64 ".\n", now);
    return now == replicas ? OUTCOME_YES : OUTCOME_NO;
}

enum ctl_outcome run_replicas(const struct invocation *invocation)
{
    const char *text = invocation->argument;
    /* The node refuses 0, and says what it takes. */
    int replicas = strlen(text) == 1 && isdigit((uint8_t)*text) ? *text - '0' : 0;
    json_t *arguments = json_pack("{si sb}", "replicas", replicas, "force", invocation->force);
    json_t *plan = session_call(invocation->session, "may-set-replicas", json_incref(arguments));
    uint64_t before = field_number(plan, "replicas");
    bool accepted = costs_accepted(invocation, arguments, plan);
    json_decref(plan);
    if (!accepted) {
        json_decref(arguments);
        puts("Nothing was changed");
        return OUTCOME_NO;
    }
    json_decref(change(invocation->session, "set-replicas", arguments));
    if (before == (uint64_t)replicas)
        printf("The ring has %d replicas already.\n", replicas);
    else
        printf("The ring goes from %" PRIu64 " to %d replicas.\n", before, replicas);
    return await_replicas(invocation, (uint64_t)replicas);
}

/* ---- recover ---- */

static void print_losses(const json_t *losses)
{
    puts("These nodes would be written off, and could never come back with their data:");
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(losses, "nodes"), i, node)
        printf("  %s  %s\n", field_text(node, "id"), field_text(node, "address"));
    printf("Of %" PRIu64 " partitions:\n"
           "  %" PRIu64 " have no replica left, and would start again empty;\n"
           "  %" PRIu64 " would go on from a minority: acknowledged writes may be lost,"
           " and deleted items may return.\n"
           "If those nodes are only cut off from this one, this splits the ring in two for good.\n",
           field_number(losses, "partitions"), field_number(losses, "without_replica"),
           field_number(losses, "with_minority"));
}

/* An election, or a node that has only just started, looks like a lost majority for a moment. */
static void require_unchanged(struct channel *session, const json_t *losses)
{
    pause_ms(SECOND_LOOK_MS);
    json_t *now = session_call(session, "losses", NULL);
    if (!json_equal(now, losses))
        fail("the ring has changed meanwhile, so nothing was written off; see ringctl status");
    json_decref(now);
}

static void require_down(struct channel *session, const json_t *nodes)
{
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node)
        json_decref(call_polled(session, "may-write-off",
                                json_pack("{ss}", "node", field_text(node, "id"))));
}

/* Elections take a moment. Says so if some partitions have no primary even then. */
static bool await_primaries(struct channel *session, double patience_s)
{
    for (double since_s = steady_seconds();; pause_ms(POLL_MS)) {
        json_t *status = session_call(session, "status", NULL);
        uint64_t leaderless = status_metric(status, "partitions_leaderless");
        json_decref(status);
        if (!leaderless)
            return true;
        if (steady_seconds() - since_s > patience_s) {
            printf("%" PRIu64 " partitions still have no primary, and this node knows of no other "
                   "node to write off.\nEach member knows its own partitions best: run ringctl "
                   "status and ringctl recover on the others.\n",
                   leaderless);
            return false;
        }
    }
}

static enum ctl_outcome write_off(const struct invocation *invocation, const json_t *losses)
{
    struct channel *session = invocation->session;
    const json_t *nodes = json_object_get(losses, "nodes"), *node;
    require_down(session, nodes);
    print_losses(losses);
    if (!invocation->yes && !confirm("Write them off?")) {
        puts("Nothing was changed");
        return OUTCOME_NO;
    }
    require_unchanged(session, losses);
    require_down(session, nodes);
    size_t i;
    json_array_foreach (nodes, i, node) {
        const char *id = field_text(node, "id");
        json_decref(change(session, "write-off", json_pack("{ss}", "node", id)));
        printf("Wrote off node %s\n", id);
    }
    fflush(stdout);
    if (!await_primaries(session, STALL_S))
        return OUTCOME_NO;
    puts("Every partition has a primary again; ringctl wait shows the refill.");
    return OUTCOME_YES;
}

enum ctl_outcome run_recover(const struct invocation *invocation)
{
    json_t *losses = session_call(invocation->session, "losses", NULL);
    enum ctl_outcome outcome = OUTCOME_YES;
    if (json_array_size(json_object_get(losses, "nodes")))
        outcome = write_off(invocation, losses);
    else if (await_primaries(invocation->session, MEMBERS_PATIENCE_S))
        puts("Nothing to recover: every partition has a primary. "
             "For a dead node, use ringctl remove or replace.");
    else
        outcome = OUTCOME_NO;
    json_decref(losses);
    return outcome;
}

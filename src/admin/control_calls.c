/* The JSON calls of the control socket. Each is answered within the turn that it starts in. */
#include "admin/control_job.h"
#include "admin/monitor.h"
#include "admin/report.h"
#include "admin/ring_traffic.h"
#include "base/check.h"
#include "base/clock.h"
#include "ring/ring_time.h"

#define CALL_MAX_BYTES 4096

struct control_request {
    struct control_session *session;
    struct node *node;
    const char *target; /* the node that it names */
    int replicas;
    bool force;
    const char *refusal; /* set by a call that returns NULL */
};

static json_t *call_status(struct control_request *call)
{
    return report_status(call->session->daemon, call->node);
}

static json_t *call_ring(struct control_request *call)
{
    return report_ring(call->node);
}

static json_t *call_hot_keys(struct control_request *call)
{
    return ring_traffic_hot_keys(call->session->daemon);
}

static json_t *call_top(struct control_request *call)
{
    return monitor_traffic(call->session->daemon->monitor);
}

static json_t *call_losses(struct control_request *call)
{
    return report_losses(call->node);
}

static json_t *call_saved(struct control_request *call)
{
    return json_pack("{sb}", "saved", ring_changes_saved(node_ring(call->node)));
}

static json_t *call_repair(struct control_request *call)
{
    node_repair(call->node);
    return json_object();
}

static json_t *call_hold(struct control_request *call)
{
    if (call->session->holds_tombstones) {
        call->refusal = "this connection holds tombstones already";
        return NULL;
    }
    /* A router's hold would reach no replica, so a delete could be undone. */
    if (call->session->daemon->options->router) {
        call->refusal = "a router cannot restore or import; run this on a member";
        return NULL;
    }
    call->session->holds_tombstones = true;
    const struct ring *ring = node_ring(call->node);
    uint64_t value_max_bytes = call->session->daemon->options->item_max_bytes - 1;
    bool migrating = call->session->daemon->options->migrate_from.count != 0;
    uint64_t born = node_hold_tombstones(call->node);
    return json_pack("{sb sI sI sI sI sI}", "migrating", migrating, "born", (json_int_t)born,
                     "wait_ms", (json_int_t)(node_hold_wait_us(call->node) / MILLISECOND_US),
                     "time_us", (json_int_t)ring_time_us(ring, instant_now()), "lead_s",
                     (json_int_t)ring_time_lead_s(ring), "value_max_bytes",
                     (json_int_t)value_max_bytes);
}

static bool accepted(struct control_request *call, enum ring_verdict verdict)
{
    if (verdict != RING_ACCEPTED)
        call->refusal = ring_verdict_text(verdict);
    return verdict == RING_ACCEPTED;
}

static json_t *call_leave(struct control_request *call)
{
    return accepted(call, ring_leave(node_ring(call->node), call->force)) ? json_object() : NULL;
}

/* While the members are being polled, the answer asks the caller to call again. */
static json_t *take_out(struct control_request *call,
                        enum ring_verdict (*change)(struct ring *, uint64_t id, bool force))
{
    struct ring *ring = node_ring(call->node);
    uint64_t id;
    if (!accepted(call, ring_find_member(ring, call->target, &id)))
        return NULL;
    enum ring_verdict verdict = change(ring, id, call->force);
    if (verdict == RING_POLLING)
        return json_pack("{ss}", "pending", ring_verdict_text(verdict));
    return accepted(call, verdict) ? report_name(ring, id) : NULL;
}

static json_t *call_remove(struct control_request *call)
{
    return take_out(call, ring_remove);
}

static json_t *call_replace(struct control_request *call)
{
    /* At the old node's address, this one has done it by itself. */
    const struct ring *ring = node_ring(call->node);
    uint64_t id, old = ring_replaced(ring);
    if (old && ring_find_member(ring, call->target, &id) == RING_ACCEPTED &&
        (id == old || id == ring_identity(ring)->self))
        return report_name(ring, old);
    return take_out(call, ring_replace);
}

static enum ring_verdict may_write_off(struct ring *ring, uint64_t id, bool force)
{
    (void)force;
    return ring_may_write_off(ring, id);
}

static enum ring_verdict write_off(struct ring *ring, uint64_t id, bool force)
{
    (void)force;
    return ring_write_off(ring, id);
}

static json_t *call_may_write_off(struct control_request *call)
{
    return take_out(call, may_write_off);
}

static json_t *call_write_off(struct control_request *call)
{
    return take_out(call, write_off);
}

static json_t *call_may_set_replicas(struct control_request *call)
{
    const struct ring *ring = node_ring(call->node);
    unsigned replicas = (unsigned)call->replicas;
    return accepted(call, ring_may_set_replicas(ring, replicas, call->force))
               ? report_replica_change(call->session->daemon, ring, replicas)
               : NULL;
}

static json_t *call_set_replicas(struct control_request *call)
{
    enum ring_verdict verdict =
        ring_set_replicas(node_ring(call->node), (unsigned)call->replicas, call->force);
    return accepted(call, verdict) ? json_object() : NULL;
}

static const struct control_handler {
    const char *name;
    json_t *(*run)(struct control_request *call);
    bool before_joining;
} handlers[] = {
    {"status", call_status, true},
    {"hot-keys", call_hot_keys, true},
    {"shape", call_ring, false},
    {"losses", call_losses, false},
    {"saved", call_saved, false},
    {"repair", call_repair, false},
    {"hold", call_hold, false},
    {"leave", call_leave, false},
    {"remove", call_remove, false},
    {"replace", call_replace, false},
    {"write-off", call_write_off, false},
    {"may-write-off", call_may_write_off, false},
    {"set-replicas", call_set_replicas, false},
    {"may-set-replicas", call_may_set_replicas, false},
    {"top", call_top, true},
};

static json_t *dispatch(struct control_request *call, const char *name)
{
    for (const struct control_handler *each = handlers; each < handlers + COUNT_OF(handlers);
         each++) {
        if (strcmp(each->name, name) != 0)
            continue;
        if (each->before_joining || node_joined(call->node))
            return each->run(call);
        call->refusal = REPORT_NOT_JOINED;
    }
    return NULL;
}

void control_call(struct control_job *job, struct node *node)
{
    struct control_request call = {.session = job->session,
                                   .node = node,
                                   .target = "",
                                   .refusal = "this node does not know that request"};
    json_t *request = NULL;
    if (job->request.size <= CALL_MAX_BYTES)
        request = json_loadb((const char *)job->request.bytes, job->request.size, 0, NULL);
    const char *name;
    int force = false;
    json_t *answer = NULL;
    if (json_unpack(request, "{ss s?s s?b s?i}", "call", &name, "node", &call.target, "force",
                    &force, "replicas", &call.replicas) == 0) {
        call.force = force;
        answer = dispatch(&call, name);
    }
    if (answer)
        control_job_answer(job, answer);
    else
        control_job_refuse(job, call.refusal);
    json_decref(request);
}

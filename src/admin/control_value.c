#include "admin/control_value.h"

#include <event2/event.h>
#include <stdlib.h>

#include "base/budget.h"
#include "base/check.h"
#include "ring/ring_time.h"

struct control_value {
    struct submission submission;
    struct control_job *job; /* until it ends */
    struct budget *budget;
    struct budget_claim claim;
    struct event *granted; /* until it has run */
    struct row row;        /* as the scan had it; its key is in the job's request */
    struct blob *blob;
};

static void on_read(struct submission *submission, const struct result *result)
{
    struct control_value *value = CONTAINER_OF(submission, struct control_value, submission);
    struct control_job *job = value->job;
    /* A backup needs no page that an origin will give again. */
    enum status status = result->marks & RESULT_INTERNAL ? STATUS_NOT_FOUND : result->status;
    buffer_put_u8(&job->reply, status);
    if (status == STATUS_OK) {
        struct row row = value->row;
        row.marks = (result->cas == row.cas ? row.marks & ~ROW_SIBLINGS : 0) |
                    (result->marks & RESULT_SIBLINGS ? ROW_SIBLINGS : 0);
        row.cas = result->cas;
        row.flags = result->flags;
        row.expires_s = (uint32_t)result->number;
        row.value_size = result->value_size;
        const struct ring *ring = node_ring(job->session->daemon->turns->node);
        buffer_put_u64(&job->reply, (uint64_t)ring_time_lead_s(ring));
        row_encode_without_value(&job->reply, &row);
        if (result->blob)
            value->blob = blob_retain(result->blob);
        else
            buffer_put(&job->reply, result->value, result->value_size);
    }
    event_active(job->ended, 0, 0);
}

static void on_granted(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct control_value *value = context;
    const struct control_session *session = value->job->session;
    event_free(value->granted);
    value->granted = NULL;
    struct node *node = turns_begin(session->daemon->turns);
    value->submission = (struct submission){
        .request = {.command = {.verb = VERB_GET,
                                .options = OPTION_INTERNAL | OPTION_ALL_VERSIONS | OPTION_NO_BUMP,
                                .key = value->row.key,
                                .key_size = value->row.key_size},
                    .hash = node_hash(node, value->row.key, value->row.key_size),
                    .client = session->client},
        .complete = on_read};
    node_submit(node, &value->submission.request);
    turns_end(session->daemon->turns);
}

static void wake(struct budget_claim *claim)
{
    event_active(CONTAINER_OF(claim, struct control_value, claim)->granted, 0, 0);
}

void control_value_start(struct control_job *job)
{
    struct reader in = reader_of(job->request.bytes, job->request.size);
    struct row row;
    if (!row_decode_without_value(&in, &row) || in.left) {
        control_job_refuse(job, CONTROL_MALFORMED);
        return;
    }
    struct daemon *daemon = job->session->daemon;
    struct control_value *value = job->value = must_malloc(sizeof *value);
    *value = (struct control_value){
        .job = job,
        .budget = daemon->budget,
        .claim = {.share = BUDGET_LARGE, .bytes = row.value_size, .wake = wake},
        .granted = event_new(daemon->base, -1, 0, on_granted, value),
        .row = row,
    };
    CHECK(value->granted);
    budget_wait(value->budget, &value->claim);
}

const struct blob *control_value_blob(const struct control_value *value)
{
    return value ? value->blob : NULL;
}

void control_value_free(struct control_value *value)
{
    if (!value)
        return;
    blob_release(value->blob);
    budget_cancel(value->budget, &value->claim);
    if (value->granted)
        event_free(value->granted);
    free(value);
}

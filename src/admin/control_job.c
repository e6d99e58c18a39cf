/* The requests that wait for other nodes: locate, scan, offer and flush. */
#include "admin/control_job.h"

#include <event2/event.h>
#include <stdlib.h>

#include "admin/control_value.h"
#include "admin/report.h"
#include "base/check.h"

static void end_job(struct control_job *job)
{
    event_active(job->ended, 0, 0);
}

void control_job_answer(struct control_job *job, json_t *answer)
{
    report_encode(&job->reply, answer);
    end_job(job);
}

void control_job_refuse(struct control_job *job, const char *reason)
{
    job->type = CONTROL_REFUSED;
    buffer_put(&job->reply, reason, strlen(reason));
    end_job(job);
}

static void on_located(void *context, uint32_t partition, const struct node_replica *replicas,
                       unsigned count)
{
    struct control_job *job = context;
    const struct node *node = job->session->daemon->turns->node;
    control_job_answer(job, report_location(node, partition, replicas, count));
}

static void start_locate(struct control_job *job, struct node *node)
{
    if (job->request.size == 0 || job->request.size > KEY_MAX_BYTES)
        control_job_refuse(job, "a key has 1 to 250 bytes");
    else
        node_locate(node, job->request.bytes, job->request.size, on_located, job);
}

/* The work of a scan, an offer or a flush. */
struct control_batch {
    struct control_job *job;
    size_t pending;
    struct control_batch_entry {
        struct submission submission;
        struct control_batch *batch;
    } entries[];
};

static struct control_batch *batch_new(struct control_job *job, size_t room)
{
    struct control_batch *batch = must_malloc(sizeof *batch + room * sizeof batch->entries[0]);
    batch->job = job;
    batch->pending = 0;
    job->work = batch;
    return batch;
}

static struct request *batch_add(struct control_batch *batch, struct command command,
                                 void (*complete)(struct submission *, const struct result *))
{
    struct control_batch_entry *entry = &batch->entries[batch->pending++];
    entry->batch = batch;
    entry->submission =
        (struct submission){.request = {.command = command, .client = batch->job->session->client},
                            .complete = complete};
    return &entry->submission.request;
}

static void on_scanned(struct submission *submission, const struct result *result)
{
    struct control_job *job =
        CONTAINER_OF(submission, struct control_batch_entry, submission)->batch->job;
    buffer_put_u8(&job->reply, result->status);
    buffer_put_u64(&job->reply, result->number);
    if (result->status == STATUS_OK)
        buffer_put(&job->reply, result->value, result->value_size);
    end_job(job);
}

static void start_scan(struct control_job *job, struct node *node)
{
    struct reader in = reader_of(job->request.bytes, job->request.size);
    struct command scan = {.verb = VERB_SCAN};
    scan.flags = reader_u32(&in);
    scan.delta = reader_u64(&in);
    if (in.failed || in.left || scan.flags >= ring_identity(node_ring(node))->partitions ||
        scan.delta >= SCAN_END)
        control_job_refuse(job, CONTROL_MALFORMED);
    else
        node_submit(node, batch_add(batch_new(job, 1), scan, on_scanned));
}

static void on_offered(struct submission *submission, const struct result *result)
{
    struct control_batch_entry *entry =
        CONTAINER_OF(submission, struct control_batch_entry, submission);
    struct control_batch *batch = entry->batch;
    batch->job->reply.bytes[entry - batch->entries] = result->status;
    if (--batch->pending == 0)
        end_job(batch->job);
}

static bool decode_offers(struct control_batch *batch, const struct node *node)
{
    const struct control_job *job = batch->job;
    struct reader in = reader_of(job->offered->bytes, job->offered->size);
    struct command offer = {.verb = VERB_OFFER,
                            .options = *job->request.bytes ? OPTION_COMPARE : 0};
    while (in.left && batch->pending < CONTROL_OFFER_MAX_ROWS) {
        struct row row;
        offer.value = in.next;
        if (!row_decode(&in, &row))
            return false;
        offer.value_size = (uint32_t)(in.next - offer.value);
        offer.key = row.key;
        offer.key_size = row.key_size;
        batch_add(batch, offer, on_offered)->hash = node_hash(node, row.key, row.key_size);
    }
    return batch->pending && !in.left;
}

static void start_offer(struct control_job *job, struct node *node)
{
    struct control_batch *batch = batch_new(job, CONTROL_OFFER_MAX_ROWS);
    if (!job->session->holds_tombstones || !job->offered || !decode_offers(batch, node)) {
        control_job_refuse(job, CONTROL_MALFORMED);
        return;
    }
    size_t count = batch->pending;
    /* A row that comes alone need not be copied on its way to the primary. */
    if (count == 1 && job->offered->size >= BLOB_MIN_BYTES)
        batch->entries->submission.request.command.blob = job->offered;
    buffer_reserve(&job->reply, count);
    job->reply.size = count;
    for (size_t i = 0; i < count; i++)
        node_prefetch(node, batch->entries[i].submission.request.hash);
    for (size_t i = 0; i < count; i++)
        node_submit(node, &batch->entries[i].submission.request);
}

static void on_flushed(struct submission *submission, const struct result *result)
{
    struct control_job *job =
        CONTAINER_OF(submission, struct control_batch_entry, submission)->batch->job;
    if (result->status == STATUS_OK)
        end_job(job);
    else if (result->status == STATUS_TOO_MANY_FLUSHES)
        control_job_refuse(job, "too many prefixes are still being freed; try again later");
    else if (result->status == STATUS_MIGRATING)
        control_job_refuse(job, "no prefix can be flushed while a member has --migrate-from");
    else
        control_job_refuse(job, "some partitions did not answer, and may keep their items; see "
                                "ringctl status, and run this again");
}

static void start_flush(struct control_job *job, struct node *node)
{
    struct command flush = {
        .verb = VERB_FLUSH, .key = job->request.bytes, .key_size = (uint8_t)job->request.size};
    if (job->session->daemon->options->flush_disabled)
        control_job_refuse(job, "this node has -F (--disable-flush-all)");
    else if (job->request.size == 0 || job->request.size > KEY_MAX_BYTES)
        control_job_refuse(job, "a prefix has 1 to 250 bytes");
    else
        node_submit(node, batch_add(batch_new(job, 1), flush, on_flushed));
}

void control_job_start(struct control_job *job)
{
    struct turns *turns = job->session->daemon->turns;
    if (job->type == CONTROL_RESTART) {
        job->session->daemon->restart(job->session->daemon, job);
        return;
    }
    struct node *node = turns_begin(turns);
    if (job->type == CONTROL_CALL)
        control_call(job, node);
    else if (!node_joined(node))
        control_job_refuse(job, REPORT_NOT_JOINED);
    else if (job->type == CONTROL_LOCATE)
        start_locate(job, node);
    else if (job->type == CONTROL_SCAN)
        start_scan(job, node);
    else if (job->type == CONTROL_VALUE)
        control_value_start(job);
    else if (job->type == CONTROL_OFFER)
        start_offer(job, node);
    else if (job->type == CONTROL_FLUSH)
        start_flush(job, node);
    else
        control_job_refuse(job, CONTROL_MALFORMED);
    turns_end(turns);
}

void control_session_end(struct control_session *session)
{
    if (!session->holds_tombstones)
        return;
    node_release_tombstones(turns_begin(session->daemon->turns));
    turns_end(session->daemon->turns);
}

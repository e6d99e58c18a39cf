#include "store/staging.h"

#include "store/records.h"

struct stage_request {
    struct disk_job job;
    struct stage_job arguments;
};

void store_stage(struct store *store, struct blob *value)
{
    struct store_staging *staging = &store->staging;
    if (store->config.memory_only || value == staging->value)
        return;
    blob_release(staging->value);
    staging->value = value ? blob_retain(value) : NULL;
    staging->done = false;
}

bool store_staged(const struct store *store)
{
    return !store->staging.value || store->staging.done;
}

void staging_run(struct store *store)
{
    struct store_staging *staging = &store->staging;
    struct blob *value = staging->value;
    bool due = value ? !staging->done : staging->on_disk;
    if (!due || staging->busy || store->progress.written < staging->batch_end)
        return;
    struct stage_request *request = must_calloc(1, sizeof *request);
    request->job = (struct disk_job){.kind = JOB_STAGE, .stage = &request->arguments};
    if (value) {
        record_staged_head(request->arguments.head, value->size);
        struct row row = {.value = value->bytes, .value_size = value->size, .blob = value};
        row_list_add(&request->job.rows, 0, &row, true);
    }
    staging->busy = true;
    STAILQ_INSERT_TAIL(&store->outbox, &request->job, link);
}

void staging_finish(struct store *store, struct disk_job *job)
{
    struct store_staging *staging = &store->staging;
    staging->busy = false;
    staging->on_disk = job->rows.count && !job->stage->failed;
    staging->done = job->rows.count && job->rows.rows->row.blob == staging->value;
}

uint64_t staging_record_put(struct store *store, uint32_t partition, const struct row *row)
{
    struct store_staging *staging = &store->staging;
    if (!row->blob || row->blob != staging->value)
        return record_put(store, partition, row);
    bool staged = staging->done && staging->on_disk;
    store_stage(store, NULL);
    if (!staged)
        return record_put(store, partition, row);
    uint64_t copy = record_staged_put(store, partition, row);
    staging->on_disk = false;
    staging->batch_end = store->progress.appended;
    return copy;
}

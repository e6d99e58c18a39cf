#include "store/disk.h"

#include <stdlib.h>

void batch_each_part(const struct journal_batch *batch,
                     void (*part)(void *context, const uint8_t *bytes, size_t size), void *context)
{
    size_t done = 0;
    for (size_t i = 0; i < batch->blob_count; i++) {
        const struct journal_blob *next = &batch->blobs[i];
        part(context, batch->bytes.bytes + done, next->offset - done);
        part(context, next->blob->bytes, next->blob->size);
        done = next->offset;
    }
    if (done < batch->bytes.size)
        part(context, batch->bytes.bytes + done, batch->bytes.size - done);
}

void batch_free(struct journal_batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < batch->blob_count; i++)
        blob_release(batch->blobs[i].blob);
    free(batch->blobs);
    buffer_free(&batch->bytes);
    free(batch);
}

void batch_free_all(struct journal_batch_queue *queue)
{
    for (struct journal_batch *batch = STAILQ_FIRST(queue), *next; batch; batch = next) {
        next = STAILQ_NEXT(batch, link);
        batch_free(batch);
    }
    STAILQ_INIT(queue);
}

void job_empty(struct disk_job *job)
{
    row_list_free(&job->rows);
    buffer_free(&job->logged);
    buffer_free(&job->hashes);
}

void job_free(struct disk_job *job)
{
    job_empty(job);
    free(job);
}

void job_free_all(struct disk_job_queue *queue)
{
    for (struct disk_job *job = STAILQ_FIRST(queue), *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        job_free(job);
    }
    STAILQ_INIT(queue);
}

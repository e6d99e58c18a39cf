#include "table/data_log.h"

#include <sys/param.h>

#include "base/checksum.h"

/* Appends are gathered up to this, and long moves are cut to it. */
#define WRITE_BYTES (128u << 10)
#define UNBUFFERED_MIN_BYTES (32u << 10)

void data_log_free(struct data_log *log)
{
    for (int stream = 0; stream < LOG_STREAMS; stream++)
        buffer_free(&log->heads[stream].pending);
}

void data_log_release(struct data_log *log, const struct log_pointer *pointer)
{
    log->files->lock(log->files, true);
    bool known = ledger_release(log->ledger, pointer);
    log->files->lock(log->files, false);
    if (!known)
        log->files->damaged(log->files, pointer->segment);
}

static void write_at_head(struct data_log *log, struct log_head *head, const void *bytes,
                          size_t size)
{
    if (size)
        log->files->write(log->files, head->segment, head->written, bytes, size);
    head->written += size;
}

static void flush_head(struct data_log *log, struct log_head *head)
{
    write_at_head(log, head, head->pending.bytes, head->pending.size);
    head->pending.size = 0;
}

void data_log_flush(struct data_log *log)
{
    for (int stream = 0; stream < LOG_STREAMS; stream++)
        flush_head(log, &log->heads[stream]);
}

static bool read_part(struct data_log *log, uint64_t segment, uint64_t offset, void *bytes,
                      size_t size)
{
    struct log_head *head = &log->heads[segment_stream(segment)];
    if (head->segment == segment && offset + size > head->written)
        flush_head(log, head);
    return log->files->read(log->files, segment, offset, bytes, size);
}

bool data_log_read(struct data_log *log, const struct log_pointer *pointer, void *bytes)
{
    return read_part(log, pointer->segment, pointer->offset, bytes, pointer->size) &&
           checksum_of(bytes, pointer->size) == pointer->checksum;
}

/* Sets where the pointer's bytes go; the caller must add them to the head. */
static struct log_head *allocate(struct data_log *log, enum log_stream stream,
                                 struct log_pointer *pointer)
{
    struct log_head *head = &log->heads[stream];
    log->files->lock(log->files, true);
    ledger_allocate(log->ledger, stream, head->segment, pointer);
    log->files->lock(log->files, false);
    if (pointer->segment != head->segment) {
        flush_head(log, head);
        head->segment = pointer->segment;
        head->written = 0;
    }
    return head;
}

struct log_pointer data_log_append(struct data_log *log, enum log_stream stream, const void *bytes,
                                   size_t size)
{
    struct log_pointer pointer = {.checksum = checksum_of(bytes, size), .size = (uint32_t)size};
    struct log_head *head = allocate(log, stream, &pointer);
    if (size >= UNBUFFERED_MIN_BYTES || head->pending.size + size > WRITE_BYTES)
        flush_head(log, head);
    if (size >= UNBUFFERED_MIN_BYTES)
        write_at_head(log, head, bytes, size);
    else
        buffer_put(&head->pending, bytes, size);
    return pointer;
}

bool data_log_point_to_journal(struct data_log *log, uint64_t position, const void *bytes,
                               size_t size, struct log_pointer *pointer)
{
    uint64_t file = log->files->journal_file(log->files, position);
    if (position - file > UINT32_MAX)
        return false;
    *pointer = (struct log_pointer){file, checksum_of(bytes, size), (uint32_t)(position - file),
                                    (uint32_t)size};
    log->files->lock(log->files, true);
    ledger_retain(log->ledger, pointer);
    log->files->lock(log->files, false);
    return true;
}

/* The checksum moves with the bytes, so damage to them is still found when they are used. */
void data_log_move(struct data_log *log, struct log_pointer *pointer)
{
    struct log_pointer old = *pointer;
    struct log_head *head = allocate(log, segment_stream(old.segment), pointer);
    for (uint64_t done = 0; done < old.size; done += WRITE_BYTES) {
        size_t size = MIN(old.size - done, WRITE_BYTES);
        if (head->pending.size + size > WRITE_BYTES)
            flush_head(log, head);
        if (!read_part(log, old.segment, old.offset + done, buffer_reserve(&head->pending, size),
                       size))
            log->files->damaged(log->files, old.segment);
        head->pending.size += size;
    }
    data_log_release(log, &old);
}

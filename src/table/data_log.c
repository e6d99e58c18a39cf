#include "table/data_log.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

/* Appends are gathered up to this, and long moves are cut to it. */
#define WRITE_BYTES (128u << 10)
#define UNBUFFERED_MIN_BYTES (32u << 10)
/* A new segment takes one part in so many of the log, within the bounds. */
#define SEGMENT_SHARE 64

void data_log_free(struct data_log *log)
{
    for (int stream = 0; stream < LOG_STREAMS; stream++)
        buffer_free(&log->heads[stream].pending);
    free(log->segments);
}

void log_pointer_encode(struct buffer *out, const struct log_pointer *pointer)
{
    buffer_put_u64(out, pointer->segment);
    buffer_put_u32(out, pointer->offset);
    buffer_put_u32(out, pointer->size);
    buffer_put_u64(out, pointer->checksum);
}

struct log_pointer log_pointer_decode(struct reader *in)
{
    struct log_pointer pointer;
    pointer.segment = reader_u64(in);
    pointer.offset = reader_u32(in);
    pointer.size = reader_u32(in);
    pointer.checksum = reader_u64(in);
    in->failed |= !pointer.size || pointer.size > VALUE_MAX_BYTES;
    return pointer;
}

/* ---- The ledger ---- */

static enum log_stream stream_of(uint64_t segment)
{
    return segment < LOG_OWN_SEGMENTS ? STREAM_VALUES : (enum log_stream)(segment % LOG_STREAMS);
}

static size_t lower_bound(const struct data_log *log, uint64_t number)
{
    size_t low = 0, high = log->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (log->segments[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct log_segment *find(const struct data_log *log, uint64_t number)
{
    size_t at = lower_bound(log, number);
    return at < log->count && log->segments[at].number == number ? &log->segments[at] : NULL;
}

static struct log_segment *find_or_add(struct data_log *log, uint64_t number)
{
    size_t at = lower_bound(log, number);
    if (at < log->count && log->segments[at].number == number)
        return &log->segments[at];
    log->segments = must_realloc(log->segments, (log->count + 1) * sizeof *log->segments);
    struct log_segment *segment = &log->segments[at];
    memmove(segment + 1, segment, (log->count++ - at) * sizeof *segment);
    *segment = (struct log_segment){.number = number};
    return segment;
}

static struct log_segment *retain(struct data_log *log, const struct log_pointer *pointer)
{
    struct log_segment *segment = find_or_add(log, pointer->segment);
    segment->live_bytes += pointer->size;
    segment->unsaved = true;
    return segment;
}

void data_log_release(struct data_log *log, const struct log_pointer *pointer)
{
    struct log_segment *segment = find(log, pointer->segment);
    if (!segment || segment->live_bytes < pointer->size) {
        log->files->damaged(log->files, pointer->segment);
        return;
    }
    segment->live_bytes -= pointer->size;
    segment->unsaved = true;
}

/* ---- Reading and writing ---- */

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

/* Nothing more is appended to it. */
static void seal(struct data_log *log, uint64_t segment)
{
    struct log_head *head = &log->heads[stream_of(segment)];
    if (head->segment != segment)
        return;
    flush_head(log, head);
    head->segment = head->written = 0;
}

static bool read_part(struct data_log *log, uint64_t segment, uint64_t offset, void *bytes,
                      size_t size)
{
    struct log_head *head = &log->heads[stream_of(segment)];
    if (head->segment == segment && offset + size > head->written)
        flush_head(log, head);
    return log->files->read(log->files, segment, offset, bytes, size);
}

bool data_log_read(struct data_log *log, const struct log_pointer *pointer, void *bytes)
{
    return read_part(log, pointer->segment, pointer->offset, bytes, pointer->size) &&
           XXH3_64bits(bytes, pointer->size) == pointer->checksum;
}

/* Sets where the pointer's bytes go; the caller must add them to the head. */
static struct log_head *allocate(struct data_log *log, enum log_stream stream,
                                 struct log_pointer *pointer)
{
    struct log_head *head = &log->heads[stream];
    uint64_t wanted = MAX(log->bytes / SEGMENT_SHARE, log->segment_min_bytes);
    if (head->written + head->pending.size >= MIN(wanted, log->segment_max_bytes))
        seal(log, head->segment);
    if (!head->segment)
        head->segment = LOG_OWN_SEGMENTS + log->next_serial++ * LOG_STREAMS + stream;
    pointer->segment = head->segment;
    pointer->offset = (uint32_t)(head->written + head->pending.size);
    retain(log, pointer)->bytes += pointer->size;
    log->bytes += pointer->size;
    log->appended_bytes += pointer->size;
    return head;
}

struct log_pointer data_log_append(struct data_log *log, enum log_stream stream, const void *bytes,
                                   size_t size)
{
    struct log_pointer pointer = {.checksum = XXH3_64bits(bytes, size), .size = (uint32_t)size};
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
    *pointer = (struct log_pointer){file, XXH3_64bits(bytes, size), (uint32_t)(position - file),
                                    (uint32_t)size};
    retain(log, pointer);
    return true;
}

/* The checksum moves with the bytes, so damage to them is still found when they are used. */
void data_log_move(struct data_log *log, struct log_pointer *pointer)
{
    struct log_pointer old = *pointer;
    struct log_head *head = allocate(log, stream_of(old.segment), pointer);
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

/* ---- Segments ---- */

void data_log_restore(struct data_log *log, uint64_t segment, uint64_t live_bytes)
{
    find_or_add(log, segment)->live_bytes = live_bytes;
}

bool data_log_points_to(const struct data_log *log, uint64_t segment)
{
    const struct log_segment *found = find(log, segment);
    CHECK(!found || !found->unsaved);
    return found && found->live_bytes;
}

void data_log_adopt(struct data_log *log, uint64_t number, uint64_t bytes)
{
    if (number >= LOG_OWN_SEGMENTS)
        log->next_serial = MAX(log->next_serial, (number - LOG_OWN_SEGMENTS) / LOG_STREAMS + 1);
    struct log_segment *segment = find(log, number);
    if (!segment)
        return;
    bytes = MAX(bytes, segment->live_bytes);
    log->bytes += bytes - segment->bytes;
    segment->bytes = bytes;
}

const struct log_segment *data_log_missing(const struct data_log *log, uint64_t journal_start)
{
    for (size_t i = 0; i < log->count; i++) {
        const struct log_segment *segment = &log->segments[i];
        if (!segment->bytes &&
            (segment->number < journal_start || segment->number >= LOG_OWN_SEGMENTS))
            return segment;
    }
    return NULL;
}

void data_log_checkpointed(struct data_log *log, void (*remove)(void *context, uint64_t segment),
                           void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < log->count; i++) {
        const struct log_segment *segment = &log->segments[i];
        CHECK(!segment->unsaved);
        if (segment->live_bytes) {
            log->segments[kept++] = *segment;
        } else if (segment->bytes) {
            seal(log, segment->number);
            log->bytes -= segment->bytes;
            remove(context, segment->number);
        }
    }
    log->count = kept;
    log->written_bytes += log->appended_bytes;
    log->appended_bytes = 0;
}

static uint64_t dead_bytes(const struct log_segment *segment)
{
    return segment->bytes ? segment->bytes - segment->live_bytes : 0;
}

struct log_space data_log_measure(const struct data_log *log)
{
    struct log_space space = {.bytes = log->bytes, .written_bytes = log->written_bytes};
    for (size_t i = 0; i < log->count; i++) {
        space.live_bytes += log->segments[i].live_bytes;
        if (stream_of(log->segments[i].number) != STREAM_VALUES)
            space.block_bytes += log->segments[i].live_bytes;
        space.dead_bytes += dead_bytes(&log->segments[i]);
    }
    return space;
}

/* ---- Victims ---- */

static double dead_share(const struct log_segment *segment)
{
    return (double)dead_bytes(segment) / (double)(segment->bytes + 1);
}

static int emptiest_first(const void *left, const void *right)
{
    const struct log_segment *a = *(struct log_segment *const *)left;
    const struct log_segment *b = *(struct log_segment *const *)right;
    if (dead_share(a) != dead_share(b))
        return dead_share(a) > dead_share(b) ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

bool data_log_choose_victims(struct data_log *log, const struct clean_job *job)
{
    struct log_segment **ranked = must_calloc(log->count + 1, sizeof(struct log_segment *));
    for (size_t i = 0; i < log->count; i++)
        ranked[i] = &log->segments[i];
    qsort(ranked, log->count, sizeof(struct log_segment *), emptiest_first);
    uint64_t moved = 0, freed = 0;
    for (size_t i = 0; i < log->count && freed < job->wanted_bytes; i++) {
        struct log_segment *segment = ranked[i];
        if (dead_share(segment) < job->dead_share_min)
            break;
        if (moved + segment->live_bytes > (moved ? job->move_bytes : job->free_bytes))
            continue;
        seal(log, segment->number);
        segment->victim = true;
        moved += segment->live_bytes;
        freed += dead_bytes(segment);
    }
    free(ranked);
    return freed;
}

bool data_log_is_victim(const struct data_log *log, uint64_t segment)
{
    const struct log_segment *found = find(log, segment);
    return found && found->victim;
}

bool data_log_has_victims(const struct data_log *log, bool values)
{
    for (size_t i = 0; i < log->count; i++) {
        const struct log_segment *segment = &log->segments[i];
        if (segment->victim && segment->live_bytes &&
            (!values || stream_of(segment->number) == STREAM_VALUES))
            return true;
    }
    return false;
}

void data_log_forget_victims(struct data_log *log)
{
    for (size_t i = 0; i < log->count; i++)
        log->segments[i].victim = false;
}

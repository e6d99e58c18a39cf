#include "disk/journal.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/check.h"
#include "base/clock.h"
#include "disk/staged_file.h"

#define THREADS 2
/* While syncs follow each other, the sync record is written this often; the last one always writes
 * it. */
#define SYNC_RECORD_INTERVAL_US 10000
#define ZEROES_MIN_BYTES (64u << 10)
#define ZEROES_MAX_BYTES (512u << 10)
/* Up to this, waiting for a sync costs a writer less than waking a second thread would. */
#define QUICK_SYNC_US 1000
/* A sync gives way to other threads for no longer than this after the start of the one before. */
#define GATHER_MAX_US 1000
/* Nor for so long after one of them has kept the processor and brought no write. */
#define GATHER_REST_US 250000
#define STAGED_PARTS 2 /* of a batch: the head and the value */

struct journal_open_file {
    int descriptor;
    uint64_t start;
};

struct journal {
    struct volume *volume;
    uint64_t file_bytes;
    struct journal_heir heir;
    pthread_t threads[THREADS];
    int sync_record, directory;
    struct staged_file staged;
    _Atomic uint64_t written, synced;
    atomic_bool has_syncs;
    atomic_bool deferred; /* batches wait for a sync that was expected to be quick */

    pthread_mutex_t lock; /* over all below, and never held during I/O */
    pthread_cond_t work, progress;
    struct journal_batch_queue queue;
    uint64_t appended, sync_wanted;
    bool gathering, writing, syncing, stopping;
    uint64_t sync_began_us, last_sync_us, recorded_us, gather_from_us;
    struct histogram syncs;
    struct buffer starts; /* a uint64_t for each file, in order */
    uint64_t
        offered; /* a file's start: those before lie before the checkpoint, and were not taken */
    struct journal_open_file current;
    struct buffer retired; /* an open_file for each that awaits its last sync */
    uint64_t rolls, rolls_wanted, rolls_synced; /* new files, whose names need a sync too */

    /* These belong to the thread that is `writing`. */
    uint64_t offset, length; /* of the current file */
    struct buffer headers, parts;
    struct checksum *sum;
};

static _Noreturn void fail(struct journal *journal, const char *verb, uint64_t start)
{
    volume_cannot(journal->volume, verb, journal_file_path(journal->volume->data_dir, start).text);
}

static void await_space(struct journal *journal, const char *verb, uint64_t start)
{
    volume_recover(journal->volume, verb, journal_file_path(journal->volume->data_dir, start).text);
}

/* With the lock. */
static uint64_t start_of(const struct journal *journal, size_t index)
{
    return BUFFER_ITEMS(&journal->starts, uint64_t)[index];
}

/* Takes the oldest file off the list if the heir has left it. */
static bool take_needless(struct journal *journal, uint64_t *start)
{
    pthread_mutex_lock(&journal->lock);
    *start = start_of(journal, 0);
    bool needless = *start < journal->offered;
    if (needless)
        buffer_consume(&journal->starts, sizeof *start);
    pthread_mutex_unlock(&journal->lock);
    return needless;
}

static struct journal_open_file open_file(struct journal *journal, uint64_t start, int flags)
{
    struct path path = journal_file_path(journal->volume->data_dir, start);
    int descriptor;
    while ((descriptor =
                open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC | flags, S_IRUSR | S_IWUSR)) < 0)
        await_space(journal, "open", start);
    return (struct journal_open_file){.descriptor = descriptor, .start = start};
}

/* If the file in use is empty, the next has taken its name. */
static void use_file(struct journal *journal, struct journal_open_file next)
{
    pthread_mutex_lock(&journal->lock);
    if (next.start != journal->current.start)
        buffer_put(&journal->starts, &next.start, sizeof next.start);
    buffer_put(&journal->retired, &journal->current, sizeof journal->current);
    journal->current = next;
    journal->rolls++;
    pthread_mutex_unlock(&journal->lock);
    journal->offset = 0;
}

/* Overwriting an old file changes none of its metadata, which halves the cost of a sync. */
static void roll(struct journal *journal, bool reuse)
{
    const char *data_dir = journal->volume->data_dir;
    uint64_t start = journal_written(journal), old = 0;
    if (reuse && take_needless(journal, &old))
        while (rename(journal_file_path(data_dir, old).text,
                      journal_file_path(data_dir, start).text) != 0)
            await_space(journal, "rename", old);
    struct journal_open_file next = open_file(journal, start, 0);
    journal->length = (uint64_t)lseek(next.descriptor, 0, SEEK_END);
    /* Or every file would come to be as large as the largest batch. */
    if (journal->length > 2 * journal->file_bytes) {
        journal->length = journal->file_bytes;
        if (ftruncate(next.descriptor, (off_t)journal->length) != 0)
            fail(journal, "truncate", start);
    }
    use_file(journal, next);
}

static void add_part(void *parts, const uint8_t *bytes, size_t size)
{
    struct iovec part = {(void *)bytes, size};
    buffer_put(parts, &part, sizeof part);
}

static void write_parts(struct journal *journal)
{
    struct iovec *part = BUFFER_ITEMS(&journal->parts, struct iovec);
    const struct iovec *end = part + journal->parts.size / sizeof *part;
    while (part < end) {
        ssize_t done = pwritev(journal->current.descriptor, part, (int)MIN(end - part, IOV_MAX),
                               (off_t)journal->offset);
        if (done < 0) {
            await_space(journal, "write", journal->current.start);
            continue;
        }
        journal->offset += (uint64_t)done;
        for (; part < end && (size_t)done >= part->iov_len; part++)
            done -= (ssize_t)part->iov_len;
        if (done)
            *part = (struct iovec){(char *)part->iov_base + done, part->iov_len - (size_t)done};
    }
}

/* So that the next small syncs overwrite, as in a reused file. It does not matter if it fails. */
static void write_zeroes(struct journal *journal, uint64_t bytes)
{
    static uint8_t zeroes[ZEROES_MAX_BYTES];
    if (journal->offset < journal->length || journal->offset >= journal->file_bytes)
        return;
    ssize_t done =
        pwrite(journal->current.descriptor, zeroes,
               MIN(bytes, journal->file_bytes - journal->offset), (off_t)journal->offset);
    journal->length = journal->offset + (uint64_t)MAX(done, 0);
}

/* Adds the batch's parts. Returns its XXH3; `sum` has that of the `skipped` ones, which are left
 * out. */
static uint64_t add_batch(struct journal *journal, const struct journal_batch *batch,
                          struct checksum *sum, size_t skipped)
{
    size_t first = BUFFER_COUNT(&journal->parts, struct iovec);
    batch_each_part(batch, add_part, &journal->parts);
    struct iovec *parts = BUFFER_ITEMS(&journal->parts, struct iovec);
    for (size_t i = first; i < BUFFER_COUNT(&journal->parts, struct iovec); i++)
        if (i < first + skipped)
            parts[i].iov_len = 0;
        else
            checksum_add(sum, parts[i].iov_base, parts[i].iov_len);
    return checksum_digest(sum);
}

/* Makes the staged file the one in use, and writes what it lacks of the batch. */
static void write_staged(struct journal *journal, const struct journal_batch *batch)
{
    uint64_t start = journal_written(journal);
    struct path path = journal_file_path(journal->volume->data_dir, start);
    use_file(journal,
             (struct journal_open_file){staged_file_take(&journal->staged, path.text), start});
    journal->offset = journal->length = journal->staged.bytes;
    journal->parts.size = 0;
    uint64_t hash = add_batch(journal, batch, journal->staged.sum, STAGED_PARTS);
    write_parts(journal);
    CHECK(journal->offset == batch->size);

    uint8_t header[FRAME_HEADER_BYTES];
    frame_header(header, hash, batch->size, start);
    journal->offset = journal->parts.size = 0;
    add_part(&journal->parts, header, sizeof header);
    write_parts(journal);
    journal->offset = batch->size;
    atomic_store(&journal->written, start + batch->size);
}

/* Writes those up to the next that is staged, and returns that one. */
static const struct journal_batch *write_run(struct journal *journal,
                                             const struct journal_batch *first, bool sync)
{
    if (journal->offset >= journal->file_bytes)
        roll(journal, true);
    size_t count = 0;
    const struct journal_batch *batch;
    for (batch = first; batch && !batch->staged; batch = STAILQ_NEXT(batch, link))
        count++;
    uint8_t *header = buffer_reserve(&journal->headers, count * FRAME_HEADER_BYTES);
    uint64_t position = journal_written(journal);
    journal->parts.size = 0;
    for (batch = first; count--; batch = STAILQ_NEXT(batch, link)) {
        checksum_reset(journal->sum);
        add_part(&journal->parts, header, FRAME_HEADER_BYTES);
        frame_header(header, add_batch(journal, batch, journal->sum, 0), batch->size, position);
        header += FRAME_HEADER_BYTES;
        position += batch->size;
    }
    write_parts(journal);
    /* Enough for 16 writes like this one, and only if several syncs would gain. */
    uint64_t ahead_bytes =
        MIN(MAX(16 * (position - journal_written(journal)), ZEROES_MIN_BYTES), ZEROES_MAX_BYTES);
    if (sync && position - atomic_load(&journal->synced) < ahead_bytes / 4)
        write_zeroes(journal, ahead_bytes);
    atomic_store(&journal->written, position);
    return batch;
}

static void write_batches(struct journal *journal, const struct journal_batch_queue *batches,
                          bool sync)
{
    for (const struct journal_batch *batch = STAILQ_FIRST(batches); batch;) {
        if (batch->staged) {
            write_staged(journal, batch);
            batch = STAILQ_NEXT(batch, link);
        } else {
            batch = write_run(journal, batch, sync);
        }
    }
}

static bool sync_is_due(const struct journal *journal)
{
    return !journal->syncing &&
           (atomic_load(&journal->synced) < MIN(journal->sync_wanted, journal_written(journal)) ||
            journal->rolls_synced < journal->rolls_wanted);
}

/* Whether to wake one. Batches that want a sync anyway can wait for a quick one to end. */
static bool needs_thread(struct journal *journal)
{
    if (journal->writing || (journal->gathering && journal->sync_wanted == journal->appended))
        return false;
    if (STAILQ_EMPTY(&journal->queue))
        return sync_is_due(journal);
    bool defer =
        journal->syncing && journal->sync_wanted == journal->appended &&
        MAX(journal->last_sync_us, instant_steady_us() - journal->sync_began_us) < QUICK_SYNC_US;
    atomic_store(&journal->deferred, defer);
    return !defer;
}

/* This and sync_written are entered and left with the lock. */
static void write_queued(struct journal *journal)
{
    struct journal_batch_queue batches = STAILQ_HEAD_INITIALIZER(batches);
    STAILQ_CONCAT(&batches, &journal->queue);
    journal->writing = true;
    atomic_store(&journal->deferred, false);
    bool sync = journal->sync_wanted == journal->appended;
    /* Then one turn sees both the write and the sync; a sync that drags is noticed at a tick. */
    bool quiet = sync && !journal->syncing && journal->last_sync_us < QUICK_SYNC_US;
    pthread_mutex_unlock(&journal->lock);
    write_batches(journal, &batches, sync);
    if (!quiet)
        volume_wake(journal->volume);
    batch_free_all(&batches);
    pthread_mutex_lock(&journal->lock);
    journal->writing = false;
    pthread_cond_broadcast(&journal->progress);
}

/* A sync that failed may have dropped its pages, so it is never tried again. */
static void sync_file(struct journal *journal, struct journal_open_file file)
{
    if (fdatasync(file.descriptor) != 0)
        fail(journal, "sync", file.start);
}

static void sync_directory(struct journal *journal)
{
    struct path path = path_join(journal->volume->data_dir, JOURNAL_DIRECTORY);
    if (fsync(journal->directory) != 0)
        volume_cannot(journal->volume, "sync", path.text);
}

static void close_retired(struct journal *journal, struct buffer *retired)
{
    for (size_t at = 0; at < retired->size; at += sizeof(struct journal_open_file)) {
        struct journal_open_file file;
        memcpy(&file, retired->bytes + at, sizeof file);
        sync_file(journal, file);
        close(file.descriptor);
    }
    buffer_free(retired);
    sync_directory(journal);
}

/* If this fails, damage to the last frames would pass for a torn tail; no worse. */
static void record_sync(struct journal *journal, uint64_t position, uint64_t now_us)
{
    pthread_mutex_lock(&journal->lock);
    bool due =
        journal->sync_wanted <= position || now_us - journal->recorded_us > SYNC_RECORD_INTERVAL_US;
    if (due)
        journal->recorded_us = now_us;
    pthread_mutex_unlock(&journal->lock);
    if (due)
        sync_record_write(journal->sync_record, position);
}

static void sync_written(struct journal *journal)
{
    uint64_t position = journal_written(journal), rolls = journal->rolls;
    uint64_t began_us = journal->sync_began_us = instant_steady_us();
    struct journal_open_file current = journal->current;
    struct buffer retired = journal->retired;
    journal->retired = (struct buffer){0};
    journal->syncing = true;
    if (needs_thread(journal))
        pthread_cond_signal(&journal->work);
    pthread_mutex_unlock(&journal->lock);
    if (retired.size)
        close_retired(journal, &retired);
    sync_file(journal, current);
    uint64_t duration_us = instant_steady_us() - began_us;
    record_sync(journal, position, began_us);
    atomic_store(&journal->synced, position);
    volume_wake(journal->volume);
    pthread_mutex_lock(&journal->lock);
    journal->syncing = false;
    journal->rolls_synced = rolls;
    journal->last_sync_us = duration_us;
    histogram_record(&journal->syncs, duration_us, 1);
    atomic_store(&journal->has_syncs, true);
    pthread_cond_broadcast(&journal->progress);
}

/*
 * A sync takes as much of the processor as ten requests do, however little it covers. So one that
 * closely follows another first yields to the threads that are ready on its core, for as long as
 * that brings more writes. On a core with nothing else to do, it starts at once.
 */
static void gather(struct journal *journal)
{
    uint64_t now_us = instant_steady_us(), until_us = journal->sync_began_us + GATHER_MAX_US;
    journal->gathering = true;
    for (bool brought = now_us >= journal->gather_from_us; brought && now_us < until_us;) {
        uint64_t appended = journal->appended, yielded_us = now_us;
        pthread_mutex_unlock(&journal->lock);
        sched_yield();
        pthread_mutex_lock(&journal->lock);
        now_us = instant_steady_us();
        brought = journal->appended != appended;
        if (!brought && now_us - yielded_us > GATHER_MAX_US)
            journal->gather_from_us = now_us + GATHER_REST_US;
    }
    journal->gathering = false;
}

static bool may_gather(const struct journal *journal)
{
    return !journal->gathering && !journal->writing && !journal->syncing &&
           !STAILQ_EMPTY(&journal->queue) && journal->sync_wanted == journal->appended;
}

static void *work(void *context)
{
    struct journal *journal = context;
    pthread_mutex_lock(&journal->lock);
    /* After a write comes a sync if one is due, or a steady stream of writes would put it off. */
    for (bool wrote = false; !journal->stopping;) {
        if (!wrote && may_gather(journal))
            gather(journal);
        bool can_write = !journal->writing && !STAILQ_EMPTY(&journal->queue);
        bool can_sync = sync_is_due(journal);
        wrote = can_write && !(wrote && can_sync);
        if (wrote)
            write_queued(journal);
        else if (can_sync)
            sync_written(journal);
        else if (!journal->stopping) /* which may have come while it gathered */
            pthread_cond_wait(&journal->work, &journal->lock);
    }
    pthread_mutex_unlock(&journal->lock);
    return NULL;
}

/* The last file is used again only if it has no frames; whatever it has instead must go. */
static void open_files(struct journal *journal, uint64_t end)
{
    struct buffer *starts = &journal->starts;
    if (!starts->size || memcmp(starts->bytes + starts->size - sizeof end, &end, sizeof end) != 0)
        buffer_put(starts, &end, sizeof end);
    journal->current = open_file(journal, end, O_TRUNC);
    struct path directory = path_join(journal->volume->data_dir, JOURNAL_DIRECTORY);
    journal->directory = open(directory.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    journal->sync_record =
        open(path_join(directory.text, SYNC_RECORD_FILE).text, O_WRONLY | O_CLOEXEC);
    if (journal->directory < 0 || journal->sync_record < 0)
        volume_cannot(journal->volume, "open", directory.text);
    sync_file(journal, journal->current);
    sync_directory(journal);
    sync_record_write(journal->sync_record, end);
}

struct journal *journal_open(struct volume *volume, uint64_t file_bytes, uint64_t checkpoint,
                             const struct disk_recovery *recovery, struct journal_heir heir)
{
    struct journal_extent extent = {.heir = heir};
    struct storage_error error;
    if (!journal_replay(volume->data_dir, checkpoint, recovery, &extent, &error))
        volume_fail(volume, &error);
    struct journal *journal = must_malloc(sizeof *journal);
    *journal = (struct journal){
        .volume = volume,
        .file_bytes = file_bytes,
        .heir = heir,
        .written = extent.end,
        .synced = extent.end,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .work = PTHREAD_COND_INITIALIZER,
        .progress = PTHREAD_COND_INITIALIZER,
        .queue = STAILQ_HEAD_INITIALIZER(journal->queue),
        .appended = extent.end,
        .starts = extent.starts,
        .sum = checksum_new(),
    };
    staged_file_open(&journal->staged, volume);
    open_files(journal, extent.end);
    journal->offered = start_of(journal, 0);
    for (int i = 0; i < THREADS; i++)
        journal->threads[i] = volume_start_thread(volume, "journal", work, journal);
    return journal;
}

void journal_close(struct journal *journal)
{
    if (!journal)
        return;
    journal_sync(journal);
    pthread_mutex_lock(&journal->lock);
    journal->stopping = true;
    pthread_cond_broadcast(&journal->work);
    pthread_mutex_unlock(&journal->lock);
    for (int i = 0; i < THREADS; i++)
        pthread_join(journal->threads[i], NULL);
    staged_file_close(&journal->staged);
    close(journal->current.descriptor);
    close(journal->sync_record);
    close(journal->directory);
    buffer_free(&journal->starts);
    buffer_free(&journal->headers);
    buffer_free(&journal->parts);
    checksum_free(journal->sum);
    free(journal);
}

void journal_append(struct journal *journal, struct journal_batch *batch, bool sync)
{
    pthread_mutex_lock(&journal->lock);
    if (batch) {
        STAILQ_INSERT_TAIL(&journal->queue, batch, link);
        journal->appended += batch->size;
    }
    if (sync)
        journal->sync_wanted = journal->appended;
    bool call = needs_thread(journal);
    pthread_mutex_unlock(&journal->lock);
    if (call)
        pthread_cond_signal(&journal->work);
}

void journal_stage(struct journal *journal, struct disk_job *job)
{
    staged_file_write(&journal->staged, job);
}

uint64_t journal_written(const struct journal *journal)
{
    return atomic_load(&journal->written);
}

void journal_poll(struct journal *journal, struct disk_status *status, struct histogram *syncs)
{
    status->synced = atomic_load(&journal->synced);
    status->written = journal_written(journal);
    if (atomic_load(&journal->deferred))
        journal_append(journal, NULL, false);
    if (!atomic_load(&journal->has_syncs))
        return;
    pthread_mutex_lock(&journal->lock);
    histogram_add(syncs, &journal->syncs);
    journal->syncs = (struct histogram){0};
    atomic_store(&journal->has_syncs, false);
    pthread_mutex_unlock(&journal->lock);
}

void journal_sync(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    uint64_t position = journal->sync_wanted = journal->appended;
    uint64_t rolls = journal->rolls_wanted = journal->rolls;
    pthread_cond_signal(&journal->work);
    while (atomic_load(&journal->synced) < position || journal->rolls_synced < rolls)
        pthread_cond_wait(&journal->progress, &journal->lock);
    pthread_mutex_unlock(&journal->lock);
}

/* So that the file in use can go too. */
static void roll_between_writes(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    while (journal->writing)
        pthread_cond_wait(&journal->progress, &journal->lock);
    journal->writing = true;
    pthread_mutex_unlock(&journal->lock);
    if (journal->offset)
        roll(journal, false);
    pthread_mutex_lock(&journal->lock);
    journal->writing = false;
    pthread_cond_signal(&journal->work);
    pthread_mutex_unlock(&journal->lock);
}

/* The number of files that start at or before a position. With the lock. */
static size_t files_up_to(const struct journal *journal, uint64_t position)
{
    size_t count = journal->starts.size / sizeof position;
    while (count && start_of(journal, count - 1) > position)
        count--;
    return count;
}

uint64_t journal_first_file(struct journal *journal)
{
    pthread_mutex_lock(&journal->lock);
    uint64_t start = start_of(journal, 0);
    pthread_mutex_unlock(&journal->lock);
    return start;
}

uint64_t journal_file_at(struct journal *journal, uint64_t position)
{
    pthread_mutex_lock(&journal->lock);
    CHECK(position < journal->appended && position >= journal->offered);
    while (journal_written(journal) <= position)
        pthread_cond_wait(&journal->progress, &journal->lock);
    size_t count = files_up_to(journal, position);
    CHECK(count);
    uint64_t start = start_of(journal, count - 1);
    pthread_mutex_unlock(&journal->lock);
    return start;
}

/* With the lock. */
static void forget_file(struct journal *journal, uint64_t start)
{
    uint8_t *after = journal->starts.bytes + files_up_to(journal, start) * sizeof start;
    memmove(after - sizeof start, after,
            (size_t)(journal->starts.bytes + journal->starts.size - after));
    journal->starts.size -= sizeof start;
}

/*
 * Offers the heir each file that ends at or before the checkpoint. The file in use may end there
 * too, but that is known only after a roll, so it waits for the next checkpoint.
 */
static void offer_files(struct journal *journal, uint64_t checkpoint)
{
    pthread_mutex_lock(&journal->lock);
    while (files_up_to(journal, journal->offered) < files_up_to(journal, checkpoint)) {
        uint64_t start = journal->offered, end = start_of(journal, files_up_to(journal, start));
        pthread_mutex_unlock(&journal->lock);
        bool taken = journal->heir.take(journal->heir.context, start, end - start);
        pthread_mutex_lock(&journal->lock);
        if (taken)
            forget_file(journal, start);
        journal->offered = end;
    }
    pthread_mutex_unlock(&journal->lock);
}

void journal_trim(struct journal *journal, uint64_t checkpoint, enum journal_trim trim)
{
    if (trim == TRIM_ALL)
        roll_between_writes(journal);
    /* No file may go before the name of the next is durable, so a later roll does not count. */
    pthread_mutex_lock(&journal->lock);
    uint64_t last_start = journal->current.start;
    pthread_mutex_unlock(&journal->lock);
    journal_sync(journal);
    offer_files(journal, MIN(checkpoint, last_start));
    for (uint64_t start; trim != TRIM_FOR_REUSE && take_needless(journal, &start);)
        if (unlink(journal_file_path(journal->volume->data_dir, start).text) != 0)
            fail(journal, "remove", start);
}

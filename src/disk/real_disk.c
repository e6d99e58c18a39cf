/*
 * Threads: the journal's two; the writers, which do the ordered jobs and so make all changes to the
 * table; the readers, which do loads; one that stages; and one that measures the space.
 *
 * A job's changes must be in a checkpoint whole or not at all, so every checkpoint is part of a job
 * that runs alone.
 */
#include "disk/real_disk.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/thread.h"
#include "disk/job_queues.h"
#include "disk/journal.h"
#include "disk/segments.h"
#include "disk/space_watch.h"
#include "disk/wt.h"
#include "table/table.h"

/* Stands in for the table's own header until the first checkpoint. */
#define FIRST_HEADER_RECORD TABLE_DIRECTORY "/header"
#define READERS 8
/* A writer's buffers are worth it from so much of -m. */
#define WRITER_MEMORY_BYTES (64 * MEGABYTE)
/* Of -m, one part in so many: up to CACHE_SMALL_BYTES the first, and beyond that the second. */
#define CACHE_SHARE 8
#define CACHE_LARGE_SHARE 32
#define CACHE_MIN_BYTES (4 * MEGABYTE)
#define CACHE_SMALL_BYTES (64 * MEGABYTE)
#define LIMIT_MIN_BYTES (16 * MEGABYTE)
#define JOURNAL_FILE_MAX_BYTES (16 * MEGABYTE)
#define SEGMENT_MIN_BYTES MEGABYTE
#define RANGE_MAX_BYTES MEGABYTE
/* A drain waits until its rows and this much more would fit. */
#define DRAIN_MARGIN_BYTES (2 * MEGABYTE)
#define REWRITE_MIN_BYTES (32 * MEGABYTE)

struct disk_worker {
    struct log_files files;
    struct real_disk *disk;
    struct table table;
    struct job_taker taker;
    uint64_t free_bytes; /* when its job began */
    pthread_t thread;
};

struct real_disk {
    struct disk interface;
    struct store_config config;
    const struct data_dir *dir;
    struct volume volume;
    struct segments *segments;
    struct wt_connection *wt;
    struct journal *journal;   /* NULL until recovery, and then the threads run */
    struct space_watch *space; /* likewise */
    struct job_queues *queues;
    struct disk_worker writers[WRITERS_MAX], readers[READERS];
    pthread_t stager;
    struct disk_worker at_once; /* no thread: it reads for the store's */
    unsigned writer_count, reader_count;
    bool is_new; /* the table has no header yet */

    struct table_header header;
    atomic_bool changed;        /* since the checkpoint */
    atomic_bool checkpoint_due; /* an early one is queued */
    pthread_mutex_t ledger_lock;
    struct ledger ledger;
};

static struct real_disk *of(struct disk *interface)
{
    return CONTAINER_OF(interface, struct real_disk, interface);
}

/* Better here than in WiredTiger, where changed pages that cannot be written hold up reads. */
static bool await_space(struct disk_worker *writer, uint64_t bytes)
{
    while ((writer->free_bytes = volume_free_bytes(&writer->disk->volume)) < bytes)
        if (!volume_await_space(&writer->disk->volume))
            return false;
    return true;
}

static void publish_space(struct disk_worker *writer)
{
    struct real_disk *disk = writer->disk;
    space_watch_publish(disk->space, ledger_measure(&disk->ledger),
                        wt_reusable_bytes(writer->table.engine));
}

static void remove_segment(void *segments, uint64_t number)
{
    segments_remove(segments, number);
}

static void checkpoint(struct disk_worker *writer)
{
    struct real_disk *disk = writer->disk;
    if (disk->is_new)
        table_write_header(&writer->table, &disk->header);
    disk->is_new = false;
    table_prepare_checkpoint(&writer->table);
    journal_sync(disk->journal);
    segments_sync(disk->segments);
    wt_checkpoint(writer->table.engine);
    ledger_checkpointed(&disk->ledger, remove_segment, disk->segments);
    disk->changed = disk->checkpoint_due = false;
}

/* What is rewritten takes twice its space until a checkpoint, so a long drain has several. */
static bool rewrote_too_much(struct disk_worker *writer)
{
    struct real_disk *disk = writer->disk;
    pthread_mutex_lock(&disk->ledger_lock);
    uint64_t appended_bytes = disk->ledger.appended_bytes;
    uint64_t share_bytes = space_watch_set_log_bytes(disk->space, disk->ledger.bytes) / 8;
    pthread_mutex_unlock(&disk->ledger_lock);
    uint64_t bytes = MIN(MAX(share_bytes, REWRITE_MIN_BYTES), writer->free_bytes / 4);
    if (disk->config.disk_limit_bytes)
        bytes = MIN(bytes, disk_slack_bytes(disk->config.disk_limit_bytes) / 6);
    return wt_rewritten_bytes(writer->table.engine) + appended_bytes > bytes;
}

/* The disk's own checkpoints leave the journal's position as it is, and nobody is told of them. */
static bool is_early_checkpoint(const struct disk_job *job)
{
    return job->kind == JOB_CHECKPOINT && !job->checkpoint;
}

static void queue_early_checkpoint(struct real_disk *disk)
{
    if (atomic_exchange(&disk->checkpoint_due, true))
        return;
    struct disk_job *job = must_calloc(1, sizeof *job);
    job->kind = JOB_CHECKPOINT;
    job_queues_submit_first(disk->queues, job);
}

static void run_checkpoint(struct disk_worker *writer, const struct checkpoint_job *job)
{
    struct real_disk *disk = writer->disk;
    disk->header.position = job->position;
    table_write_header(&writer->table, &disk->header);
    checkpoint(writer);
    enum journal_trim least = disk->config.disk_limit_bytes ? TRIM_OLD : TRIM_FOR_REUSE;
    journal_trim(disk->journal, job->position, job->release_journal ? TRIM_ALL : least);
}

static void run_alone(struct disk_worker *writer, struct disk_job *job)
{
    if (job->kind == JOB_CLEAN) {
        table_run(&writer->table, job);
        writer->disk->changed = true;
        if (!rewrote_too_much(writer) && (!job->clean->moved || job->clean->unfinished))
            return;
    }
    if (job->kind == JOB_CHECKPOINT && job->checkpoint)
        run_checkpoint(writer, job->checkpoint);
    else
        checkpoint(writer);
    if (job->kind == JOB_COMPACT)
        job->compact->unfinished = !wt_compact(writer->table.engine);
    publish_space(writer);
}

/* False if it could not be done before the disk closed. */
static bool run_ordered(struct disk_worker *writer, struct disk_job *job)
{
    if (!job_only_reads(job) && !await_space(writer, job->rows.bytes + DRAIN_MARGIN_BYTES))
        return false;
    if (job_runs_alone(job))
        run_alone(writer, job);
    else
        table_run(&writer->table, job);
    if (job->kind == JOB_DRAIN) {
        writer->disk->changed = true;
        if (rewrote_too_much(writer))
            queue_early_checkpoint(writer->disk);
    }
    return true;
}

static void *write_table(void *context)
{
    struct disk_worker *writer = context;
    /* Clients wait for the event loops at once, and for the table only when a buffer is full. */
    thread_lower_priority();
    for (struct disk_job *job; (job = job_take(&writer->taker)) && run_ordered(writer, job);)
        job_finish(&writer->taker, job, !is_early_checkpoint(job));
    return NULL;
}

static void before_waiting(void *taker)
{
    job_pause(taker);
}

static void *read_table(void *context)
{
    struct disk_worker *reader = context;
    volume_become_reader(before_waiting, &reader->taker);
    for (struct disk_job *job; (job = job_take(&reader->taker));) {
        wt_snapshot_begin(reader->table.engine);
        table_run(&reader->table, job);
        wt_snapshot_end(reader->table.engine);
        job_finish(&reader->taker, job, true);
    }
    return NULL;
}

static void *stage_values(void *context)
{
    struct real_disk *disk = context;
    struct job_taker taker = {disk->queues, .lane = LANE_STAGINGS};
    for (struct disk_job *job; (job = job_take(&taker));) {
        journal_stage(disk->journal, job);
        job_finish(&taker, job, true);
    }
    return NULL;
}

static struct disk_worker *worker_of(struct log_files *files)
{
    return CONTAINER_OF(files, struct disk_worker, files);
}

static bool read_segment(struct log_files *files, uint64_t segment, uint64_t offset, void *bytes,
                         size_t size)
{
    return segments_read(worker_of(files)->disk->segments, segment, offset, bytes, size);
}

static bool read_cached_segment(struct log_files *files, uint64_t segment, uint64_t offset,
                                void *bytes, size_t size)
{
    return segments_read_cached(worker_of(files)->disk->segments, segment, offset, bytes, size);
}

static void write_segment(struct log_files *files, uint64_t segment, uint64_t offset,
                          const void *bytes, size_t size)
{
    const struct disk_worker *writer = worker_of(files);
    segments_write(writer->disk->segments, (unsigned)(writer - writer->disk->writers), segment,
                   offset, bytes, size);
}

static uint64_t find_journal_file(struct log_files *files, uint64_t position)
{
    return journal_file_at(worker_of(files)->disk->journal, position);
}

static void reserve_for_load(struct log_files *files, size_t bytes)
{
    job_reserve(&worker_of(files)->taker, bytes);
}

static void lock_ledger(struct log_files *files, bool take)
{
    (take ? pthread_mutex_lock : pthread_mutex_unlock)(&worker_of(files)->disk->ledger_lock);
}

static void segment_damaged(struct log_files *files, uint64_t segment)
{
    segments_damaged(worker_of(files)->disk->segments, segment);
}

static uint64_t journal_file_bytes(const struct real_disk *disk)
{
    uint64_t bytes = MIN(disk->volume.capacity_bytes / 128, JOURNAL_FILE_MAX_BYTES);
    uint64_t limit = disk->config.disk_limit_bytes;
    return limit ? MIN(bytes, disk_slack_bytes(limit) / 48) : bytes;
}

static void init_worker(struct real_disk *disk, struct disk_worker *worker, enum job_lane lane)
{
    worker->files = (struct log_files){read_segment,     write_segment, find_journal_file,
                                       reserve_for_load, lock_ledger,   segment_damaged};
    worker->disk = disk;
    worker->taker = (struct job_taker){disk->queues, .lane = lane};
    worker->table = (struct table){
        .engine = wt_engine(disk->wt),
        .partitions = disk->config.partitions,
        .log = {&worker->files, .ledger = &disk->ledger},
        .range_bytes = MIN(journal_file_bytes(disk), RANGE_MAX_BYTES),
    };
}

static bool inherit(void *context, uint64_t start, uint64_t bytes)
{
    struct real_disk *disk = context;
    return segments_inherit(disk->segments, &disk->ledger, start, bytes);
}

static void recover_files(struct real_disk *disk, const struct disk_recovery *recovery)
{
    struct table *table = &disk->writers->table;
    disk->segments = segments_open(&disk->volume);
    /* Files are about to be removed on the strength of names that a killed run did not sync. */
    volume_sync_names(&disk->volume, SEGMENT_DIRECTORY);
    if (file_exists(disk->volume.data_dir, JOURNAL_DIRECTORY))
        volume_sync_names(&disk->volume, JOURNAL_DIRECTORY);
    table_restore(table, recovery);
    disk->journal = journal_open(&disk->volume, journal_file_bytes(disk), disk->header.position,
                                 recovery, (struct journal_heir){disk, inherit});
    segments_recover(disk->segments, &disk->ledger, journal_first_file(disk->journal));
    struct storage_error error;
    if (!data_dir_upgrade(disk->dir, &error))
        volume_fail(&disk->volume, &error);
}

static uint64_t recover(struct disk *interface, const struct store_config *config,
                        const struct disk_recovery *recovery)
{
    struct real_disk *disk = of(interface);
    CHECK(!disk->journal && config->partitions == disk->config.partitions);
    uint64_t position = disk->header.position;
    recover_files(disk, recovery);
    disk->space = space_watch_new(&disk->volume, disk->journal);
    publish_space(disk->writers);
    space_watch_start(disk->space);
    disk->stager = volume_start_thread(&disk->volume, "stager", stage_values, disk);
    for (unsigned i = 1; i < disk->writer_count; i++)
        init_worker(disk, &disk->writers[i], LANE_ORDERED);
    for (unsigned i = 0; i < disk->writer_count; i++)
        disk->writers[i].thread =
            volume_start_thread(&disk->volume, "table", write_table, &disk->writers[i]);
    for (unsigned i = 0; i < disk->reader_count; i++) {
        struct disk_worker *reader = &disk->readers[i];
        init_worker(disk, reader, LANE_LOADS);
        reader->thread = volume_start_thread(&disk->volume, "reader", read_table, reader);
    }
    return position;
}

static void load_now(struct disk *interface, struct disk_job *job)
{
    table_run(&of(interface)->writers->table, job);
}

static bool load_cached(struct disk *interface, struct disk_job *job)
{
    return table_load_known(&of(interface)->at_once.table, job);
}

static void append(struct disk *interface, struct journal_batch *batch, bool sync)
{
    journal_append(of(interface)->journal, batch, sync);
}

static void submit(struct disk *interface, struct disk_job_queue *jobs)
{
    job_queues_submit(of(interface)->queues, jobs);
}

static void poll(struct disk *interface, struct disk_status *status,
                 struct disk_job_queue *finished, struct histogram *syncs)
{
    struct real_disk *disk = of(interface);
    if (atomic_load(&disk->volume.woken))
        atomic_store(&disk->volume.woken, false);
    journal_poll(disk->journal, status, syncs);
    /* However long that takes, the disk does not hang. */
    if (wt_is_calibrating(disk->wt))
        volume_count_call(&disk->volume);
    status->table_calls = atomic_load(&disk->volume.table_calls);
    /* In this order, so that the space is no older than any of the jobs. */
    job_queues_collect(disk->queues, finished);
    space_watch_poll(disk->space, &status->space);
}

static void notice(struct disk *interface, const char *line)
{
    const struct disk_host *host = &of(interface)->volume.host;
    host->notice(host->context, line);
}

static bool save_first_header(struct real_disk *disk, struct buffer *record,
                              struct storage_error *error)
{
    const struct store_config *config = &disk->config;
    table_header_encode(record, &(struct table_header){0, config->hash_seed, config->partitions,
                                                       config->memory_only});
    while (!data_dir_save(disk->dir, FIRST_HEADER_RECORD, record->bytes, record->size, error))
        if (!error->no_space || !volume_await_space(&disk->volume))
            return false;
    volume_sync_names(&disk->volume, TABLE_DIRECTORY);
    return true;
}

static bool read_first_header(struct real_disk *disk, struct storage_error *error)
{
    struct buffer record = {0};
    bool sound = data_dir_read(disk->dir, FIRST_HEADER_RECORD, &record, error) &&
                 (record.size || save_first_header(disk, &record, error));
    struct reader in = reader_of(record.bytes, record.size);
    table_header_decode(&in, &disk->header);
    buffer_free(&record);
    return sound;
}

static bool check_header(struct real_disk *disk, struct storage_error *error)
{
    const struct store_config *config = &disk->config;
    const char *path = disk->volume.data_dir;
    struct table_header *header = &disk->header;
    disk->is_new = !table_read_header(&disk->writers->table, header);
    if (disk->is_new && !read_first_header(disk, error))
        return false;
    if (header->hash_seed != config->hash_seed || header->partitions != config->partitions)
        return storage_damaged(error, path, path_join(path, TABLE_DIRECTORY).text,
                               "it is of another ring than this node's record");
    if (header->memory_only != config->memory_only)
        return storage_failed(
            error, true,
            "the data directory %s was made %s --memory-only; start the node as "
            "before, or, once other nodes or a backup have its data, run `ringctl "
            "--data-dir %s set-aside` to begin empty",
            path, header->memory_only ? "with" : "without", path);
    return true;
}

static bool check_limit(const struct store_config *config, struct storage_error *error)
{
    return !config->disk_limit_bytes || config->disk_limit_bytes >= LIMIT_MIN_BYTES ||
           storage_failed(error, true, "--disk-limit must be at least %d megabytes",
                          (int)(LIMIT_MIN_BYTES / MEGABYTE));
}

bool real_disk_check(const char *path, const struct store_config *config,
                     struct storage_error *error)
{
    return check_limit(config, error) && data_dir_check(path, error) &&
           wt_check_version(path, error);
}

static struct real_disk *new_disk(const struct store_config *config)
{
    struct real_disk *disk = must_malloc(sizeof *disk);
    uint64_t cache_bytes = MIN(MAX(config->memory_bytes / CACHE_SHARE, CACHE_MIN_BYTES),
                               MAX(CACHE_SMALL_BYTES, config->memory_bytes / CACHE_LARGE_SHARE));
    *disk = (struct real_disk){
        .interface = {cache_bytes, 0, recover, load_now, load_cached, append, submit, poll, notice},
        .config = *config,
        .reader_count = config->memory_only ? 0 : READERS,
        .ledger_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return disk;
}

/* Under a limit, the slack has room for what one job rewrites past it, and not for several. */
unsigned real_disk_writers(const struct store_config *config, unsigned threads)
{
    if (config->memory_only || config->disk_limit_bytes)
        return 1;
    return (unsigned)MIN(MIN(threads, WRITERS_MAX), config->memory_bytes / WRITER_MEMORY_BYTES + 1);
}

struct disk *real_disk_open(const struct data_dir *dir, const struct store_config *config,
                            unsigned writers, const struct disk_host *host,
                            struct storage_error *error)
{
    CHECK(writers && writers <= WRITERS_MAX);
    struct real_disk *disk = new_disk(config);
    const char *path = data_dir_path(dir);
    if (!check_limit(config, error) || !wt_check_version(path, error) ||
        !volume_open(&disk->volume, path, config, host, error) || !journal_prepare(path, error)) {
        free(disk);
        return NULL;
    }
    disk->dir = dir;
    disk->queues = job_queues_new(&disk->volume);
    disk->writer_count = writers;
    disk->at_once = (struct disk_worker){
        .files = {.read = read_cached_segment, .damaged = segment_damaged},
        .disk = disk,
        .table.log.files = &disk->at_once.files,
    };
    uint64_t file_bytes = journal_file_bytes(disk);
    disk->ledger.segment_min_bytes = disk->interface.segment_min_bytes =
        MIN(file_bytes, SEGMENT_MIN_BYTES);
    disk->ledger.segment_max_bytes =
        file_bytes < JOURNAL_FILE_MAX_BYTES ? file_bytes : 4 * file_bytes;
    disk->wt = wt_open(&disk->volume, disk->interface.cache_bytes);
    init_worker(disk, disk->writers, LANE_ORDERED);
    if (check_header(disk, error))
        return &disk->interface;
    real_disk_close(&disk->interface);
    return NULL;
}

static void stop_threads(struct real_disk *disk)
{
    atomic_store(&disk->volume.closing, true);
    job_queues_stop(disk->queues);
    pthread_join(disk->stager, NULL);
    for (unsigned i = 0; i < disk->writer_count; i++)
        pthread_join(disk->writers[i].thread, NULL);
    for (unsigned i = 0; i < disk->reader_count; i++) {
        pthread_join(disk->readers[i].thread, NULL);
        table_free(&disk->readers[i].table);
    }
    space_watch_close(disk->space);
}

void real_disk_close(struct disk *interface)
{
    if (!interface)
        return;
    struct real_disk *disk = of(interface);
    if (disk->journal)
        stop_threads(disk);
    /* Closing WiredTiger would checkpoint it anyway, without what must come first. */
    if (disk->changed)
        checkpoint(disk->writers);
    journal_close(disk->journal);
    segments_close(disk->segments);
    wt_close(disk->wt);
    for (unsigned i = 0; i < disk->writer_count; i++)
        table_free(&disk->writers[i].table);
    table_free(&disk->at_once.table);
    ledger_free(&disk->ledger);
    job_queues_free(disk->queues);
    free(disk);
}

/*
 * Threads: the journal's two; the writers, which do the ordered jobs and so make all changes to the
 * table; the readers, which do loads; one that stages; and one that measures the space, however
 * long the others take.
 *
 * A job's changes must be in a checkpoint whole or not at all, so every checkpoint is part of a job
 * that runs alone.
 */
#include "disk/real_disk.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/clock.h"
#include "disk/journal.h"
#include "disk/segments.h"
#include "disk/wt.h"
#include "table/table.h"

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
/* Readers wait while they have read so much of large values that the store has not yet taken. */
#define LOADED_MAX_BYTES (4 * MEGABYTE)
/* A drain waits until its rows and this much more would fit. */
#define DRAIN_MARGIN_BYTES (2 * MEGABYTE)
/* A drain job that has so many more behind it is not worth a turn of its own. */
#define DRAINS_IN_HAND 3
/*
 * Loads from the page cache take less time than waking a thread does. So a reader works through so
 * many before it tells the node, and calls another reader only if more wait, or if it must wait.
 */
#define LOAD_BATCH 16
#define REWRITE_MIN_BYTES (32 * MEGABYTE)
#define MEASURE_BUSY_US (50 * MILLISECOND_US)
#define MEASURE_IDLE_US (250 * MILLISECOND_US)

struct disk_worker {
    struct log_files files;
    struct real_disk *disk;
    struct table table;
    struct disk_job *job;    /* that it is doing; under the disk's lock */
    uint64_t free_bytes;     /* when that began */
    uint64_t reserved_bytes; /* by the load that it is doing */
    unsigned untold;         /* jobs that it has finished without waking the node */
    pthread_t thread;
};

struct real_disk {
    struct disk interface;
    struct store_config config;
    const struct data_dir *dir;
    struct volume volume;
    struct segments *segments;
    struct wt_connection *wt;
    struct journal *journal; /* NULL until recovery, and then the threads run */
    struct disk_worker writers[WRITERS_MAX], stager, readers[READERS];
    struct disk_worker at_once; /* no thread: it reads for the store's */
    unsigned writer_count, reader_count;
    bool is_new; /* the table has no header yet */

    struct table_header header;
    atomic_bool changed;        /* since the checkpoint */
    atomic_bool checkpoint_due; /* an early one is queued */
    pthread_mutex_t ledger_lock;
    struct ledger ledger;
    pthread_t watcher;
    pthread_mutex_t measuring; /* so that measurements are published in order */
    _Atomic uint64_t table_bytes, reusable_bytes, log_bytes;
    struct log_space log_space; /* under `lock` */

    atomic_bool news;     /* in what follows */
    pthread_mutex_t lock; /* over what follows */
    pthread_cond_t ordered_work, load_work, stage_work, loads_taken, closed;
    struct disk_job_queue ordered, loads, stagings, finished;
    _Atomic size_t load_count;             /* in `loads`; it may be read without the lock */
    uint64_t loaded_bytes, finished_bytes; /* reserved by all loads, and by those in `finished` */
    struct disk_space space;
};

static struct real_disk *of(struct disk *interface)
{
    return CONTAINER_OF(interface, struct real_disk, interface);
}

static void measure(struct real_disk *disk)
{
    pthread_mutex_lock(&disk->measuring);
    struct disk_space space = {.position = journal_written(disk->journal)};
    pthread_mutex_lock(&disk->lock);
    space.log = disk->log_space;
    pthread_mutex_unlock(&disk->lock);
    space.log.bytes = disk->log_bytes;
    volume_measure(&disk->volume, &space);
    disk->table_bytes = space.table_bytes;
    uint64_t reusable_bytes = disk->reusable_bytes;
    space.reusable_bytes = MIN(reusable_bytes, space.table_bytes);
    pthread_mutex_lock(&disk->lock);
    disk->space = space;
    atomic_store(&disk->news, true);
    pthread_mutex_unlock(&disk->lock);
    pthread_mutex_unlock(&disk->measuring);
}

/* False once the disk is closing. */
static bool pause_watching(struct real_disk *disk, uint64_t duration_us)
{
    uint64_t until_us = clock_us(CLOCK_MONOTONIC) + duration_us;
    struct timespec until = {(time_t)(until_us / SECOND_US), (long)(until_us % SECOND_US * 1000)};
    pthread_mutex_lock(&disk->lock);
    if (!atomic_load(&disk->volume.closing))
        pthread_cond_timedwait(&disk->closed, &disk->lock, &until);
    pthread_mutex_unlock(&disk->lock);
    return !atomic_load(&disk->volume.closing);
}

static void *watch_space(void *context)
{
    struct real_disk *disk = context;
    uint64_t position = 0;
    for (bool busy = false; pause_watching(disk, busy ? MEASURE_BUSY_US : MEASURE_IDLE_US);) {
        busy = position != journal_written(disk->journal);
        position = journal_written(disk->journal);
        measure(disk);
    }
    return NULL;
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
    struct log_space log = ledger_measure(&disk->ledger);
    disk->log_bytes = log.bytes;
    pthread_mutex_lock(&disk->lock);
    disk->log_space = log;
    pthread_mutex_unlock(&disk->lock);
    disk->reusable_bytes = wt_reusable_bytes(writer->table.engine);
    measure(disk);
}

static void remove_segment(void *segments, uint64_t number)
{
    segments_remove(segments, number);
}

static void checkpoint(struct disk_worker *writer)
{
    struct real_disk *disk = writer->disk;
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
    disk->log_bytes = disk->ledger.bytes;
    pthread_mutex_unlock(&disk->ledger_lock);
    uint64_t share_bytes = (disk->table_bytes + disk->log_bytes) / 8;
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
    pthread_mutex_lock(&disk->lock);
    STAILQ_INSERT_HEAD(&disk->ordered, job, link);
    pthread_mutex_unlock(&disk->lock);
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
    bool reads = job->kind == JOB_SCAN || job->kind == JOB_RELOAD;
    if (!reads && !await_space(writer, job->rows.bytes + DRAIN_MARGIN_BYTES))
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

static void tell_node(struct disk_worker *worker)
{
    if (worker->untold)
        volume_wake(&worker->disk->volume);
    worker->untold = 0;
}

/* With the lock. */
static bool conflicts_with_running(const struct real_disk *disk, const struct disk_job *job)
{
    for (unsigned i = 0; i < disk->writer_count; i++)
        if (disk->writers[i].job && jobs_conflict(disk->writers[i].job, job))
            return true;
    return false;
}

/*
 * The first job that may start, or NULL. With the lock. One that is passed over waits for a job of
 * its partition, and so does every later one that it conflicts with.
 */
static struct disk_job *next_job(const struct real_disk *disk, const struct disk_job_queue *queue)
{
    struct disk_job *job = STAILQ_FIRST(queue);
    while (job && queue == &disk->ordered && conflicts_with_running(disk, job))
        job = job_runs_alone(job) ? NULL : STAILQ_NEXT(job, link);
    return job;
}

/* NULL once the disk is closing. */
static struct disk_job *take_job(struct disk_worker *worker, struct disk_job_queue *queue,
                                 pthread_cond_t *work)
{
    struct real_disk *disk = worker->disk;
    pthread_mutex_lock(&disk->lock);
    if (worker->untold && !next_job(disk, queue)) {
        pthread_mutex_unlock(&disk->lock);
        tell_node(worker);
        pthread_mutex_lock(&disk->lock);
    }
    while (!next_job(disk, queue) && !atomic_load(&disk->volume.closing))
        pthread_cond_wait(work, &disk->lock);
    struct disk_job *job = atomic_load(&disk->volume.closing) ? NULL : next_job(disk, queue);
    if (job)
        STAILQ_REMOVE(queue, job, disk_job, link);
    worker->job = job;
    disk->load_count -= job && job->kind == JOB_LOAD;
    bool more = queue == &disk->loads ? disk->load_count > 2 * LOAD_BATCH : !!next_job(disk, queue);
    pthread_mutex_unlock(&disk->lock);
    if (more)
        pthread_cond_signal(work);
    if (job)
        job->waited_us = instant_steady_us() - job->waited_us;
    return job;
}

static bool drains_follow(const struct real_disk *disk)
{
    const struct disk_job *job = STAILQ_FIRST(&disk->ordered);
    for (int i = 0; i < DRAINS_IN_HAND; i++, job = STAILQ_NEXT(job, link))
        if (!job || job->kind != JOB_DRAIN)
            return false;
    return true;
}

static void finish(struct disk_worker *worker, struct disk_job *job)
{
    struct real_disk *disk = worker->disk;
    pthread_mutex_lock(&disk->lock);
    disk->finished_bytes += worker->reserved_bytes;
    worker->reserved_bytes = 0;
    bool can_wait = job->kind == JOB_LOAD ? disk->load_count && worker->untold < LOAD_BATCH
                                          : job->kind == JOB_DRAIN && drains_follow(disk);
    worker->job = NULL;
    if (is_early_checkpoint(job))
        job_free(job);
    else
        STAILQ_INSERT_TAIL(&disk->finished, job, link);
    atomic_store(&disk->news, true);
    pthread_mutex_unlock(&disk->lock);
    worker->untold++;
    if (!can_wait)
        tell_node(worker);
}

static void *write_table(void *context)
{
    struct disk_worker *writer = context;
    struct real_disk *disk = writer->disk;
    struct disk_job *job;
    while ((job = take_job(writer, &disk->ordered, &disk->ordered_work)) &&
           run_ordered(writer, job))
        finish(writer, job);
    return NULL;
}

static void before_waiting(void *context)
{
    struct disk_worker *reader = context;
    struct real_disk *disk = reader->disk;
    tell_node(reader);
    if (disk->load_count)
        pthread_cond_signal(&disk->load_work);
}

static void *read_table(void *context)
{
    struct disk_worker *reader = context;
    struct real_disk *disk = reader->disk;
    volume_become_reader(before_waiting, reader);
    for (struct disk_job *job; (job = take_job(reader, &disk->loads, &disk->load_work));) {
        wt_snapshot_begin(reader->table.engine);
        table_run(&reader->table, job);
        wt_snapshot_end(reader->table.engine);
        finish(reader, job);
    }
    return NULL;
}

static void *stage_values(void *context)
{
    struct real_disk *disk = context;
    for (struct disk_job *job;
         (job = take_job(&disk->stager, &disk->stagings, &disk->stage_work));) {
        journal_stage(disk->journal, job);
        finish(&disk->stager, job);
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
    struct disk_worker *reader = worker_of(files);
    struct real_disk *disk = reader->disk;
    pthread_mutex_lock(&disk->lock);
    if (disk->loaded_bytes >= LOADED_MAX_BYTES) {
        pthread_mutex_unlock(&disk->lock);
        before_waiting(reader);
        pthread_mutex_lock(&disk->lock);
    }
    while (disk->loaded_bytes >= LOADED_MAX_BYTES && !atomic_load(&disk->volume.closing))
        pthread_cond_wait(&disk->loads_taken, &disk->lock);
    disk->loaded_bytes += bytes;
    reader->reserved_bytes += bytes;
    pthread_mutex_unlock(&disk->lock);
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

static void init_worker(struct real_disk *disk, struct disk_worker *worker)
{
    worker->files = (struct log_files){read_segment,     write_segment, find_journal_file,
                                       reserve_for_load, lock_ledger,   segment_damaged};
    worker->disk = disk;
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
    if (disk->is_new) {
        table_write_header(table, &disk->header);
        checkpoint(disk->writers);
    }
}

static uint64_t recover(struct disk *interface, const struct store_config *config,
                        const struct disk_recovery *recovery)
{
    struct real_disk *disk = of(interface);
    CHECK(!disk->journal && config->partitions == disk->config.partitions);
    uint64_t position = disk->header.position;
    recover_files(disk, recovery);
    publish_space(disk->writers);
    disk->watcher = volume_start_thread(&disk->volume, "space", watch_space, disk);
    disk->stager.disk = disk;
    disk->stager.thread = volume_start_thread(&disk->volume, "stager", stage_values, disk);
    for (unsigned i = 1; i < disk->writer_count; i++)
        init_worker(disk, &disk->writers[i]);
    for (unsigned i = 0; i < disk->writer_count; i++)
        disk->writers[i].thread =
            volume_start_thread(&disk->volume, "table", write_table, &disk->writers[i]);
    for (unsigned i = 0; i < disk->reader_count; i++) {
        struct disk_worker *reader = &disk->readers[i];
        init_worker(disk, reader);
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
    struct real_disk *disk = of(interface);
    uint64_t now_us = instant_steady_us();
    bool loads = false, ordered = false;
    pthread_mutex_lock(&disk->lock);
    for (struct disk_job *job = STAILQ_FIRST(jobs), *next; job; job = next) {
        next = STAILQ_NEXT(job, link);
        job->waited_us = now_us;
        if (job->kind == JOB_STAGE) {
            STAILQ_INSERT_TAIL(&disk->stagings, job, link);
            pthread_cond_signal(&disk->stage_work);
            continue;
        }
        struct disk_job_queue *queue = job->kind == JOB_LOAD ? &disk->loads : &disk->ordered;
        STAILQ_INSERT_TAIL(queue, job, link);
        disk->load_count += job->kind == JOB_LOAD;
        *(job->kind == JOB_LOAD ? &loads : &ordered) = true;
    }
    pthread_mutex_unlock(&disk->lock);
    STAILQ_INIT(jobs);
    if (loads)
        pthread_cond_signal(&disk->load_work);
    if (ordered)
        pthread_cond_signal(&disk->ordered_work);
}

static void poll(struct disk *interface, struct disk_status *status,
                 struct disk_job_queue *finished, struct histogram *syncs)
{
    struct real_disk *disk = of(interface);
    if (atomic_load(&disk->volume.woken))
        atomic_store(&disk->volume.woken, false);
    journal_poll(disk->journal, status, syncs);
    status->table_calls = atomic_load(&disk->volume.table_calls);
    if (!atomic_load(&disk->news))
        return;
    pthread_mutex_lock(&disk->lock);
    atomic_store(&disk->news, false);
    STAILQ_CONCAT(finished, &disk->finished);
    status->space = disk->space;
    if (disk->loaded_bytes >= LOADED_MAX_BYTES)
        pthread_cond_broadcast(&disk->loads_taken);
    disk->loaded_bytes -= disk->finished_bytes;
    disk->finished_bytes = 0;
    pthread_mutex_unlock(&disk->lock);
}

static void notice(struct disk *interface, const char *line)
{
    const struct disk_host *host = &of(interface)->volume.host;
    host->notice(host->context, line);
}

static bool check_header(struct real_disk *disk, struct storage_error *error)
{
    const struct store_config *config = &disk->config;
    const char *path = disk->volume.data_dir;
    struct table_header *header = &disk->header;
    disk->is_new = !table_read_header(&disk->writers->table, header);
    if (disk->is_new)
        *header =
            (struct table_header){0, config->hash_seed, config->partitions, config->memory_only};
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
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .ledger_lock = PTHREAD_MUTEX_INITIALIZER,
        .measuring = PTHREAD_MUTEX_INITIALIZER,
        .ordered_work = PTHREAD_COND_INITIALIZER,
        .load_work = PTHREAD_COND_INITIALIZER,
        .stage_work = PTHREAD_COND_INITIALIZER,
        .loads_taken = PTHREAD_COND_INITIALIZER,
        .ordered = STAILQ_HEAD_INITIALIZER(disk->ordered),
        .loads = STAILQ_HEAD_INITIALIZER(disk->loads),
        .stagings = STAILQ_HEAD_INITIALIZER(disk->stagings),
        .finished = STAILQ_HEAD_INITIALIZER(disk->finished),
    };
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&disk->closed, &steady);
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
    init_worker(disk, disk->writers);
    if (check_header(disk, error))
        return &disk->interface;
    real_disk_close(&disk->interface);
    return NULL;
}

static void stop_threads(struct real_disk *disk)
{
    pthread_mutex_lock(&disk->lock);
    atomic_store(&disk->volume.closing, true);
    pthread_cond_broadcast(&disk->ordered_work);
    pthread_cond_broadcast(&disk->load_work);
    pthread_cond_broadcast(&disk->loads_taken);
    pthread_cond_broadcast(&disk->stage_work);
    pthread_cond_broadcast(&disk->closed);
    pthread_mutex_unlock(&disk->lock);
    pthread_join(disk->watcher, NULL);
    pthread_join(disk->stager.thread, NULL);
    for (unsigned i = 0; i < disk->writer_count; i++)
        pthread_join(disk->writers[i].thread, NULL);
    for (unsigned i = 0; i < disk->reader_count; i++) {
        pthread_join(disk->readers[i].thread, NULL);
        table_free(&disk->readers[i].table);
    }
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
    for (unsigned i = 0; i < disk->writer_count; i++) {
        if (disk->writers[i].job)
            job_free(disk->writers[i].job);
        table_free(&disk->writers[i].table);
    }
    table_free(&disk->at_once.table);
    ledger_free(&disk->ledger);
    job_free_all(&disk->ordered);
    job_free_all(&disk->loads);
    job_free_all(&disk->stagings);
    job_free_all(&disk->finished);
    free(disk);
}

#include "sim/disk.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "table/table.h"

#define CAPACITY_BYTES (UINT64_C(1) << 40)
#define RESERVE_BYTES (UINT64_C(256) << 20)
#define NEVER UINT64_MAX
/* Small, so that a short run has many of both. */
#define SEGMENT_BYTES 8192
#define RANGE_BYTES (64u << 10)

struct record {
    struct blob *key, *value;
};

/* In the order of their keys. */
struct records {
    struct record *all;
    size_t count;
};

struct frame {
    STAILQ_ENTRY(frame) link;
    uint64_t end;
    struct buffer bytes;
};

/* A file of the log, or of the journal, where it has zeroes for the frames' headers. */
struct segment {
    LIST_ENTRY(segment) link;
    uint64_t number;
    struct buffer bytes;
    size_t synced;
    bool in_journal;
};

/* A write or a sync of the journal. */
struct transfer {
    uint64_t due_us, position;
};

struct task {
    STAILQ_ENTRY(task) link;
    struct disk_job *job;
    uint64_t due_us;
    uint64_t appended; /* when it was submitted */
    bool done;         /* and only waits to be delivered */
};

STAILQ_HEAD(task_queue, task);

struct sim_disk {
    struct disk interface;
    struct table_engine engine;
    struct log_files log_files;
    struct ledger ledger;
    struct table table;
    struct table_header header;
    struct records files[TABLE_FILES], checkpoint[TABLE_FILES];
    uint64_t table_bytes;
    LIST_HEAD(, segment) segments; /* the newest first */
    struct segment *journal_file;
    struct log_space log_space;

    STAILQ_HEAD(, frame) frames;
    uint64_t appended, written, synced, sync_wanted;
    struct transfer write, sync;
    struct histogram syncs;

    struct task_queue loads, ordered; /* only the first of `ordered` is under way */
    struct disk_job_queue finished;

    struct sim_disk_delays delays;
    uint64_t random, now_us;
    bool full, hung, news;
};

/* ---- The table ---- */

static struct sim_disk *of_engine(struct table_engine *engine)
{
    return CONTAINER_OF(engine, struct sim_disk, engine);
}

static int compare(const struct blob *stored, const struct buffer *key)
{
    int order = memcmp(stored->bytes, key->bytes, MIN(stored->size, key->size));
    return order ? order : (int)stored->size - (int)key->size;
}

static size_t lower_bound(const struct records *records, const struct buffer *key)
{
    size_t low = 0, high = records->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (compare(records->all[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool seek_record(struct table_engine *engine, enum table_file file, struct buffer *key,
                        struct buffer *value)
{
    const struct records *records = &of_engine(engine)->files[file];
    size_t at = lower_bound(records, key);
    if (at == records->count)
        return false;
    key->size = value->size = 0;
    buffer_put(key, records->all[at].key->bytes, records->all[at].key->size);
    buffer_put(value, records->all[at].value->bytes, records->all[at].value->size);
    return true;
}

static void remove_record(struct table_engine *engine, enum table_file file,
                          const struct buffer *key)
{
    struct records *records = &of_engine(engine)->files[file];
    size_t at = lower_bound(records, key);
    if (at == records->count || compare(records->all[at].key, key))
        return;
    struct record *record = &records->all[at];
    of_engine(engine)->table_bytes -= record->value->size;
    blob_release(record->key);
    blob_release(record->value);
    memmove(record, record + 1, (--records->count - at) * sizeof *record);
}

static void put_record(struct table_engine *engine, enum table_file file, const struct buffer *key,
                       const struct buffer *value)
{
    remove_record(engine, file, key);
    struct records *records = &of_engine(engine)->files[file];
    size_t at = lower_bound(records, key);
    records->all =
        must_realloc(records->all, roundup(records->count + 1, 32) * sizeof *records->all);
    struct record *record = &records->all[at];
    memmove(record + 1, record, (records->count++ - at) * sizeof *record);
    *record =
        (struct record){blob_copy(key->bytes, key->size), blob_copy(value->bytes, value->size)};
    of_engine(engine)->table_bytes += value->size;
}

static void damaged(struct table_engine *engine, enum table_file file)
{
    (void)engine;
    CHECK(file == TABLE_FILES); /* nothing damages this disk, so it is a bug */
}

static void empty_files(struct records *files)
{
    for (struct records *records = files; records < files + TABLE_FILES; records++) {
        for (size_t i = 0; i < records->count; i++) {
            blob_release(records->all[i].key);
            blob_release(records->all[i].value);
        }
        free(records->all);
        *records = (struct records){0};
    }
}

/* Returns the bytes of their values. */
static uint64_t copy_files(struct records *to, const struct records *from)
{
    uint64_t bytes = 0;
    empty_files(to);
    for (int file = 0; file < TABLE_FILES; file++) {
        to[file].count = from[file].count;
        to[file].all = must_calloc(from[file].count + 1, sizeof *to[file].all);
        for (size_t i = 0; i < from[file].count; i++) {
            const struct record *record = &from[file].all[i];
            to[file].all[i] = (struct record){blob_retain(record->key), blob_retain(record->value)};
            bytes += record->value->size;
        }
    }
    return bytes;
}

/* ---- The log ---- */

static struct sim_disk *of_log(struct log_files *files)
{
    return CONTAINER_OF(files, struct sim_disk, log_files);
}

static struct segment *find_segment(const struct sim_disk *disk, uint64_t number)
{
    struct segment *segment = LIST_FIRST(&disk->segments);
    while (segment && segment->number != number)
        segment = LIST_NEXT(segment, link);
    return segment;
}

static struct segment *add_segment(struct sim_disk *disk, uint64_t number, bool in_journal)
{
    CHECK(!find_segment(disk, number));
    struct segment *segment = must_malloc(sizeof *segment);
    *segment = (struct segment){.number = number, .in_journal = in_journal};
    LIST_INSERT_HEAD(&disk->segments, segment, link);
    return segment;
}

static void free_segment(struct segment *segment)
{
    LIST_REMOVE(segment, link);
    buffer_free(&segment->bytes);
    free(segment);
}

static void remove_segment(void *disk, uint64_t number)
{
    struct segment *segment = find_segment(disk, number);
    CHECK(segment && !segment->in_journal);
    free_segment(segment);
}

static bool read_segment(struct log_files *files, uint64_t number, uint64_t offset, void *bytes,
                         size_t size)
{
    const struct segment *segment = find_segment(of_log(files), number);
    if (!segment || offset + size > segment->bytes.size)
        return false;
    memcpy(bytes, segment->bytes.bytes + offset, size);
    return true;
}

static void write_segment(struct log_files *files, uint64_t number, uint64_t offset,
                          const void *bytes, size_t size)
{
    struct sim_disk *disk = of_log(files);
    struct segment *segment =
        offset ? find_segment(disk, number) : add_segment(disk, number, false);
    CHECK(segment && offset == segment->bytes.size);
    buffer_put(&segment->bytes, bytes, size);
}

static uint64_t find_journal_file(struct log_files *files, uint64_t position)
{
    const struct segment *segment = LIST_FIRST(&of_log(files)->segments);
    while (segment && !(segment->in_journal && position - segment->number < segment->bytes.size))
        segment = LIST_NEXT(segment, link);
    CHECK(segment && position >= of_log(files)->header.position);
    return segment->number;
}

static void lock_ledger(struct log_files *files, bool take)
{
    (void)files, (void)take;
}

static void segment_damaged(struct log_files *files, uint64_t number)
{
    (void)files;
    CHECK(number == NEVER); /* nothing damages this disk, so it is a bug */
}

/* Gives the log the files that it points to, and removes the others that the journal is done with.
 */
static void review_segments(struct sim_disk *disk, bool starting)
{
    struct ledger *ledger = &disk->ledger;
    uint64_t journal_start = disk->appended;
    for (struct segment *segment = LIST_FIRST(&disk->segments), *next; segment; segment = next) {
        next = LIST_NEXT(segment, link);
        if (segment->in_journal && segment->number + segment->bytes.size > disk->header.position) {
            journal_start = MIN(journal_start, segment->number);
        } else if (segment->in_journal || starting) {
            if (segment == disk->journal_file)
                disk->journal_file = NULL;
            segment->in_journal = false;
            segment->synced = segment->bytes.size;
            ledger_adopt(ledger, segment->number, segment->bytes.size);
            if (!ledger_points_to(ledger, segment->number))
                free_segment(segment);
        }
    }
    CHECK(!ledger_missing(ledger, journal_start));
    disk->log_space = ledger_measure(ledger);
}

static void checkpoint(struct sim_disk *disk)
{
    table_prepare_checkpoint(&disk->table);
    struct segment *segment;
    LIST_FOREACH (segment, &disk->segments, link)
        segment->synced = segment->bytes.size;
    copy_files(disk->checkpoint, disk->files);
    ledger_checkpointed(&disk->ledger, remove_segment, disk);
    review_segments(disk, false);
}

/* The journal's files end where it does, and the others where they were synced. */
static void cut_segments(struct sim_disk *disk)
{
    for (struct segment *segment = LIST_FIRST(&disk->segments), *next; segment; segment = next) {
        next = LIST_NEXT(segment, link);
        uint64_t written = disk->written - MIN(segment->number, disk->written);
        segment->bytes.size =
            segment->in_journal ? MIN(segment->bytes.size, written) : segment->synced;
        if (!segment->bytes.size)
            free_segment(segment);
    }
    disk->journal_file = NULL;
}

/* ---- The journal ---- */

static uint64_t after(struct sim_disk *disk, uint32_t limit_us)
{
    return disk->now_us + random_below(&disk->random, (uint64_t)limit_us + 1);
}

static void free_frame(struct frame *frame)
{
    buffer_free(&frame->bytes);
    free(frame);
}

/* Keeps the frames that lie between the two positions. Returns the end of the last one before. */
static uint64_t keep_frames(struct sim_disk *disk, uint64_t from, uint64_t until)
{
    struct frame *frame = STAILQ_FIRST(&disk->frames);
    uint64_t end = frame ? frame->end - frame->bytes.size - FRAME_HEADER_BYTES : disk->appended;
    STAILQ_INIT(&disk->frames);
    for (struct frame *next; frame; frame = next) {
        next = STAILQ_NEXT(frame, link);
        end = frame->end <= until ? frame->end : end;
        if (frame->end > from && frame->end <= until)
            STAILQ_INSERT_TAIL(&disk->frames, frame, link);
        else
            free_frame(frame);
    }
    return end;
}

static void start_transfers(struct sim_disk *disk)
{
    if (disk->write.due_us == NEVER && disk->written < disk->appended)
        disk->write = (struct transfer){after(disk, disk->delays.write_us), disk->appended};
    if (disk->sync.due_us == NEVER && disk->synced < MIN(disk->sync_wanted, disk->written)) {
        disk->sync = (struct transfer){after(disk, disk->delays.sync_us), disk->written};
        histogram_record(&disk->syncs, disk->sync.due_us - disk->now_us, 1);
    }
}

static bool end_transfer(struct sim_disk *disk, struct transfer *transfer, uint64_t *position)
{
    if (transfer->due_us > disk->now_us)
        return false;
    *position = transfer->position;
    transfer->due_us = NEVER;
    start_transfers(disk);
    return true;
}

/* ---- Jobs ---- */

static bool checkpoints(const struct disk_job *job)
{
    return job->kind == JOB_CHECKPOINT || job->kind == JOB_CLEAN;
}

/* A staged value comes again with its batch. */
static bool is_for_table(const struct disk_job *job)
{
    return job->kind != JOB_COMPACT && job->kind != JOB_STAGE;
}

/* The work is done at the start or at the end of its time, whichever the seed says. */
static void start_task(struct sim_disk *disk, struct task *task)
{
    bool reads = job_only_reads(task->job);
    task->due_us = after(disk, reads ? disk->delays.read_us : disk->delays.drain_us);
    if (checkpoints(task->job)) {
        disk->sync_wanted = MAX(disk->sync_wanted, task->appended);
        start_transfers(disk);
    } else if (is_for_table(task->job) && random_below(&disk->random, 2)) {
        table_run(&disk->table, task->job);
        task->done = true;
    }
}

static uint64_t task_due_us(const struct sim_disk *disk, const struct task *task)
{
    if (!task || (checkpoints(task->job) && disk->synced < task->appended))
        return NEVER;
    return task->due_us;
}

static void end_task(struct sim_disk *disk, struct task *task)
{
    struct disk_job *job = task->job;
    if (job->kind == JOB_CHECKPOINT) {
        disk->header.position = job->checkpoint->position;
        table_write_header(&disk->table, &disk->header);
        checkpoint(disk);
        keep_frames(disk, disk->header.position, NEVER);
    } else if (is_for_table(job) && !task->done) {
        table_run(&disk->table, job);
    }
    /* As a real disk does when it is short of space, or closed. */
    if (job->kind == JOB_DRAIN && disk->synced >= task->appended && !random_below(&disk->random, 8))
        checkpoint(disk);
    if (job->kind == JOB_CLEAN && !job->clean->unfinished)
        checkpoint(disk);
    free(task);
    STAILQ_INSERT_TAIL(&disk->finished, job, link);
}

/* As happens with several writers. */
static void perhaps_overtake(struct sim_disk *disk, struct task *task)
{
    struct task *next = STAILQ_NEXT(task, link);
    if (!next || jobs_conflict(task->job, next->job) || random_below(&disk->random, 2))
        return;
    struct disk_job *job = task->job;
    task->job = next->job;
    task->appended = next->appended;
    next->job = job;
}

static bool end_due_tasks(struct sim_disk *disk)
{
    bool any = false;
    struct task *task = STAILQ_FIRST(&disk->loads);
    STAILQ_INIT(&disk->loads);
    for (struct task *next; task; task = next) {
        next = STAILQ_NEXT(task, link);
        if (task->due_us <= disk->now_us) {
            end_task(disk, task);
            any = true;
        } else {
            STAILQ_INSERT_TAIL(&disk->loads, task, link);
        }
    }
    struct task *first = STAILQ_FIRST(&disk->ordered);
    if (!first || task_due_us(disk, first) > disk->now_us)
        return any;
    struct task *second = STAILQ_NEXT(first, link);
    STAILQ_REMOVE_HEAD(&disk->ordered, link);
    end_task(disk, first);
    if (second) {
        perhaps_overtake(disk, second);
        start_task(disk, second);
    }
    return true;
}

static void drop_tasks(struct task_queue *queue)
{
    for (struct task *task = STAILQ_FIRST(queue), *next; task; task = next) {
        next = STAILQ_NEXT(task, link);
        job_free(task->job);
        free(task);
    }
    STAILQ_INIT(queue);
}

/* ---- What the store calls ---- */

static struct sim_disk *of_interface(struct disk *interface)
{
    return CONTAINER_OF(interface, struct sim_disk, interface);
}

static uint64_t recover(struct disk *interface, const struct store_config *config,
                        const struct disk_recovery *recovery)
{
    struct sim_disk *disk = of_interface(interface);
    table_free(&disk->table);
    ledger_free(&disk->ledger);
    disk->ledger = (struct ledger){SEGMENT_BYTES, .segment_max_bytes = 16 * SEGMENT_BYTES};
    disk->table = (struct table){
        .engine = &disk->engine,
        .partitions = config->partitions,
        .log = {&disk->log_files, .ledger = &disk->ledger},
        .range_bytes = RANGE_BYTES >> random_below(&disk->random, 3),
    };
    if (!table_read_header(&disk->table, &disk->header))
        disk->header = (struct table_header){0};
    table_restore(&disk->table, recovery);
    const struct frame *frame;
    STAILQ_FOREACH (frame, &disk->frames, link)
        CHECK(recovery->replay(recovery->context, reader_of(frame->bytes.bytes, frame->bytes.size),
                               frame->end - frame->bytes.size));
    review_segments(disk, true);
    disk->synced = disk->written;
    return disk->header.position;
}

static void load_now(struct disk *interface, struct disk_job *job)
{
    table_run(&of_interface(interface)->table, job);
}

static bool load_cached(struct disk *interface, struct disk_job *job)
{
    struct sim_disk *disk = of_interface(interface);
    return !disk->hung && random_below(&disk->random, 2) && table_load_known(&disk->table, job);
}

static void add_to_journal_file(struct sim_disk *disk, const struct buffer *records)
{
    if (!disk->journal_file || disk->journal_file->bytes.size >= SEGMENT_BYTES)
        disk->journal_file = add_segment(disk, disk->appended, true);
    buffer_put(&disk->journal_file->bytes, (uint8_t[FRAME_HEADER_BYTES]){0}, FRAME_HEADER_BYTES);
    buffer_put(&disk->journal_file->bytes, records->bytes, records->size);
}

static void put_part(void *buffer, const uint8_t *bytes, size_t size)
{
    buffer_put(buffer, bytes, size);
}

static void append(struct disk *interface, struct journal_batch *batch, bool sync)
{
    struct sim_disk *disk = of_interface(interface);
    if (batch) {
        struct frame *frame = must_calloc(1, sizeof *frame);
        batch_each_part(batch, put_part, &frame->bytes);
        CHECK(FRAME_HEADER_BYTES + frame->bytes.size == batch->size);
        add_to_journal_file(disk, &frame->bytes);
        frame->end = disk->appended += batch->size;
        STAILQ_INSERT_TAIL(&disk->frames, frame, link);
        batch_free(batch);
    }
    if (sync)
        disk->sync_wanted = disk->appended;
    start_transfers(disk);
}

static void submit(struct disk *interface, struct disk_job_queue *jobs)
{
    struct sim_disk *disk = of_interface(interface);
    struct disk_job *job;
    STAILQ_FOREACH (job, jobs, link) {
        struct task *task = must_malloc(sizeof *task);
        *task = (struct task){.job = job, .appended = disk->appended};
        struct task_queue *queue = job->kind == JOB_LOAD ? &disk->loads : &disk->ordered;
        STAILQ_INSERT_TAIL(queue, task, link);
        if (job->kind == JOB_LOAD || task == STAILQ_FIRST(queue))
            start_task(disk, task);
    }
    STAILQ_INIT(jobs);
}

static void poll(struct disk *interface, struct disk_status *status,
                 struct disk_job_queue *finished, struct histogram *syncs)
{
    struct sim_disk *disk = of_interface(interface);
    uint64_t journal_bytes = disk->written - disk->header.position;
    status->written = disk->written;
    status->synced = disk->synced;
    status->space = (struct disk_space){
        .free_bytes = disk->full ? RESERVE_BYTES / 2 : CAPACITY_BYTES,
        .capacity_bytes = CAPACITY_BYTES,
        .reserve_bytes = RESERVE_BYTES,
        .total_bytes = journal_bytes + disk->table_bytes + disk->ledger.bytes,
        .journal_bytes = journal_bytes,
        .table_bytes = disk->table_bytes,
        .log = disk->log_space,
        .position = disk->written,
    };
    STAILQ_CONCAT(finished, &disk->finished);
    if (disk->syncs.count) {
        histogram_add(syncs, &disk->syncs);
        disk->syncs = (struct histogram){0};
    }
    disk->news = false;
}

static void notice(struct disk *interface, const char *line)
{
    (void)interface;
    (void)line;
}

/* ---- What the simulator calls ---- */

struct sim_disk *sim_disk_new(uint64_t seed)
{
    struct sim_disk *disk = must_calloc(1, sizeof *disk);
    disk->interface = (struct disk){0,      SEGMENT_BYTES, recover, load_now, load_cached,
                                    append, submit,        poll,    notice};
    disk->engine = (struct table_engine){seek_record, put_record, remove_record, damaged};
    disk->log_files = (struct log_files){read_segment, write_segment, find_journal_file,
                                         NULL,         lock_ledger,   segment_damaged};
    disk->write.due_us = disk->sync.due_us = NEVER;
    disk->delays = (struct sim_disk_delays){50, 500, 200, 500};
    disk->random = seed;
    STAILQ_INIT(&disk->frames);
    STAILQ_INIT(&disk->finished);
    STAILQ_INIT(&disk->loads);
    STAILQ_INIT(&disk->ordered);
    return disk;
}

void sim_disk_free(struct sim_disk *disk)
{
    if (!disk)
        return;
    sim_disk_crash(disk, SIM_KILL);
    keep_frames(disk, 0, 0);
    for (struct segment *segment = LIST_FIRST(&disk->segments), *next; segment; segment = next) {
        next = LIST_NEXT(segment, link);
        free_segment(segment);
    }
    empty_files(disk->files);
    empty_files(disk->checkpoint);
    table_free(&disk->table);
    ledger_free(&disk->ledger);
    free(disk);
}

struct sim_disk *sim_disk_copy(const struct sim_disk *disk)
{
    struct sim_disk *copy = sim_disk_new(random_mix(disk->random));
    copy_files(copy->checkpoint, disk->checkpoint);
    const struct frame *frame;
    STAILQ_FOREACH (frame, &disk->frames, link) {
        struct frame *twin = must_calloc(1, sizeof *twin);
        twin->end = frame->end;
        buffer_put(&twin->bytes, frame->bytes.bytes, frame->bytes.size);
        STAILQ_INSERT_TAIL(&copy->frames, twin, link);
    }
    const struct segment *segment;
    LIST_FOREACH (segment, &disk->segments, link) {
        struct segment *twin = add_segment(copy, segment->number, segment->in_journal);
        buffer_put(&twin->bytes, segment->bytes.bytes, segment->bytes.size);
        twin->synced = segment->synced;
    }
    copy->appended = disk->appended;
    copy->written = disk->written;
    copy->synced = disk->synced;
    copy->write = disk->write;
    return copy;
}

struct disk *sim_disk_interface(struct sim_disk *disk)
{
    return &disk->interface;
}

void sim_disk_set_delays(struct sim_disk *disk, struct sim_disk_delays delays)
{
    disk->delays = delays;
}

void sim_disk_set_full(struct sim_disk *disk, bool full)
{
    disk->full = full;
}

void sim_disk_set_hung(struct sim_disk *disk, bool hung)
{
    disk->hung = hung;
}

bool sim_disk_advance(struct sim_disk *disk, uint64_t now_us)
{
    disk->now_us = now_us;
    while (!disk->hung && (end_transfer(disk, &disk->write, &disk->written) ||
                           end_transfer(disk, &disk->sync, &disk->synced) || end_due_tasks(disk)))
        disk->news = true;
    return disk->news;
}

uint64_t sim_disk_due_us(const struct sim_disk *disk)
{
    uint64_t due_us = task_due_us(disk, STAILQ_FIRST(&disk->ordered));
    due_us = MIN(due_us, MIN(disk->write.due_us, disk->sync.due_us));
    const struct task *task;
    STAILQ_FOREACH (task, &disk->loads, link)
        due_us = MIN(due_us, task->due_us);
    return disk->hung || due_us == NEVER ? NEVER : MAX(due_us, disk->now_us);
}

void sim_disk_crash(struct sim_disk *disk, enum sim_crash crash)
{
    uint64_t sure = crash == SIM_KILL ? disk->written : disk->synced;
    uint64_t most = disk->write.due_us == NEVER ? disk->written : disk->write.position;
    /* Half of the time the worst happens, which an even choice would seldom hit. */
    uint64_t cut = sure;
    if (random_below(&disk->random, 2))
        cut += random_below(&disk->random, most - sure + 1);
    disk->appended = disk->written = keep_frames(disk, 0, cut);
    cut_segments(disk);
    if (crash == SIM_POWER_CUT)
        disk->synced = disk->written;
    disk->sync_wanted = 0;
    disk->write.due_us = disk->sync.due_us = NEVER;
    drop_tasks(&disk->loads);
    drop_tasks(&disk->ordered);
    job_free_all(&disk->finished);
    disk->table_bytes = copy_files(disk->files, disk->checkpoint);
    disk->news = false;
}

#include "store/tiger.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/check.h"
#include "store/tiger_files.h"

/* No file is ever closed for being idle, as that would checkpoint it alone. */
#define CONNECTION_CONFIG                                                  \
    TIGER_FILES_CONFIG                                                     \
    ",create,config_base=false,use_environment=false,log=(enabled=false)," \
    "session_max=32,statistics=(fast),file_manager=(close_idle_time=0),"   \
    "eviction=(threads_min=1,threads_max=1),eviction_checkpoint_target=0,cache_size=%" PRIu64

/* No record may be an overflow item, since compaction does not move those. */
#define FILE_CONFIG                                                                     \
    "key_format=u,value_format=u,checksum=on,allocation_size=512,leaf_key_max=512,"     \
    "internal_key_max=512,internal_page_max=8KB,leaf_page_max=32KB,leaf_value_max=1MB," \
    "memory_page_max=128KB"

#define BRAKE_STEP_US 500
#define BRAKE_STEPS 200

static const char *const uris[TABLE_FILES] = {
    [TABLE_ROWS] = "file:rows.wt",
    [TABLE_HINTS] = "file:hints.wt",
    [TABLE_VALUES] = "file:values.wt",
    [TABLE_PARTITIONS] = "file:partitions.wt",
};

struct tiger_engine {
    struct engine interface;
    struct tiger_engine *next;
    struct tiger *tiger;
    WT_SESSION *session;
    WT_CURSOR *cursors[TABLE_FILES];
    uint64_t put_bytes; /* since the checkpoint */
};

struct tiger {
    WT_EVENT_HANDLER handler;
    struct volume *volume;
    struct tiger_files files;
    struct path home;
    WT_CONNECTION *connection;
    struct tiger_engine *engines;
    uint64_t cache_bytes;
    WT_CURSOR *statistics; /* in a session of its own: see on_message */
};

/* WiredTiger reports a failure in several messages, of which the first says the most. */
static _Thread_local char first_message[400];
static _Thread_local int first_code;
static _Thread_local bool compacting;

static const char *file_name(enum table_file file)
{
    return strchr(uris[file], ':') + 1;
}

static struct path failed_path(const struct tiger *tiger)
{
    static const char *const own[] = {"WiredTiger.turtle", "WiredTiger.wt", "WiredTigerLAS.wt"};
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        if (strstr(first_message, file_name(file)))
            return path_join(tiger->home.text, file_name(file));
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (strstr(first_message, own[i]))
            return path_join(tiger->home.text, own[i]);
    return tiger->home;
}

/* The codes for a wrong checksum, a missing file, and metadata that does not parse. */
static bool means_damage(int code)
{
    return code == WT_ERROR || code == WT_PANIC || code == WT_TRY_SALVAGE || code == WT_NOTFOUND ||
           code == ENOENT || code == EINVAL;
}

static _Noreturn void fail(struct tiger *tiger, int code)
{
    code = first_code ? first_code : code;
    struct path path = failed_path(tiger);
    const char *detail = strrchr(first_message, ']');
    detail = detail ? detail + strspn(detail, "], ") : wiredtiger_strerror(code);
    if (means_damage(code))
        volume_damaged(tiger->volume, path.text, detail);
    struct storage_error error;
    storage_failed(&error, false, "cannot use %s: %s", path.text, detail);
    volume_fail(tiger->volume, &error);
}

static void must(struct tiger *tiger, int code)
{
    if (code)
        fail(tiger, code);
    first_message[0] = '\0';
    first_code = 0;
}

static int on_error(WT_EVENT_HANDLER *handler, WT_SESSION *session, int code, const char *message)
{
    (void)session;
    if (!first_message[0]) {
        snprintf(first_message, sizeof first_message, "%.*s", (int)strcspn(message, "\n"), message);
        first_code = code;
    }
    /* This may be one of its own threads, whose failure no call would return for a while. */
    if (code == WT_PANIC)
        fail(CONTAINER_OF(handler, struct tiger, handler), code);
    return 0;
}

static struct tiger_engine *of(struct engine *engine)
{
    return CONTAINER_OF(engine, struct tiger_engine, interface);
}

static WT_CURSOR *aim(struct engine *engine, enum table_file file, const struct buffer *key)
{
    WT_CURSOR *cursor = of(engine)->cursors[file];
    cursor->set_key(cursor, &(WT_ITEM){.data = key->bytes, .size = key->size});
    return cursor;
}

static void copy_from_page(struct buffer *to, const WT_ITEM *item)
{
    to->size = 0;
    buffer_put(to, item->data, item->size);
}

static bool seek(struct engine *engine, enum table_file file, struct buffer *key,
                 struct buffer *value)
{
    struct tiger *tiger = of(engine)->tiger;
    WT_CURSOR *cursor = aim(engine, file, key);
    int order = 0, code = cursor->search_near(cursor, &order);
    if (!code && order < 0)
        code = cursor->next(cursor);
    if (code == WT_NOTFOUND)
        return false;
    must(tiger, code);
    WT_ITEM item;
    must(tiger, cursor->get_key(cursor, &item));
    copy_from_page(key, &item);
    must(tiger, cursor->get_value(cursor, &item));
    copy_from_page(value, &item);
    must(tiger, cursor->reset(cursor));
    return true;
}

/* With one writer, a change is rolled back only to relieve the cache, and can be made again. */
static void put(struct engine *engine, enum table_file file, const struct buffer *key,
                const struct buffer *value)
{
    int code;
    do {
        WT_CURSOR *cursor = aim(engine, file, key);
        cursor->set_value(cursor, &(WT_ITEM){.data = value->bytes, .size = value->size});
        code = cursor->insert(cursor);
    } while (code == WT_ROLLBACK);
    must(of(engine)->tiger, code);
    of(engine)->put_bytes += value->size;
}

static void remove_record(struct engine *engine, enum table_file file, const struct buffer *key)
{
    WT_CURSOR *cursor;
    int code;
    do {
        cursor = aim(engine, file, key);
        code = cursor->remove(cursor);
    } while (code == WT_ROLLBACK);
    must(of(engine)->tiger, code == WT_NOTFOUND ? 0 : code);
    must(of(engine)->tiger, cursor->reset(cursor));
}

static void damaged(struct engine *engine, enum table_file file)
{
    struct tiger *tiger = of(engine)->tiger;
    volume_damaged(tiger->volume, path_join(tiger->home.text, file_name(file)).text,
                   "a record makes no sense");
}

/* As of now: a reset makes the cursor gather them again. */
static uint64_t statistic(struct tiger *tiger, WT_CURSOR *cursor, int key)
{
    const char *description, *text;
    int64_t value;
    must(tiger, cursor->reset(cursor));
    cursor->set_key(cursor, key);
    must(tiger, cursor->search(cursor));
    must(tiger, cursor->get_value(cursor, &description, &text, &value));
    return (uint64_t)value;
}

static bool cache_overflows(struct tiger *tiger)
{
    return statistic(tiger, tiger->statistics, WT_STAT_CONN_CACHE_BYTES_INUSE) > tiger->cache_bytes;
}

/*
 * WiredTiger 3 lets a compaction fill RAM with the pages that it moves, whatever the cache's size.
 * So it is asked to announce each read, and is then held up while the cache overflows; but not for
 * long, as it may hold the pages that must go. `cache_max_wait_ms` would fail the readers too.
 */
static int on_message(WT_EVENT_HANDLER *handler, WT_SESSION *session, const char *message)
{
    (void)session;
    (void)message;
    struct tiger *tiger = CONTAINER_OF(handler, struct tiger, handler);
    for (int i = 0; compacting && i < BRAKE_STEPS && cache_overflows(tiger); i++)
        usleep(BRAKE_STEP_US);
    return 0;
}

bool tiger_check_version(const char *data_dir, struct storage_error *error)
{
    struct path home = path_join(data_dir, TABLE_DIRECTORY);
    FILE *turtle = fopen(path_join(home.text, "WiredTiger.turtle").text, "re");
    if (!turtle)
        return true;
    int major = 0, minor = 0, own_major, own_minor;
    char line[128];
    while (fgets(line, sizeof line, turtle) &&
           sscanf(line, "major=%4d,minor=%4d", &major, &minor) != 2)
        continue;
    fclose(turtle);
    wiredtiger_version(&own_major, &own_minor, NULL);
    return major < own_major || (major == own_major && minor <= own_minor) ||
           storage_failed(error, true,
                          "%s was written by WiredTiger %d.%d and was left untouched; this program "
                          "has %d.%d, so start the node with one that has the newer",
                          home.text, major, minor, own_major, own_minor);
}

struct tiger *tiger_open(struct volume *volume, uint64_t cache_bytes)
{
    struct tiger *tiger = must_malloc(sizeof *tiger);
    *tiger = (struct tiger){
        .handler = {.handle_error = on_error, .handle_message = on_message},
        .volume = volume,
        .cache_bytes = cache_bytes,
        .home = path_join(volume->data_dir, TABLE_DIRECTORY),
    };
    /* The last run may have ended because it could not sync the name of its checkpoint. */
    if (!directory_make(tiger->home.text) || !directory_sync(tiger->home.text))
        volume_cannot(volume, "make", tiger->home.text);
    char config[sizeof CONNECTION_CONFIG + 20];
    snprintf(config, sizeof config, CONNECTION_CONFIG, cache_bytes);
    tiger_files_prepare(&tiger->files, volume);
    must(tiger, wiredtiger_open(tiger->home.text, &tiger->handler, config, &tiger->connection));
    WT_SESSION *session;
    must(tiger, tiger->connection->open_session(tiger->connection, NULL, NULL, &session));
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        must(tiger, session->create(session, uris[file], FILE_CONFIG));
    must(tiger, session->open_cursor(session, "statistics:", NULL, NULL, &tiger->statistics));
    return tiger;
}

void tiger_close(struct tiger *tiger)
{
    must(tiger, tiger->connection->close(tiger->connection, NULL));
    while (tiger->engines) {
        struct tiger_engine *engine = tiger->engines;
        tiger->engines = engine->next;
        free(engine);
    }
    free(tiger);
}

struct engine *tiger_engine(struct tiger *tiger)
{
    struct tiger_engine *engine = must_malloc(sizeof *engine);
    *engine = (struct tiger_engine){
        {seek, put, remove_record, damaged}, .next = tiger->engines, .tiger = tiger};
    tiger->engines = engine;
    must(tiger, tiger->connection->open_session(tiger->connection, NULL, "isolation=snapshot",
                                                &engine->session));
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        must(tiger, engine->session->open_cursor(engine->session, uris[file], NULL, NULL,
                                                 &engine->cursors[file]));
    return &engine->interface;
}

void tiger_freeze(struct engine *engine)
{
    WT_SESSION *session = of(engine)->session;
    must(of(engine)->tiger, session->begin_transaction(session, NULL));
}

void tiger_thaw(struct engine *engine)
{
    WT_SESSION *session = of(engine)->session;
    must(of(engine)->tiger, session->rollback_transaction(session, NULL));
}

void tiger_checkpoint(struct engine *engine)
{
    struct tiger_engine *writer = of(engine);
    must(writer->tiger, writer->session->checkpoint(writer->session, NULL));
    writer->tiger->files.written_bytes = writer->put_bytes = 0;
}

void tiger_compact(struct engine *engine)
{
    WT_SESSION *session = of(engine)->session;
    struct tiger *tiger = of(engine)->tiger;
    WT_CONNECTION *connection = tiger->connection;
    must(tiger, connection->reconfigure(connection, "verbose=[read]"));
    compacting = true;
    for (enum table_file file = 0; file < TABLE_FILES; file++) {
        int code = session->compact(session, uris[file], "timeout=1");
        must(tiger, code == ETIMEDOUT || code == EBUSY ? 0 : code);
    }
    compacting = false;
    must(tiger, connection->reconfigure(connection, "verbose=[]"));
    tiger_checkpoint(engine);
}

static uint64_t reusable_bytes(struct tiger_engine *engine, enum table_file file)
{
    char uri[64];
    snprintf(uri, sizeof uri, "statistics:%s", uris[file]);
    WT_CURSOR *cursor;
    must(engine->tiger, engine->session->open_cursor(engine->session, uri, NULL, NULL, &cursor));
    uint64_t bytes = statistic(engine->tiger, cursor, WT_STAT_DSRC_BLOCK_REUSE_BYTES);
    must(engine->tiger, cursor->close(cursor));
    return bytes;
}

uint64_t tiger_reusable_bytes(struct engine *engine)
{
    uint64_t bytes = 0;
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        bytes += reusable_bytes(of(engine), file);
    return bytes;
}

uint64_t tiger_rewritten_bytes(struct engine *engine)
{
    uint64_t written_bytes = of(engine)->tiger->files.written_bytes;
    return MAX(written_bytes, of(engine)->put_bytes);
}

#include "disk/wt.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/check.h"
#include "disk/wt_files.h"

/* No file is ever closed for being idle, as that would checkpoint it alone. */
#define CONNECTION_CONFIG                                                  \
    WT_FILES_CONFIG                                                        \
    ",create,config_base=false,use_environment=false,log=(enabled=false)," \
    "session_max=32,statistics=(fast),file_manager=(close_idle_time=0),"   \
    "eviction=(threads_min=1,threads_max=1),eviction_checkpoint_target=0,cache_size=%" PRIu64

/* No record may be an overflow item, since compaction does not move those. */
#define FILE_CONFIG                                                                    \
    "key_format=u,value_format=u,checksum=on,allocation_size=512,leaf_key_max=512,"    \
    "internal_key_max=512,internal_page_max=8KB,leaf_page_max=8KB,leaf_value_max=1MB," \
    "memory_page_max=128KB"

#define THROTTLE_STEP_US 500
#define THROTTLE_STEPS 200

static const char *const uris[TABLE_FILES] = {
    [TABLE_ROWS] = "file:rows.wt",     [TABLE_HINTS] = "file:hints.wt",
    [TABLE_VALUES] = "file:values.wt", [TABLE_PARTITIONS] = "file:partitions.wt",
    [TABLE_RUNS] = "file:runs.wt",
};

struct wt_engine {
    struct table_engine interface;
    struct wt_engine *next;
    struct wt_connection *wt;
    WT_SESSION *session; /* NULL until it is first used after the database has been made */
    WT_CURSOR *cursors[TABLE_FILES];
    bool sees_nothing; /* in a snapshot from before that */
};

struct wt_connection {
    WT_EVENT_HANDLER handler;
    struct volume *volume;
    struct wt_files files;
    struct path home;
    pthread_mutex_t connecting;
    atomic_bool connected; /* and so `connection` and `statistics` are set */
    WT_CONNECTION *connection;
    struct wt_engine *engines;
    uint64_t cache_bytes;
    _Atomic uint64_t put_bytes; /* since the checkpoint */
    WT_CURSOR *statistics;      /* in a session of its own: see on_message */
};

/* WiredTiger reports a failure in several messages, of which the first says the most. */
static _Thread_local char first_message[400];
static _Thread_local int first_code;
static _Thread_local bool compacting;

static const char *file_name(enum table_file file)
{
    return strchr(uris[file], ':') + 1;
}

static struct path failed_path(const struct wt_connection *wt)
{
    static const char *const own[] = {"WiredTiger.turtle", "WiredTiger.wt", "WiredTigerLAS.wt"};
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        if (strstr(first_message, file_name(file)))
            return path_join(wt->home.text, file_name(file));
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (strstr(first_message, own[i]))
            return path_join(wt->home.text, own[i]);
    return wt->home;
}

/* The codes for a wrong checksum, a missing file, and metadata that does not parse. */
static bool means_damage(int code)
{
    return code == WT_ERROR || code == WT_PANIC || code == WT_TRY_SALVAGE || code == WT_NOTFOUND ||
           code == ENOENT || code == EINVAL;
}

static _Noreturn void fail(struct wt_connection *wt, int code)
{
    code = first_code ? first_code : code;
    struct path path = failed_path(wt);
    const char *detail = strrchr(first_message, ']');
    detail = detail ? detail + strspn(detail, "], ") : wiredtiger_strerror(code);
    if (means_damage(code))
        volume_damaged(wt->volume, path.text, detail);
    struct storage_error error;
    storage_failed(&error, false, "cannot use %s: %s", path.text, detail);
    volume_fail(wt->volume, &error);
}

static void must(struct wt_connection *wt, int code)
{
    if (code)
        fail(wt, code);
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
        fail(CONTAINER_OF(handler, struct wt_connection, handler), code);
    return 0;
}

static struct wt_engine *of(struct table_engine *engine)
{
    return CONTAINER_OF(engine, struct wt_engine, interface);
}

/* Makes the database too, unless it exists. */
static void connect_once(struct wt_connection *wt)
{
    pthread_mutex_lock(&wt->connecting);
    if (!wt->connected) {
        char config[sizeof CONNECTION_CONFIG + 20];
        snprintf(config, sizeof config, CONNECTION_CONFIG, wt->cache_bytes);
        wt_files_prepare(&wt->files, wt->volume);
        must(wt, wiredtiger_open(wt->home.text, &wt->handler, config, &wt->connection));
        WT_SESSION *session;
        must(wt, wt->connection->open_session(wt->connection, NULL, NULL, &session));
        for (enum table_file file = 0; file < TABLE_FILES; file++)
            must(wt, session->create(session, uris[file], FILE_CONFIG));
        must(wt, session->open_cursor(session, "statistics:", NULL, NULL, &wt->statistics));
        wt->connected = true;
    }
    pthread_mutex_unlock(&wt->connecting);
}

static WT_SESSION *session_of(struct table_engine *interface)
{
    struct wt_engine *engine = of(interface);
    struct wt_connection *wt = engine->wt;
    if (engine->session)
        return engine->session;
    connect_once(wt);
    must(wt, wt->connection->open_session(wt->connection, NULL, "isolation=snapshot",
                                          &engine->session));
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        must(wt, engine->session->open_cursor(engine->session, uris[file], NULL, NULL,
                                              &engine->cursors[file]));
    return engine->session;
}

static WT_CURSOR *aim(struct table_engine *engine, enum table_file file, const struct buffer *key)
{
    session_of(engine);
    WT_CURSOR *cursor = of(engine)->cursors[file];
    cursor->set_key(cursor, &(WT_ITEM){.data = key->bytes, .size = key->size});
    return cursor;
}

static void copy_from_page(struct buffer *to, const WT_ITEM *item)
{
    to->size = 0;
    buffer_put(to, item->data, item->size);
}

static bool seek(struct table_engine *engine, enum table_file file, struct buffer *key,
                 struct buffer *value)
{
    struct wt_connection *wt = of(engine)->wt;
    if (!wt->connected || of(engine)->sees_nothing)
        return false;
    WT_CURSOR *cursor = aim(engine, file, key);
    int order = 0, code = cursor->search_near(cursor, &order);
    if (!code && order < 0)
        code = cursor->next(cursor);
    if (code == WT_NOTFOUND)
        return false;
    must(wt, code);
    WT_ITEM item;
    must(wt, cursor->get_key(cursor, &item));
    copy_from_page(key, &item);
    must(wt, cursor->get_value(cursor, &item));
    copy_from_page(value, &item);
    must(wt, cursor->reset(cursor));
    return true;
}

/* Writers share no keys, so a change is rolled back only to relieve the cache, and is made again.
 */
static void put(struct table_engine *engine, enum table_file file, const struct buffer *key,
                const struct buffer *value)
{
    int code;
    do {
        WT_CURSOR *cursor = aim(engine, file, key);
        cursor->set_value(cursor, &(WT_ITEM){.data = value->bytes, .size = value->size});
        code = cursor->insert(cursor);
    } while (code == WT_ROLLBACK);
    must(of(engine)->wt, code);
    of(engine)->wt->put_bytes += value->size;
}

static void remove_record(struct table_engine *engine, enum table_file file,
                          const struct buffer *key)
{
    WT_CURSOR *cursor;
    int code;
    do {
        cursor = aim(engine, file, key);
        code = cursor->remove(cursor);
    } while (code == WT_ROLLBACK);
    must(of(engine)->wt, code == WT_NOTFOUND ? 0 : code);
    must(of(engine)->wt, cursor->reset(cursor));
}

static void damaged(struct table_engine *engine, enum table_file file)
{
    struct wt_connection *wt = of(engine)->wt;
    volume_damaged(wt->volume, path_join(wt->home.text, file_name(file)).text,
                   "a record makes no sense");
}

/* As of now: a reset makes the cursor gather them again. */
static uint64_t statistic(struct wt_connection *wt, WT_CURSOR *cursor, int key)
{
    const char *description, *text;
    int64_t value;
    must(wt, cursor->reset(cursor));
    cursor->set_key(cursor, key);
    must(wt, cursor->search(cursor));
    must(wt, cursor->get_value(cursor, &description, &text, &value));
    return (uint64_t)value;
}

static bool cache_overflows(struct wt_connection *wt)
{
    return statistic(wt, wt->statistics, WT_STAT_CONN_CACHE_BYTES_INUSE) > wt->cache_bytes;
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
    struct wt_connection *wt = CONTAINER_OF(handler, struct wt_connection, handler);
    for (int i = 0; compacting && i < THROTTLE_STEPS && cache_overflows(wt); i++)
        usleep(THROTTLE_STEP_US);
    return 0;
}

bool wt_check_version(const char *data_dir, struct storage_error *error)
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

static bool database_exists(const struct wt_connection *wt)
{
    for (enum table_file file = 0; file < TABLE_FILES; file++)
        if (file_exists(wt->home.text, file_name(file)) || errno != ENOENT)
            return true;
    return false;
}

/* WiredTiger cannot open what a crash leaves of its first start, which has no file of ours yet. */
static void remove_unfinished_database(struct wt_connection *wt)
{
    static const char *const own[] = {"WiredTiger.turtle", "WiredTiger.turtle.set", "WiredTiger.wt",
                                      "WiredTigerLAS.wt", "WiredTiger"};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        struct path path = path_join(wt->home.text, own[i]);
        if (unlink(path.text) != 0 && errno != ENOENT)
            volume_cannot(wt->volume, "remove", path.text);
    }
}

struct wt_connection *wt_open(struct volume *volume, uint64_t cache_bytes)
{
    struct wt_connection *wt = must_malloc(sizeof *wt);
    *wt = (struct wt_connection){
        .handler = {.handle_error = on_error, .handle_message = on_message},
        .volume = volume,
        .cache_bytes = cache_bytes,
        .home = path_join(volume->data_dir, TABLE_DIRECTORY),
        .connecting = PTHREAD_MUTEX_INITIALIZER,
    };
    bool exists = database_exists(wt);
    if (!exists)
        remove_unfinished_database(wt);
    /* The last run may have ended because it could not sync the name of its checkpoint. */
    if (!directory_make(wt->home.text) || !directory_sync(wt->home.text))
        volume_cannot(volume, "make", wt->home.text);
    if (exists)
        connect_once(wt);
    return wt;
}

bool wt_is_calibrating(const struct wt_connection *wt)
{
    return wt->files.awaits_install;
}

void wt_close(struct wt_connection *wt)
{
    if (wt->connected)
        must(wt, wt->connection->close(wt->connection, NULL));
    while (wt->engines) {
        struct wt_engine *engine = wt->engines;
        wt->engines = engine->next;
        free(engine);
    }
    free(wt);
}

struct table_engine *wt_engine(struct wt_connection *wt)
{
    struct wt_engine *engine = must_malloc(sizeof *engine);
    *engine =
        (struct wt_engine){{seek, put, remove_record, damaged}, .next = wt->engines, .wt = wt};
    wt->engines = engine;
    return &engine->interface;
}

void wt_snapshot_begin(struct table_engine *engine)
{
    if ((of(engine)->sees_nothing = !of(engine)->wt->connected))
        return;
    WT_SESSION *session = session_of(engine);
    must(of(engine)->wt, session->begin_transaction(session, NULL));
}

void wt_snapshot_end(struct table_engine *engine)
{
    WT_SESSION *session = of(engine)->session;
    if (!of(engine)->sees_nothing)
        must(of(engine)->wt, session->rollback_transaction(session, NULL));
    of(engine)->sees_nothing = false;
}

void wt_checkpoint(struct table_engine *engine)
{
    WT_SESSION *session = session_of(engine);
    struct wt_connection *wt = of(engine)->wt;
    must(wt, session->checkpoint(session, NULL));
    wt->files.written_bytes = wt->put_bytes = 0;
}

bool wt_compact(struct table_engine *engine)
{
    WT_SESSION *session = session_of(engine);
    struct wt_connection *wt = of(engine)->wt;
    WT_CONNECTION *connection = wt->connection;
    must(wt, connection->reconfigure(connection, "verbose=[read]"));
    bool finished = true;
    compacting = true;
    for (enum table_file file = 0; file < TABLE_FILES; file++) {
        int code = session->compact(session, uris[file], "timeout=1");
        finished &= code != ETIMEDOUT;
        must(wt, code == ETIMEDOUT || code == EBUSY ? 0 : code);
    }
    compacting = false;
    must(wt, connection->reconfigure(connection, "verbose=[]"));
    wt_checkpoint(engine);
    return finished;
}

static uint64_t reusable_bytes(struct wt_engine *engine, enum table_file file)
{
    char uri[64];
    snprintf(uri, sizeof uri, "statistics:%s", uris[file]);
    WT_SESSION *session = session_of(&engine->interface);
    WT_CURSOR *cursor;
    must(engine->wt, session->open_cursor(session, uri, NULL, NULL, &cursor));
    uint64_t bytes = statistic(engine->wt, cursor, WT_STAT_DSRC_BLOCK_REUSE_BYTES);
    must(engine->wt, cursor->close(cursor));
    return bytes;
}

uint64_t wt_reusable_bytes(struct table_engine *engine)
{
    uint64_t bytes = 0;
    for (enum table_file file = 0; of(engine)->wt->connected && file < TABLE_FILES; file++)
        bytes += reusable_bytes(of(engine), file);
    return bytes;
}

uint64_t wt_rewritten_bytes(struct table_engine *engine)
{
    uint64_t written_bytes = of(engine)->wt->files.written_bytes;
    uint64_t put_bytes = of(engine)->wt->put_bytes;
    return MAX(written_bytes, put_bytes);
}

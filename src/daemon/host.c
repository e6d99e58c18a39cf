#include "daemon/host.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "base/check.h"
#include "daemon/discard.h"
#include "daemon/exit_status.h"
#include "disk/files.h"
#include "disk/prefault.h"
#include "disk/real_disk.h"
#include "log/log.h"
#include "ring/view/record.h"

#define SAVE_RETRY_US 200000

static void on_log(void *context, enum log_level level, const char *line)
{
    (void)context;
    log_text(level, line);
}

/* Whatever was acknowledged is in the journal, so this is as safe as any crash. */
static void on_fatal(void *context, const char *line)
{
    (void)context;
    log_exit(EXIT_HOPELESS, line);
}

static int status_of(const struct storage_error *error)
{
    return error->lasting ? EXIT_HOPELESS : EXIT_FAILURE;
}

static _Noreturn void on_disk_fatal(void *context, const struct storage_error *error)
{
    (void)context;
    log_exit(status_of(error), error->text);
}

static bool reads_links(void *context)
{
    const struct host *host = context;
    return loop_is_mine(host->loop);
}

static void *on_dial(void *context, struct link *link, const char *address)
{
    struct host *host = context;
    return transport_dial(host->transport, link, address);
}

static void on_turn(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct host *host = context;
    host->loop->wants_turn = true;
}

/* ---- The ring's record ---- */

static void tell_saved(struct deferred *deferred)
{
    struct host *host = CONTAINER_OF(deferred, struct host, tell_saved);
    ring_saved(node_ring(host->daemon->turns->node));
}

static void write_record(void *context)
{
    struct host *host = context;
    struct storage_error error;
    if (data_dir_save(host->dir, RING_RECORD, host->record.bytes, host->record.size, &error))
        host->refused_saves = 0;
    else if (!error.no_space)
        on_disk_fatal(host, &error);
    else if (!host->refused_saves++)
        log_line(LOG_LEVEL_WARNING, "%s; changes of members wait until there is room", error.text);
}

static void record_written(void *context)
{
    struct host *host = context;
    host->saver = NULL;
    if (host->refused_saves) {
        event_add(host->save, &(struct timeval){.tv_usec = SAVE_RETRY_US});
        return;
    }
    loop_in_turn(host->loop, &host->tell_saved);
    host->loop->wants_turn = true;
}

static void start_saving(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    struct host *host = context;
    if (host->dir)
        host->saver = offload_start(host->loop, write_record, record_written, NULL, host);
    else
        record_written(host);
}

static void on_save(void *context, const uint8_t *bytes, size_t size)
{
    struct host *host = context;
    host->record.size = 0;
    buffer_put(&host->record, bytes, size);
    event_active(host->save, 0, 0);
}

/* ---- The store ---- */

/*
 * event_active wakes the loop while it holds the loop's lock. On a shared core the loop then runs
 * at once, only to wait for that lock, which costs two more switches between the threads.
 */
static void on_disk_wake(void *context)
{
    struct host *host = context;
    eventfd_write(event_get_fd(host->disk_wake), 1);
}

static void on_woken(evutil_socket_t descriptor, short what, void *context)
{
    eventfd_read(descriptor, &(eventfd_t){0});
    on_turn(descriptor, what, context);
}

static void watch_disk_wakes(struct host *host)
{
    int descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (descriptor < 0)
        log_fatal("cannot make an event loop: out of descriptors or memory");
    host->disk_wake = event_new(host->loop->base, descriptor, EV_READ | EV_PERSIST, on_woken, host);
    CHECK(host->disk_wake && event_add(host->disk_wake, NULL) == 0);
}

static void on_disk_notice(void *context, const char *line)
{
    (void)context;
    log_text(LOG_LEVEL_WARNING, line);
}

static void warn_of_founding_options(const struct options *options, const struct ring *ring)
{
    unsigned replicas = ring_replicas(ring), partitions = ring_identity(ring)->partitions;
    if (options_given(options, "replicas") && options->replicas != replicas)
        log_line(LOG_LEVEL_WARNING,
                 "--replicas %" PRIu64 " has no effect: this ring has %u, which only "
                 "`ringctl replicas` changes",
                 options->replicas, replicas);
    if (options_given(options, "partitions") && options->partitions != partitions)
        log_line(LOG_LEVEL_WARNING,
                 "--partitions %" PRIu64 " has no effect: this ring was founded with %u",
                 options->partitions, partitions);
}

static struct store *open_store(void *context, const struct ring_identity *identity)
{
    struct host *host = context;
    const struct options *options = host->daemon->options;
    warn_of_founding_options(options, node_ring(host->daemon->turns->node));
    host->prefaulter = prefaulter_open();
    if (!host->prefaulter)
        log_fatal("cannot start a thread: out of memory or over the limit on processes");
    struct store_config config = {.partitions = identity->partitions,
                                  .hash_seed = identity->ring_id,
                                  .memory_bytes = host->daemon->memory_bytes,
                                  .disk_limit_bytes = options->disk_limit_mb << 20,
                                  .flush_interval_ms = (uint32_t)options->flush_interval_ms,
                                  .memory_only = options->memory_only,
                                  .no_eviction = options->no_eviction,
                                  .prefault = prefaulter_ask,
                                  .prefault_context = host->prefaulter,
                                  .evictions = &host->daemon->evictions};
    if (host->dir) {
        struct disk_host disk_host = {host, on_disk_wake, on_disk_notice, on_disk_fatal};
        struct storage_error error;
        host->disk = real_disk_open(host->dir, &config,
                                    real_disk_writers(&config, (unsigned)options->threads),
                                    &disk_host, &error);
        if (!host->disk)
            on_disk_fatal(host, &error);
    }
    return host->daemon->store = store_open(&config, host->disk);
}

static void close_store(struct host *host)
{
    prefaulter_close(host->prefaulter);
    if (host->daemon->store)
        store_close(host->daemon->store);
    real_disk_close(host->disk);
    host->prefaulter = NULL;
    host->daemon->store = NULL;
    host->disk = NULL;
}

static bool on_discard(void *context, const struct ring_identity *identity)
{
    struct host *host = context;
    struct store_metrics metrics;
    struct storage_error error;
    store_metrics(open_store(host, identity), &metrics);
    close_store(host);
    if (!metrics.curr_items && !discard_data(host->dir, &error))
        log_fatal(error.text);
    return !metrics.curr_items;
}

/* ---- Opening ---- */

static uint64_t random_u64(void)
{
    uint64_t value;
    CHECK(RAND_bytes((uint8_t *)&value, sizeof value) == 1);
    return value;
}

/* Where the kernel does not tell, every start counts as a reboot, which is the safe side. */
static uint64_t boot_id(void)
{
    sd_id128_t id;
    return sd_id128_get_boot(&id) == 0 ? id.qwords[0] ^ id.qwords[1] : random_u64();
}

static bool open_data_dir(struct host *host, const char *path)
{
    struct storage_error error;
    host->dir = data_dir_open(path, &error);
    if (host->dir && data_dir_read(host->dir, RING_RECORD, &host->saved, &error) &&
        data_dir_read(host->dir, PREDECESSOR_RECORD, &host->predecessor, &error))
        return true;
    if (error.lasting)
        on_disk_fatal(host, &error);
    bool chosen = options_given(host->daemon->options, "data-dir");
    return log_failure("%s%s", error.text, chosen ? "" : "; --data-dir names another");
}

static void configure_what_reloads(struct host *host, const struct options *options)
{
    struct node_config *config = &host->config;
    host->settings.size = 0;
    options_print_shared(options, &host->settings);
    config->ring.settings = (const char *)host->settings.bytes;
    config->policy = options->policy;
    config->rules = options->rules;
    config->rule_count = options->rule_count;
    config->admission_p99_ms = (uint32_t)options->admission_p99_ms;
    config->hint_limit_bytes = options->hint_limit_mb << 20;
    config->tombstone_limit = options->tombstone_limit;
}

static void configure(struct host *host, const struct options *options)
{
    host->config = (struct node_config){
        .ring = {.advertise = options->advertise,
                 .client_address = options->advertise_client ? options->advertise_client : "",
                 .zone = options->zone ? options->zone : "",
                 .seeds = (const char *const *)options->join.items,
                 .seed_count = options->join.count,
                 .expect = (unsigned)options->expect,
                 .replicas = (unsigned)options->replicas,
                 .partitions = (unsigned)options->partitions,
                 .weight_milli = (unsigned)options->weight_milli,
                 .router = options->router,
                 .evicts = options_evict(options),
                 .random_seed = random_u64(),
                 .saved = reader_of(host->saved.bytes, host->saved.size),
                 .predecessor = reader_of(host->predecessor.bytes, host->predecessor.size)},
        .budget = host->daemon->budget,
        .large_value_bytes = BUDGET_MEDIUM_MAX_BYTES,
        .value_max_bytes = (uint32_t)options->item_max_bytes - 1,
        .hint_age_us = NODE_HINT_AGE_MS * MILLISECOND_US,
        .memory_only = options->memory_only,
        .migrating = options->migrate_from.count != 0,
        .boot_id = boot_id(),
        .evictions = &host->daemon->evictions,
        .volatile_record = volatile_memory_open(&host->volatile_memory,
                                                host->dir ? data_dir_path(host->dir) : NULL),
    };
    configure_what_reloads(host, options);
}

void host_reconfigure(struct host *host)
{
    configure_what_reloads(host, host->daemon->options);
    node_reconfigure(host->daemon->turns->node);
}

void host_set_memory(struct host *host, uint64_t bytes)
{
    host->daemon->memory_bytes = bytes;
    if (host->daemon->store)
        store_set_memory(host->daemon->store, bytes);
}

static bool check_record(const struct options *options, struct storage_error *error)
{
    if (options->router || options->advertise)
        return true;
    struct buffer record = {0};
    struct ring_identity identity;
    struct ring_view view = {0};
    bool sound = data_dir_peek(options->data_dir, RING_RECORD, &record, error);
    if (sound && record.size &&
        !record_decode(reader_of(record.bytes, record.size), &identity, &view) &&
        view.active + view.leaving > 1)
        sound = storage_failed(error, true,
                               "this node is one of %u members of a ring, and needs --peer-listen",
                               view.active + view.leaving);
    view_free(&view);
    buffer_free(&record);
    return sound;
}

int host_check(const struct options *options)
{
    struct store_config config = {.disk_limit_bytes = options->disk_limit_mb << 20};
    struct storage_error error;
    if (!options->data_dir ||
        (real_disk_check(options->data_dir, &config, &error) && check_record(options, &error)))
        return EXIT_SUCCESS;
    log_text(LOG_LEVEL_ERROR, error.text);
    return status_of(&error);
}

bool host_open(struct host *host, struct daemon *daemon, struct loop *loop, struct peer_tls *tls,
               struct sockets *peers)
{
    host->daemon = daemon;
    host->loop = loop;
    host->tell_saved.run = tell_saved;
    host->save = loop_event(loop, start_saving, host);
    host->turn = daemon->turns->again = loop_event(loop, on_turn, host);
    watch_disk_wakes(host);
    host->transport = transport_open(loop, daemon->turns, tls, peers);
    if (daemon->options->data_dir && !open_data_dir(host, daemon->options->data_dir))
        return false;
    configure(host, daemon->options);
    struct node_host callbacks = {.ring = {.context = host,
                                           .dial = on_dial,
                                           .send = transport_send,
                                           .hang_up = transport_hang_up,
                                           .save = on_save,
                                           .log = on_log,
                                           .fatal = on_fatal,
                                           .discard = on_discard,
                                           .reads_links = reads_links},
                                  .context = host,
                                  .open_store = open_store,
                                  .takes_value = turns_takes_value,
                                  .complete = turns_complete};
    log_start_timestamps();
    daemon->turns->node = node_open(&host->config, &callbacks, daemon->started);
    loop->wants_turn = true;
    return daemon->turns->node != NULL;
}

void host_close(struct host *host)
{
    struct node *node = host->daemon->turns->node;
    bool stopped_cleanly = node && node_stopped(node);
    if (node)
        node_close(node);
    close_store(host);
    volatile_memory_close(&host->volatile_memory, stopped_cleanly);
    if (host->saver)
        offload_cancel(host->saver, true);
    transport_close(host->transport);
    deferred_cancel(&host->tell_saved);
    event_free(host->save);
    event_free(host->turn);
    int descriptor = event_get_fd(host->disk_wake);
    event_free(host->disk_wake);
    close(descriptor);
    buffer_free(&host->settings);
    buffer_free(&host->saved);
    buffer_free(&host->predecessor);
    buffer_free(&host->record);
}

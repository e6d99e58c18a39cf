#include "daemon/reload.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/monitor.h"
#include "base/check.h"
#include "log/log.h"

static struct prefix_table *table_of_policies(const struct options *options)
{
    struct reader *prefixes = must_calloc(options->rule_count, sizeof *prefixes);
    for (size_t i = 0; i < options->rule_count; i++)
        prefixes[i] = reader_of(options->rules[i].prefix, options->rules[i].prefix_size);
    struct prefix_table *table = prefix_table_new(prefixes, options->rule_count);
    free(prefixes);
    return table;
}

void reload_configure_clients(struct server *server)
{
    const struct options *options = server->options;
    struct clients_config *config = &server->clients_config;
    prefix_table_free(server->prefixes);
    config->prefixes = server->prefixes = table_of_policies(options);
    config->prefix_count = options->rule_count;
    config->proto.refuse_flush = options->flush_disabled;
    config->proto.refuse_dumps = options->dump_disabled;
    config->proto.refuse_watch = options->watch_disabled;
    config->proto.allow_shutdown = options->shutdown_enabled;
    config->idle_timeout_s = (unsigned)options->idle_timeout_s;
    config->stall_timeout_s = (unsigned)options->stall_timeout_s;
    config->slow_us =
        options->slow_request_ms ? options->slow_request_ms * MILLISECOND_US : REQUEST_LOG_OFF;
    config->connection_limit = server->stats.connection_limit = server->process.connection_limit;
}

static uint64_t digest_of_prefixes(const struct options *options)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < options->rule_count; i++)
        digest = key_hash(digest, options->rules[i].prefix, options->rules[i].prefix_size);
    return digest;
}

/*
 * With the workers parked and the node locked, so that nobody sees half of it. What a client has
 * set with cache_memlimit or verbosity stays, unless that option has changed.
 */
static void apply(struct server *server, struct options *edited, struct buffer *taken,
                  struct buffer *left)
{
    struct daemon *daemon = &server->daemon;
    struct options *options = server->options;
    uint64_t memory_mb = options->memory_mb, verbosity = options->verbosity;
    uint64_t conn_limit = options->conn_limit, prefixes = digest_of_prefixes(options);
    clients_park(daemon->clients);
    turns_begin(daemon->turns);

    options_reload(options, edited, taken, left);
    host_reconfigure(&server->host);
    if (options->memory_mb != memory_mb)
        host_set_memory(&server->host, options->memory_mb << 20);
    if (options->verbosity != verbosity)
        log_set_verbosity((unsigned)options->verbosity);
    if (options->conn_limit != conn_limit)
        process_review_connection_limit(&server->process);
    bool recount = digest_of_prefixes(options) != prefixes;
    reload_configure_clients(server);
    clients_reconfigure(daemon->clients, &server->clients_config, recount);
    if (recount)
        monitor_restart_prefixes(daemon->monitor);

    turns_end(daemon->turns);
    clients_unpark(daemon->clients);
}

/* False if it has an error. */
static bool reload_config(struct server *server, struct buffer *taken)
{
    struct options edited;
    log_set_preamble("reloaded nothing: ");
    bool valid = options_parse_again(&edited, server->options->argc, server->options->argv,
                                     server->options->found_port);
    log_set_preamble("");
    if (valid) {
        struct buffer left = {0};
        apply(server, &edited, taken, &left);
        for (size_t i = 0; i < edited.notices.count; i++)
            log_text(LOG_LEVEL_WARNING, edited.notices.items[i]);
        if (left.size)
            log_line(LOG_LEVEL_WARNING, "these changes need a restart: %s", (char *)left.bytes);
        buffer_free(&left);
    }
    options_free(&edited);
    return valid;
}

/*
 * Not if one is a pipe, which would now seem empty. Nor, on a node without grants, if one is closed
 * to the user of -u: that must not keep certificates from being renewed.
 */
static bool rereads_config(const struct server *server)
{
    const struct text_list *files = &server->options->config_files;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];
        struct stat status;
        if (stat(path, &status) == 0 &&
            (!S_ISREG(status.st_mode) ||
             (access(path, R_OK) != 0 && !access_list_version(server->credentials.grants)))) {
            log_line(LOG_LEVEL_WARNING, "%s cannot be read again: its changes need a restart",
                     path);
            return false;
        }
    }
    return files->count;
}

void reload_run(struct server *server)
{
    struct buffer taken = {0};
    if (rereads_config(server) && !reload_config(server, &taken))
        return;
    if (credentials_reload(&server->credentials, server->options))
        log_line(LOG_LEVEL_INFO, "reloaded certificates, logins and secrets%s%s",
                 taken.size ? ", and changed " : "", taken.size ? (char *)taken.bytes : "");
    else
        log_line(LOG_LEVEL_WARNING, "reloaded in part: what could not be read stays as it was%s%s",
                 taken.size ? "; changed " : "", taken.size ? (char *)taken.bytes : "");
    buffer_free(&taken);
}

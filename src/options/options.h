/* The daemon's settings, from the command line and --config. Only options_reload changes them. */
#ifndef OPTIONS_OPTIONS_H
#define OPTIONS_OPTIONS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/access.h"
#include "core/api/policy.h"
#include "front/origin/config.h"

#define OPTION_ROWS_MAX 128
#define PORT_ANY 65536 /* what -1 stands for, until a free port is found */

struct text_list {
    char **items;
    size_t count;
    bool replaceable; /* it came from a default or a file, and gives way to what is set later */
};

/* A text is NULL when its option is absent and has no default. */
struct options {
    /* Clients. */
    struct text_list listen;
    uint64_t port, unix_mask, conn_limit, backlog, threads, item_max_bytes, protocol;
    uint64_t idle_timeout_s, stall_timeout_s, slow_request_ms;
    char *unix_socket, *auth_file, *advertise_client, *detail_delimiter;
    struct text_list grant_texts;
    bool sasl, shutdown_enabled, flush_disabled, dump_disabled, watch_disabled;

    /* Client TLS. */
    bool tls, tls_session_cache;
    char *tls_chain, *tls_key, *tls_ca, *tls_ciphers;
    uint64_t tls_verify_mode, tls_min_version, tls_key_format;

    /* Storage. */
    char *data_dir; /* after data_place_prepare, NULL only on a node that keeps nothing */
    char *memory_file;
    struct text_list ext_paths;
    uint64_t memory_mb, disk_limit_mb, hint_limit_mb, flush_interval_ms, durability;
    uint64_t tombstone_limit;
    bool memory_only, no_eviction;

    /* The ring. */
    char *peer_listen, *advertise, *secret_file, *zone;
    struct text_list join, policies;
    uint64_t expect, replicas, partitions, weight_milli, read_quorum, write_quorum;
    uint64_t degrade, admission_p99_ms;
    bool router;

    /* Origins, and the old pool. */
    char *origin_ca, *migrate_ca, *migrate_cert, *migrate_login;
    uint64_t origin_ttl_s, origin_timeout_s, origin_fetches, migrate_timeout_ms;
    struct text_list migrate_from;
    bool migrate_tls;

    /* The process. */
    char *user, *pid_file, *log_file, *http_listen;
    uint64_t verbosity, udp_port;
    bool daemonize, lock_memory, core_dumps;
    bool help, version, license, check_config;
    bool reference;

    /* Derived. */
    struct policy policy;
    struct policy_rule *rules;
    size_t rule_count;
    struct origin_rule *origin_rules; /* one for each of those, as at the start */
    size_t origin_rule_count;
    struct access_grant *grants; /* one for each of `grant_texts` */
    struct text_list config_files;
    char **argv; /* what options_parse was given */
    int argc;
    unsigned first_port; /* of the first TCP listener for clients */
    uint16_t found_port; /* what -p -1 came to; otherwise 0 */
    char *data_file;     /* of -e or ext_path, if `data_dir` was named after it */
    bool given[OPTION_ROWS_MAX];
    uint64_t digests[OPTION_ROWS_MAX]; /* of each value as it was written */
    struct text_list notices;          /* where the node does other than the options seem to say */
    struct text_list ignored;          /* names of accepted options that have no effect here */
};

/* False after logging one line that names the cause. Call options_free in either case. */
bool options_parse(struct options *options, int argc, char **argv);
/* The same for a node that is running, where -p -1 stands for its `found_port`, if it has one. */
bool options_parse_again(struct options *options, int argc, char **argv, uint16_t found_port);
void options_free(struct options *options);

/*
 * Takes over the values that differ in `edited`, of the options that reload. It lists those in
 * `taken`, and the others that differ in `left`. The `rules` and `grants` move in any case. After
 * this, `edited` is fit only to be freed and for its notices.
 */
void options_reload(struct options *options, struct options *edited, struct buffer *taken,
                    struct buffer *left);

/* Whether the option of that long name was given, and is not just at its default. */
bool options_given(const struct options *options, const char *name);

static inline bool options_evict(const struct options *options)
{
    return (options->memory_only || options->disk_limit_mb) && !options->no_eviction;
}

/* Bit K is set if some policy has the number K for R or W. A lease's R of 1 does not count. */
uint64_t options_quorums(const struct options *options);

/* --help, and the tables of the manual's page. */
void options_print_help(struct buffer *out);
void options_print_reference(struct buffer *out);
/* Those that should be alike on all nodes, as one line. */
void options_print_shared(const struct options *options, struct buffer *out);

/* Every setting, under its name in `stats settings`. No value is empty or a secret. */
void options_visit(const struct options *options,
                   void (*visit)(void *context, const char *name, const char *value),
                   void *context);

#endif

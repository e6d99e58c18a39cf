/* What one option demands of another, and the settings that follow from several. */
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/check.h"
#include "front/origin/url.h"
#include "log/log.h"
#include "model/decimal.h"
#include "options/cpus.h"
#include "options/listen.h"
#include "options/option_table.h"
#include "pool/wire.h"
#include "textfile/text_file.h"

/* Writes and quorum reads take turns under one lock, so more would mostly wait for it. */
#define DEFAULT_THREADS_MAX 4u
#define ZONE_MAX_BYTES 64
#define DATA_FILE_SUFFIX ".ringcached"

/* ---- Policies ---- */

#define POLICY_KEYS                                                                            \
    "the keys are read-quorum, write-quorum, durability and degrade, as the options of those " \
    "names, conflicts=ordered|siblings, evict=never, quota=MEGABYTES, max-ttl=SECONDS and "    \
    "origin=URL"

/* 0 unless it is from 1 to `max`. */
static uint64_t positive_number(const char *text, uint64_t max)
{
    const uint8_t *start = (const uint8_t *)text, *end = start + strlen(text);
    uint64_t number;
    return decimal_scan(start, end, &number) == end && number <= max ? number : 0;
}

static bool set_policy_field(struct policy_rule *rule, const char *key, const char *value)
{
    struct policy *policy = &rule->policy;
    if (strcmp(key, "evict") == 0) {
        rule->never_evicted = strcmp(value, "never") == 0;
        return rule->never_evicted;
    }
    if (strcmp(key, "quota") == 0) {
        rule->quota_bytes = positive_number(value, UINT32_MAX) << 20;
        return rule->quota_bytes;
    }
    if (strcmp(key, "max-ttl") == 0) {
        rule->max_ttl_s = (uint32_t)positive_number(value, INT32_MAX);
        return rule->max_ttl_s;
    }
    if (strcmp(key, "conflicts") == 0) {
        policy->siblings = strcmp(value, "siblings") == 0;
        return policy->siblings || strcmp(value, "ordered") == 0;
    }
    uint8_t *field = NULL;
    if (strcmp(key, "read-quorum") == 0)
        field = &policy->read_quorum;
    else if (strcmp(key, "write-quorum") == 0)
        field = &policy->write_quorum;
    else if (strcmp(key, "durability") == 0)
        field = &policy->durability;
    else if (strcmp(key, "degrade") == 0)
        field = &policy->degrade;
    uint64_t number;
    if (!field || !option_parse_number(option_named(key, false), value, &number))
        return false;
    *field = (uint8_t)number;
    return true;
}

static bool set_origin(struct origin_rule *origin, const char *url, const char *prefix)
{
    const char *fault;
    free(origin->url);
    origin->url = url_of_origin(url, &fault);
    return origin->url || log_failure("--policy %s: %s", prefix, fault);
}

/* As when the prefix is left out, or is written the way that --grant takes it. */
static bool is_setting(const char *prefix)
{
    static const char *const keys[] = {
        "prefix=",    "read-quorum=", "write-quorum=", "durability=", "degrade=",
        "conflicts=", "evict=",       "quota=",        "max-ttl=",    "origin="};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (strncmp(prefix, keys[i], strlen(keys[i])) == 0 && prefix[strlen(keys[i])])
            return true;
    return false;
}

static bool parse_rule(struct policy_rule *rule, struct origin_rule *origin, char *rest,
                       const char *whole)
{
    const char *prefix = text_trim(strsep(&rest, ","));
    if (!*prefix || strlen(prefix) > KEY_MAX_BYTES || !rest)
        return log_failure("--policy takes PREFIX,KEY=VALUE,... with a prefix of 1 to %d bytes, "
                           "not \"%s\"; " POLICY_KEYS,
                           KEY_MAX_BYTES, whole);
    if (is_setting(prefix))
        return log_failure("--policy %s: the prefix comes first, with no name, as in "
                           "session:,evict=never; " POLICY_KEYS,
                           whole);
    rule->prefix_size = (uint8_t)strlen(prefix);
    memcpy(rule->prefix, prefix, rule->prefix_size);
    bool sets_degrade = false;
    while (rest) {
        char *value = strsep(&rest, ",");
        const char *key = text_trim(strsep(&value, "="));
        if (value && strcmp(key, "origin") == 0) {
            if (!set_origin(origin, text_trim(value), prefix))
                return false;
            continue;
        }
        if (!value || !set_policy_field(rule, key, text_trim(value)))
            return log_failure("--policy %s: cannot set \"%s\" to \"%s\"; " POLICY_KEYS, whole, key,
                               value ? value : "");
        sets_degrade |= strcmp(key, "degrade") == 0;
    }
    if (rule->policy.siblings && sets_degrade && rule->policy.degrade != DEGRADE_ALL)
        return log_failure("--policy %s: conflicts=siblings always has degrade=all", whole);
    if (rule->policy.siblings && origin->url)
        return log_failure("--policy %s: conflicts=siblings cannot have an origin", whole);
    origin->max_ttl_s = rule->max_ttl_s;
    memcpy(origin->prefix, rule->prefix, rule->prefix_size);
    origin->prefix_size = rule->prefix_size;
    return true;
}

static bool check_announcement(const struct options *options)
{
    size_t bytes = 0;
    bool announced = false;
    for (size_t i = 0; i < options->rule_count; i++) {
        bytes += POLICY_ANNOUNCED_BYTES + options->rules[i].prefix_size;
        announced |= options->rules[i].never_evicted || options->rules[i].quota_bytes;
    }
    return !announced || bytes <= RING_RETENTION_MAX_BYTES ||
           log_failure("--policy: with evict or quota, all prefixes may come to %d bytes, "
                       "counting %d more for each; these come to %zu",
                       RING_RETENTION_MAX_BYTES, POLICY_ANNOUNCED_BYTES, bytes);
}

/* The longest other rule whose prefix this one's starts with, or NULL. */
static const struct policy_rule *rule_around(const struct options *options,
                                             const struct policy_rule *rule)
{
    const struct policy_rule *around = NULL;
    for (const struct policy_rule *other = options->rules;
         other < options->rules + options->rule_count; other++)
        if (other->prefix_size < rule->prefix_size &&
            memcmp(other->prefix, rule->prefix, other->prefix_size) == 0 &&
            (!around || other->prefix_size > around->prefix_size))
            around = other;
    return around;
}

/* These are valid, and may protect fewer items than they seem to. */
static void notice_doubtful_policies(struct options *options)
{
    for (size_t i = 0; i < options->rule_count; i++) {
        const struct policy_rule *rule = &options->rules[i], *around = rule_around(options, rule);
        const char *text = options->policies.items[i];
        uint8_t last = rule->prefix[rule->prefix_size - 1];
        if (last == '*')
            options_notice(options, "--policy %s: the * is part of the prefix, not a wildcard",
                           text);
        if (last == '"' || last == '\'')
            options_notice(options, "--policy %s: the quotes are part of the prefix", text);
        if (around && around->never_evicted && !rule->never_evicted)
            options_notice(options,
                           "--policy %s: these keys may be evicted, since the evict=never "
                           "of a shorter prefix is not inherited",
                           text);
    }
}

static bool complete_policies(struct options *options)
{
    options->policy = (struct policy){.read_quorum = (uint8_t)options->read_quorum,
                                      .write_quorum = (uint8_t)options->write_quorum,
                                      .durability = (uint8_t)options->durability,
                                      .degrade = (uint8_t)options->degrade};
    options->rules = must_calloc(options->policies.count, sizeof *options->rules);
    options->origin_rules = must_calloc(options->policies.count, sizeof *options->origin_rules);
    options->origin_rule_count = options->policies.count;
    while (options->rule_count < options->policies.count) {
        size_t index = options->rule_count++;
        const char *text = options->policies.items[index];
        struct policy_rule *rule = &options->rules[index];
        rule->policy = options->policy;
        char *copy = must_strdup(text);
        bool ok = parse_rule(rule, &options->origin_rules[index], copy, text);
        free(copy);
        if (!ok)
            return false;
        rule->never_evicted |= options->no_eviction && rule->quota_bytes;
        for (const struct policy_rule *other = options->rules; other < rule; other++)
            if (other->prefix_size == rule->prefix_size &&
                memcmp(other->prefix, rule->prefix, rule->prefix_size) == 0)
                return log_failure("--policy %s: that prefix already has a policy", text);
    }
    notice_doubtful_policies(options);
    return check_announcement(options);
}

void options_free_origins(struct options *options)
{
    for (size_t i = 0; i < options->origin_rule_count; i++)
        free(options->origin_rules[i].url);
    free(options->origin_rules);
}

void options_renew_policies(struct options *options)
{
    struct origin_rule *origins = options->origin_rules;
    size_t origin_count = options->origin_rule_count;
    free(options->rules);
    options->rule_count = 0;
    CHECK(complete_policies(options));
    options_free_origins(options);
    options->origin_rules = origins;
    options->origin_rule_count = origin_count;
}

static uint64_t quorums_of(struct policy policy)
{
    uint64_t bits = 1u << policy.read_quorum | 1u << policy.write_quorum;
    return policy_reads_by_lease(policy) ? 0 : bits & ~(1u << QUORUM_MAJORITY | 1u << QUORUM_ALL);
}

uint64_t options_quorums(const struct options *options)
{
    uint64_t bits = quorums_of(options->policy);
    for (size_t i = 0; i < options->rule_count; i++)
        bits |= quorums_of(options->rules[i].policy);
    return bits;
}

/* ---- Addresses ---- */

static bool check_address(const char *option, const char *text, bool reachable)
{
    struct address address;
    if (!text)
        return true;
    if (!address_parse(&address, text, 0))
        return log_failure("%s takes HOST:PORT or [IPV6]:PORT, not \"%s\"", option, text);
    if (reachable && address_is_wildcard(&address))
        return log_failure("%s needs the address of one host, not \"%s\"", option, text);
    return true;
}

/* An address that others can dial: a wildcard takes the host of `fallback`, or the machine's. */
static char *reachable_text(struct address address, const char *fallback)
{
    unsigned port = address.port;
    if (address_is_wildcard(&address) && !(fallback && address_parse(&address, fallback, 0)))
        gethostname(address.host, sizeof address.host - 1);
    address.port = port;
    char text[ADDRESS_TEXT_BYTES];
    address_format(&address, text);
    return must_strdup(text);
}

static bool complete_port(struct options *options)
{
    if (options->udp_port) {
        options_notice(options, "-U (--udp-port): UDP is not served; clients must use TCP");
        if (!options_given(options, "port"))
            options->port = options->udp_port;
        options->udp_port = 0;
    }
    if (options->port != PORT_ANY)
        return true;
    if (!options->data_dir && !options->memory_only && !options->disk_limit_mb &&
        !options->unix_socket && !options->router) {
        options_notice(options, "-p -1 without --data-dir: items are kept in memory only");
        options->memory_only = true;
    }
    if (!options->found_port)
        options->found_port = (uint16_t)address_free_port();
    options->port = options->found_port;
    return options->port || log_failure("-p -1: no port is free");
}

static bool overlap(const struct address *one, const struct address *other)
{
    bool same_family = !strchr(one->host, ':') == !strchr(other->host, ':');
    return one->port == other->port &&
           (!*one->host || !*other->host || strcmp(one->host, other->host) == 0 ||
            (same_family && (address_is_wildcard(one) || address_is_wildcard(other))));
}

/* `taken` is the address of another option, or NULL. */
static bool check_apart(const struct address *address, const char *option, const char *taken)
{
    struct address other;
    return !taken || !address_parse(&other, taken, 0) || !overlap(address, &other) ||
           log_failure("%s %s: another option has that port too", option, taken);
}

/* Against the items of --listen before it. One that only repeats another is harmless. */
static bool check_listener(const struct options *options, const struct client_listener *listener,
                           size_t index)
{
    for (size_t i = 0; i < index; i++) {
        struct client_listener other;
        CHECK(client_listener_parse(&other, options, options->listen.items[i]));
        bool repeats = strcmp(other.address.host, listener->address.host) == 0 &&
                       listener_mode_equal(other.mode, listener->mode);
        if (other.wanted && !repeats && overlap(&other.address, &listener->address))
            return log_failure("-l %s: %s has that port too", options->listen.items[index],
                               options->listen.items[i]);
    }
    return check_apart(&listener->address, "--peer-listen", options->peer_listen) &&
           check_apart(&listener->address, "--http-listen", options->http_listen);
}

static bool complete_listeners(struct options *options)
{
    struct address http;
    if (options->http_listen && address_parse(&http, options->http_listen, 0) &&
        !check_apart(&http, "--peer-listen", options->peer_listen))
        return false;
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        if (!client_listener_parse(&listener, options, options->listen.items[i]))
            return false;
        if (!listener.wanted)
            continue;
        if (!check_listener(options, &listener, i))
            return false;
        if (!options->first_port)
            options->first_port = listener.address.port;
        if (!options->advertise_client)
            options->advertise_client = reachable_text(listener.address, options->advertise);
    }
    return options->first_port || options->unix_socket ||
           log_failure(
               "-p 0 leaves nothing to listen on, since UDP is not served: give a port, or -s");
}

static bool check_old_pool(const struct options *options)
{
    const struct text_list *servers = &options->migrate_from;
    if (servers->count > POOL_SERVERS_MAX)
        return log_failure("--migrate-from takes at most %d servers", POOL_SERVERS_MAX);
    for (size_t i = 0; i < servers->count; i++) {
        if (!check_address("--migrate-from", servers->items[i], true))
            return false;
        for (size_t j = 0; j < i; j++)
            if (strcmp(servers->items[i], servers->items[j]) == 0)
                return log_failure("--migrate-from has %s twice", servers->items[i]);
    }
    return true;
}

static bool complete_addresses(struct options *options)
{
    if (!check_address("--peer-listen", options->peer_listen, false) ||
        !check_address("--http-listen", options->http_listen, false) ||
        !check_address("--advertise", options->advertise, true) ||
        !check_address("--advertise-client", options->advertise_client, true))
        return false;
    for (size_t i = 0; i < options->join.count; i++)
        if (!check_address("--join", options->join.items[i], true))
            return false;
    struct address peer;
    if (!options->advertise && options->peer_listen &&
        address_parse(&peer, options->peer_listen, 0))
        options->advertise = reachable_text(peer, NULL);

    return check_old_pool(options) && complete_listeners(options);
}

/* ---- Where the data goes ---- */

/* FILE:SIZE, and perhaps the kind of pages that memcached keeps there. Cuts `text` to FILE. */
static bool parse_ext_path(char *text, uint64_t *size_mb)
{
    char *rest = text;
    strsep(&rest, ":");
    return *text && rest &&
           option_parse_number(option_named("disk-limit", false), strsep(&rest, ":"), size_mb) &&
           *size_mb;
}

static bool complete_storage(struct options *options)
{
    if (options->memory_only || options->router) {
        if (options->memory_file)
            text_list_add(&options->ignored, "-e (--memory-file)");
        if (options->ext_paths.count)
            text_list_add(&options->ignored, "-o ext_path");
        return true;
    }
    uint64_t largest_mb = 0, size_mb;
    for (size_t i = 0; i < options->ext_paths.count; i++) {
        char *file = must_strdup(options->ext_paths.items[i]);
        bool ok = parse_ext_path(file, &size_mb);
        if (ok && size_mb > largest_mb) {
            largest_mb = size_mb;
            free(options->data_file);
            options->data_file = must_strdup(file);
        }
        free(file);
        if (!ok)
            return log_failure("-o ext_path takes FILE:SIZE, such as /data/file:64g, not \"%s\"",
                               options->ext_paths.items[i]);
    }
    if (options->ext_paths.count > 1)
        options_notice(options, "of the ext_path files only the largest is used: %s",
                       options->data_file);
    if (!options_given(options, "disk-limit"))
        options->disk_limit_mb = largest_mb;

    if (options->data_dir) {
        free(options->data_file);
        options->data_file = NULL;
    } else if (!options->data_file && options->memory_file) {
        options->data_file = must_strdup(options->memory_file);
    }
    if (options->data_file) {
        struct buffer path = {0};
        buffer_printf(&path, "%s" DATA_FILE_SUFFIX, options->data_file);
        options->data_dir = (char *)path.bytes;
    }
    return true;
}

/* ---- Combinations ---- */

static bool check_combinations(const struct options *o)
{
    const struct {
        bool broken;
        const char *message;
    } rules[] = {
        {o->sasl && !o->auth_file,
         "-S (--enable-sasl) needs a file of USER:PASSWORD lines, as Cyrus SASL's database is not "
         "read: give -Y FILE, or set MEMCACHED_SASL_PWDB"},
        {o->tls && !o->tls_chain, "-Z (--enable-ssl) needs -o ssl_chain_cert=FILE"},
        {o->tls && o->tls_verify_mode > 1 && !o->tls_ca,
         "-o ssl_verify_mode needs -o ssl_ca_cert=FILE"},
        {o->memory_only && o->disk_limit_mb, "--disk-limit has no meaning under --memory-only"},
        {o->router && !o->join.count, "--router needs --join"},
        {o->router && (o->peer_listen || o->expect),
         "--router takes neither --peer-listen nor --expect: it is not a member"},
        {o->advertise && !o->peer_listen, "--advertise needs --peer-listen"},
        {o->join.count && !o->router && !o->peer_listen, "--join needs --peer-listen, or --router"},
        {o->expect && !o->join.count, "--expect needs --join"},
        {o->expect > o->join.count, "--expect needs that many addresses in --join"},
        {o->peer_listen && !o->secret_file, "--peer-listen needs --secret-file"},
        {o->router && !o->secret_file, "--router needs --secret-file"},
        {o->peer_listen && !o->data_dir,
         "--peer-listen needs --data-dir, where the node keeps its identity"},
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].broken)
            return log_failure("%s", rules[i].message);
    if (o->zone && strlen(o->zone) > ZONE_MAX_BYTES)
        return log_failure("--zone takes at most %d bytes", ZONE_MAX_BYTES);
    return true;
}

bool options_complete(struct options *options)
{
    const char *sasl_users = getenv("MEMCACHED_SASL_PWDB");
    if (options->sasl && !options->auth_file && sasl_users)
        options->auth_file = must_strdup(sasl_users);
    if (!options->threads) {
        unsigned cpus = cpus_usable();
        options->threads = MIN(cpus, DEFAULT_THREADS_MAX);
    }
    return complete_storage(options) && complete_port(options) && check_combinations(options) &&
           complete_addresses(options) && complete_policies(options) &&
           options_complete_grants(options);
}

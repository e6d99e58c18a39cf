/* What one option demands of another, and the settings that follow from several. */
#include <stdlib.h>
#include <unistd.h>

#include "base/check.h"
#include "daemon/listeners.h"
#include "daemon/option_table.h"
#include "net/log.h"
#include "net/text_file.h"
#include "proto/control.h"

#define ZONE_MAX_BYTES 64

/* ---- Policies ---- */

static bool set_policy_field(struct policy *policy, const char *key, const char *value)
{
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

static bool parse_rule(struct policy_rule *rule, char *rest, const char *whole)
{
    const char *prefix = text_trim(strsep(&rest, ","));
    if (!*prefix || strlen(prefix) > KEY_MAX_BYTES || !rest)
        return log_failure("--policy takes PREFIX,KEY=VALUE,... with a prefix of 1 to %d bytes, "
                           "not \"%s\"",
                           KEY_MAX_BYTES, whole);
    rule->prefix_size = (uint8_t)strlen(prefix);
    memcpy(rule->prefix, prefix, rule->prefix_size);
    bool sets_degrade = false;
    while (rest) {
        char *value = strsep(&rest, ",");
        const char *key = text_trim(strsep(&value, "="));
        if (!value || !set_policy_field(&rule->policy, key, text_trim(value)))
            return log_failure("--policy %s: cannot set \"%s\" to \"%s\"; see --help", whole, key,
                               value ? value : "");
        sets_degrade |= strcmp(key, "degrade") == 0;
    }
    if (rule->policy.siblings && sets_degrade && rule->policy.degrade != DEGRADE_ALL)
        return log_failure("--policy %s: conflicts=siblings always has degrade=all", whole);
    return true;
}

static bool complete_policies(struct options *options)
{
    options->policy = (struct policy){.read_quorum = (uint8_t)options->read_quorum,
                                      .write_quorum = (uint8_t)options->write_quorum,
                                      .durability = (uint8_t)options->durability,
                                      .degrade = (uint8_t)options->degrade};
    options->rules = must_calloc(options->policies.count, sizeof *options->rules);
    for (; options->rule_count < options->policies.count; options->rule_count++) {
        const char *text = options->policies.items[options->rule_count];
        struct policy_rule *rule = &options->rules[options->rule_count];
        rule->policy = options->policy;
        char *copy = must_strdup(text);
        bool ok = parse_rule(rule, copy, text);
        free(copy);
        if (!ok)
            return false;
        for (const struct policy_rule *other = options->rules; other < rule; other++)
            if (other->prefix_size == rule->prefix_size &&
                memcmp(other->prefix, rule->prefix, rule->prefix_size) == 0)
                return log_failure("--policy %s: that prefix already has a policy", text);
    }
    return true;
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

    bool listens = options->unix_socket != NULL;
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        if (!client_listener_parse(&listener, options, options->listen.items[i]))
            return log_failure("-l (--listen) takes HOST, HOST:PORT or [IPV6]:PORT, not \"%s\"",
                               options->listen.items[i]);
        listens |= listener.wanted;
        if (listener.wanted && !options->advertise_client)
            options->advertise_client = reachable_text(listener.address, options->advertise);
    }
    return listens || log_failure("-p 0 leaves nothing to listen on: give a port, or -s");
}

/* ---- Combinations ---- */

static bool check_combinations(const struct options *o)
{
    const struct {
        bool broken;
        const char *message;
    } rules[] = {
        {o->udp_port, "-U (--udp-port): UDP is not supported; give -U 0 or leave it out"},
        {o->sasl && !o->auth_file,
         "-S (--enable-sasl) needs users: give -Y FILE, or set MEMCACHED_SASL_PWDB"},
        {o->tls && !o->tls_chain, "-Z (--enable-ssl) needs -o ssl_chain_cert=FILE"},
        {o->tls && o->tls_verify_mode && !o->tls_ca,
         "-o ssl_verify_mode needs -o ssl_ca_cert=FILE"},
        {o->memory_only && o->disk_limit_mb, "--disk-limit has no meaning under --memory-only"},
        {o->router && !o->join.count, "--router needs --join"},
        {o->router && (o->peer_listen || o->expect),
         "--router takes neither --peer-listen nor --expect: it is not a member"},
        {o->advertise && !o->peer_listen, "--advertise needs --peer-listen"},
        {o->join.count && !o->router && !o->peer_listen, "--join needs --peer-listen, or --router"},
        {o->expect && !o->join.count, "--expect needs --join"},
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
    if (!check_combinations(options) || !complete_addresses(options) || !complete_policies(options))
        return false;
    if (!options->data_dir && !options->memory_only && !options->router)
        options->data_dir = must_strdup(DEFAULT_DATA_DIR);
    return true;
}

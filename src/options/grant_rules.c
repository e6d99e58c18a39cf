/* --grant USER,prefix=PREFIX,access=LEVEL. */
#include <stdlib.h>
#include <strings.h>

#include "base/check.h"
#include "log/log.h"
#include "options/listen.h"
#include "options/option_table.h"
#include "textfile/text_file.h"

#define EVERY_KEY "*"

/* Each of these returns what is wrong, or NULL. */

static const char *set_prefix(struct access_grant *grant, const char *value)
{
    if (!*value)
        return "the prefix is empty (" EVERY_KEY " is every key)";
    if (strlen(value) > KEY_MAX_BYTES)
        return "the prefix is longer than any key";
    grant->prefix_size = strcmp(value, EVERY_KEY) == 0 ? 0 : (uint8_t)strlen(value);
    memcpy(grant->prefix, value, grant->prefix_size);
    return NULL;
}

static const char *set_level(struct access_grant *grant, const char *value)
{
    for (grant->level = ACCESS_NONE; grant->level <= ACCESS_ADMIN; grant->level++)
        if (strcasecmp(value, access_level_names[grant->level]) == 0)
            return NULL;
    return "there is no such access";
}

static const char *parse_grant(struct access_grant *grant, char *rest)
{
    const char *user = text_trim(strsep(&rest, ","));
    if (!*user || strncmp(user, "prefix=", 7) == 0 || strncmp(user, "access=", 7) == 0)
        return "the user is missing";
    if (strlen(user) > ACCESS_USER_MAX_BYTES)
        return "the user's name is too long";
    memcpy(grant->user, user, strlen(user) + 1);
    bool has_prefix = false, has_level = false;
    while (rest) {
        char *value = strsep(&rest, ",");
        const char *key = text_trim(strsep(&value, "="));
        bool is_prefix = strcmp(key, "prefix") == 0;
        if (!value || (!is_prefix && strcmp(key, "access") != 0))
            return "it has an unknown key";
        if (is_prefix ? has_prefix : has_level)
            return "it has a key twice (repeat --grant for each prefix)";
        const char *fault = (is_prefix ? set_prefix : set_level)(grant, text_trim(value));
        if (fault)
            return fault;
        has_prefix |= is_prefix;
        has_level |= !is_prefix;
    }
    if (!has_prefix)
        return "the prefix is missing";
    return has_level ? NULL : "the access is missing";
}

static const char *find_rival(const struct access_grant *grant, const struct access_grant *first)
{
    for (const struct access_grant *other = first; other < grant; other++)
        if (strcmp(other->user, grant->user) == 0 && other->prefix_size == grant->prefix_size &&
            memcmp(other->prefix, grant->prefix, grant->prefix_size) == 0)
            return "that user already has a grant for that prefix";
    return NULL;
}

static bool confines_others(const struct options *options)
{
    for (size_t i = 0; i < options->grant_texts.count; i++)
        if (strcmp(options->grants[i].user, ACCESS_OTHER_USERS) == 0)
            return true;
    return false;
}

/* A client without a name has no grants of its own. */
static bool check_clients_have_names(struct options *options)
{
    if (options->auth_file)
        return true;
    bool named = false;
    const char *nameless = options->unix_socket;
    for (size_t i = 0; i < options->listen.count; i++) {
        struct client_listener listener;
        CHECK(client_listener_parse(&listener, options, options->listen.items[i]));
        if (!listener.wanted)
            continue;
        unsigned verify_mode = listener.mode.security == SECURITY_TLS_MUTUAL ? 2 : 0;
        if (listener.mode.security == SECURITY_TLS)
            verify_mode = (unsigned)options->tls_verify_mode;
        named |= verify_mode > 0;
        if (verify_mode < 2)
            nameless = options->listen.items[i];
    }
    if (!named)
        return log_failure("--grant needs clients to have names: give -Y FILE, or ask for their "
                           "certificates with -Z -o ssl_verify_mode=2");
    if (nameless && !confines_others(options))
        options_notice(options,
                       "--grant does not confine clients of %s that show no certificate: they have "
                       "every key",
                       nameless);
    return true;
}

bool options_complete_grants(struct options *options)
{
    options->grants = must_calloc(options->grant_texts.count, sizeof *options->grants);
    for (size_t i = 0; i < options->grant_texts.count; i++) {
        const char *text = options->grant_texts.items[i];
        struct access_grant *grant = &options->grants[i];
        char *copy = must_strdup(text);
        const char *fault = parse_grant(grant, copy);
        free(copy);
        fault = fault ? fault : find_rival(grant, options->grants);
        if (fault)
            return log_failure("--grant %.600s: %s; it takes USER,prefix=PREFIX,"
                               "access=read|write|admin|none",
                               text, fault);
        if (grant->prefix_size && grant->prefix[grant->prefix_size - 1] == '*')
            options_notice(options, "--grant %s: the * is part of the prefix, not a wildcard",
                           text);
    }
    return !options->grant_texts.count || check_clients_have_names(options);
}

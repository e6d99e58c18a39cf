#include "daemon/credentials.h"

#include "log/log.h"

static bool open_access(struct pool_access *access, struct pool_access_config config)
{
    struct buffer error = {0};
    bool ok = pool_access_open(access, &config, &error) || log_failure("%s", (char *)error.bytes);
    buffer_free(&error);
    return ok;
}

/* libcurl reads the file at the first fetch, which is late to learn that it is unfit. */
static bool check_origin_ca(const char *path)
{
    struct pool_access trial;
    bool ok = open_access(&trial, (struct pool_access_config){.ca = path});
    pool_access_close(&trial);
    return ok;
}

/* The login that a misspelt grant was meant for has every key. */
static void warn_of_unknown_users(struct logins *logins, const struct options *options)
{
    if (!logins || (options->tls && options->tls_ca))
        return;
    logins_warn_of_unconfined(logins, options->grants, options->grant_texts.count);
    for (size_t i = 0; i < options->grant_texts.count; i++)
        if (strcmp(options->grants[i].user, ACCESS_OTHER_USERS) != 0 &&
            !logins_include(logins, options->grants[i].user))
            log_line(LOG_LEVEL_WARNING, "--grant %s: %s has no such user",
                     options->grant_texts.items[i], options->auth_file);
}

bool credentials_open(struct credentials *credentials, const struct options *options)
{
    struct client_tls_config tls = {.chain = options->tls_chain,
                                    .key = options->tls_key,
                                    .ca = options->tls_ca,
                                    .ciphers = options->tls_ciphers,
                                    .verify_mode = (unsigned)options->tls_verify_mode,
                                    .min_version = (unsigned)options->tls_min_version,
                                    .key_is_der = options->tls_key_format == 2,
                                    .session_cache = options->tls_session_cache};
    struct pool_access_config old_pool = {.ca = options->migrate_ca,
                                          .certificate = options->migrate_cert,
                                          .login = options->migrate_login,
                                          .tls = options->migrate_tls};
    if (!check_origin_ca(options->origin_ca) ||
        (options->migrate_from.count && !open_access(&credentials->old_pool, old_pool)))
        return false;
    if (options->tls)
        credentials->client_tls = client_tls_open(&tls);
    if (options->tls && !credentials->client_tls)
        return false;
    if (options->auth_file)
        credentials->logins = logins_open(options->auth_file);
    if (options->auth_file && !credentials->logins)
        return false;
    credentials->grants = access_list_new();
    access_list_replace(credentials->grants, options->grants, options->grant_texts.count);
    warn_of_unknown_users(credentials->logins, options);
    if (options->secret_file)
        credentials->peer_tls = peer_tls_open(options->secret_file);
    return !options->secret_file || credentials->peer_tls;
}

bool credentials_reload(struct credentials *credentials, const struct options *options)
{
    /* Grants first, so that a new login is never without its own. */
    access_list_replace(credentials->grants, options->grants, options->grant_texts.count);
    bool ok = !credentials->client_tls || client_tls_reload(credentials->client_tls);
    ok &= !credentials->logins || logins_reload(credentials->logins);
    ok &= !credentials->peer_tls || peer_tls_reload(credentials->peer_tls);
    warn_of_unknown_users(credentials->logins, options);
    return ok;
}

void credentials_close(struct credentials *credentials)
{
    access_list_free(credentials->grants);
    client_tls_close(credentials->client_tls);
    logins_close(credentials->logins);
    peer_tls_close(credentials->peer_tls);
    pool_access_close(&credentials->old_pool);
}

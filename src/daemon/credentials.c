#include "daemon/credentials.h"

#include "log/log.h"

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
    if (options->tls)
        credentials->client_tls = client_tls_open(&tls);
    if (options->tls && !credentials->client_tls)
        return false;
    if (options->auth_file)
        credentials->logins = logins_open(options->auth_file);
    if (options->auth_file && !credentials->logins)
        return false;
    if (options->secret_file)
        credentials->peer_tls = peer_tls_open(options->secret_file);
    return !options->secret_file || credentials->peer_tls;
}

void credentials_reload(struct credentials *credentials)
{
    bool ok = !credentials->client_tls || client_tls_reload(credentials->client_tls);
    ok &= !credentials->logins || logins_reload(credentials->logins);
    ok &= !credentials->peer_tls || peer_tls_reload(credentials->peer_tls);
    if (ok)
        log_line(LOG_LEVEL_INFO, "reloaded certificates, logins and secrets");
    else
        log_line(LOG_LEVEL_WARNING, "reloaded in part: what could not be read stays as it was");
}

void credentials_close(struct credentials *credentials)
{
    client_tls_close(credentials->client_tls);
    logins_close(credentials->logins);
    peer_tls_close(credentials->peer_tls);
}

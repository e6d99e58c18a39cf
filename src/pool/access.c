#include "pool/access.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdio.h>

#include "base/check.h"

#define LOGIN_MAX_BYTES 1024

static const char *reason_of(unsigned long error)
{
    return ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error))
                                   : ERR_reason_error_string(error);
}

static bool unusable(struct buffer *error, const char *path, const char *reason)
{
    buffer_printf(error, "cannot use %s: %s", path, reason ? reason : "not valid");
    ERR_clear_error();
    return false;
}

static bool open_tls(struct pool_access *access, const struct pool_access_config *config,
                     struct buffer *error)
{
    SSL_CTX *tls = access->tls = SSL_CTX_new(TLS_client_method());
    CHECK(tls && SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION));
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    /* An encrypted key must fail rather than prompt on a terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(tls, (void *)"");
    if (!config->ca)
        SSL_CTX_set_default_verify_paths(tls);
    else if (!SSL_CTX_load_verify_file(tls, config->ca))
        return unusable(error, config->ca, reason_of(ERR_peek_error()));
    if (config->certificate &&
        !(SSL_CTX_use_certificate_chain_file(tls, config->certificate) &&
          SSL_CTX_use_PrivateKey_file(tls, config->certificate, SSL_FILETYPE_PEM)))
        return unusable(error, config->certificate, reason_of(ERR_peek_error()));
    ERR_clear_error();
    return true;
}

static bool read_login(struct pool_access *access, const char *path, struct buffer *error)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return unusable(error, path, strerror(errno));
    char line[LOGIN_MAX_BYTES] = "";
    bool whole = fgets(line, sizeof line, file) && strlen(line) < sizeof line - 1;
    fclose(file);
    line[strcspn(line, "\r\n")] = '\0';
    size_t user_size = strcspn(line, ": ");
    bool sound = whole && user_size && line[user_size] == ':' && line[user_size + 1];
    if (sound) {
        line[user_size] = ' ';
        buffer_printf(&access->login, "set login 0 0 %zu\r\n%s\r\n", strlen(line), line);
    }
    OPENSSL_cleanse(line, sizeof line);
    return sound || unusable(error, path, "its first line is not USER:PASSWORD");
}

bool pool_access_open(struct pool_access *access, const struct pool_access_config *config,
                      struct buffer *error)
{
    *access = (struct pool_access){0};
    bool tls = config->tls || config->ca || config->certificate;
    return (!tls || open_tls(access, config, error)) &&
           (!config->login || read_login(access, config->login, error));
}

void pool_access_close(struct pool_access *access)
{
    SSL_CTX_free(access->tls);
    access->tls = NULL;
    if (access->login.size)
        OPENSSL_cleanse(access->login.bytes, access->login.size);
    buffer_free(&access->login);
}

SSL *pool_access_session(const struct pool_access *access, const char *host)
{
    if (!access->tls)
        return NULL;
    SSL *session = SSL_new(access->tls);
    CHECK(session);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host)) {
        CHECK(X509_VERIFY_PARAM_set1_host(SSL_get0_param(session), host, 0));
        SSL_set_tlsext_host_name(session, host);
    }
    SSL_set_connect_state(session);
    return session;
}

const char *pool_tls_failure(const SSL *session, unsigned long error)
{
    long verdict = SSL_get_verify_result(session);
    if (verdict != X509_V_OK)
        return X509_verify_cert_error_string(verdict);
    return error ? reason_of(error) : NULL;
}

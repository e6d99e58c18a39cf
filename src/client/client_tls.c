#include "client/client_tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/check.h"
#include "base/clock.h"
#include "log/log.h"

struct client_tls {
    struct client_tls_config config;
    pthread_mutex_t mutex;
    SSL_CTX *context;
    _Atomic uint64_t loaded_us;
};

static bool unusable(const char *option, const char *value)
{
    unsigned long error = ERR_peek_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    ERR_clear_error();
    return log_failure("cannot use %s %s: %s", option, value, reason ? reason : "not valid");
}

static bool load_files(SSL_CTX *context, const struct client_tls_config *config)
{
    const char *key = config->key ? config->key : config->chain;
    int key_format = config->key_is_der ? SSL_FILETYPE_ASN1 : SSL_FILETYPE_PEM;
    /* An encrypted key must fail rather than prompt on a terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, (void *)"");
    if (!SSL_CTX_use_certificate_chain_file(context, config->chain))
        return unusable("ssl_chain_cert", config->chain);
    if (!SSL_CTX_use_PrivateKey_file(context, key, key_format) ||
        !SSL_CTX_check_private_key(context))
        return unusable("ssl_key", key);
    if (config->ca) {
        if (!SSL_CTX_load_verify_file(context, config->ca))
            return unusable("ssl_ca_cert", config->ca);
        SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(config->ca));
    }
    if (config->ciphers && !SSL_CTX_set_cipher_list(context, config->ciphers))
        return unusable("ssl_ciphers", config->ciphers);
    ERR_clear_error();
    return true;
}

static SSL_CTX *context_new(const struct client_tls_config *config)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    CHECK(context && SSL_CTX_set_min_proto_version(context, TLS1_VERSION + config->min_version));
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    if (config->verify_mode) {
        int demand = config->verify_mode > 1 ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | demand, NULL);
    }
    if (!config->session_cache)
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    if (load_files(context, config))
        return context;
    SSL_CTX_free(context);
    return NULL;
}

bool client_tls_reload(struct client_tls *tls)
{
    SSL_CTX *context = context_new(&tls->config);
    if (!context)
        return false;
    pthread_mutex_lock(&tls->mutex);
    SSL_CTX_free(tls->context);
    tls->context = context;
    pthread_mutex_unlock(&tls->mutex);
    tls->loaded_us = instant_steady_us();
    return true;
}

struct client_tls *client_tls_open(const struct client_tls_config *config)
{
    struct client_tls *tls = must_calloc(1, sizeof *tls);
    tls->config = *config;
    pthread_mutex_init(&tls->mutex, NULL);
    if (client_tls_reload(tls))
        return tls;
    client_tls_close(tls);
    return NULL;
}

void client_tls_close(struct client_tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    pthread_mutex_destroy(&tls->mutex);
    free(tls);
}

uint64_t client_tls_loaded_us(const struct client_tls *tls)
{
    return tls->loaded_us;
}

SSL *client_tls_session(struct client_tls *tls, enum client_security security)
{
    if (security == SECURITY_PLAIN)
        return NULL;
    pthread_mutex_lock(&tls->mutex);
    SSL *ssl = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->mutex);
    /* A session of a lax listener must not be resumed on a strict one, which would not check. */
    uint8_t session_context = (uint8_t)security;
    CHECK(ssl && SSL_set_session_id_context(ssl, &session_context, sizeof session_context));
    if (security == SECURITY_TLS_ANYONE)
        SSL_set_verify(ssl, SSL_VERIFY_NONE, NULL);
    else if (security == SECURITY_TLS_MUTUAL)
        SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_set_accept_state(ssl);
    return ssl;
}

static void put_name(struct buffer *names, const ASN1_STRING *name)
{
    unsigned char *text;
    int size = ASN1_STRING_to_UTF8(&text, name);
    if (size < 0)
        return;
    /* A NUL inside would make two names of one. */
    if (!memchr(text, 0, (size_t)size)) {
        buffer_put(names, text, (size_t)size);
        buffer_put_u8(names, 0);
    }
    OPENSSL_free(text);
}

void client_tls_names(const SSL *ssl, struct buffer *names)
{
    const X509 *certificate = SSL_get0_peer_certificate(ssl);
    if (!certificate)
        return;
    const X509_NAME *subject = X509_get_subject_name(certificate);
    for (int i = -1; (i = X509_NAME_get_index_by_NID(subject, NID_commonName, i)) >= 0;)
        put_name(names, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, i)));
    GENERAL_NAMES *others = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(others); i++) {
        int type;
        const void *name = GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(others, i), &type);
        if (type == GEN_DNS || type == GEN_EMAIL || type == GEN_URI)
            put_name(names, name);
    }
    GENERAL_NAMES_free(others);
    ERR_clear_error();
}

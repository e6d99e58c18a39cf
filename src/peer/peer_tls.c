#include "peer/peer_tls.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <sys/stat.h>

#include "base/check.h"
#include "log/log.h"
#include "textfile/text_file.h"

#define DIGEST_BYTES 32
#define READ_AHEAD_BYTES (64u << 10)

/* The identity travels in the clear, and tells the other end which of its secrets to try. */
struct secret {
    uint8_t key[DIGEST_BYTES];
    uint8_t identity[DIGEST_BYTES];
};

struct secrets {
    struct secret items[SECRETS_MAX];
    size_t count;
};

struct peer_tls {
    SSL_CTX *context;
    const char *path;
    struct secrets secrets;
};

/* A session's app data points here once its client has named a secret that this node lacks. */
static char unknown_secret;

static void derive(uint8_t out[DIGEST_BYTES], const char *secret, const char *label)
{
    CHECK(HMAC(EVP_sha256(), label, (int)strlen(label), (const uint8_t *)secret, strlen(secret),
               out, NULL));
}

static bool add_secret(void *context, const struct text_line *line)
{
    struct secrets *secrets = context;
    if (strlen(line->text) < SECRET_MIN_BYTES)
        return log_failure("%sa secret needs at least %d characters; make one with "
                           "`openssl rand -hex 32`",
                           line->where, SECRET_MIN_BYTES);
    if (secrets->count == SECRETS_MAX)
        return log_failure("%smore than %d secrets", line->where, SECRETS_MAX);
    struct secret *secret = &secrets->items[secrets->count++];
    derive(secret->key, line->text, "ringcached 1 peer key");
    derive(secret->identity, line->text, "ringcached 1 peer identity");
    return true;
}

bool peer_tls_reload(struct peer_tls *tls)
{
    struct secrets secrets = {0};
    bool ok = text_file_read(tls->path, add_secret, &secrets) &&
              (secrets.count || log_failure("%s holds no secret", tls->path));
    if (ok)
        tls->secrets = secrets;
    explicit_bzero(&secrets, sizeof secrets);
    struct stat status;
    if (ok && stat(tls->path, &status) == 0 && (status.st_mode & (S_IROTH | S_IWOTH)))
        log_line(LOG_LEVEL_WARNING, "the secret file %s is open to every user: chmod it to 600",
                 tls->path);
    return ok;
}

static const struct secrets *secrets_of(const SSL *ssl)
{
    const struct peer_tls *tls = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    return &tls->secrets;
}

static SSL_SESSION *session_of(SSL *ssl, const struct secret *secret)
{
    static const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();
    CHECK(session && SSL_SESSION_set1_master_key(session, secret->key, sizeof secret->key) &&
          SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
          SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION));
    return session;
}

static int offer_secret(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *size,
                        SSL_SESSION **session)
{
    (void)digest;
    const struct secret *secret = &secrets_of(ssl)->items[0];
    *identity = secret->identity;
    *size = sizeof secret->identity;
    *session = session_of(ssl, secret);
    return 1;
}

static int find_secret(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
    const struct secrets *secrets = secrets_of(ssl);
    for (size_t i = 0; i < secrets->count && size == DIGEST_BYTES; i++) {
        if (CRYPTO_memcmp(identity, secrets->items[i].identity, size) == 0) {
            *session = session_of(ssl, &secrets->items[i]);
            return 1;
        }
    }
    /* Having no certificate to fall back on, the handshake then ends in handshake_failure. */
    SSL_set_app_data(ssl, &unknown_secret);
    *session = NULL;
    return 1;
}

struct peer_tls *peer_tls_open(const char *secret_path)
{
    struct peer_tls *tls = must_calloc(1, sizeof *tls);
    tls->path = secret_path;
    if (!peer_tls_reload(tls)) {
        free(tls);
        return NULL;
    }
    SSL_CTX *context = tls->context = SSL_CTX_new(TLS_method());
    CHECK(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
          SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
          SSL_CTX_set_num_tickets(context, 0) && SSL_CTX_set_app_data(context, tls));
    SSL_CTX_clear_options(context, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_default_read_buffer_len(context, READ_AHEAD_BYTES);
    SSL_CTX_set_psk_use_session_callback(context, offer_secret);
    SSL_CTX_set_psk_find_session_callback(context, find_secret);
    return tls;
}

void peer_tls_close(struct peer_tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    explicit_bzero(tls, sizeof *tls);
    free(tls);
}

SSL *peer_tls_session(struct peer_tls *tls, bool dialing)
{
    SSL *ssl = SSL_new(tls->context);
    CHECK(ssl);
    if (dialing)
        SSL_set_connect_state(ssl);
    else
        SSL_set_accept_state(ssl);
    return ssl;
}

ssize_t peer_tls_handshake(struct stream *stream, const char **failure)
{
    ssize_t outcome = stream_handshake(stream);
    /* A server that showed a certificate, whichever, has not used the key. */
    if (outcome > 0 && !SSL_session_reused(stream->tls)) {
        *failure = "it is not a node of a ring";
        return STREAM_FAILED;
    }
    if (outcome >= 0)
        return outcome;
    if (SSL_get_app_data(stream->tls) == &unknown_secret)
        *failure = "wrong secret: it offered one that is not in this node's --secret-file";
    else if (ERR_GET_REASON(stream->tls_error) == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE)
        *failure = "wrong secret: it does not accept the first one in this node's --secret-file";
    else
        *failure = stream_failure(stream);
    return outcome;
}

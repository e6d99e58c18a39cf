#include "client/logins.h"

#include <crypt.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pthread.h>

#include "base/check.h"
#include "log/log.h"
#include "textfile/text_file.h"

struct login_digests {
    uint8_t user[SHA256_DIGEST_LENGTH], password[SHA256_DIGEST_LENGTH];
};

struct login {
    struct login_digests digests; /* with a hash, the password's is zeroes until one is proven */
    char *user;                   /* as its line has it */
    char *hash;                   /* or NULL */
};

struct logins {
    const char *path;
    pthread_mutex_t mutex;
    struct buffer known; /* of struct login */
};

static void free_known(struct buffer *known)
{
    for (size_t i = 0; i < BUFFER_COUNT(known, struct login); i++) {
        free(BUFFER_ITEMS(known, struct login)[i].user);
        free(BUFFER_ITEMS(known, struct login)[i].hash);
    }
    buffer_free(known);
}

/* Cyrus SASL adds @HOST to a name that has none, so files written for memcached have it. */
static size_t size_without_host(const char *user)
{
    size_t size = strcspn(user, "@");
    return size ? size : strlen(user);
}

/* ---- The file ---- */

/* $METHOD$...$..., also behind the ! of a locked account; or htpasswd's {SHA}. */
static bool looks_hashed(const char *text)
{
    if (strncmp(text, "{SHA}", strlen("{SHA}")) == 0)
        return true;
    text += *text == '!';
    if (*text++ != '$')
        return false;
    size_t size = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return size && (text[size] == '$' || text[size] == ',') && strchr(text + size + 1, '$');
}

static bool is_usable_hash(const char *hash)
{
    int verdict = *hash == '$' ? crypt_checksalt(hash) : CRYPT_SALT_INVALID;
    return verdict != CRYPT_SALT_INVALID && verdict != CRYPT_SALT_METHOD_DISABLED;
}

static void add_name(struct buffer *known, const char *user, size_t size, const char *secret,
                     bool hashed)
{
    struct login login = {.user = must_strdup(user), .hash = hashed ? must_strdup(secret) : NULL};
    SHA256((const uint8_t *)user, size, login.digests.user);
    if (!hashed)
        SHA256((const uint8_t *)secret, strlen(secret), login.digests.password);
    buffer_put(known, &login, sizeof login);
}

static bool add_login(void *context, const struct text_line *line)
{
    char *colon = strchr(line->text, ':');
    if (!colon || colon == line->text || !colon[1])
        return log_failure("%sexpected USER:PASSWORD", line->where);
    *colon = '\0';
    const char *user = text_trim(line->text);
    char *secret = text_trim(colon + 1);
    bool hashed = looks_hashed(secret);
    if (hashed) {
        secret[strcspn(secret, ":")] = '\0'; /* /etc/shadow has more fields */
        if (!is_usable_hash(secret))
            return log_failure("%sthe password looks like a hash, but not one that crypt(3) takes; "
                               "make one with mkpasswd or openssl passwd -6",
                               line->where);
    }
    add_name(context, user, strlen(user), secret, hashed);
    if (size_without_host(user) < strlen(user))
        add_name(context, user, size_without_host(user), secret, hashed);
    return true;
}

bool logins_reload(struct logins *logins)
{
    struct buffer known = {0};
    if (!text_file_read(logins->path, add_login, &known)) {
        free_known(&known);
        return false;
    }
    if (!known.size)
        return log_failure("%s holds no USER:PASSWORD line", logins->path);
    pthread_mutex_lock(&logins->mutex);
    free_known(&logins->known);
    logins->known = known;
    pthread_mutex_unlock(&logins->mutex);
    return true;
}

struct logins *logins_open(const char *path)
{
    struct logins *logins = must_calloc(1, sizeof *logins);
    logins->path = path;
    pthread_mutex_init(&logins->mutex, NULL);
    if (logins_reload(logins))
        return logins;
    logins_close(logins);
    return NULL;
}

void logins_close(struct logins *logins)
{
    if (!logins)
        return;
    free_known(&logins->known);
    pthread_mutex_destroy(&logins->mutex);
    free(logins);
}

/* ---- Checking ---- */

bool logins_include(struct logins *logins, const char *user)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA256((const uint8_t *)user, strlen(user), digest);
    bool found = false;
    pthread_mutex_lock(&logins->mutex);
    const struct login *known = BUFFER_ITEMS(&logins->known, struct login);
    for (size_t i = 0; i < BUFFER_COUNT(&logins->known, struct login); i++)
        found |= memcmp(known[i].digests.user, digest, sizeof digest) == 0;
    pthread_mutex_unlock(&logins->mutex);
    return found;
}

static bool is_granted(const struct login *login, const struct access_grant *grants, size_t count)
{
    size_t size = size_without_host(login->user);
    for (const struct access_grant *grant = grants; grant < grants + count; grant++)
        if (strcmp(grant->user, login->user) == 0 || strcmp(grant->user, ACCESS_OTHER_USERS) == 0 ||
            (strlen(grant->user) == size && memcmp(grant->user, login->user, size) == 0))
            return true;
    return false;
}

void logins_warn_of_unconfined(struct logins *logins, const struct access_grant *grants,
                               size_t count)
{
    struct buffer users = {0};
    pthread_mutex_lock(&logins->mutex);
    const struct login *known = BUFFER_ITEMS(&logins->known, struct login);
    for (size_t i = 0; count && i < BUFFER_COUNT(&logins->known, struct login); i++)
        if (!is_granted(&known[i], grants, count) &&
            (!i || strcmp(known[i].user, known[i - 1].user) != 0))
            buffer_printf(&users, "%s\"%s\"", users.size ? ", " : "", known[i].user);
    pthread_mutex_unlock(&logins->mutex);
    if (users.size)
        log_line(LOG_LEVEL_WARNING,
                 "without a grant, and so with every key: %.300s; --grant '*,prefix=*,access=none' "
                 "would shut such users out",
                 (char *)users.bytes);
    buffer_free(&users);
}

static void put_string(struct buffer *out, const char *text, size_t size)
{
    buffer_put(out, text, size);
    buffer_put_u8(out, 0);
}

void logins_check(struct logins *logins, struct login_attempt *attempt, struct buffer *hashes)
{
    struct login_digests offered;
    SHA256(attempt->user.bytes, attempt->user.size, offered.user);
    SHA256(attempt->password.bytes, attempt->password.size, offered.password);
    const char *accepted = NULL, *decoy = NULL;
    pthread_mutex_lock(&logins->mutex);
    for (size_t i = 0; i < BUFFER_COUNT(&logins->known, struct login); i++) {
        struct login *login = &BUFFER_ITEMS(&logins->known, struct login)[i];
        if (login->hash && !CRYPTO_memcmp(login->digests.user, offered.user, sizeof offered.user)) {
            put_string(hashes, login->hash, strlen(login->hash));
            if (attempt->proven_hash && strcmp(attempt->proven_hash, login->hash) == 0)
                login->digests = offered;
        }
        if (CRYPTO_memcmp(&login->digests, &offered, sizeof offered) == 0 && !accepted)
            accepted = login->user;
        decoy = decoy ? decoy : login->hash;
    }
    if (accepted) {
        hashes->size = 0;
        put_string(&attempt->names, accepted, strlen(accepted));
        put_string(&attempt->names, accepted, size_without_host(accepted));
    } else if (!hashes->size && decoy) {
        /* So that an unknown user is refused no sooner than a known one. */
        put_string(hashes, decoy, strlen(decoy));
    }
    pthread_mutex_unlock(&logins->mutex);
}

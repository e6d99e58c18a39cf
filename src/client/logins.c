#include "client/logins.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <pthread.h>

#include "base/check.h"
#include "log/log.h"
#include "textfile/text_file.h"

struct login {
    uint8_t user[SHA256_DIGEST_LENGTH], password[SHA256_DIGEST_LENGTH];
};

struct logins {
    const char *path;
    pthread_mutex_t mutex;
    struct buffer known; /* of struct login */
};

static struct login login_of(struct proto_span user, struct proto_span password)
{
    struct login login;
    SHA256(user.bytes, user.size, login.user);
    SHA256(password.bytes, password.size, login.password);
    return login;
}

static struct proto_span trimmed(char *text)
{
    text = text_trim(text);
    return (struct proto_span){.bytes = (const uint8_t *)text, .size = strlen(text)};
}

static bool add_login(void *context, const struct text_line *line)
{
    char *colon = strchr(line->text, ':');
    if (!colon || colon == line->text || !colon[1])
        return log_failure("%sexpected USER:PASSWORD", line->where);
    *colon = '\0';
    struct proto_span password = trimmed(colon + 1);
    struct login login = login_of(trimmed(line->text), password);
    buffer_put(context, &login, sizeof login);
    /* Cyrus SASL adds @HOST to a name that has none, so files written for memcached have it. */
    char *realm = strchr(line->text, '@');
    if (realm && realm != line->text) {
        *realm = '\0';
        login = login_of(trimmed(line->text), password);
        buffer_put(context, &login, sizeof login);
    }
    return true;
}

bool logins_reload(struct logins *logins)
{
    struct buffer known = {0};
    if (!text_file_read(logins->path, add_login, &known)) {
        buffer_free(&known);
        return false;
    }
    if (!known.size)
        return log_failure("%s holds no USER:PASSWORD line", logins->path);
    pthread_mutex_lock(&logins->mutex);
    buffer_free(&logins->known);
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
    buffer_free(&logins->known);
    pthread_mutex_destroy(&logins->mutex);
    free(logins);
}

bool logins_check(struct logins *logins, struct proto_span user, struct proto_span password)
{
    struct login offered = login_of(user, password);
    bool found = false;
    pthread_mutex_lock(&logins->mutex);
    for (size_t at = 0; at < logins->known.size; at += sizeof offered)
        found |= CRYPTO_memcmp(logins->known.bytes + at, &offered, sizeof offered) == 0;
    pthread_mutex_unlock(&logins->mutex);
    return found;
}

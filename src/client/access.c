#include "client/access.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "log/log.h"

const char *const access_level_names[] = {"none", "read", "write", "admin"};

struct access_list {
    pthread_mutex_t mutex;
    struct blob *grants; /* of struct access_grant; clients hold it until they refresh */
    _Atomic uint64_t version;
};

static const struct access_grant *grants_in(const struct blob *blob, size_t *count)
{
    *count = blob->size / sizeof(struct access_grant);
    return (const struct access_grant *)blob->bytes;
}

/* ---- The list ---- */

struct access_list *access_list_new(void)
{
    struct access_list *list = must_calloc(1, sizeof *list);
    pthread_mutex_init(&list->mutex, NULL);
    list->grants = blob_new(0);
    return list;
}

void access_list_free(struct access_list *list)
{
    if (!list)
        return;
    blob_release(list->grants);
    pthread_mutex_destroy(&list->mutex);
    free(list);
}

static bool names_user(const struct buffer *grants, const char *user)
{
    for (size_t i = 0; i < BUFFER_COUNT(grants, struct access_grant); i++)
        if (strcmp(BUFFER_ITEMS(grants, struct access_grant)[i].user, user) == 0)
            return true;
    return false;
}

/* Otherwise taking a user's last grant away would give it every key. */
static void keep_confined(struct buffer *grants, const struct access_grant *former)
{
    if (names_user(grants, former->user) || names_user(grants, ACCESS_OTHER_USERS) ||
        strcmp(former->user, ACCESS_OTHER_USERS) == 0)
        return;
    if (!former->withdrawn)
        log_line(LOG_LEVEL_WARNING,
                 "user \"%s\" has no grant left and is denied everything; after a restart it has "
                 "every key, unless you add --grant '%s,prefix=*,access=none'",
                 former->user, former->user);
    struct access_grant nothing = *former;
    nothing.prefix_size = 0;
    nothing.level = ACCESS_NONE;
    nothing.withdrawn = true;
    buffer_put(grants, &nothing, sizeof nothing);
}

void access_list_replace(struct access_list *list, const struct access_grant *grants, size_t count)
{
    struct buffer all = {0};
    buffer_put(&all, grants, count * sizeof *grants);
    pthread_mutex_lock(&list->mutex);
    size_t former_count;
    const struct access_grant *former = grants_in(list->grants, &former_count);
    for (size_t i = 0; i < former_count; i++)
        keep_confined(&all, &former[i]);
    if (all.size || former_count) {
        blob_release(list->grants);
        list->grants = blob_copy(all.bytes, all.size);
        list->version++;
    }
    pthread_mutex_unlock(&list->mutex);
    buffer_free(&all);
}

uint64_t access_list_version(const struct access_list *list)
{
    return list->version;
}

/* ---- A client ---- */

static bool has_name(const struct access_identity *identity, const char *user)
{
    for (size_t at = 0; at < identity->names.size;) {
        const char *name = (const char *)identity->names.bytes + at;
        if (strcmp(name, user) == 0)
            return true;
        at += strlen(name) + 1;
    }
    return false;
}

static void add_grant(struct client_access *access, struct access_identity *identity,
                      const struct access_grant *grant, const char *user)
{
    buffer_put(&identity->grants, &grant, sizeof(const struct access_grant *));
    access->user = user;
}

static void find_grants(struct client_access *access, struct access_identity *identity,
                        bool stands_for_client)
{
    size_t count;
    const struct access_grant *grants = grants_in(access->held, &count);
    identity->grants.size = 0;
    for (const struct access_grant *grant = grants; grant < grants + count; grant++)
        if (has_name(identity, grant->user))
            add_grant(access, identity, grant, grant->user);
    if (identity->grants.size || !(identity->names.size || stands_for_client))
        return;
    for (const struct access_grant *grant = grants; grant < grants + count; grant++)
        if (strcmp(grant->user, ACCESS_OTHER_USERS) == 0)
            add_grant(access, identity, grant,
                      identity->names.size ? (const char *)identity->names.bytes : grant->user);
}

void access_refresh(struct client_access *access, struct access_list *list)
{
    blob_release(access->held);
    pthread_mutex_lock(&list->mutex);
    access->held = blob_retain(list->grants);
    access->version = list->version;
    pthread_mutex_unlock(&list->mutex);

    struct access_identity *certificate = &access->identities[ACCESS_BY_CERTIFICATE];
    access->user = NULL;
    find_grants(access, certificate, false);
    find_grants(access, &access->identities[ACCESS_BY_LOGIN], !certificate->names.size);
    if (access_to_prefix(access, (const uint8_t *)"", 0) == ACCESS_ADMIN)
        access->user = NULL;
}

void access_clear(struct client_access *access)
{
    blob_release(access->held);
    for (size_t i = 0; i < ACCESS_SOURCES; i++) {
        buffer_free(&access->identities[i].names);
        buffer_free(&access->identities[i].grants);
    }
}

static size_t grant_count(const struct access_identity *identity)
{
    return BUFFER_COUNT(&identity->grants, const struct access_grant *);
}

static const struct access_grant *grant_at(const struct access_identity *identity, size_t index)
{
    return BUFFER_ITEMS(&identity->grants, const struct access_grant *)[index];
}

static bool starts_with(const uint8_t *key, size_t size, const uint8_t *prefix, size_t prefix_size)
{
    /* A user's prefixes tend to differ at their ends. */
    return !prefix_size ||
           (prefix_size <= size && key[prefix_size - 1] == prefix[prefix_size - 1] &&
            memcmp(key, prefix, prefix_size) == 0);
}

static enum access_level level_of(const struct access_identity *identity, const uint8_t *key,
                                  size_t size)
{
    enum access_level level = grant_count(identity) ? ACCESS_NONE : ACCESS_ADMIN;
    size_t longest = 0;
    for (size_t i = 0; i < grant_count(identity); i++) {
        const struct access_grant *grant = grant_at(identity, i);
        if (grant->prefix_size < longest ||
            !starts_with(key, size, grant->prefix, grant->prefix_size))
            continue;
        /* Two names of one identity may have grants for the same prefix. */
        level = grant->prefix_size > longest ? grant->level : MAX(level, grant->level);
        longest = grant->prefix_size;
    }
    return level;
}

enum access_level access_to_key(const struct client_access *access, const uint8_t *key, size_t size)
{
    enum access_level least = ACCESS_ADMIN;
    for (size_t i = 0; i < ACCESS_SOURCES; i++) {
        enum access_level level = level_of(&access->identities[i], key, size);
        least = MIN(least, level);
    }
    return least;
}

/* Access changes only where a grant's prefix begins, so these are all the levels within `prefix`.
 */
static void levels_within(const struct client_access *access, const uint8_t *prefix, size_t size,
                          enum access_level *least, enum access_level *most)
{
    *least = *most = access_to_key(access, prefix, size);
    for (size_t i = 0; i < ACCESS_SOURCES; i++) {
        for (size_t j = 0; j < grant_count(&access->identities[i]); j++) {
            const struct access_grant *grant = grant_at(&access->identities[i], j);
            if (!starts_with(grant->prefix, grant->prefix_size, prefix, size))
                continue;
            enum access_level level = access_to_key(access, grant->prefix, grant->prefix_size);
            *least = MIN(*least, level);
            *most = MAX(*most, level);
        }
    }
}

enum access_level access_to_prefix(const struct client_access *access, const uint8_t *prefix,
                                   size_t size)
{
    enum access_level least, most;
    levels_within(access, prefix, size, &least, &most);
    return least;
}

bool access_administers_any(const struct client_access *access)
{
    enum access_level least, most;
    levels_within(access, (const uint8_t *)"", 0, &least, &most);
    return most == ACCESS_ADMIN;
}

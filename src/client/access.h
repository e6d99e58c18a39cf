/*
 * Which keys a client may use. A client has up to two identities, its certificate and its login.
 * One that is named in a grant is confined to its grants, and a client may do what all of its
 * identities may. Of an identity's grants, the one with the longest matching prefix decides. One
 * that is named in none has the grants for ACCESS_OTHER_USERS, and failing those every key.
 */
#ifndef CLIENT_ACCESS_H
#define CLIENT_ACCESS_H

#include "model/row.h"

#define ACCESS_USER_MAX_BYTES 255
#define ACCESS_OTHER_USERS "*"

/* Each includes those before it. */
enum access_level {
    ACCESS_NONE,
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_ADMIN,
};

extern const char *const access_level_names[ACCESS_ADMIN + 1];

struct access_grant {
    char user[ACCESS_USER_MAX_BYTES + 1];
    uint8_t prefix[KEY_MAX_BYTES];
    uint8_t prefix_size; /* 0 for every key */
    uint8_t level;
    bool withdrawn; /* it stands for grants that a reload took away */
};

/* ---- The grants in force. Safe on any thread. ---- */

struct access_list;

struct access_list *access_list_new(void);
/* Accepts NULL. */
void access_list_free(struct access_list *list);
/* Copies them. A user that would be left with every key stays confined, to nothing. */
void access_list_replace(struct access_list *list, const struct access_grant *grants, size_t count);
/* Rises with each replacement. It is 0 until there has been a grant. */
uint64_t access_list_version(const struct access_list *list);

/* ---- One client's share of them. All zeroes is a client without a name. ---- */

enum access_source {
    ACCESS_BY_CERTIFICATE,
    ACCESS_BY_LOGIN,
    ACCESS_SOURCES,
};

struct access_identity {
    struct buffer names;  /* each ends in NUL */
    struct buffer grants; /* of const struct access_grant *, into `held` */
};

struct client_access {
    uint64_t version; /* of the list, at the last access_refresh */
    const char *user; /* a name by which it is confined; NULL if it is not */
    struct blob *held;
    struct access_identity identities[ACCESS_SOURCES];
};

/* Finds its grants, after a change of the list or of its names. */
void access_refresh(struct client_access *access, struct access_list *list);
void access_clear(struct client_access *access);

enum access_level access_to_key(const struct client_access *access, const uint8_t *key,
                                size_t size);
/* The least that it has to any key that starts with `prefix`. */
enum access_level access_to_prefix(const struct client_access *access, const uint8_t *prefix,
                                   size_t size);
bool access_administers_any(const struct client_access *access);

#endif

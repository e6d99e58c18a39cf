/* Reading a live memcached, without changing what its LRU thinks of any item. */
#ifndef CTL_MEMCACHED_H
#define CTL_MEMCACHED_H

#include "ctl/channel.h"
#include "pool/wire.h"

struct memcached {
    const struct pool_access *access;
    struct channel text;
    struct channel binary; /* opened only for a key that the text protocol cannot name */
    /* That protocol tells no TTL, so such a key's comes from its listed date and the server's
     * clock. */
    bool needs_clock;
    double clock_s; /* less this process's steady clock */
};

/* The address and the access outlive it. */
struct memcached memcached_open(const char *address, const struct pool_access *access);
void memcached_close(struct memcached *server);

/* Lists the first key, then each further one. False at the end, which must be reached. */
bool memcached_first_key(struct memcached *server, struct listed_key *key);
bool memcached_next_key(struct memcached *server, struct listed_key *key);

/* Queues a request for an item. Answers come in order, each from one memcached_answer. */
void memcached_ask(struct memcached *server, const struct listed_key *key);
/* False if the item is gone. Its TTL counts from `now_s`. The row is valid until the next call. */
bool memcached_answer(struct memcached *server, const struct listed_key *key, uint32_t now_s,
                      struct row *row);

#endif

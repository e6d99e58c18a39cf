/* The loads that are under way, by key. Owns `loads` and `load_count`. */
#ifndef STORE_LOAD_TABLE_H
#define STORE_LOAD_TABLE_H

#include "store/state.h"

/* Kept apart from its job, which is the disk's when the store closes. */
struct store_load {
    LIST_ENTRY(store_load) link;
    struct store_key key;
    uint32_t clears;    /* the partition's, when the job was submitted */
    bool overtaken;     /* the key has been in RAM since the read began, so it may have changed */
    uint32_t max_bytes; /* the most that a waiter allows */
    bool held, started; /* the second once it is no longer held */
    bool for_header;    /* it is never held, so a key may have one of each kind */
    uint64_t held_us;
    TAILQ_ENTRY(store_load) in_held;
    struct buffer waiters;
    uint8_t key_bytes[];
};

/* NULL if there is none. */
struct store_load *load_table_find(const struct store *store, const struct store_key *key,
                                   bool for_header);
/* The key has come into RAM. */
void load_table_overtake(struct store *store, const struct store_key *key);
/* Copies the key. */
struct store_load *load_table_add(struct store *store, const struct store_key *key);
void load_table_remove(struct store *store, struct store_load *load);
void load_free(struct store_load *load);
/* Frees all loads, and tells nobody. */
void load_table_free(struct store *store);

#endif

#include "store/load_table.h"

#include <stdlib.h>

static size_t bucket_of(const struct store_key *key)
{
    return key->hash % LOAD_BUCKETS;
}

static bool is_of(const struct store_load *load, const struct store_key *key)
{
    return load->key.hash == key->hash && load->key.partition == key->partition &&
           load->key.size == key->size && keys_equal(load->key.bytes, key->bytes, key->size);
}

struct store_load *load_table_find(const struct store *store, const struct store_key *key,
                                   bool for_header)
{
    struct store_load *load;
    LIST_FOREACH (load, &store->loads[bucket_of(key)], link)
        if (is_of(load, key) && load->for_header == for_header)
            break;
    return load;
}

void load_table_overtake(struct store *store, const struct store_key *key)
{
    struct store_load *load;
    LIST_FOREACH (load, &store->loads[bucket_of(key)], link)
        load->overtaken |= is_of(load, key);
}

struct store_load *load_table_add(struct store *store, const struct store_key *key)
{
    struct store_load *load = must_malloc(sizeof *load + key->size);
    *load = (struct store_load){.key = *key};
    load->key.bytes = memcpy(load->key_bytes, key->bytes, key->size);
    LIST_INSERT_HEAD(&store->loads[bucket_of(key)], load, link);
    store->load_count++;
    return load;
}

void load_table_remove(struct store *store, struct store_load *load)
{
    LIST_REMOVE(load, link);
    store->load_count--;
}

void load_free(struct store_load *load)
{
    buffer_free(&load->waiters);
    free(load);
}

void load_table_free(struct store *store)
{
    for (size_t i = 0; i < LOAD_BUCKETS; i++)
        for (struct store_load *load = LIST_FIRST(&store->loads[i]), *next; load; load = next) {
            next = LIST_NEXT(load, link);
            load_free(load);
        }
}

/* Finds the longest of a fixed set of prefixes that a key starts with. Any thread may look. */
#ifndef MODEL_PREFIX_TABLE_H
#define MODEL_PREFIX_TABLE_H

#include "base/reader.h"

#define NO_PREFIX SIZE_MAX

struct prefix_table;

/* The prefixes differ and are not empty. Their bytes outlive the table. NULL if there are none. */
struct prefix_table *prefix_table_new(const struct reader *prefixes, size_t count);
void prefix_table_free(struct prefix_table *table);
size_t prefix_table_search(const struct prefix_table *table, const uint8_t *key, size_t size);

/* Its index as given, or NO_PREFIX. */
static inline size_t prefix_table_find(const struct prefix_table *table, const uint8_t *key,
                                       size_t size)
{
    return table ? prefix_table_search(table, key, size) : NO_PREFIX;
}

#endif

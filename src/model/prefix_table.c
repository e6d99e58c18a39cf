/*
 * A Patricia trie: a search looks only at the bytes in which prefixes differ, and then compares the
 * key with the longest prefix on its path, and if need be with the shorter ones.
 */
#include "model/prefix_table.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/check.h"

struct table_prefix {
    const uint8_t *bytes;
    size_t size, index;
    const struct table_prefix *shorter; /* the longest other prefix that this one starts with */
};

struct prefix_branch {
    const struct table_prefix *longest; /* of those that end here or above */
    uint32_t children;                  /* where those for `lowest` and up are listed */
    uint16_t position, span;
    uint8_t lowest;
};

struct prefix_table {
    struct prefix_branch *branches; /* the root is first, so a child of 0 is none */
    uint32_t branch_count;
    struct buffer children; /* of uint32_t */
    struct table_prefix sorted[];
};

static int by_bytes(const void *left, const void *right)
{
    const struct table_prefix *a = left, *b = right;
    int order = memcmp(a->bytes, b->bytes, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

/* For the sorted prefixes from `first` to `last`. It recurses once for each byte at most. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static uint32_t add_branch(struct prefix_table *table, struct table_prefix *first,
                           const struct table_prefix *last, const struct table_prefix *longest)
{
    uint16_t at = 0;
    while (at < first->size && first->bytes[at] == last->bytes[at])
        at++;
    if (at == first->size) {
        first->shorter = longest;
        longest = first++;
    }
    uint32_t number = table->branch_count++;
    struct prefix_branch *branch = &table->branches[number];
    *branch = (struct prefix_branch){.longest = longest, .position = at};
    if (first > last)
        return number;
    branch->children = (uint32_t)BUFFER_COUNT(&table->children, uint32_t);
    branch->lowest = first->bytes[at];
    branch->span = last->bytes[at] - branch->lowest + 1;
    for (unsigned i = 0; i < branch->span; i++)
        buffer_put_u32(&table->children, 0);
    for (struct table_prefix *end = first; first <= last; first = end) {
        while (end <= last && end->bytes[at] == first->bytes[at])
            end++;
        size_t place = branch->children + first->bytes[at] - branch->lowest;
        uint32_t child = add_branch(table, first, end - 1, longest);
        BUFFER_ITEMS(&table->children, uint32_t)[place] = child;
    }
    return number;
}

struct prefix_table *prefix_table_new(const struct reader *prefixes, size_t count)
{
    if (!count)
        return NULL;
    struct prefix_table *table = must_calloc(1, sizeof *table + count * sizeof table->sorted[0]);
    for (size_t i = 0; i < count; i++)
        table->sorted[i] = (struct table_prefix){prefixes[i].next, prefixes[i].left, i, NULL};
    qsort(table->sorted, count, sizeof table->sorted[0], by_bytes);
    table->branches = must_calloc(2 * count, sizeof *table->branches);
    add_branch(table, table->sorted, &table->sorted[count - 1], NULL);
    return table;
}

void prefix_table_free(struct prefix_table *table)
{
    if (!table)
        return;
    free(table->branches);
    buffer_free(&table->children);
    free(table);
}

/* Prefixes are short, and a call to memcmp would cost as much as the rest of the search. */
static bool starts_with(const uint8_t *key, size_t size, const struct table_prefix *prefix)
{
    if (prefix->size > size)
        return false;
    size_t at = 0;
    for (; at + 4 <= prefix->size; at += 4)
        if (memcmp(key + at, prefix->bytes + at, 4) != 0)
            return false;
    while (at < prefix->size && key[at] == prefix->bytes[at])
        at++;
    return at == prefix->size;
}

size_t prefix_table_search(const struct prefix_table *table, const uint8_t *key, size_t size)
{
    const uint32_t *children = BUFFER_ITEMS(&table->children, uint32_t);
    const struct prefix_branch *branch = table->branches;
    while (branch->span && branch->position < size) {
        unsigned place = (unsigned)(key[branch->position] - branch->lowest);
        if (place >= branch->span || !children[branch->children + place])
            break;
        branch = &table->branches[children[branch->children + place]];
    }
    const struct table_prefix *prefix = branch->longest;
    while (prefix && !starts_with(key, size, prefix))
        prefix = prefix->shorter;
    return prefix ? prefix->index : NO_PREFIX;
}

/*
 * A Patricia trie that branches on up to eight bytes at once, by a perfect hash of them. A search
 * looks only at the bytes in which prefixes differ, which mostly takes one step. Then it compares
 * the key with the longest prefix on its path, and if need be with the shorter ones.
 *
 * It runs for every key of every request, and has no jump that depends on which prefix that has.
 */
#include "model/prefix_table.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/check.h"
#include "base/random.h"

#define WORD_BYTES sizeof(uint64_t)
/* A perfect hash needs slots by the square of this. One byte alone may make more. */
#define CHILDREN_MAX 128
#define MULTIPLIER_TRIES 256 /* before the slots are doubled */
#define LEAF UINT16_MAX

struct table_prefix {
    uint64_t head, tail, mask; /* its first and last word, and which of their bytes it has */
    size_t index;
    const struct table_prefix *shorter; /* the longest other prefix that this one starts with */
    uint16_t size, tail_at;
    const uint8_t *bytes;
};

struct prefix_branch {
    uint16_t end; /* it hashes the word that ends here, or the first; LEAF if none */
    uint16_t word_at;
    uint8_t shift;
    struct table_prefix longest; /* of those that end here or above; if none, an empty one */
    uint64_t mask, multiplier;
    const struct prefix_branch **slots;
};

struct prefix_table {
    struct table_prefix *sorted;
    uint32_t branch_count;
    struct prefix_branch branches[]; /* the root is first */
};

static inline uint64_t word_at(const uint8_t *bytes, size_t at)
{
    uint64_t word;
    memcpy(&word, bytes + at, sizeof word);
    return le64toh(word);
}

/* The last eight of so many bytes, or all of them and then zeroes. */
static uint64_t last_word(const uint8_t *bytes, size_t size)
{
    uint8_t word[WORD_BYTES] = {0};
    memcpy(word, bytes + size - MIN(size, WORD_BYTES), MIN(size, WORD_BYTES));
    return word_at(word, 0);
}

static uint16_t last_word_at(size_t size)
{
    return (uint16_t)(size - MIN(size, WORD_BYTES));
}

static uint64_t last_word_mask(size_t size)
{
    return size < WORD_BYTES ? (UINT64_C(1) << 8 * size) - 1 : UINT64_MAX;
}

static inline size_t slot_of(const struct prefix_branch *branch, uint64_t word)
{
    return word * branch->multiplier >> branch->shift;
}

/* ---- Building. Each function takes the sorted prefixes from `first` up to `end`. ---- */

static int by_bytes(const void *left, const void *right)
{
    const struct table_prefix *a = left, *b = right;
    int order = memcmp(a->bytes, b->bytes, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static size_t common_size(const struct table_prefix *first, const struct table_prefix *end)
{
    size_t size = 0;
    while (size < first->size && first->bytes[size] == end[-1].bytes[size])
        size++;
    return size;
}

/* Where those end that agree with `first` in so many bytes. */
static struct table_prefix *group_end(struct table_prefix *first, const struct table_prefix *end,
                                      size_t size)
{
    struct table_prefix *next = first + 1;
    while (next < end && memcmp(next->bytes, first->bytes, size) == 0)
        next++;
    return next;
}

/* Makes the branch look at as many bytes after the `common` ones as it can. Returns its words. */
static struct buffer choose_bytes(struct prefix_branch *branch, struct table_prefix *first,
                                  const struct table_prefix *end, size_t common)
{
    size_t size = common + WORD_BYTES;
    for (const struct table_prefix *prefix = first; prefix < end; prefix++)
        size = MIN(size, prefix->size);
    struct buffer words = {0};
    for (;; size--) {
        words.size = 0;
        for (struct table_prefix *group = first; group < end; group = group_end(group, end, size))
            buffer_put(&words, &(uint64_t){last_word(group->bytes, size)}, sizeof(uint64_t));
        if (BUFFER_COUNT(&words, uint64_t) <= CHILDREN_MAX || size == common + 1)
            break;
    }
    branch->end = (uint16_t)size;
    branch->word_at = last_word_at(size);
    branch->mask = last_word_mask(size);
    return words;
}

/* Gives each word a slot of its own. Returns how many slots there are. */
static size_t choose_hash(struct prefix_branch *branch, const uint64_t *words, size_t count)
{
    uint64_t random = 0;
    uint16_t *taken = NULL; /* by which attempt */
    for (unsigned bits = 65 - (unsigned)__builtin_clzll(count);; bits++) {
        size_t slots = (size_t)1 << bits;
        branch->shift = (uint8_t)(64 - bits);
        free(taken);
        taken = must_calloc(slots, sizeof *taken);
        for (uint16_t attempt = 1; attempt <= MULTIPLIER_TRIES; attempt++) {
            branch->multiplier = random_next(&random) | 1;
            size_t placed = 0;
            while (placed < count && taken[slot_of(branch, words[placed])] != attempt)
                taken[slot_of(branch, words[placed++])] = attempt;
            if (placed == count) {
                free(taken);
                return slots;
            }
        }
    }
}

static struct prefix_branch *add_leaf(struct prefix_table *table,
                                      const struct table_prefix *longest)
{
    table->branches[table->branch_count] = (struct prefix_branch){
        .end = LEAF, .longest = longest ? *longest : (struct table_prefix){.index = NO_PREFIX}};
    return &table->branches[table->branch_count++];
}

/* It recurses once for each byte at most. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static struct prefix_branch *add_branch(struct prefix_table *table, struct table_prefix *first,
                                        const struct table_prefix *end,
                                        const struct table_prefix *longest)
{
    size_t common = common_size(first, end);
    if (common == first->size) {
        first->shorter = longest;
        longest = first++;
    }
    struct prefix_branch *branch = add_leaf(table, longest);
    if (first == end)
        return branch;
    struct buffer words = choose_bytes(branch, first, end, common);
    size_t slots =
        choose_hash(branch, BUFFER_ITEMS(&words, uint64_t), BUFFER_COUNT(&words, uint64_t));
    const struct prefix_branch *none_longer = add_leaf(table, longest);
    branch->slots = must_calloc(slots, sizeof(const struct prefix_branch *));
    for (size_t i = 0; i < slots; i++)
        branch->slots[i] = none_longer;
    for (const uint64_t *word = BUFFER_ITEMS(&words, uint64_t); first < end; word++) {
        struct table_prefix *next = group_end(first, end, branch->end);
        branch->slots[slot_of(branch, *word)] = add_branch(table, first, next, longest);
        first = next;
    }
    buffer_free(&words);
    return branch;
}

struct prefix_table *prefix_table_new(const struct reader *prefixes, size_t count)
{
    if (!count)
        return NULL;
    /* A branch ends a prefix or parts some, and one that is no leaf has a leaf for other keys. */
    struct prefix_table *table =
        must_calloc(1, sizeof *table + 4 * count * sizeof table->branches[0]);
    table->sorted = must_calloc(count, sizeof *table->sorted);
    for (size_t i = 0; i < count; i++) {
        const uint8_t *bytes = prefixes[i].next;
        size_t size = prefixes[i].left;
        table->sorted[i] = (struct table_prefix){.head = last_word(bytes, MIN(size, WORD_BYTES)),
                                                 .tail = last_word(bytes, size),
                                                 .mask = last_word_mask(size),
                                                 .index = i,
                                                 .size = (uint16_t)size,
                                                 .tail_at = last_word_at(size),
                                                 .bytes = bytes};
    }
    qsort(table->sorted, count, sizeof table->sorted[0], by_bytes);
    add_branch(table, table->sorted, table->sorted + count, NULL);
    return table;
}

void prefix_table_free(struct prefix_table *table)
{
    if (!table)
        return;
    for (uint32_t i = 0; i < table->branch_count; i++)
        free(table->branches[i].slots);
    free(table->sorted);
    free(table);
}

/* ---- Searching. A word can be read at the start of `key`, whatever its size. ---- */

static inline bool starts_with(const uint8_t *key, size_t size, const struct table_prefix *prefix)
{
    if (prefix->size > size)
        return false;
    uint64_t difference =
        (word_at(key, 0) ^ prefix->head) | (word_at(key, prefix->tail_at) ^ prefix->tail);
    for (size_t at = WORD_BYTES; at < prefix->tail_at; at += WORD_BYTES)
        difference |= word_at(key, at) ^ word_at(prefix->bytes, at);
    return !(difference & prefix->mask);
}

static inline size_t search(const struct prefix_table *table, const uint8_t *key, size_t size)
{
    const struct prefix_branch *branch = table->branches;
    while (branch->end <= size) {
        size_t slot = slot_of(branch, word_at(key, branch->word_at) & branch->mask);
        branch = branch->slots[slot];
    }
    const struct table_prefix *prefix = &branch->longest;
    while (prefix->shorter && !starts_with(key, size, prefix))
        prefix = prefix->shorter;
    return prefix->index | (starts_with(key, size, prefix) ? 0 : NO_PREFIX);
}

static __attribute__((noinline)) size_t search_short(const struct prefix_table *table,
                                                     const uint8_t *key, size_t size)
{
    uint64_t word = 0;
    for (size_t i = 0; i < size; i++)
        word |= (uint64_t)key[i] << 8 * i;
    /* The second is never read, which the compiler cannot tell. */
    const uint64_t padded[2] = {htole64(word)};
    return search(table, (const uint8_t *)padded, size);
}

size_t prefix_table_search(const struct prefix_table *table, const uint8_t *key, size_t size)
{
    return size < WORD_BYTES ? search_short(table, key, size) : search(table, key, size);
}

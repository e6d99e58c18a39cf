/*
 * A row as RAM keeps it, aligned to two bytes:
 *
 *   use:4 key_size:1 marks:1 value_size:2 stamp:8 born:6 key [cas:8] [flags:4] [expires_s:4] value
 *   [copy:8]
 *
 * A large value is a pointer to its blob. `copy` is a value_copy, of values that are not inline on
 * disk. Readers under the shared lock rewrite `use`, and nothing
 * else; they may lose or mix each other's updates, but all write the same ITEM_ flags back.
 */
#ifndef RAM_ITEM_H
#define RAM_ITEM_H

#include <stdatomic.h>

#include "model/row.h"
#include "ram/copy.h"

enum item_use {
    ITEM_HEAT = 7, /* a count: one of the HEAT_ values or between */
    ITEM_FETCHED = 1 << 3,
    ITEM_HINT = 1 << 4,
    ITEM_GONE = 1 << 5,  /* stands for the absence of a row */
    ITEM_BLIND = 1 << 6, /* put without knowing the row on disk */
    ITEM_NEW = 1 << 7,   /* unless it is blind: the table is known to have no row of its key */
    ITEM_TIME_SHIFT = 8, /* the low bits of the second of the last put or use */
};

enum item_heat {
    HEAT_LOADED, /* the read that brought it from disk is yet to be counted */
    HEAT_NEW,
    HEAT_MAX = HEAT_NEW + 3,
};

enum item_mark {
    ITEM_ROW_MARKS = 0x1f,
    ITEM_HAS_CAS = 1 << 5,
    ITEM_HAS_FLAGS = 1 << 6,
    ITEM_HAS_EXPIRY = 1 << 7,
};

#define ITEM_BLOB UINT16_MAX /* as `value_size` */
#define ITEM_ALIGNMENT 2

struct item {
    _Atomic uint16_t use[2];
    uint8_t key_size; /* 0 for free space, whose size is then `use` */
    uint8_t marks;
    uint16_t value_size;
    uint8_t stamp[8];
    uint8_t born_low[4];
    uint16_t born_high;
    uint8_t key[];
};

static inline uint32_t item_use(const struct item *item)
{
    return atomic_load_explicit(&item->use[0], memory_order_relaxed) |
           (uint32_t)atomic_load_explicit(&item->use[1], memory_order_relaxed) << 16;
}

static inline void item_set_use(struct item *item, uint32_t use)
{
    atomic_store_explicit(&item->use[0], (uint16_t)use, memory_order_relaxed);
    atomic_store_explicit(&item->use[1], (uint16_t)(use >> 16), memory_order_relaxed);
}

static inline uint8_t item_marks_for(const struct row *row)
{
    return row->marks | (row->cas != row->stamp ? ITEM_HAS_CAS : 0) |
           (row->flags ? ITEM_HAS_FLAGS : 0) | (row->expires_s ? ITEM_HAS_EXPIRY : 0);
}

static inline size_t item_value_offset(unsigned key_size, unsigned marks)
{
    return offsetof(struct item, key) + key_size + (marks & ITEM_HAS_CAS ? 8 : 0) +
           (marks & ITEM_HAS_FLAGS ? 4 : 0) + (marks & ITEM_HAS_EXPIRY ? 4 : 0);
}

static inline uint32_t item_size_for(unsigned key_size, unsigned marks, unsigned value_size)
{
    size_t size = item_value_offset(key_size, marks) +
                  (value_size == ITEM_BLOB ? sizeof(struct blob *) : value_size) +
                  (value_size > INLINE_VALUE_MAX_BYTES ? sizeof(uint64_t) : 0);
    return (uint32_t)(size + ITEM_ALIGNMENT - 1) & -ITEM_ALIGNMENT;
}

static inline uint32_t item_size(const struct item *item)
{
    return item_size_for(item->key_size, item->marks, item->value_size);
}

static inline struct blob *item_blob(const struct item *item)
{
    struct blob *blob = NULL;
    if (item->value_size == ITEM_BLOB)
        memcpy(&blob, (const uint8_t *)item + item_value_offset(item->key_size, item->marks),
               sizeof blob);
    return blob;
}

static inline uint64_t item_copy(const struct item *item)
{
    uint64_t copy = COPY_NONE;
    if (item->value_size > INLINE_VALUE_MAX_BYTES)
        memcpy(&copy, (const uint8_t *)item + item_size(item) - sizeof copy, sizeof copy);
    return copy;
}

/* After each change of the item's row. */
static inline void item_set_copy(struct item *item, uint64_t copy)
{
    if (item->value_size > INLINE_VALUE_MAX_BYTES)
        memcpy((uint8_t *)item + item_size(item) - sizeof copy, &copy, sizeof copy);
}

/* All the RAM that it takes. */
static inline uint64_t item_ram_bytes(const struct item *item)
{
    return item_size(item) + (item->value_size == ITEM_BLOB ? item_blob(item)->size : 0);
}

static inline const uint8_t *item_read_field(const uint8_t *next, void *field, size_t size)
{
    memcpy(field, next, size);
    return next + size;
}

static inline void item_read(const struct item *item, struct row *row)
{
    row->key = item->key;
    row->key_size = item->key_size;
    row->marks = item->marks & ITEM_ROW_MARKS;
    memcpy(&row->stamp, item->stamp, sizeof row->stamp);
    uint32_t born_low;
    memcpy(&born_low, item->born_low, sizeof born_low);
    row->born = (uint64_t)item->born_high << 32 | born_low;
    row->cas = row->stamp;
    row->flags = row->expires_s = 0;
    const uint8_t *next = item->key + item->key_size;
    if (item->marks & ITEM_HAS_CAS)
        next = item_read_field(next, &row->cas, sizeof row->cas);
    if (item->marks & ITEM_HAS_FLAGS)
        next = item_read_field(next, &row->flags, sizeof row->flags);
    if (item->marks & ITEM_HAS_EXPIRY)
        next = item_read_field(next, &row->expires_s, sizeof row->expires_s);
    row->blob = item_blob(item);
    row->value = row->blob ? row->blob->bytes : next;
    row->value_size = row->blob ? row->blob->size : item->value_size;
}

#endif

/*
 * A write that keeps the key's value, as touch does, or adds to its ends, as append and prepend do.
 * Whoever has the row that it changes, its base, can make the new row from few bytes.
 *
 * Encoded, with the header of the new row as in row.h:
 *
 *   key_size:1 key header base:8 prefix_size:4 suffix_size:4 prefix suffix
 */
#ifndef MODEL_DELTA_H
#define MODEL_DELTA_H

#include "model/row.h"

/* A smaller value is cheaper to send and to journal again than to look up. */
#define DELTA_BASE_MIN_BYTES 4096

/* A view: it owns neither prefix nor suffix. */
struct delta {
    uint64_t base; /* that row's stamp; 0 if the write is no delta */
    const uint8_t *prefix, *suffix;
    struct blob *blob; /* if set, its bytes are all that is added, at one end */
    uint32_t prefix_size, suffix_size;
};

static inline uint64_t delta_added_bytes(const struct delta *delta)
{
    return (uint64_t)delta->prefix_size + delta->suffix_size;
}

/* `row` is the new row. Its value is not read. */
void delta_encode(struct buffer *out, const struct row *row, const struct delta *delta);
/* As row_decode, but the row has no value until delta_apply. */
bool delta_decode(struct reader *in, struct row *row, struct delta *delta);

/* Whether `base` is the row that a decoded delta changes. */
bool delta_fits(const struct delta *delta, const struct row *base, const struct row *row);
/* Gives `row` its value: the base's own if nothing is added, or else one that overwrites `scratch`.
 */
void delta_apply(const struct delta *delta, const struct row *base, struct buffer *scratch,
                 struct row *row);
/*
 * The same, but a large new value is made as a blob. Returns that, for the caller to release. It is
 * `spare`, which may be NULL, if that has the right size and only one reference.
 */
struct blob *delta_apply_shared(const struct delta *delta, const struct row *base,
                                struct buffer *scratch, struct blob *spare, struct row *row);

#endif

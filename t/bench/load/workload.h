/*
 * Which keys are asked for, and what they hold. A key is a number. Its name and value are
 * computed from it, so any run can check what an earlier run stored.
 *
 * With --apart a load can run for ever and keep its miss ratio. Three sets of keys follow each
 * other: those that are read and overwritten, those that are altered, and those that are absent.
 * An add makes a new key, and so do some sets if there are deletes, which remove those in turn.
 */
#ifndef LOAD_WORKLOAD_H
#define LOAD_WORKLOAD_H

#include "base/buffer.h"
#include "plan.h"

#define ZIPF_EXACT_RANKS 64

struct workload {
    const struct plan *plan;
    uint64_t random, drawn, scanned;
    uint32_t made, removed; /* of the new keys */
    bool deletes;
    double zipf_exponent, zipf_low, zipf_span;
    double zipf_kept[ZIPF_EXACT_RANKS + 1];
    struct buffer names;   /* what precedes the number, for each prefix */
    struct buffer pattern; /* a value is this, with the key's mask on its first `masked` bytes */
    size_t masked;
};

void workload_open(struct workload *workload, const struct plan *plan);
void workload_close(struct workload *workload);

enum verb workload_next_verb(struct workload *workload);
uint32_t workload_next_key(struct workload *workload, enum verb verb);
/* Whether the plan itself leaves the key without a value, or may have removed it. */
bool workload_is_absent(const struct workload *workload, uint32_t key);
uint32_t workload_ttl(const struct workload *workload, uint32_t key);
size_t workload_value_size(const struct workload *workload, enum verb verb);

void workload_put_name(const struct workload *workload, uint32_t key, struct buffer *out);
bool workload_is_name(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                      size_t size);
void workload_put_value(const struct workload *workload, uint32_t key, size_t size,
                        struct buffer *out);
bool workload_is_value(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                       size_t size);

#endif

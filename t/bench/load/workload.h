/*
 * Which keys are asked for, and what they hold. A key is a number. Its name and value are
 * computed from it, so any run can check what an earlier run stored.
 */
#ifndef LOAD_WORKLOAD_H
#define LOAD_WORKLOAD_H

#include "base/buffer.h"
#include "plan.h"

struct workload {
    const struct plan *plan;
    uint64_t random, drawn, scanned;
    double zipf_span;
    uint8_t name[250];     /* the part that all keys share */
    struct buffer pattern; /* a value is this, with the key's mask on its first `masked` bytes */
    size_t masked;
};

void workload_open(struct workload *workload, const struct plan *plan);
void workload_close(struct workload *workload);

enum verb workload_next_verb(struct workload *workload);
uint32_t workload_next_key(struct workload *workload);

void workload_put_name(const struct workload *workload, uint32_t key, struct buffer *out);
bool workload_is_name(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                      size_t size);
/* Appends pattern.size bytes. */
void workload_put_value(const struct workload *workload, uint32_t key, struct buffer *out);
bool workload_is_value(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                       size_t size);

#endif

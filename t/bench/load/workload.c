#include "workload.h"

#include <math.h>

#include "base/check.h"
#include "base/random.h"

#define NUMBER_DIGITS 8
#define SCAN_CYCLE 100000            /* each so many keys begin with one unbroken scan */
#define SCATTER UINT64_C(2654435761) /* a prime above any key count, so it permutes the ranks */

/* Records as an application would cache them; LZ4 leaves about a third. */
static void put_records(struct buffer *out, size_t size, uint64_t *random)
{
    static const char *const states[] = {"active", "pending", "shipped", "returned"};
    while (out->size < size)
        buffer_printf(out, "{\"id\":%u,\"state\":\"%s\",\"currency\":\"EUR\",\"price\":%u},",
                      (unsigned)random_below(random, 10000000),
                      states[random_below(random, COUNT_OF(states))],
                      (unsigned)random_below(random, 100000));
}

void workload_open(struct workload *workload, const struct plan *plan)
{
    *workload = (struct workload){
        .plan = plan,
        .random = random_mix(plan->seed),
        .zipf_span = log(2 * (double)plan->keys + 1),
    };
    memset(workload->name, 'k', sizeof workload->name);
    if (plan->filling == FILLING_COUNTER) {
        buffer_printf(&workload->pattern, "1000000000");
        return;
    }
    uint64_t random = 0;
    workload->masked = plan->value_size;
    if (plan->filling == FILLING_TEXT) {
        put_records(&workload->pattern, plan->value_size, &random);
        workload->masked = plan->value_size < 8 ? plan->value_size : 8;
    }
    while (workload->pattern.size < plan->value_size)
        buffer_put_u64(&workload->pattern, random_next(&random));
    workload->pattern.size = plan->value_size;
}

void workload_close(struct workload *workload)
{
    buffer_free(&workload->pattern);
}

/* In [0, bound), without the division that would show in the generator's cost. */
static uint64_t draw_below(struct workload *workload, uint64_t bound)
{
    return (random_next(&workload->random) >> 32) * bound >> 32;
}

static double draw_fraction(struct workload *workload)
{
    return (double)(random_next(&workload->random) >> 11) * 0x1p-53;
}

/* Exactly Zipf with s = 1: rounds a draw from the density 1/x, and rejects its small excess. */
static uint64_t draw_rank(struct workload *workload)
{
    for (;;) {
        double rank = floor(0.5 * exp(draw_fraction(workload) * workload->zipf_span) + 0.5);
        if (draw_fraction(workload) * rank * log((rank + 0.5) / (rank - 0.5)) <= 1)
            return (uint64_t)rank;
    }
}

enum verb workload_next_verb(struct workload *workload)
{
    return workload->plan->mix[draw_below(workload, sizeof workload->plan->mix)];
}

static uint64_t draw_index(struct workload *workload)
{
    const struct plan *plan = workload->plan;
    uint64_t turn = workload->drawn++;
    if (turn % SCAN_CYCLE < plan->scan_percent * (SCAN_CYCLE / 100))
        return plan->keys + workload->scanned++;
    if (plan->order == ORDER_ZIPF)
        return draw_rank(workload) * SCATTER % plan->keys;
    return plan->order == ORDER_SEQUENTIAL ? turn : draw_below(workload, plan->keys);
}

uint32_t workload_next_key(struct workload *workload)
{
    return (uint32_t)(workload->plan->first_key + draw_index(workload));
}

/* The eight hex digits of the key, in memory order. */
static uint64_t digits_of(uint32_t key)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t nibbles = key;
    nibbles = (nibbles | nibbles << 16) & UINT64_C(0x0000ffff0000ffff);
    nibbles = (nibbles | nibbles << 8) & UINT64_C(0x00ff00ff00ff00ff);
    nibbles = (nibbles | nibbles << 4) & 0xf * ones;
    uint64_t letters = (nibbles + 6 * ones) >> 4 & ones;
    return htobe64(nibbles + '0' * ones + letters * ('a' - '0' - 10));
}

void workload_put_name(const struct workload *workload, uint32_t key, struct buffer *out)
{
    uint64_t digits = digits_of(key);
    buffer_put(out, workload->name, workload->plan->key_size - NUMBER_DIGITS);
    buffer_put(out, &digits, NUMBER_DIGITS);
}

bool workload_is_name(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                      size_t size)
{
    uint64_t digits = digits_of(key);
    return size == workload->plan->key_size &&
           memcmp(bytes + size - NUMBER_DIGITS, &digits, NUMBER_DIGITS) == 0 &&
           memcmp(bytes, workload->name, size - NUMBER_DIGITS) == 0;
}

static uint64_t mask_of(const struct workload *workload, uint32_t key)
{
    return random_mix((workload->plan->generation + 1) << 32 | key);
}

static uint64_t word_at(const uint8_t *bytes)
{
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

void workload_put_value(const struct workload *workload, uint32_t key, struct buffer *out)
{
    const uint8_t *pattern = workload->pattern.bytes;
    size_t size = workload->pattern.size, masked = workload->masked, at = 0;
    uint64_t mask = mask_of(workload, key);
    uint8_t *value = buffer_reserve(out, size);
    for (; at + 8 <= masked; at += 8) {
        uint64_t word = word_at(pattern + at) ^ mask;
        memcpy(value + at, &word, sizeof word);
    }
    for (; at < masked; at++, mask >>= 8)
        value[at] = pattern[at] ^ (uint8_t)mask;
    memcpy(value + at, pattern + at, size - at);
    out->size += size;
}

bool workload_is_value(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                       size_t size)
{
    if (size != workload->pattern.size)
        return false;
    const uint8_t *pattern = workload->pattern.bytes;
    uint64_t mask = mask_of(workload, key), difference = 0;
    size_t at = 0;
    for (; at + 8 <= workload->masked; at += 8)
        difference |= word_at(bytes + at) ^ word_at(pattern + at) ^ mask;
    for (; at < workload->masked; at++, mask >>= 8)
        difference |= bytes[at] ^ pattern[at] ^ (uint8_t)mask;
    return !difference && memcmp(bytes + at, pattern + at, size - at) == 0;
}

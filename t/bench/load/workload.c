#include "workload.h"

#include <math.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"

#define NUMBER_DIGITS 8
#define SCAN_CYCLE 100000            /* each so many keys begin with one unbroken scan */
#define SCATTER UINT64_C(2654435761) /* a prime above any key count, so it permutes the ranks */
#define ADDED_BYTES 64               /* by an append or a prepend under --apart */
#define NEW_KEYS_OF_SEED (UINT32_C(1) << 25)
#define AWAITING_DELETE_MAX 1024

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

/* The integral of x to the power of -s, and its inverse. */
static double zipf_area(double s, double x)
{
    return s == 1 ? log(x) : pow(x, 1 - s) / (1 - s);
}

static double zipf_place(double s, double area)
{
    return s == 1 ? exp(area) : pow(area * (1 - s), 1 / (1 - s));
}

static void open_zipf(struct workload *workload)
{
    double s = workload->zipf_exponent = (double)workload->plan->skew / 1000;
    workload->zipf_low = zipf_area(s, 0.5);
    workload->zipf_span = zipf_area(s, (double)workload->plan->keys + 0.5) - workload->zipf_low;
    for (int rank = 1; rank <= ZIPF_EXACT_RANKS; rank++)
        workload->zipf_kept[rank] =
            pow(rank, -s) / (zipf_area(s, rank + 0.5) - zipf_area(s, rank - 0.5));
}

static void open_names(struct workload *workload)
{
    const struct plan *plan = workload->plan;
    for (uint64_t i = 1; i <= MAX(plan->prefixes, 1); i++) {
        if (plan->prefixes)
            buffer_printf(&workload->names, "tenant%u:", (unsigned)i);
        while (workload->names.size < i * plan->key_size)
            buffer_put_u8(&workload->names, 'k');
    }
}

void workload_open(struct workload *workload, const struct plan *plan)
{
    *workload = (struct workload){.plan = plan, .random = random_mix(plan->seed)};
    open_zipf(workload);
    for (size_t i = 0; i < COUNT_OF(plan->mix); i++)
        workload->deletes |= plan->mix[i] == VERB_DELETE;
    open_names(workload);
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
    buffer_free(&workload->names);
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

/*
 * Rounds a draw from the continuous density, and rejects its excess. Past the first ranks that is
 * under one part in 5,000.
 */
static uint64_t draw_rank(struct workload *workload)
{
    for (;;) {
        double area = workload->zipf_low + draw_fraction(workload) * workload->zipf_span;
        uint64_t rank = (uint64_t)llround(zipf_place(workload->zipf_exponent, area));
        if (rank > ZIPF_EXACT_RANKS || draw_fraction(workload) < workload->zipf_kept[rank])
            return rank;
    }
}

enum verb workload_next_verb(struct workload *workload)
{
    return workload->plan->mix[draw_below(workload, COUNT_OF(workload->plan->mix))];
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

/* Each seed has its own, so that one run's adds do not meet another's. */
static uint32_t new_key(const struct plan *plan, uint32_t number)
{
    return PLAN_NEW_KEYS_FIRST | ((uint32_t)plan->seed * NEW_KEYS_OF_SEED + number);
}

static bool makes_key(struct workload *workload, enum verb verb)
{
    return verb == VERB_ADD ||
           (verb == VERB_SET && workload->deletes &&
            workload->made - workload->removed < AWAITING_DELETE_MAX && draw_below(workload, 2));
}

static uint64_t draw_apart(struct workload *workload, enum verb verb)
{
    const struct plan *plan = workload->plan;
    if (makes_key(workload, verb))
        return new_key(plan, workload->made++);
    if (verb == VERB_DELETE && workload->removed < workload->made)
        return new_key(plan, workload->removed++);
    if (verb == VERB_DELETE || (verb_reads(verb) && draw_below(workload, 10000) < plan->absent))
        return plan->first_key + 2 * plan->keys + draw_below(workload, plan->keys);
    /* A hot key would grow past any limit. */
    if (verb == VERB_APPEND || verb == VERB_PREPEND)
        return plan->first_key + plan->keys + draw_below(workload, plan->keys);
    return plan->first_key + (verb_alters(verb) ? plan->keys : 0) + draw_index(workload);
}

uint32_t workload_next_key(struct workload *workload, enum verb verb)
{
    const struct plan *plan = workload->plan;
    return (uint32_t)(plan->apart ? draw_apart(workload, verb)
                                  : plan->first_key + draw_index(workload));
}

bool workload_is_absent(const struct workload *workload, uint32_t key)
{
    const struct plan *plan = workload->plan;
    return plan->apart && key >= plan->first_key + 2 * plan->keys;
}

uint32_t workload_ttl(const struct workload *workload, uint32_t key)
{
    return workload->plan->ttls[random_mix(key) % COUNT_OF(workload->plan->ttls)];
}

size_t workload_value_size(const struct workload *workload, enum verb verb)
{
    size_t size = workload->pattern.size;
    if (!verb_stores(verb))
        return 0;
    return workload->plan->apart && verb_alters(verb) ? MIN(size, ADDED_BYTES) : size;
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

static const uint8_t *name_of(const struct workload *workload, uint32_t key)
{
    const struct plan *plan = workload->plan;
    return workload->names.bytes + (plan->prefixes ? key % plan->prefixes * plan->key_size : 0);
}

void workload_put_name(const struct workload *workload, uint32_t key, struct buffer *out)
{
    uint64_t digits = digits_of(key);
    buffer_put(out, name_of(workload, key), workload->plan->key_size - NUMBER_DIGITS);
    buffer_put(out, &digits, NUMBER_DIGITS);
}

bool workload_is_name(const struct workload *workload, uint32_t key, const uint8_t *bytes,
                      size_t size)
{
    uint64_t digits = digits_of(key);
    return size == workload->plan->key_size &&
           memcmp(bytes + size - NUMBER_DIGITS, &digits, NUMBER_DIGITS) == 0 &&
           memcmp(bytes, name_of(workload, key), size - NUMBER_DIGITS) == 0;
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

void workload_put_value(const struct workload *workload, uint32_t key, size_t size,
                        struct buffer *out)
{
    const uint8_t *pattern = workload->pattern.bytes;
    size_t masked = MIN(workload->masked, size), at = 0;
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

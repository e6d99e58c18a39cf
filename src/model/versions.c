/*
 * A set, with its retired dots and its versions each in ascending order of dot:
 *
 *   format:1 covered:8 retired_count:1 (actor:8 counter:8 retired_at:8)*
 *       (actor:8 counter:8 born:8 flags:4 expires_s:4 value_size:4 value)*
 *
 * A context, whose check ties it to its key:
 *
 *   covered:8 (actor:8 counter:8)* check:4
 */
#include "model/versions.h"

#include <stdlib.h>

enum {
    FORMAT = 1,
    DOT_BYTES = 16,
    RETIRED_BYTES = DOT_BYTES + 8,
    CHECK_BYTES = 4,
    ORDERED_ACTOR = 0,
};

struct retired {
    struct dot dot;
    uint64_t at;
};

/* All that the two sides of a merge know to be superseded. */
struct history {
    uint64_t covered;
    size_t count;
    struct retired retired[2 * VERSIONS_RETIRED_MAX + VERSIONS_MERGED_MAX];
};

static uint64_t higher(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_dots(const void *left, const void *right)
{
    const struct dot *a = left, *b = right;
    return a->actor != b->actor ? compare(a->actor, b->actor) : compare(a->counter, b->counter);
}

static int compare_latest_first(const void *left, const void *right)
{
    const struct retired *a = left, *b = right;
    return a->at != b->at ? compare(b->at, a->at) : compare_dots(&a->dot, &b->dot);
}

static struct dot read_dot(struct reader *in)
{
    uint64_t actor = reader_u64(in);
    return (struct dot){actor, reader_u64(in)};
}

static void put_dot(struct buffer *out, struct dot dot)
{
    buffer_put_u64(out, dot.actor);
    buffer_put_u64(out, dot.counter);
}

bool versions_next(struct versions *versions, struct version *version)
{
    if (versions->has_single) {
        versions->has_single = false;
        *version = versions->single;
        return true;
    }
    struct reader *in = &versions->live;
    if (!in->left)
        return false;
    version->dot = read_dot(in);
    version->born = reader_u64(in);
    version->flags = reader_u32(in);
    version->expires_s = reader_u32(in);
    version->value_size = reader_u32(in);
    version->value = reader_bytes(in, version->value_size);
    return !in->failed;
}

static bool open_set(const struct row *row, struct versions *versions)
{
    struct reader in = reader_of(row->value, row->value_size);
    unsigned format = reader_u8(&in);
    uint64_t covered = reader_u64(&in);
    size_t count = reader_u8(&in);
    const uint8_t *retired = reader_bytes(&in, count * RETIRED_BYTES);
    *versions = (struct versions){
        .retired = reader_of(retired, count * RETIRED_BYTES), .live = in, .covered = covered};

    struct versions trial = *versions;
    for (struct version version; versions_next(&trial, &version);)
        continue;
    return !trial.live.failed && format == FORMAT && count <= VERSIONS_RETIRED_MAX;
}

struct versions versions_of(const struct row *row)
{
    if (!row || row->marks & ROW_TOMBSTONE)
        return (struct versions){0};
    struct versions versions;
    if (row->marks & ROW_SIBLINGS && open_set(row, &versions))
        return versions;
    /* A value from before the policy. Birth and token survive rewrites, so they can name it. */
    struct version single = {.dot = {~row->born, row->cas},
                             .value = row->value,
                             .born = row->born,
                             .value_size = row->value_size,
                             .flags = row->flags,
                             .expires_s = row->expires_s};
    return (struct versions){.single = single, .has_single = true};
}

unsigned versions_count(const struct row *row)
{
    unsigned count = 0;
    struct versions versions = versions_of(row);
    for (struct version version; versions_next(&versions, &version);)
        count++;
    return count;
}

bool versions_latest(const struct row *row, struct version *latest)
{
    struct versions versions = versions_of(row);
    if (!versions_next(&versions, latest))
        return false;
    for (struct version version; versions_next(&versions, &version);) {
        if (version.born >= latest->born)
            *latest = version;
    }
    return true;
}

bool versions_within(const struct row *row, unsigned count_max)
{
    return row->value_size <= VALUE_MAX_BYTES && versions_count(row) <= count_max;
}

/* ---- Merging ---- */

static void history_add(struct history *history, struct versions versions)
{
    history->covered = higher(history->covered, versions.covered);
    while (versions.retired.left) {
        struct retired *retired = &history->retired[history->count++];
        retired->dot = read_dot(&versions.retired);
        retired->at = reader_u64(&versions.retired);
    }
}

/* Orders by dot, and keeps the later of two retirements of one dot. */
static void history_sort(struct history *history)
{
    struct retired *retired = history->retired;
    qsort(retired, history->count, sizeof *retired, compare_dots);
    size_t kept = 0;
    for (size_t i = 0; i < history->count; i++) {
        if (kept && !compare_dots(&retired[kept - 1].dot, &retired[i].dot))
            retired[kept - 1].at = higher(retired[kept - 1].at, retired[i].at);
        else
            retired[kept++] = retired[i];
    }
    history->count = kept;
}

static bool history_covers(const struct history *history, struct dot dot)
{
    if (dot.actor == ORDERED_ACTOR)
        return dot.counter <= history->covered;
    return bsearch(&dot, history->retired, history->count, sizeof *history->retired, compare_dots);
}

/* By value: what is forgotten here still counts in the merge at hand. */
static void put_history(struct buffer *out, struct history history)
{
    if (history.count > VERSIONS_RETIRED_MAX) {
        qsort(history.retired, history.count, sizeof *history.retired, compare_latest_first);
        history.count = VERSIONS_RETIRED_MAX;
        history_sort(&history);
    }
    buffer_put_u8(out, FORMAT);
    buffer_put_u64(out, history.covered);
    buffer_put_u8(out, (uint8_t)history.count);
    for (size_t i = 0; i < history.count; i++) {
        put_dot(out, history.retired[i].dot);
        buffer_put_u64(out, history.retired[i].at);
    }
}

static void put_version(struct buffer *out, const struct version *version)
{
    put_dot(out, version->dot);
    buffer_put_u64(out, version->born);
    buffer_put_u32(out, version->flags);
    buffer_put_u32(out, version->expires_s);
    buffer_put_u32(out, version->value_size);
    buffer_put(out, version->value, version->value_size);
}

void versions_encode_shifted(struct buffer *out, const struct row *row, int64_t by_s)
{
    struct row shifted = *row;
    shifted.expires_s = expiry_shifted(row->expires_s, by_s);
    row_encode(out, &shifted);
    struct versions versions;
    if (!by_s || !(row->marks & ROW_SIBLINGS) || !open_set(row, &versions))
        return;
    out->size -= versions.live.left;
    for (struct version version; versions_next(&versions, &version);) {
        version.expires_s = expiry_shifted(version.expires_s, by_s);
        put_version(out, &version);
    }
}

static uint32_t expiry_capped(uint32_t expires_s, uint32_t latest_s)
{
    return expires_s && expires_s < latest_s ? expires_s : latest_s;
}

void versions_cap_expiry(struct row *row, uint32_t latest_s, struct buffer *scratch)
{
    row->expires_s = expiry_capped(row->expires_s, latest_s);
    struct versions versions;
    if (!(row->marks & ROW_SIBLINGS) || !open_set(row, &versions))
        return;
    scratch->size = 0;
    buffer_put(scratch, row->value, row->value_size - versions.live.left);
    for (struct version version; versions_next(&versions, &version);) {
        version.expires_s = expiry_capped(version.expires_s, latest_s);
        put_version(scratch, &version);
    }
    row->value = scratch->bytes;
    row->blob = NULL;
}

/* Sets the value, marks, flags and expiry of `row`. */
static void unite(struct versions a, struct versions b, struct history *history, struct buffer *out,
                  struct row *row)
{
    history_add(history, a);
    history_add(history, b);
    history_sort(history);
    out->size = 0;
    put_history(out, *history);

    uint32_t last_s = 0; /* one less than the expiry, so that "never" is the highest */
    struct version left, right;
    bool has_left = versions_next(&a, &left), has_right = versions_next(&b, &right);
    while (has_left || has_right) {
        int order = has_left && has_right ? compare_dots(&left.dot, &right.dot) : has_left ? -1 : 1;
        const struct version *first = order <= 0 ? &left : &right;
        if (!history_covers(history, first->dot)) {
            put_version(out, first);
            last_s = (uint32_t)higher(last_s, first->expires_s - 1U);
        }
        if (order <= 0)
            has_left = versions_next(&a, &left);
        if (order >= 0)
            has_right = versions_next(&b, &right);
    }
    row->value = out->bytes;
    row->value_size = (uint32_t)out->size;
    row->blob = NULL;
    row->marks = ROW_SIBLINGS;
    row->flags = 0;
    row->expires_s = last_s + 1U;
}

bool versions_merge(const struct row *a, const struct row *b, struct buffer *scratch,
                    struct row *merged)
{
    struct history history = {0};
    struct row row = *a;
    unite(versions_of(a), versions_of(b), &history, scratch, &row);
    if (a->marks & ROW_SIBLINGS && row.value_size == a->value_size &&
        !memcmp(row.value, a->value, a->value_size)) {
        *merged = *a;
        return false;
    }
    row.stamp = higher(a->stamp, b->stamp);
    row.born = higher(a->born, b->born);
    /* No stamp belongs to this value alone, and the token must still change with it. */
    row.cas = XXH3_64bits(row.value, row.value_size) >> 1 | 1;
    *merged = row;
    return true;
}

/* ---- Contexts ---- */

static uint32_t context_check(const uint8_t *key, size_t key_size, const uint8_t *body, size_t size)
{
    return (uint32_t)XXH3_64bits_withSeed(body, size, XXH3_64bits(key, key_size));
}

static uint64_t last_ordered(struct versions versions)
{
    uint64_t last = versions.covered;
    for (struct version version; versions_next(&versions, &version);) {
        if (version.dot.actor == ORDERED_ACTOR)
            last = higher(last, version.dot.counter);
    }
    return last;
}

void versions_context(const struct row *row, struct buffer *out)
{
    size_t start = out->size;
    struct versions versions = versions_of(row);
    buffer_put_u64(out, last_ordered(versions));
    unsigned count = 0;
    for (struct version version; versions_next(&versions, &version);) {
        if (version.dot.actor != ORDERED_ACTOR && count++ < VERSIONS_MERGED_MAX)
            put_dot(out, version.dot);
    }
    buffer_put_u32(out,
                   context_check(row->key, row->key_size, out->bytes + start, out->size - start));
}

void versions_context_put(struct buffer *out, const uint8_t *context, size_t size)
{
    buffer_put_u16(out, (uint16_t)size);
    buffer_put(out, context, size);
}

/* Takes the context off the front of a vset's value. */
static bool read_context(const struct command *command, struct reader *value, uint64_t now,
                         struct history *history)
{
    size_t size = reader_u16(value);
    const uint8_t *context = reader_bytes(value, size);
    if (value->failed || !size)
        return !value->failed;
    if (size > VERSIONS_CONTEXT_MAX_BYTES || size % DOT_BYTES != sizeof(uint64_t) + CHECK_BYTES)
        return false;

    struct reader in = reader_of(context, size);
    history->covered = reader_u64(&in);
    while (in.left > CHECK_BYTES)
        history->retired[history->count++] = (struct retired){read_dot(&in), now};
    uint32_t check = context_check(command->key, command->key_size, context, size - CHECK_BYTES);
    return reader_u32(&in) == check && history->covered <= INT64_MAX;
}

struct row versions_of_result(const uint8_t *key, size_t key_size, const struct result *result)
{
    unsigned marks = result->marks & RESULT_SIBLINGS ? ROW_SIBLINGS : 0;
    return (struct row){.key = key,
                        .key_size = (uint8_t)key_size,
                        .value = result->value,
                        .value_size = result->value_size,
                        .cas = result->cas,
                        .born = result->number,
                        .flags = result->flags,
                        .marks = (uint8_t)(result->status == STATUS_OK ? marks : ROW_TOMBSTONE)};
}

enum status versions_write(const struct command *command, const struct row *current,
                           struct version version, struct buffer *scratch, struct row *row)
{
    struct version latest;
    if (versions_latest(current, &latest))
        version.born = higher(version.born, latest.born + 1);

    struct history history = {0};
    struct reader value = reader_of(command->value, command->value_size);
    if (command->verb == VERB_VERSIONS_SET &&
        !read_context(command, &value, version.born, &history))
        return STATUS_BAD_CONTEXT;
    version.value = value.next;
    version.value_size = (uint32_t)value.left;
    version.flags = command->flags;

    struct versions before = versions_of(current);
    if (current) {
        /* The stamp keeps the counter rising across a delete; the row, across a restore. */
        uint64_t last = higher(last_ordered(before), history.covered);
        version.dot = (struct dot){ORDERED_ACTOR, higher(version.dot.counter, last + 1)};
    } else if (version.dot.actor == ORDERED_ACTOR) {
        version.dot.actor = UINT64_MAX;
    }
    unite(before, (struct versions){.single = version, .has_single = true}, &history, scratch, row);
    if (row->value_size > VALUE_MAX_BYTES)
        return current ? STATUS_TOO_MANY_VERSIONS : STATUS_TOO_LARGE;
    unsigned count_max = (unsigned)higher(VERSIONS_MAX, versions_count(current));
    return versions_within(row, count_max) ? STATUS_OK : STATUS_TOO_MANY_VERSIONS;
}

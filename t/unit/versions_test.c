#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/random.h"
#include "model/evaluate.h"
#include "model/versions.h"

#define NOW_S 1700000000

static const uint8_t key[] = "cart";

/* A row that owns its value. All zeroes holds none. Each version's value is one byte: its name. */
struct copy {
    struct row row;
    struct buffer value;
};

static const struct row *row_of(const struct copy *copy)
{
    return copy->row.key ? &copy->row : NULL;
}

static void keep(struct copy *copy, const struct row *row)
{
    struct copy kept = {.row = *row};
    buffer_put(&kept.value, row->value, row->value_size);
    kept.row.value = kept.value.bytes;
    buffer_free(&copy->value);
    *copy = kept;
}

static void drop(struct copy *copy)
{
    buffer_free(&copy->value);
    *copy = (struct copy){0};
}

static bool merge_into(struct copy *copy, const struct copy *other)
{
    if (!row_of(other))
        return false;
    struct buffer scratch = {0};
    struct row merged = other->row;
    bool changed = !row_of(copy) || versions_merge(&copy->row, &other->row, &scratch, &merged);
    keep(copy, &merged);
    buffer_free(&scratch);
    return changed;
}

/* The names below 64, as bits. */
static uint64_t names(const struct copy *copy)
{
    uint64_t bits = 0;
    struct versions versions = versions_of(row_of(copy));
    for (struct version version; versions_next(&versions, &version);)
        bits |= UINT64_C(1) << version.value[0] % 64;
    return bits;
}

static struct buffer context_of(const struct copy *copy)
{
    struct buffer context = {0};
    if (row_of(copy))
        versions_context(&copy->row, &context);
    return context;
}

struct write {
    const struct buffer *context;
    uint64_t stamp;
    int32_t exptime;
    uint8_t name;
    bool degraded; /* it sees no row, and is merged in as a hint would be */
};

static enum status write_version(struct copy *copy, struct write write)
{
    struct buffer value = {0}, scratch = {0}, none = {0};
    const struct buffer *context = write.context ? write.context : &none;
    versions_context_put(&value, context->bytes, context->size);
    buffer_put_u8(&value, write.name);
    struct command command = {.verb = VERB_VERSIONS_SET,
                              .siblings = true,
                              .key = key,
                              .key_size = 4,
                              .value = value.bytes,
                              .value_size = (uint32_t)value.size,
                              .exptime = write.exptime};
    struct result result;
    struct evaluation evaluation = {.current = write.degraded ? NULL : row_of(copy),
                                    .stamp = write.stamp,
                                    .born = write.stamp,
                                    .actor = 7, /* one node, which forgets what it wrote */
                                    .now_s = NOW_S,
                                    .scratch = &scratch,
                                    .result = &result};
    evaluate(&command, &evaluation);
    assert_int_equal(evaluation.writes, result.status == STATUS_OK);
    if (evaluation.writes && write.degraded)
        merge_into(copy, &(struct copy){.row = evaluation.row});
    else if (evaluation.writes)
        keep(copy, &evaluation.row);
    buffer_free(&value);
    buffer_free(&scratch);
    return result.status;
}

static void assert_merge_laws(const struct copy *a, const struct copy *b)
{
    struct copy ab = {0}, ba = {0};
    merge_into(&ab, a);
    merge_into(&ab, b);
    merge_into(&ba, b);
    merge_into(&ba, a);
    assert_int_equal(ab.value.size, ba.value.size);
    assert_memory_equal(ab.value.bytes, ba.value.bytes, ab.value.size);
    assert_int_equal(ab.row.expires_s, ba.row.expires_s);
    assert_false(merge_into(&ab, a) || merge_into(&ab, b) || merge_into(&ab, &ba));
    drop(&ab);
    drop(&ba);
}

enum {
    PLACES = 4,
    CLIENTS = 3
}; /* place 0 is the primary, and the others hold hints */

static void run_history(uint64_t seed)
{
    struct copy places[PLACES] = {0};
    struct buffer contexts[CLIENTS] = {0};
    uint64_t seen[CLIENTS] = {0}, written = 0, superseded = 0;
    for (uint8_t name = 0; name < 60;) {
        size_t place = random_below(&seed, PLACES), client = random_below(&seed, CLIENTS);
        uint64_t action = random_below(&seed, 5);
        if (action < 2) {
            buffer_free(&contexts[client]);
            contexts[client] = context_of(&places[place]);
            seen[client] = names(&places[place]);
        } else if (action < 4) {
            struct write write = {&contexts[client], name + 1U, name % 3 * 50, name, place != 0};
            if (write_version(&places[place], write) == STATUS_OK) {
                written |= UINT64_C(1) << name;
                superseded |= seen[client];
            }
            name++;
        } else {
            assert_merge_laws(&places[0], &places[place]);
            merge_into(&places[0], &places[place]);
            if (place && random_below(&seed, 2)) /* or the hint will be delivered again */
                drop(&places[place]);
        }
    }
    for (size_t place = 1; place < PLACES; place++) {
        merge_into(&places[0], &places[place]);
        drop(&places[place]);
    }
    assert_int_equal(names(&places[0]), written & ~superseded);
    drop(&places[0]);
    for (size_t client = 0; client < CLIENTS; client++)
        buffer_free(&contexts[client]);
}

static void what_survives_is_exactly_what_no_writer_saw(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 400; seed++)
        run_history(seed);
}

static void replace_all(struct copy *copy, struct write write)
{
    struct buffer context = context_of(copy);
    write.context = &context;
    assert_int_equal(write_version(copy, write), STATUS_OK);
    assert_int_equal(versions_count(&copy->row), 1);
    buffer_free(&context);
}

static void the_bound_refuses_and_drops_nothing(void **state)
{
    (void)state;
    struct copy copy = {0};
    struct write write = {.stamp = 1};
    for (; write.name < VERSIONS_MAX; write.name++, write.stamp++)
        assert_int_equal(write_version(&copy, write), STATUS_OK);
    assert_int_equal(write_version(&copy, write), STATUS_TOO_MANY_VERSIONS);

    for (write.degraded = true; write.stamp <= VERSIONS_MERGED_MAX; write.stamp++)
        assert_int_equal(write_version(&copy, write), STATUS_OK);
    assert_int_equal(versions_count(&copy.row), VERSIONS_MERGED_MAX);
    assert_true(versions_within(&copy.row, VERSIONS_MERGED_MAX));
    assert_false(versions_within(&copy.row, VERSIONS_MAX));
    replace_all(&copy, (struct write){.stamp = 1000});
    drop(&copy);
}

static void history_stays_bounded(void **state)
{
    (void)state;
    for (int degraded = 0; degraded < 2; degraded++) {
        struct copy copy = {0};
        for (uint64_t stamp = 1; stamp < 3 * VERSIONS_RETIRED_MAX; stamp++)
            replace_all(&copy, (struct write){.stamp = stamp, .degraded = degraded});
        assert_in_range(copy.row.value_size, 0, 50 + 24 * (degraded ? VERSIONS_RETIRED_MAX : 1));
        drop(&copy);
    }
}

static void a_context_covers_nothing_that_it_did_not_see(void **state)
{
    (void)state;
    struct copy copy = {0};
    replace_all(&copy, (struct write){.stamp = 1});
    replace_all(&copy, (struct write){.stamp = 2});
    struct buffer old = context_of(&copy), foreign = {0};
    copy.row.key_size = 3;
    versions_context(&copy.row, &foreign);

    drop(&copy); /* deleted */
    write_version(&copy, (struct write){.stamp = 4, .name = 1});
    write_version(&copy, (struct write){.stamp = 5, .name = 2});
    assert_int_equal(write_version(&copy, (struct write){.stamp = 6, .context = &foreign}),
                     STATUS_BAD_CONTEXT);
    write_version(&copy, (struct write){.stamp = 7, .name = 3, .context = &old});
    assert_int_equal(names(&copy), 0xe);
    drop(&copy);
    buffer_free(&old);
    buffer_free(&foreign);
}

static void a_plain_value_is_one_version(void **state)
{
    (void)state;
    struct copy copy = {0};
    keep(&copy, &(struct row){.key = key,
                              .key_size = 4,
                              .value = (const uint8_t *)"\1",
                              .value_size = 1,
                              .cas = 3,
                              .born = 500,
                              .expires_s = NOW_S + 9});
    struct buffer context = context_of(&copy);
    write_version(&copy, (struct write){.stamp = 4, .name = 2, .exptime = 5});
    assert_int_equal(names(&copy), 0x6);
    assert_int_equal(copy.row.expires_s, NOW_S + 9);
    struct version latest; /* though its clock was behind */
    assert_true(versions_latest(&copy.row, &latest) && latest.value[0] == 2);

    write_version(&copy, (struct write){.stamp = 5, .name = 3, .context = &context});
    assert_int_equal(names(&copy), 0xc);
    assert_int_equal(copy.row.expires_s, 0);
    drop(&copy);
    buffer_free(&context);
}

static void a_damaged_set_is_kept_as_an_opaque_version(void **state)
{
    (void)state;
    struct copy sound = {0};
    for (uint64_t stamp = 1; stamp < 4; stamp++)
        write_version(&sound, (struct write){.stamp = stamp});
    CHECK(sound.row.value);
    for (uint32_t size = 1; size < sound.row.value_size; size++) {
        struct copy cut = {0};
        struct row row = sound.row;
        row.value_size = size;
        keep(&cut, &row);
        merge_into(&cut, &sound);
        assert_in_range(versions_count(&cut.row), 3, 4);
        drop(&cut);
    }
    drop(&sound);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_survives_is_exactly_what_no_writer_saw),
        cmocka_unit_test(the_bound_refuses_and_drops_nothing),
        cmocka_unit_test(history_stays_bounded),
        cmocka_unit_test(a_context_covers_nothing_that_it_did_not_see),
        cmocka_unit_test(a_plain_value_is_one_version),
        cmocka_unit_test(a_damaged_set_is_kept_as_an_opaque_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

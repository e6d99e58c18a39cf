#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/random.h"
#include "model/row.h"

static const uint8_t text[300] = "the bytes of keys and values";

static struct row random_row(uint64_t *seed)
{
    struct row row = {.key = text, .value = text + 4};
    row.key_size = (uint8_t)(1 + random_below(seed, KEY_MAX_BYTES));
    row.value_size = (uint32_t)random_below(seed, 40);
    row.marks = (uint8_t)random_below(seed, 32);
    row.stamp = random_next(seed) >> 1;
    row.born = random_next(seed) >> 16;
    row.cas = random_below(seed, 2) ? row.stamp : random_next(seed);
    row.flags = random_below(seed, 2) ? 0 : (uint32_t)random_next(seed);
    row.expires_s = random_below(seed, 2) ? 0 : (uint32_t)random_next(seed);
    return row;
}

static void assert_rows_equal(const struct row *a, const struct row *b)
{
    assert_int_equal(a->key_size, b->key_size);
    assert_memory_equal(a->key, b->key, a->key_size);
    assert_int_equal(a->value_size, b->value_size);
    assert_memory_equal(a->value, b->value, a->value_size);
    assert_int_equal(a->marks, b->marks);
    assert_int_equal(a->stamp, b->stamp);
    assert_int_equal(a->born, b->born);
    assert_int_equal(a->cas, b->cas);
    assert_int_equal(a->flags, b->flags);
    assert_int_equal(a->expires_s, b->expires_s);
}

static void rows_read_back_whole_and_never_in_part(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 1000; round++) {
        struct row row = random_row(&seed), decoded;
        struct buffer out = {0};
        row_encode(&out, &row);
        struct reader in = reader_of(out.bytes, out.size);
        assert_true(row_decode(&in, &decoded));
        assert_int_equal(in.left, 0);
        assert_rows_equal(&decoded, &row);
        for (size_t size = 0; size < out.size; size++) {
            in = reader_of(out.bytes, size);
            assert_false(row_decode(&in, &decoded));
        }
        buffer_free(&out);
    }
}

/* Data directories and peers of earlier versions depend on these bytes. */
static void the_encoding_is_as_documented(void **state)
{
    (void)state;
    static const char expected[] = "\3the\342\1\0\0\0\0\0\0\0\2\0\0\0\0\0\2\0\0\0"
                                   "\3\0\0\0\0\0\0\0\4\0\0\0\5\0\0\0by";
    struct row row = {.key = text, .key_size = 3, .value = text + 4, .value_size = 2};
    row.marks = ROW_STALE;
    row.stamp = 1;
    row.born = 2;
    row.cas = 3;
    row.flags = 4;
    row.expires_s = 5;
    struct buffer out = {0};
    row_encode(&out, &row);
    assert_int_equal(out.size, sizeof expected - 1);
    assert_memory_equal(out.bytes, expected, out.size);

    out.size = 0;
    row_encode_header(&out, &(struct row){.stamp = 7, .cas = 7});
    assert_int_equal(out.size, 19);
    buffer_free(&out);
}

static bool decodes(struct row row)
{
    struct buffer out = {0};
    row.key = text;
    row_encode(&out, &row);
    struct reader in = reader_of(out.bytes, out.size);
    bool decoded = row_decode(&in, &row);
    assert_int_equal(in.failed, !decoded);
    buffer_free(&out);
    return decoded;
}

static void fields_out_of_range_are_refused(void **state)
{
    (void)state;
    assert_true(decodes((struct row){.key_size = KEY_MAX_BYTES, .stamp = INT64_MAX}));
    assert_false(decodes((struct row){.key_size = 0}));
    assert_false(decodes((struct row){.key_size = KEY_MAX_BYTES + 1}));
    assert_false(decodes((struct row){.key_size = 1, .stamp = UINT64_C(1) << 63}));

    struct buffer out = {0};
    struct row row = {.value_size = VALUE_MAX_BYTES + 1};
    row_encode_header(&out, &row);
    struct reader in = reader_of(out.bytes, out.size);
    assert_false(row_decode_header(&in, &row));
    buffer_free(&out);
}

static void keys_spread_over_any_number_of_partitions(void **state)
{
    (void)state;
    unsigned counts[7] = {0};
    for (uint32_t key = 0; key < 7000; key++)
        counts[hash_partition(key_hash(1, (const uint8_t *)&key, sizeof key), 7)]++;
    for (unsigned partition = 0; partition < 7; partition++)
        assert_in_range(counts[partition], 850, 1150);
    assert_int_equal(hash_partition(UINT64_MAX, PARTITIONS_MAX), PARTITIONS_MAX - 1);
    assert_int_not_equal(key_hash(1, text, 8), key_hash(2, text, 8));
}

static void a_row_expires_at_its_second(void **state)
{
    (void)state;
    assert_false(row_expired(&(struct row){.expires_s = 0}, UINT32_MAX));
    assert_false(row_expired(&(struct row){.expires_s = 10}, 9));
    assert_true(row_expired(&(struct row){.expires_s = 10}, 10));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_read_back_whole_and_never_in_part),
        cmocka_unit_test(the_encoding_is_as_documented),
        cmocka_unit_test(fields_out_of_range_are_refused),
        cmocka_unit_test(keys_spread_over_any_number_of_partitions),
        cmocka_unit_test(a_row_expires_at_its_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

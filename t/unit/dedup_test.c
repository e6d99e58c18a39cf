#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/random.h"
#include "core/replica/dedup.h"

#define LONG_SILENCE_US (3600 * SECOND_US)

static struct request_id id_at(uint64_t origin, uint64_t serial, uint32_t slot)
{
    return (struct request_id){origin, serial << TAG_SLOT_BITS | slot, STATUS_NOT_STORED};
}

static void assert_answer(const struct node *node, struct request_id id, uint64_t stamp,
                          bool unsure)
{
    struct dedup_answer answer = dedup_lookup(node, &id);
    assert_int_equal(answer.stamp, stamp);
    assert_int_equal(answer.unsure, unsure);
    if (stamp)
        assert_int_equal(answer.status, id.status);
}

static void record(struct node *node, struct request_id id, uint64_t stamp)
{
    dedup_record(node, &id, stamp);
}

static void only_the_recorded_request_was_seen(void **state)
{
    (void)state;
    struct node node = {0};
    dedup_open(&node);
    record(&node, id_at(1, 5, 3), 100);
    record(&node, id_at(1, 6, NODE_REQUESTS_MAX - 1), 101);
    record(&node, id_at(0, 5, 3), 102);
    assert_answer(&node, id_at(1, 5, 3), 100, false);
    assert_answer(&node, id_at(1, 6, NODE_REQUESTS_MAX - 1), 101, false);
    assert_answer(&node, id_at(1, 7, 3), 0, false);
    assert_answer(&node, id_at(1, 4, 2), 0, false);
    assert_answer(&node, id_at(2, 5, 3), 0, false);
    assert_answer(&node, id_at(0, 5, 3), 0, false);
    dedup_close(&node);
}

static void a_late_request_id_does_not_displace_its_successor(void **state)
{
    (void)state;
    struct node node = {0};
    dedup_open(&node);
    record(&node, id_at(1, 6, 0), 100);
    record(&node, id_at(1, 5, 0), 101);
    assert_answer(&node, id_at(1, 6, 0), 100, false);
    assert_answer(&node, id_at(1, 5, 0), 0, true);
    dedup_close(&node);
}

static void only_a_silent_origin_is_forgotten(void **state)
{
    (void)state;
    struct node node = {0};
    dedup_open(&node);
    record(&node, id_at(1, 5, 0), 100);
    node.now.steady_us += LONG_SILENCE_US;
    record(&node, id_at(2, 5, 0), 101);
    node.now.steady_us += 10 * SECOND_US; /* as long as a request lives */
    dedup_tidy(&node);
    assert_answer(&node, id_at(1, 5, 0), 0, true);
    assert_answer(&node, id_at(2, 5, 0), 101, false);
    record(&node, id_at(1, 6, 0), 102);
    assert_answer(&node, id_at(1, 6, 0), 102, false);
    dedup_close(&node);
}

/* A wrong denial would apply a write twice, and a wrong match would lose one. */
static void a_dedup_never_lies(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 20; round++) {
        struct node node = {0};
        dedup_open(&node);
        struct request_id ids[200];
        uint64_t stamps[COUNT_OF(ids)], seed = round;
        for (size_t i = 0; i < COUNT_OF(ids); i++) {
            uint64_t origin = 1 + random_below(&seed, 3);
            ids[i] = id_at(origin, i + 1, (uint32_t)random_below(&seed, 40));
            stamps[i] = random_below(&seed, 3) ? 1000 + i : 0;
            if (stamps[i]) {
                record(&node, ids[i], stamps[i]);
                assert_answer(&node, ids[i], stamps[i], false);
            }
            node.now.steady_us += random_below(&seed, 50) ? SECOND_US : LONG_SILENCE_US;
            dedup_tidy(&node);
            for (size_t j = 0; j <= i; j++) {
                struct dedup_answer answer = dedup_lookup(&node, &ids[j]);
                assert_int_equal(answer.stamp, answer.unsure ? 0 : stamps[j]);
            }
        }
        dedup_close(&node);
    }
}

static void a_request_id_is_whole_or_absent(void **state)
{
    (void)state;
    struct request_id id = id_at(9, 8, 7), read;
    struct buffer out = {0};
    request_id_encode(&out, &(struct request_id){0});
    assert_int_equal(out.size, 0);
    request_id_encode(&out, &id);
    for (size_t size = 0; size <= out.size; size++) {
        struct reader part = reader_of(out.bytes, size);
        assert_int_equal(request_id_decode(&part, &read), size == 0 || size == out.size);
    }
    assert_int_equal(read.origin, id.origin);
    assert_int_equal(read.tag, id.tag);
    assert_int_equal(read.status, id.status);

    out.bytes[out.size - 1] = STATUS_COUNT;
    struct reader in = reader_of(out.bytes, out.size);
    assert_false(request_id_decode(&in, &read));
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_recorded_request_was_seen),
        cmocka_unit_test(a_late_request_id_does_not_displace_its_successor),
        cmocka_unit_test(only_a_silent_origin_is_forgotten),
        cmocka_unit_test(a_dedup_never_lies),
        cmocka_unit_test(a_request_id_is_whole_or_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/fifo.h"
#include "base/random.h"

static void order_survives_wrapping_and_growth(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 50; round++) {
        struct fifo fifo = {0};
        uint64_t seed = round, pushed = 0, popped = 0, most = 0;
        while (pushed < 1000 || popped < pushed) {
            if (pushed < 1000 && (popped == pushed || random_below(&seed, 5) < 3)) {
                fifo_push(&fifo, pushed, ~pushed);
                pushed++;
            } else {
                assert_int_equal(fifo_head(&fifo)->key, popped);
                struct fifo_entry entry = fifo_pop(&fifo);
                assert_int_equal(entry.key, popped);
                assert_int_equal(entry.value, ~popped);
                popped++;
            }
            assert_int_equal(fifo.count, pushed - popped);
            most = fifo.count > most ? fifo.count : most;
        }
        assert_null(fifo_head(&fifo));
        assert_in_range(fifo.capacity, most, 2 * most);
        fifo_free(&fifo);
    }
}

static void a_freed_queue_is_empty_and_usable(void **state)
{
    (void)state;
    struct fifo fifo = {0};
    fifo_push(&fifo, 1, 2);
    fifo_free(&fifo);
    assert_null(fifo_head(&fifo));
    fifo_push(&fifo, 3, 4);
    assert_int_equal(fifo_pop(&fifo).key, 3);
    fifo_free(&fifo);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_survives_wrapping_and_growth),
        cmocka_unit_test(a_freed_queue_is_empty_and_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

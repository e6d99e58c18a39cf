/* What the protocol tests cannot see: encodings, classes, and the rows that commands leave. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <inttypes.h>

#include "base/check.h"
#include "base/random.h"
#include "model/decimal.h"
#include "model/evaluate.h"
#include "model/page.h"

#define NOW_S 1700000000

static const uint8_t text[300] = "41";

/* Zero half of the time, since that is what the encodings leave out. */
static uint64_t sparse(uint64_t *seed)
{
    return random_below(seed, 2) ? random_next(seed) : 0;
}

static void commands_read_back_whole_and_never_in_part(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 2000; round++) {
        struct command sent = {.key = text, .value = text}, got;
        sent.key_size = (uint8_t)(1 + random_below(&seed, KEY_MAX_BYTES));
        sent.verb = (uint8_t)random_below(&seed, VERB_COUNT);
        sent.siblings = sparse(&seed);
        sent.compare_cas = sparse(&seed);
        sent.new_cas = sparse(&seed);
        sent.delta = sparse(&seed);
        sent.initial = sparse(&seed);
        sent.value_size = sparse(&seed) % 40;
        sent.flags = (uint32_t)sparse(&seed);
        sent.exptime = (int32_t)sparse(&seed);
        sent.create_exptime = (int32_t)sparse(&seed);
        sent.recache_exptime = (int32_t)sparse(&seed);
        sent.options = sparse(&seed) & (2 * OPTION_INTERNAL - 1);

        struct buffer out = {0};
        command_encode(&out, &sent);
        struct reader in = reader_of(out.bytes, random_below(&seed, out.size));
        assert_false(command_decode(&in, &got));
        in = reader_of(out.bytes, out.size);
        assert_true(command_decode(&in, &got) && !in.left);
        assert_memory_equal(got.key, text, sent.key_size);
        assert_memory_equal(got.value, text, sent.value_size);
        size_t first = offsetof(struct command, blob), end = offsetof(struct command, siblings) + 1;
        assert_memory_equal((char *)&got + first, (char *)&sent + first, end - first);
        buffer_free(&out);
    }
}

static void results_read_back_whole_and_never_in_part(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 2000; round++) {
        struct result sent = {.value = text}, got;
        sent.status = (uint8_t)random_below(&seed, STATUS_COUNT);
        sent.cas = sparse(&seed);
        sent.number = sparse(&seed);
        sent.value_size = sparse(&seed) % 40;
        sent.item_size = sparse(&seed) % 40;
        sent.flags = (uint32_t)sparse(&seed);
        sent.ttl_s = (int32_t)(sparse(&seed) % 1000) - 1;
        sent.idle_s = (uint32_t)sparse(&seed);
        sent.fetched = sparse(&seed);
        sent.marks = (uint8_t)sparse(&seed);
        sent.versions = (uint8_t)sparse(&seed);

        struct buffer out = {0};
        result_encode(&out, &sent);
        struct reader in = reader_of(out.bytes, random_below(&seed, out.size));
        assert_false(result_decode(&in, &got));
        in = reader_of(out.bytes, out.size);
        assert_true(result_decode(&in, &got) && !in.left);
        assert_memory_equal(got.value, text, sent.value_size);
        size_t first = offsetof(struct result, blob), end = offsetof(struct result, versions) + 1;
        assert_memory_equal((char *)&got + first, (char *)&sent + first, end - first);
        buffer_free(&out);
    }
}

static void nonsense_from_a_peer_is_refused(void **state)
{
    (void)state;
    const uint8_t no_key[] = {0, VERB_SET, 0}, no_verb[] = {1, 'k', VERB_COUNT, 0};
    const uint8_t flush[] = {0, VERB_FLUSH, 0}, no_status[] = {STATUS_COUNT, 0};
    struct command command;
    struct result result;
    struct reader in = reader_of(no_key, sizeof no_key);
    assert_false(command_decode(&in, &command));
    in = reader_of(no_verb, sizeof no_verb);
    assert_false(command_decode(&in, &command));
    in = reader_of(flush, sizeof flush);
    assert_true(command_decode(&in, &command));
    in = reader_of(no_status, sizeof no_status);
    assert_false(result_decode(&in, &result));
}

static void decimals_agree_with_the_c_library(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 5000; round++) {
        uint64_t number = round < 1100 ? round - 1 : random_next(&seed) >> round % 64, read;
        struct buffer wanted = {0};
        buffer_printf(&wanted, "%" PRIu64, number);
        uint8_t digits[DECIMAL_MAX_BYTES];
        uint8_t *end = decimal_put(digits, number);
        assert_int_equal(end - digits, wanted.size);
        assert_memory_equal(digits, wanted.bytes, wanted.size);
        assert_ptr_equal(decimal_scan(digits, end, &read), end);
        assert_int_equal(read, number);
        buffer_free(&wanted);
    }
    const uint8_t beyond[] = "18446744073709551616";
    uint64_t read;
    assert_null(decimal_scan(beyond, beyond + 20, &read));
}

static void thirty_days_divide_relative_from_absolute(void **state)
{
    (void)state;
    assert_int_equal(expiry_of(0, NOW_S, 500), 0);
    assert_int_equal(expiry_of(2592000, NOW_S, 500), NOW_S + 2592000);
    assert_int_equal(expiry_of(2592001, NOW_S, 0), 2592001);
    assert_int_equal(expiry_of(2592001, NOW_S, 500), 2592501);
    assert_int_equal(expiry_of(2592001, NOW_S, -2592001), 1);
    assert_int_equal(expiry_of(INT32_MAX, NOW_S, INT32_MAX + 2L), UINT32_MAX);
    assert_in_range(expiry_of(-1, NOW_S, 500), 1, NOW_S);
}

static void only_what_needs_no_old_value_may_degrade(void **state)
{
    (void)state;
    static const struct {
        struct command command;
        enum command_class class;
    } cases[] = {
        {{.verb = VERB_GET, .options = OPTION_CLAIM | OPTION_CREATE}, CLASS_READ},
        {{.verb = VERB_GET, .options = OPTION_TOUCH}, CLASS_CONDITIONAL},
        {{.verb = VERB_SET, .options = OPTION_NEW_CAS}, CLASS_BLIND},
        {{.verb = VERB_SET, .options = OPTION_COMPARE}, CLASS_CONDITIONAL},
        {{.verb = VERB_ADD}, CLASS_CONDITIONAL},
        {{.verb = VERB_INCREMENT}, CLASS_CONDITIONAL},
        {{.verb = VERB_DELETE, .options = OPTION_TOO_LARGE}, CLASS_DELETE},
        {{.verb = VERB_DELETE, .options = OPTION_INVALIDATE}, CLASS_CONDITIONAL},
        {{.verb = VERB_DELETE, .siblings = true}, CLASS_CONDITIONAL},
        {{.verb = VERB_SET, .siblings = true}, CLASS_MERGE},
        {{.verb = VERB_VERSIONS_SET, .siblings = true}, CLASS_MERGE},
        {{.verb = VERB_VERSIONS_GET, .siblings = true}, CLASS_READ},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(command_class(&cases[i].command), cases[i].class);
}

/* Whoever has the base must make the very row that the command wrote, and of no other base. */
static void check_delta(const struct evaluation *evaluation)
{
    struct buffer wire = {0}, scratch = {0}, wanted = {0}, made = {0};
    struct row row, base = *evaluation->current;
    struct delta delta;
    delta_encode(&wire, &evaluation->row, &evaluation->delta);
    struct reader in = reader_of(wire.bytes, wire.size - 1);
    assert_false(delta_decode(&in, &row, &delta));
    in = reader_of(wire.bytes, wire.size);
    assert_true(delta_decode(&in, &row, &delta) && !in.left && delta_fits(&delta, &base, &row));
    delta_apply(&delta, &base, &scratch, &row);
    row_encode(&wanted, &evaluation->row);
    row_encode(&made, &row);
    assert_int_equal(made.size, wanted.size);
    assert_memory_equal(made.bytes, wanted.bytes, wanted.size);

    base.value_size++;
    assert_false(delta_fits(&delta, &base, &row));
    base.value_size--;
    base.stamp--;
    assert_false(delta_fits(&delta, &base, &row));
    buffer_free(&wire);
    buffer_free(&scratch);
    buffer_free(&wanted);
    buffer_free(&made);
}

/* Every verb under every option, against every kind of row. */
static void check_invariants(const struct command *command, const struct row *current)
{
    struct buffer scratch = {0};
    struct result result, again;
    enum command_class class = command_class(command);
    struct evaluation evaluation = {.current = current,
                                    .stamp = 9,
                                    .born = 90,
                                    .now_s = NOW_S,
                                    .value_max_bytes = 100,
                                    .scratch = class == CLASS_READ ? NULL : &scratch,
                                    .result = &result};
    evaluate(command, &evaluation);
    const struct row *row = &evaluation.row;
    assert_true(class != CLASS_BLIND || evaluation.writes);
    assert_true(result.status == STATUS_OK || !evaluation.writes);
    if (result.marks & RESULT_WON) {
        assert_true(evaluation.writes && row->marks & (ROW_WON | ROW_TOMBSTONE));
        assert_false(current && current->marks & ROW_WON);
    }
    if (evaluation.writes) {
        bool rewrite = current && command->verb == VERB_GET && !(row->marks & ROW_TOMBSTONE);
        assert_int_equal(row->stamp, 9);
        assert_int_equal(row->born, rewrite ? current->born : 90);
        assert_true(!rewrite || row->cas == current->cas);
        bool extends = current && !(row->marks & ROW_TOMBSTONE) &&
                       (command->verb == VERB_APPEND || command->verb == VERB_PREPEND);
        assert_true(evaluation.delta.base || !(rewrite || extends));
        if (evaluation.delta.base)
            check_delta(&evaluation);
        assert_false(row_expired(row, NOW_S) && !command->siblings);
        if (evaluate_again(command, 9, result.status, &again))
            assert_int_equal(again.cas, result.cas);
    }
    buffer_free(&scratch);
}

static void writes_keep_the_invariants_that_the_ring_relies_on(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 100000; round++) {
        struct row current = {.key = text, .key_size = 1, .value = text, .value_size = 2};
        current.stamp = 6;
        current.cas = 5;
        current.born = 50;
        current.marks = sparse(&seed) & (ROW_STALE | ROW_WON);
        current.expires_s = random_below(&seed, 2) ? NOW_S + 10 : 0;
        struct command command = {.key = text, .key_size = 1, .value = text, .new_cas = 77};
        command.verb = (uint8_t)random_below(&seed, VERB_OFFER);
        command.value_size = command.verb < VERB_VERSIONS_GET ? sparse(&seed) % 2 : 0;
        command.options = (uint16_t)sparse(&seed);
        command.siblings = !random_below(&seed, 8);
        command.compare_cas = 4 + random_below(&seed, 3);
        command.exptime = (int32_t)random_below(&seed, 30) - 5;
        command.create_exptime = (int32_t)random_below(&seed, 30) - 5;
        command.recache_exptime = (int32_t)random_below(&seed, 30);
        check_invariants(&command, random_below(&seed, 3) ? &current : NULL);
    }
}

/* As it is stored: the body "42", fresh until ten seconds before the row expires. */
static const uint8_t page_fixture[] = {
    1, 1, 0,   9,   0,   0,   0,  0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 255, 255, 10, 0,
    0, 0, 255, 255, 255, 255, 60, 0, 0, 0, 7, 0, 0, 0, 8, 0, 0, 0, 3, '"', 'e', '"', '4', '2'};

struct page_case {
    struct row current;
    struct buffer scratch;
    struct result result;
    struct evaluation evaluation;
};

static enum status on_page(struct page_case *on, uint32_t expires_s, struct command command)
{
    command.key = text;
    command.key_size = 1;
    on->current = (struct row){.value = page_fixture,
                               .value_size = sizeof page_fixture,
                               .stamp = 5,
                               .cas = 5,
                               .born = 50,
                               .expires_s = expires_s,
                               .marks = ROW_INTERNAL};
    on->evaluation = (struct evaluation){.current = &on->current,
                                         .stamp = 6,
                                         .born = 60,
                                         .now_s = NOW_S,
                                         .value_max_bytes = 100,
                                         .scratch = &on->scratch,
                                         .result = &on->result};
    evaluate(&command, &on->evaluation);
    return on->result.status;
}

static void clients_see_a_page_only_while_it_is_fresh(void **state)
{
    (void)state;
    struct page_case on = {0};
    const struct row *row = &on.evaluation.row;
    assert_int_equal(on_page(&on, NOW_S + 13, (struct command){.verb = VERB_GET}), STATUS_OK);
    assert_true(on.result.value_size == 2 && on.result.ttl_s == 3 && !on.result.marks);
    assert_memory_equal(on.result.value, "42", 2);
    on_page(&on, NOW_S + 13, (struct command){.verb = VERB_INCREMENT, .delta = 1});
    assert_true(on.result.number == 43 && !row->marks && row->expires_s == NOW_S + 3);
    on_page(&on, NOW_S + 13, (struct command){.verb = VERB_GET, .options = OPTION_TOUCH});
    assert_true(on.evaluation.writes && !row->marks && !row->expires_s && row->value_size == 2);
    assert_memory_equal(row->value, "42", 2);

    assert_int_equal(on_page(&on, NOW_S + 10, (struct command){.verb = VERB_GET}),
                     STATUS_NOT_FOUND);
    assert_int_equal(on_page(&on, NOW_S + 10, (struct command){.verb = VERB_ADD}), STATUS_OK);
    struct command invalidate = {.verb = VERB_DELETE, .options = OPTION_INVALIDATE};
    assert_int_equal(on_page(&on, NOW_S + 10, invalidate), STATUS_NOT_FOUND);
    assert_true(on.evaluation.writes && row->marks == ROW_TOMBSTONE);
    buffer_free(&on.scratch);
}

static void the_node_replaces_a_pages_head_by_its_token(void **state)
{
    (void)state;
    struct page_case on = {0};
    const struct row *row = &on.evaluation.row;
    struct buffer head = {0};
    page_encode_head(&head, &(struct page){.kind = PAGE_BODY, .claimant = 3}, NOW_S + 20);
    struct command set = {.verb = VERB_SET,
                          .options = OPTION_INTERNAL | OPTION_COMPARE | OPTION_KEEP_BODY,
                          .value = head.bytes,
                          .value_size = (uint32_t)head.size,
                          .delta = NOW_S + 20};
    assert_int_equal(on_page(&on, NOW_S + 10, set), STATUS_EXISTS);
    set.compare_cas = 5;
    assert_int_equal(on_page(&on, NOW_S + 10, set), STATUS_OK);
    assert_true(row->marks == ROW_INTERNAL && row->born == 50 && row->cas == 6);
    struct page page;
    assert_true(page_decode(reader_of(row->value, row->value_size), row->expires_s, &page));
    assert_true(page.claimant == 3 && page.body_size == 2 && row->expires_s == NOW_S + 20);
    assert_memory_equal(page.body, "42", 2);
    buffer_free(&head);
    buffer_free(&on.scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_read_back_whole_and_never_in_part),
        cmocka_unit_test(results_read_back_whole_and_never_in_part),
        cmocka_unit_test(nonsense_from_a_peer_is_refused),
        cmocka_unit_test(decimals_agree_with_the_c_library),
        cmocka_unit_test(thirty_days_divide_relative_from_absolute),
        cmocka_unit_test(only_what_needs_no_old_value_may_degrade),
        cmocka_unit_test(writes_keep_the_invariants_that_the_ring_relies_on),
        cmocka_unit_test(clients_see_a_page_only_while_it_is_fresh),
        cmocka_unit_test(the_node_replaces_a_pages_head_by_its_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

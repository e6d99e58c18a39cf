/* The history checker accepts what the promises allow, and nothing else. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/buffer.h"
#include "base/check.h"
#include "sim/checker.h"

/* Times are in seconds, and each operation has a client of its own unless it says otherwise. */
#define AT(from, until) \
    "\nkey=k from_us=" #from "000000 until_us=" #until "000000 client=" #from #until " "
#define SET(from, until, piece) AT(from, until) "verb=set value=" #piece "; "
#define STORED(from, until, piece, cas) SET(from, until, piece) "reply=ok token=" #cas " "
#define HIT(from, until, text, cas) AT(from, until) "reply=ok shown=" text " token=" #cas " "
#define MISS(from, until) AT(from, until) "reply=not_found "
#define DELETED(from, until) AT(from, until) "verb=delete reply=ok "
#define NUMBER AT(1, 2) "verb=set value=10 reply=ok token=1"
#define DOUBTFUL_INCR AT(3, 4) "verb=incr amount=1 fate=doubtful"
#define CLAIM(from, until) AT(from, until) "verb=claim reply=ok token=1 "
#define CART_ADD(from, until, piece) AT(from, until) "verb=cart_add reply=ok value=" #piece "; "
#define CART(from, until, text) AT(from, until) "verb=cart_read reply=ok shown=" text " "
#define EVICTION(time) AT(time, time) "verb=eviction fate=doubtful "
#define ROLLBACK AT(7, 9) "verb=rollback fate=doubtful amount=4500000"

static bool accepted(const char *text)
{
    struct history history = {0};
    char *copy = must_strdup(text + 1);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));)
        assert_true(history_parse(&history, line));
    char *report;
    size_t size;
    FILE *out = open_memstream(&report, &size);
    bool sound = history_check(&history, out);
    fclose(out);
    assert_true(sound ? size == 0 : strstr(report, ">> key=") != NULL);
    free(report);
    free(copy);
    history_free(&history);
    return sound;
}

/* Two endings of one history: the first is allowed and the second is not. */
static void contrast(const char *start, const char *right, const char *wrong)
{
    char text[2000];
    snprintf(text, sizeof text, "%s%s", start, right);
    if (!accepted(text))
        fail_msg("refused:%s", text);
    snprintf(text, sizeof text, "%s%s", start, wrong);
    if (accepted(text))
        fail_msg("accepted:%s", text);
}

static void order_follows_real_time(void **state)
{
    (void)state;
    contrast(STORED(1, 2, a, 1) STORED(3, 6, b, 2), HIT(4, 5, "a;", 1), HIT(7, 8, "a;", 1));
    contrast(STORED(1, 2, a, 1) STORED(3, 9, b, 2) HIT(4, 5, "b;", 2), HIT(6, 7, "b;", 2),
             HIT(6, 7, "a;", 1));
    contrast(STORED(1, 2, a, 1), HIT(3, 4, "a;", 1), MISS(3, 4));
    contrast(STORED(1, 2, a, 1) DELETED(3, 4), MISS(5, 6), HIT(5, 6, "a;", 1));
    contrast(STORED(1, 2, a, 1) AT(3, 4) "key=* verb=flush reply=ok", MISS(5, 6),
             HIT(5, 6, "a;", 1));
}

static void order_follows_each_client(void **state)
{
    (void)state;
    contrast(STORED(1, 5, a, 1) "client=7", MISS(2, 6), MISS(2, 6) "client=7");
}

static void tokens_and_flags_belong_to_values(void **state)
{
    (void)state;
    contrast(STORED(1, 2, a, 5), HIT(3, 4, "a;", 5), HIT(3, 4, "a;", 6));
    contrast(STORED(1, 2, a, 5), STORED(3, 4, b, 6), STORED(3, 4, b, 4));
    contrast(STORED(1, 2, a, 5) "flags=3", HIT(3, 4, "a;", 5) "flags=3", HIT(3, 4, "a;", 5));
    contrast(STORED(1, 2, a, 5) STORED(3, 6, b, 6) "compare=5",
             SET(4, 7, c) "compare=5 reply=exists", STORED(4, 7, c, 7) "compare=5");
    contrast(STORED(1, 2, a, 5), SET(3, 4, b) "compare=4 reply=exists",
             SET(3, 4, b) "compare=5 reply=exists");
}

static void locks_have_one_winner(void **state)
{
    (void)state;
    contrast(STORED(1, 4, a, 1) "verb=add", SET(2, 5, b) "verb=add reply=not_stored",
             STORED(2, 5, b, 2) "verb=add");
    contrast(CLAIM(1, 4) "won=1", CLAIM(2, 5) "lost=1", CLAIM(2, 5) "won=1");
}

static void doubtful_writes_happen_at_most_once(void **state)
{
    (void)state;
    contrast(NUMBER DOUBTFUL_INCR HIT(5, 6, "10", 1), HIT(7, 8, "11", 2), HIT(7, 8, "12", 3));
    contrast(SET(1, 2, a) "fate=doubtful" HIT(3, 4, "a;", 1) STORED(5, 6, b, 2), HIT(7, 8, "b;", 2),
             HIT(7, 8, "a;", 3));
    contrast(STORED(1, 2, a, 1) SET(3, 4, b) "verb=append fate=doubtful", HIT(5, 6, "a;b;", 2),
             HIT(5, 6, "a;b;b;", 2));
    contrast(SET(1, 2, a) "fate=refused", MISS(3, 4), HIT(3, 4, "a;", 1));
}

static void items_vanish_only_when_permitted(void **state)
{
    (void)state;
    contrast(STORED(1, 2, a, 1) "ttl_s=10", MISS(11, 12), MISS(3, 4));
    contrast(STORED(1, 2, a, 1) "ttl_s=10", HIT(3, 4, "a;", 1) "mortal=1", HIT(3, 4, "a;", 1));
    contrast(STORED(1, 2, a, 1) "ttl_s=10", HIT(11, 12, "a;", 1) "mortal=1",
             HIT(13, 14, "a;", 1) "mortal=1");
    contrast(STORED(1, 2, a, 1) EVICTION(3) MISS(3, 4), MISS(5, 6), HIT(5, 6, "a;", 1));
    contrast(STORED(3, 4, a, 5) MISS(6, 7), EVICTION(5), EVICTION(2));
    contrast(STORED(3, 4, a, 5) MISS(6, 7), EVICTION(5), EVICTION(8));
    contrast(STORED(3, 4, a, 5) MISS(6, 7), EVICTION(5) "amount=6", EVICTION(5) "amount=5");
    contrast(STORED(1, 2, a, 1) STORED(3, 4, b, 2) HIT(4, 4, "b;", 2) STORED(5, 6, c, 3) ROLLBACK,
             HIT(8, 9, "b;", 2), HIT(8, 9, "a;", 1));
}

static void rollbacks_end(void **state)
{
    (void)state;
    contrast(STORED(1, 2, a, 1) STORED(5, 6, b, 2) ROLLBACK HIT(10, 11, "b;", 2)
                 HIT(12, 13, "b;", 2),
             HIT(14, 15, "b;", 2), HIT(14, 15, "a;", 1));
}

/* Its first attempt, in an earlier epoch, survives the loss of the one that was answered. */
static void a_rollback_may_uncover_the_orphan_of_a_set(void **state)
{
    (void)state;
    contrast(STORED(5, 6, a, 9) HIT(10, 11, "a;", 3), ROLLBACK, "");
}

/* Its first attempt found an older value than the one that was answered. */
static void a_rollback_may_uncover_the_orphan_of_an_append(void **state)
{
    (void)state;
    contrast(
        STORED(1, 2, a, 1) STORED(
            3, 5, b,
            8) "\nkey=k from_us=4000000 until_us=6000000 client=2 verb=append value=c; reply=ok "
               "token=9" HIT(7, 7, "b;c;", 9) HIT(10, 11, "a;c;", 3),
        ROLLBACK, "");
}

/* Many doubtful sets could explain the refusals; the last read needs the first of them. */
static void tokens_place_the_writes_of_a_weak_quorum(void **state)
{
    (void)state;
    struct buffer text = {0};
    buffer_printf(&text, SET(1, 2, a) "fate=doubtful reply=ok token=1000");
    for (unsigned i = 1; i <= 30; i++) {
        static const char *const steps[] = {
            "verb=set fate=doubtful reply=ok token=", "verb=add reply=not_stored flags=",
            "verb=delete reply=ok flags="};
        for (unsigned step = 0; step < COUNT_OF(steps); step++)
            buffer_printf(&text, "\nkey=k from_us=%u000000 until_us=%u000001 value=v%u; %s%u",
                          3 * i + step, 3 * i + step, 3 * i + step, steps[step], i);
        buffer_printf(&text,
                      "\nkey=k from_us=%u000002 until_us=%u000003 verb=set value=w%u; "
                      "fate=doubtful reply=ok token=%u",
                      3 * i, 3 * i, i, i);
    }
    buffer_printf(&text, HIT(200, 201, "a;", 1000));
    buffer_put_u8(&text, 0);
    assert_true(accepted((const char *)text.bytes));
    buffer_free(&text);
}

#define FIRST STORED(10, 30, a, 1) "client=1 "
#define SECOND SET(11, 31, b) "key=j client=1 "
#define SEEN HIT(12, 13, "b;", 2) "key=j "
#define LOCKED STORED(1, 2, c, 1) "key=j " FIRST DELETED(11, 31) "key=j client=1 "

static void writes_keep_their_order_across_keys(void **state)
{
    (void)state;
    contrast(FIRST SECOND "reply=ok" SEEN, HIT(14, 15, "a;", 1), MISS(14, 15));
    contrast(FIRST SECOND "reply=ok" SEEN, MISS(13, 15), MISS(14, 15));
    contrast(FIRST SECOND "fate=doubtful" SEEN, HIT(14, 15, "a;", 1), MISS(14, 15));
    contrast(FIRST STORED(11, 12, b, 2) "key=j client=1", HIT(14, 15, "a;", 1), MISS(14, 15));
    contrast(SECOND "reply=ok" SEEN MISS(14, 15), FIRST "fate=doubtful", FIRST);
    contrast(SECOND "reply=ok" SEEN MISS(14, 15), FIRST "unordered=1", FIRST);
    contrast(FIRST SEEN MISS(14, 15), SECOND "reply=ok client=2", SECOND "reply=ok");
    contrast(FIRST SEEN MISS(14, 15), SECOND "reply=ok fate=degraded", SECOND "reply=ok");
}

static void the_next_holder_of_a_lock_sees_the_data(void **state)
{
    (void)state;
    contrast(LOCKED STORED(12, 13, d, 2) "key=j verb=add", HIT(14, 15, "a;", 1), MISS(14, 15));
    /* Another delete may have freed the lock, and the first may yet remove the new one. */
    contrast(LOCKED STORED(12, 13, d, 2) "key=j verb=add" MISS(14, 15), DELETED(5, 6) "key=j", "");
    /* What it pipelines behind taking the lock sees the data too, unless that is a read. */
    contrast(LOCKED STORED(12, 20, d, 2) "key=j verb=add client=2" MISS(13, 21) "client=2 ", "",
             "verb=touch");
}

static void degraded_answers_keep_their_promises(void **state)
{
    (void)state;
    contrast(STORED(1, 2, a, 1) STORED(3, 4, b, 2), HIT(5, 6, "a;", 1) "fate=degraded",
             HIT(5, 6, "c;", 1) "fate=degraded");
    contrast(STORED(1, 2, a, 1) SET(3, 4, b) "reply=ok fate=degraded" HIT(5, 6, "a;", 1),
             HIT(7, 8, "b;", 2) "final=1", HIT(7, 8, "a;", 1) "final=1");
    contrast(SET(1, 2, a) "reply=ok fate=degraded" STORED(3, 4, b, 1), HIT(5, 6, "b;", 1) "final=1",
             HIT(5, 6, "a;", 2) "final=1");
}

static void carts_lose_nothing(void **state)
{
    (void)state;
    contrast(CART_ADD(1, 2, a) CART_ADD(3, 4, b) "fate=degraded", CART(5, 6, "a;"),
             CART(5, 6, "a;") "final=1");
    contrast(CART_ADD(1, 2, a), CART(3, 4, "a;"), CART(3, 4, "a;b;"));
    contrast(CART_ADD(3, 4, a) CART(7, 8, ""), EVICTION(5), EVICTION(2));
    contrast(CART_ADD(3, 4, a) CART(7, 8, ""), AT(5, 6) "key=* verb=flush reply=ok",
             AT(1, 2) "key=* verb=flush reply=ok");
    contrast(ROLLBACK CART(10, 11, ""), CART_ADD(5, 6, a), CART_ADD(3, 4, a));
}

static void malformed_lines_are_refused(void **state)
{
    (void)state;
    char lines[][40] = {"",
                        "verb=get",
                        "key=k verb=got",
                        "key=k token=x",
                        "key=k colour=1",
                        "key=k token",
                        "key=k from_us=2 until_us=1"};
    struct history history = {0};
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_false(history_parse(&history, lines[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_follows_real_time),
        cmocka_unit_test(order_follows_each_client),
        cmocka_unit_test(tokens_and_flags_belong_to_values),
        cmocka_unit_test(locks_have_one_winner),
        cmocka_unit_test(doubtful_writes_happen_at_most_once),
        cmocka_unit_test(items_vanish_only_when_permitted),
        cmocka_unit_test(rollbacks_end),
        cmocka_unit_test(a_rollback_may_uncover_the_orphan_of_a_set),
        cmocka_unit_test(a_rollback_may_uncover_the_orphan_of_an_append),
        cmocka_unit_test(tokens_place_the_writes_of_a_weak_quorum),
        cmocka_unit_test(writes_keep_their_order_across_keys),
        cmocka_unit_test(the_next_holder_of_a_lock_sees_the_data),
        cmocka_unit_test(degraded_answers_keep_their_promises),
        cmocka_unit_test(carts_lose_nothing),
        cmocka_unit_test(malformed_lines_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

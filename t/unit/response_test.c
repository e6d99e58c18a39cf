#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/check.h"
#include "front/origin/response.h"

#define NOW_S 784111777
#define NOW "Sun, 06 Nov 1994 08:49:37 GMT"
#define IN_AN_HOUR "Sun, 06 Nov 1994 09:49:37 GMT"
#define CONTROL "Cache-Control"

static void fields_give_the_terms_of_the_rfcs(void **state)
{
    (void)state;
    static const struct page_terms usual = {60, 1, 2};
    static const struct {
        const char *fields[4];
        struct page_terms terms;
    } cases[] = {
        {{"Server", "x"}, {60, 1, 2}},
        {{CONTROL, "public"}, {60, 0, 0}},
        {{"cache-control", "MAX-AGE=5"}, {5, 0, 0}},
        {{CONTROL, "max-age=\"5\""}, {5, 0, 0}},
        {{CONTROL, "max-age=5, max-age=9"}, {5, 0, 0}},
        {{CONTROL, "max-age=-5"}, {0, 0, 0}},
        {{CONTROL, "max-age=5x"}, {0, 0, 0}},
        {{CONTROL, "max-age=99999999999999999999999"}, {RESPONSE_SECONDS_MAX, 0, 0}},
        {{CONTROL, "x=\"a\\\", no-store\", max-age=5"}, {5, 0, 0}},
        {{CONTROL, "max-age=5,stale-while-revalidate=6", CONTROL, "stale-if-error=7"}, {5, 6, 7}},
        {{CONTROL, "max-age=5, s-maxage=8, stale-while-revalidate=6"}, {8, 0, 0}},
        {{CONTROL, "max-age=5, proxy-revalidate, stale-if-error=7"}, {5, 0, 0}},
        {{CONTROL, "max-age=5, no-cache, stale-if-error=7"}, {0, 0, 0}},
        {{CONTROL, "private=\"Set-Cookie\", max-age=5"}, {0, 0, 0}},
        {{CONTROL, "max-age=5", "Vary", "Accept, *"}, {0, 0, 0}},
        {{CONTROL, "max-age=5", "Vary", "Accept"}, {5, 0, 0}},
        {{CONTROL, "max-age=5", "Expires", IN_AN_HOUR}, {5, 0, 0}},
        {{"Expires", IN_AN_HOUR}, {3600, 1, 2}},
        {{"Expires", IN_AN_HOUR, "Date", "Sun, 06 Nov 1994 09:49:00 GMT"}, {37, 1, 2}},
        {{"Expires", NOW}, {0, 1, 2}},
        {{"Expires", "0"}, {0, 1, 2}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct response response = {0};
        for (size_t j = 0; j < COUNT_OF(cases[i].fields) && cases[i].fields[j]; j += 2)
            response_add_field(&response, cases[i].fields[j], cases[i].fields[j + 1]);
        struct page_terms terms = response_terms(&response, usual, NOW_S);
        if (memcmp(&terms, &cases[i].terms, sizeof terms) != 0)
            fail_msg("%s: %s", cases[i].fields[0], cases[i].fields[1]);
    }
}

static bool confirms(const char *theirs, const char *ours)
{
    struct response response = {0};
    response_add_field(&response, "ETag", theirs);
    return response_confirms(&response, (const uint8_t *)ours, strlen(ours));
}

static void a_304_confirms_only_the_page_that_it_names(void **state)
{
    (void)state;
    assert_true(confirms("\"a\"", "\"a\"") && confirms("W/\"a\"", "\"a\"") &&
                confirms("", "\"a\""));
    assert_false(confirms("\"b\"", "\"a\"") || confirms("\"a\"", "") || confirms("", ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_give_the_terms_of_the_rfcs),
        cmocka_unit_test(a_304_confirms_only_the_page_that_it_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

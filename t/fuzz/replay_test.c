/* Runs every target on its seeds and on the inputs that once made it fail. */
#include <glob.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <cmocka.h>

#include "base/check.h"
#include "fuzz/fuzz.h"

/* The input gets an allocation of its exact size, so that ASan sees a read past its end. */
static void replay_file(const struct fuzz_target *target, const char *path)
{
    struct stat status;
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fstat(fileno(file), &status), 0);
    size_t size = (size_t)status.st_size;
    uint8_t *bytes = must_malloc(size);
    assert_int_equal(fread(bytes, 1, size, file), size);
    fclose(file);
    print_message("%s\n", path);
    target->run(bytes, size);
    free(bytes);
}

static void replay_corpus(void **state)
{
    const struct fuzz_target *target = *state;
    const char *source = getenv("srcdir"); /* set by make check */
    assert_non_null(source);
    char *pattern;
    glob_t found;
    assert_true(asprintf(&pattern, "%s/t/fuzz/corpus/%s/*", source, target->name) > 0);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        replay_file(target, found.gl_pathv[i]);
    globfree(&found);
    free(pattern);
}

int main(void)
{
    static struct fuzz_target targets[] = {FUZZ_TARGETS(FUZZ_ROW)};
    struct CMUnitTest tests[COUNT_OF(targets)];
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        tests[i] = (struct CMUnitTest){
            .name = targets[i].name, .test_func = replay_corpus, .initial_state = &targets[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

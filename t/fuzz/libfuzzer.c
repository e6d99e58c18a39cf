/* Hands libFuzzer's inputs to the target that $FUZZ_TARGET names. */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const struct fuzz_target *chosen_target(void)
{
    static const struct fuzz_target targets[] = {FUZZ_TARGETS(FUZZ_ROW)};
    const char *name = getenv("FUZZ_TARGET");
    for (size_t i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(targets[i].name, name) == 0)
            return &targets[i];
    errx(EXIT_FAILURE, "FUZZ_TARGET must name a directory of t/fuzz/corpus");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    chosen_target()->run(bytes, size);
    return 0;
}

#include "base/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void check_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "ringcached: bug at %s:%d: %s\n", file, line, condition);
    abort();
}

static void *present(void *memory)
{
    if (!memory) {
        fputs("ringcached: out of memory\n", stderr);
        _Exit(EXIT_FAILURE);
    }
    return memory;
}

void *must_malloc(size_t size)
{
    return present(malloc(size ? size : 1));
}

void *must_calloc(size_t count, size_t size)
{
    return present(calloc(count ? count : 1, size));
}

void *must_realloc(void *memory, size_t size)
{
    return present(realloc(memory, size ? size : 1));
}

void *must_aligned_alloc(size_t alignment, size_t size)
{
    return present(aligned_alloc(alignment, size));
}

char *must_strdup(const char *text)
{
    return present(strdup(text));
}

/* What ends the process: a bug, or no memory. Bad input never comes here; it returns a status. */
#ifndef BASE_CHECK_H
#define BASE_CHECK_H

#include <stddef.h>

/* Aborts in release builds too. Never use it on bytes from a client, a peer or the disk. */
#define CHECK(condition) \
    (__builtin_expect(!!(condition), 1) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

_Noreturn void check_failed(const char *condition, const char *file, int line);

/* These never return NULL. Release with free(). */
void *must_malloc(size_t size) __attribute__((returns_nonnull, malloc));
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull, malloc));
void *must_realloc(void *memory, size_t size) __attribute__((returns_nonnull));
/* `size` is a multiple of `alignment`. */
void *must_aligned_alloc(size_t alignment, size_t size) __attribute__((returns_nonnull, malloc));
char *must_strdup(const char *text) __attribute__((returns_nonnull, malloc));

#endif

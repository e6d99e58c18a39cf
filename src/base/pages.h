/* Aligned memory, and advice to the kernel on its pages. Allocation is as by must_malloc. */
#ifndef BASE_PAGES_H
#define BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

size_t page_bytes(void);
/* Whether the kernel should make these huge pages. */
void pages_want_huge(void *memory, size_t size, bool huge);
/* Gives them back to the system; they stay usable, and read as zeroes. */
void pages_discard(void *memory, size_t size);

/* Zeroed. */
void *cache_lines_new(size_t size);
/* `size` is a multiple of HUGE_PAGE_BYTES. They are huge if the kernel has any. */
void *huge_pages_new(size_t size);
/* Gives them back to the system, whatever malloc would do. Accepts NULL. */
void huge_pages_free(void *memory, size_t size);

#endif

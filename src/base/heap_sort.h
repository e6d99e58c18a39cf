/* A sort that can be done in steps, each of a time that grows only with the logarithm of the count.
 */
#ifndef BASE_HEAP_SORT_H
#define BASE_HEAP_SORT_H

#include <stddef.h>

/* The first four are as for qsort, which like this is not stable. */
struct heap_sort {
    void *items;
    size_t count, size;
    int (*compare)(const void *left, const void *right);
};

static inline size_t heap_sort_steps(size_t count)
{
    return count / 2 + count;
}

/* The items are in order after each step from 0 up to heap_sort_steps has been done in turn. */
void heap_sort_step(const struct heap_sort *sort, size_t step);

#endif

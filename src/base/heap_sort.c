#include "base/heap_sort.h"

#include <string.h>
#include <sys/param.h>

static char *item_at(const struct heap_sort *sort, size_t index)
{
    return (char *)sort->items + index * sort->size;
}

static void swap(const struct heap_sort *sort, size_t left, size_t right)
{
    char spare[64];
    for (size_t done = 0; left != right && done < sort->size; done += sizeof spare) {
        size_t size = MIN(sort->size - done, sizeof spare);
        memcpy(spare, item_at(sort, left) + done, size);
        memcpy(item_at(sort, left) + done, item_at(sort, right) + done, size);
        memcpy(item_at(sort, right) + done, spare, size);
    }
}

static void sift_down(const struct heap_sort *sort, size_t parent, size_t end)
{
    for (size_t child; (child = 2 * parent + 1) < end; parent = child) {
        child +=
            child + 1 < end && sort->compare(item_at(sort, child), item_at(sort, child + 1)) < 0;
        if (sort->compare(item_at(sort, parent), item_at(sort, child)) >= 0)
            return;
        swap(sort, parent, child);
    }
}

void heap_sort_step(const struct heap_sort *sort, size_t step)
{
    size_t parents = sort->count / 2;
    if (step < parents) {
        sift_down(sort, parents - 1 - step, sort->count);
        return;
    }
    size_t last = sort->count - 1 - (step - parents);
    swap(sort, 0, last);
    sift_down(sort, 0, last);
}

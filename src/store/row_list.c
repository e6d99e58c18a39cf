#include "store/row_list.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

#define PAGE_MAX_BYTES 65536

/* Pages never move, so rows can point into them. */
struct row_page {
    struct row_page *next;
    size_t used, size;
    uint8_t bytes[];
};

static const uint8_t *keep(struct row_list *list, const uint8_t *bytes, size_t size)
{
    struct row_page *page = list->pages;
    if (!page || page->size - page->used < size) {
        size_t page_size = size + MIN(2 * list->bytes, PAGE_MAX_BYTES);
        page = must_malloc(sizeof *page + page_size);
        *page = (struct row_page){.next = list->pages, .size = page_size};
        list->pages = page;
    }
    uint8_t *kept = page->bytes + page->used;
    page->used += size;
    return size ? memcpy(kept, bytes, size) : kept;
}

struct scanned_row *row_list_add(struct row_list *list, uint64_t hash, const struct row *row,
                                 bool with_value)
{
    if (list->count == list->capacity) {
        list->capacity = list->capacity * 4 + 1;
        list->rows = must_realloc(list->rows, list->capacity * sizeof *list->rows);
    }
    list->bytes += row_charge(row, with_value);
    struct scanned_row *added = &list->rows[list->count++];
    *added = (struct scanned_row){.row = *row, .hash = hash};
    added->row.key = keep(list, row->key, row->key_size);
    if (!with_value) {
        added->row.value = NULL;
        added->row.blob = NULL;
    } else if (row->blob) {
        blob_retain(row->blob);
    } else {
        added->row.value = keep(list, row->value, row->value_size);
    }
    return added;
}

void row_list_free(struct row_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        blob_release(list->rows[i].row.blob);
    free(list->rows);
    while (list->pages) {
        struct row_page *page = list->pages;
        list->pages = page->next;
        free(page);
    }
    *list = (struct row_list){0};
}

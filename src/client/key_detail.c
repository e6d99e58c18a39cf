#include "client/key_detail.h"

#include <search.h>
#include <stdlib.h>

#include "base/check.h"
#include "client/worker.h"

void key_detail_init(struct key_detail *detail, char delimiter, bool enabled)
{
    *detail = (struct key_detail){.enabled = enabled, .delimiter = (uint8_t)delimiter};
    pthread_mutex_init(&detail->mutex, NULL);
}

void key_detail_clear(struct key_detail *detail)
{
    pthread_mutex_lock(&detail->mutex);
    tdestroy(detail->tree, free);
    detail->tree = NULL;
    detail->count = 0;
    pthread_mutex_unlock(&detail->mutex);
}

void key_detail_destroy(struct key_detail *detail)
{
    key_detail_clear(detail);
    pthread_mutex_destroy(&detail->mutex);
}

static int by_prefix(const void *left_row, const void *right_row)
{
    return span_compare(((const struct admin_detail *)left_row)->prefix,
                        ((const struct admin_detail *)right_row)->prefix);
}

/* With the mutex. NULL if it is new and there is no room. */
static struct admin_detail *row_of(struct key_detail *detail, struct proto_span prefix)
{
    struct admin_detail **found =
        tfind(&(struct admin_detail){.prefix = prefix}, &detail->tree, by_prefix);
    if (found || detail->count == DETAIL_PREFIXES_MAX)
        return found ? *found : NULL;
    struct admin_detail *row = must_calloc(1, sizeof *row + prefix.size);
    row->prefix = (struct proto_span){memcpy(row + 1, prefix.bytes, prefix.size), prefix.size};
    CHECK(tsearch(row, &detail->tree, by_prefix));
    detail->count++;
    return row;
}

void key_detail_count(struct key_detail *detail, const struct command *command, enum status status)
{
    bool get = looks_up(command);
    bool set = stores(command) || command->verb == VERB_VERSIONS_SET ||
               command->options & OPTION_TOO_LARGE;
    if (!get && !set && command->verb != VERB_DELETE)
        return;
    const uint8_t *end = memchr(command->key, detail->delimiter, command->key_size);
    if (!end)
        return;
    pthread_mutex_lock(&detail->mutex);
    struct admin_detail *row =
        row_of(detail, (struct proto_span){command->key, (size_t)(end - command->key)});
    if (row) {
        row->gets += get;
        row->hits += get && status == STATUS_OK;
        row->sets += set;
        row->deletes += !get && !set;
    } else {
        detail->left_out++;
    }
    pthread_mutex_unlock(&detail->mutex);
}

static void put_row(const void *node, VISIT visit, void *lines)
{
    if (visit == postorder || visit == leaf)
        admin_put_detail(lines, *(const struct admin_detail *const *)node);
}

void key_detail_reply(struct key_detail *detail, struct proto_writer *writer,
                      const struct proto_context *context)
{
    struct buffer lines = {0};
    pthread_mutex_lock(&detail->mutex);
    twalk_r(detail->tree, put_row, &lines);
    pthread_mutex_unlock(&detail->mutex);
    admin_reply_detail(writer, context, &lines);
    buffer_free(&lines);
}

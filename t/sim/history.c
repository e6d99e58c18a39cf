#include "history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "base/instant.h"

static const char *const verb_names[OP_VERB_COUNT + 1] = {
    "get",    "touch",     "claim",    "set",        "add",      "replace",
    "append", "prepend",   "delete",   "invalidate", "incr",     "decr",
    "flush",  "cart_read", "cart_add", "eviction",   "rollback",
};
static const char *const fate_names[FATE_COUNT + 1] = {"answered", "degraded", "doubtful",
                                                       "refused"};
static const char *const reply_names[REPLY_COUNT + 1] = {"none",   "ok",         "not_found",
                                                         "exists", "not_stored", "not_numeric"};

struct field {
    const char *name;
    size_t offset;
    bool text;
    const char *const *words; /* of an enumeration; ends with NULL */
};

#define FIELD(member) .name = #member, .offset = offsetof(struct operation, member)

static const struct field fields[] = {
    {FIELD(key), .text = true},
    {FIELD(from_us)},
    {FIELD(until_us)},
    {FIELD(client)},
    {FIELD(unordered)},
    {FIELD(node)},
    {FIELD(durability)},
    {FIELD(verb), .words = verb_names},
    {FIELD(value), .text = true},
    {FIELD(compare)},
    {FIELD(amount)},
    {FIELD(ttl_s)},
    {FIELD(final)},
    {FIELD(fate), .words = fate_names},
    {FIELD(reply), .words = reply_names},
    {FIELD(shown), .text = true},
    {FIELD(token)},
    {FIELD(flags)},
    {FIELD(mortal)},
    {FIELD(won)},
    {FIELD(lost)},
    {FIELD(stale)},
};

static char *copy_of(const char *text)
{
    return must_strdup(text ? text : "");
}

void history_add(struct history *history, const struct operation *operation)
{
    if (history->count == history->capacity) {
        history->capacity = 2 * history->capacity + 256;
        history->operations =
            must_realloc(history->operations, history->capacity * sizeof *operation);
    }
    struct operation *copy = &history->operations[history->count++];
    *copy = *operation;
    copy->key = copy_of(operation->key);
    copy->value = copy_of(operation->value);
    copy->shown = copy_of(operation->shown);
}

void history_free(struct history *history)
{
    for (size_t i = 0; i < history->count; i++) {
        free(history->operations[i].key);
        free(history->operations[i].value);
        free(history->operations[i].shown);
    }
    free(history->operations);
    *history = (struct history){0};
}

static bool parse_field(struct operation *operation, const struct field *field, char *text)
{
    void *place = (char *)operation + field->offset;
    uint64_t *number = place;
    if (field->text) {
        *(char **)place = text;
        return true;
    }
    if (field->words) {
        for (*number = 0; field->words[*number]; ++*number)
            if (strcmp(field->words[*number], text) == 0)
                return true;
        return false;
    }
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && !*end;
}

static bool parse_word(struct operation *operation, char *word)
{
    const char *name = strsep(&word, "=");
    for (size_t i = 0; word && i < COUNT_OF(fields); i++)
        if (strcmp(fields[i].name, name) == 0)
            return parse_field(operation, &fields[i], word);
    return false;
}

bool history_parse(struct history *history, char *line)
{
    struct operation operation = {0};
    for (char *word; (word = strsep(&line, " \r\n"));)
        if (*word && !parse_word(&operation, word))
            return false;
    if (!operation.key ||
        (operation.fate <= FATE_DEGRADED && operation.until_us < operation.from_us))
        return false;
    history_add(history, &operation);
    return true;
}

void operation_print(FILE *out, const struct operation *operation)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const struct field *field = &fields[i];
        const void *place = (const char *)operation + field->offset;
        if (field->text) {
            const char *text = *(char *const *)place;
            if (text && *text)
                fprintf(out, "%s=%s ", field->name, text);
        } else if (field->words) {
            fprintf(out, "%s=%s ", field->name, field->words[*(const uint64_t *)place]);
        } else if (*(const uint64_t *)place) {
            fprintf(out, "%s=%" PRIu64 " ", field->name, *(const uint64_t *)place);
        }
    }
    fputc('\n', out);
}

const char *operation_verb_name(enum operation_verb verb)
{
    return verb_names[verb];
}

int operations_by_time(const void *left, const void *right)
{
    const struct operation *a = *(const struct operation *const *)left;
    const struct operation *b = *(const struct operation *const *)right;
    if (a->from_us != b->from_us)
        return a->from_us < b->from_us ? -1 : 1;
    return (a > b) - (a < b);
}

uint64_t operation_expiry_us(const struct operation *operation, uint64_t clock_error_us)
{
    /* "Expiry is exact to a second plus the error of ring time", the writer's and the reader's. */
    uint64_t error_us = history_after(clock_error_us, clock_error_us);
    uint64_t earliest_us = operation->from_us + (operation->ttl_s - 1) * SECOND_US;
    return earliest_us > error_us ? earliest_us - error_us : 0;
}

#include "checker.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "linearize.h"

#define DIGITS "0123456789"

static bool acknowledged(const struct operation *operation)
{
    return operation->fate <= FATE_DEGRADED;
}

static bool may_write(const struct operation *operation)
{
    return !operation_only_reads(operation) && operation->fate != FATE_REFUSED &&
           (operation->fate != FATE_ANSWERED || operation->reply == REPLY_OK ||
            operation_is_blind(operation));
}

static bool has_verb(const struct key_history *key, enum operation_verb verb)
{
    for (size_t i = 0; i < key->count; i++)
        if (key->operations[i]->verb == verb)
            return true;
    return false;
}

/* Whether a write that began before the read ended can have made this part of its value. */
static bool written(const struct key_history *key, const struct operation *read, const char *part,
                    size_t size)
{
    for (size_t i = 0; i < key->count && key->operations[i]->from_us <= read->until_us; i++) {
        const struct operation *write = key->operations[i];
        bool counts = write->verb == OP_INCREMENT || write->verb == OP_DECREMENT;
        if (may_write(write) &&
            (counts ? strspn(part, DIGITS) == size
                    : strncmp(write->value, part, size) == 0 && strlen(write->value) == size))
            return true;
    }
    return false;
}

static bool invented(const struct key_history *key, const struct operation *read)
{
    for (const char *part = read->shown; *part;) {
        size_t digits = strspn(part, DIGITS);
        const char *end = digits ? part + digits - 1 : strchr(part, ';');
        if (!end++)
            return true;
        size_t size = (size_t)(end - part);
        if (!written(key, read, part, size) || (!digits && memmem(end, strlen(end), part, size)))
            return true;
        part = end;
    }
    return operation_shows_item(read) && read->reply == REPLY_OK && !*read->shown &&
           !has_verb(key, OP_CLAIM);
}

/* Whether a flush, an eviction or a rollback can have undone the write before the read. */
static bool may_be_undone(const struct key_history *key, const struct operation *write,
                          const struct operation *read)
{
    /* A degraded write loses to what was born after it, by the nodes' clocks. */
    bool degraded = write->fate == FATE_DEGRADED;
    uint64_t error_us = degraded ? history_after(key->clock_error_us, key->clock_error_us) : 0;
    for (size_t i = 0; i < key->count && key->operations[i]->from_us <= read->until_us; i++) {
        const struct operation *loss = key->operations[i];
        uint64_t end_us =
            loss->verb == OP_FLUSH && loss->fate != FATE_ANSWERED ? HISTORY_NEVER : loss->until_us;
        if ((loss->verb == OP_FLUSH || loss->verb >= OP_EVICTION) &&
            history_after(end_us, error_us) >= write->from_us &&
            (loss->verb != OP_ROLLBACK || degraded || loss->amount <= write->until_us))
            return true;
    }
    return false;
}

static bool cart_lacks_item(const struct key_history *key, const struct order *order,
                            const struct operation *read)
{
    for (size_t i = 0; i < key->count; i++) {
        const struct operation *add = key->operations[i];
        bool due = add->fate == FATE_ANSWERED || (add->fate == FATE_DEGRADED && read->final);
        if (add->verb == OP_CART_ADD && due &&
            (add->until_us < read->from_us || order_requires(order, add, read)) &&
            !strstr(read->shown, add->value) && !may_be_undone(key, add, read))
            return true;
    }
    return false;
}

/* Whether the read fits if `write` was the last to take effect, or that cannot be told. */
static bool may_be_last(const struct operation *write, const struct operation *read)
{
    bool miss = read->reply == REPLY_NOT_FOUND;
    if (write->verb == OP_SET || write->verb == OP_ADD || write->verb == OP_REPLACE)
        return miss ? write->ttl_s != 0 : strcmp(write->value, read->shown) == 0;
    if (write->verb == OP_DELETE || write->verb == OP_FLUSH || write->verb == OP_EVICTION)
        return miss;
    return true;
}

/*
 * "A degraded write takes effect at handoff, unless a later one superseded it", and "A ring that
 * evicts may drop it before handoff, unless its key has `evict=never`". So the last one, or one
 * that is not certainly older, has the last word.
 */
static bool degraded_write_lost(const struct key_history *key, const struct operation *read)
{
    uint64_t last_us = 0;
    for (size_t i = 0; i < key->count; i++) {
        const struct operation *write = key->operations[i];
        if (write->fate == FATE_DEGRADED && may_write(write) && write->from_us < read->from_us)
            last_us = write->from_us;
    }
    if (!last_us)
        return false;
    uint64_t error_us = history_after(key->clock_error_us, key->clock_error_us);
    for (size_t i = 0; i < key->count && key->operations[i]->from_us < read->until_us; i++) {
        const struct operation *write = key->operations[i];
        bool older = (acknowledged(write) || write->verb == OP_EVICTION) &&
                     history_after(write->until_us, error_us) < last_us;
        if (may_write(write) && !older && may_be_last(write, read))
            return false;
    }
    return true;
}

static const char *fault_of_read(const struct key_history *key, const struct order *order,
                                 const struct operation *read)
{
    bool cart = read->verb == OP_CART_READ;
    if ((cart || read->fate == FATE_DEGRADED) && invented(key, read))
        return "the marked read shows a value that was never written";
    if (read->fate != FATE_ANSWERED)
        return NULL;
    if (cart)
        return cart_lacks_item(key, order, read) ? "the marked cart lacks an acknowledged item"
                                                 : NULL;
    if (read->final && degraded_write_lost(key, read))
        return "the marked read shows that a degraded write never took effect";
    return NULL;
}

static const struct operation *first_fault(const struct key_history *key, const struct order *order,
                                           FILE *report)
{
    for (size_t i = 0; i < key->count; i++) {
        const struct operation *read = key->operations[i];
        const char *fault = operation_only_reads(read) && acknowledged(read)
                                ? fault_of_read(key, order, read)
                                : NULL;
        if (fault) {
            fprintf(report, "%s\n", fault);
            order_explain(order, read, report);
            return read;
        }
    }
    return has_verb(key, OP_CART_READ) ? NULL : linearize(key, order, report);
}

static bool check_key(const struct key_history *key, const struct order *order, FILE *report)
{
    const struct operation *fault = first_fault(key, order, report);
    for (size_t i = 0; fault && i < key->count; i++) {
        const struct operation *operation = key->operations[i];
        if (operation->from_us > fault->until_us && operation != fault)
            break;
        fputs(operation == fault ? ">> " : "   ", report);
        operation_print(report, operation);
    }
    return !fault;
}

static bool on_a_prefix(const struct operation *operation)
{
    return strstr(operation->key, HISTORY_EVERY_KEY);
}

/* Operations on prefixes come first. */
static int by_key(const void *left, const void *right)
{
    const struct operation *a = *(const struct operation *const *)left;
    const struct operation *b = *(const struct operation *const *)right;
    int order = on_a_prefix(b) - on_a_prefix(a);
    return order ? order : strcmp(a->key, b->key);
}

/* Returns how many keys there are. `keys` has room for one for each operation. */
static size_t split_by_key(const struct history *history, struct key_history *keys)
{
    const size_t pointer_size = sizeof(const struct operation *);
    const struct operation **all = must_calloc(history->count, pointer_size);
    size_t shared = 0, count = 0;
    for (size_t i = 0; i < history->count; i++) {
        all[i] = &history->operations[i];
        shared += on_a_prefix(all[i]);
    }
    qsort(all, history->count, pointer_size, by_key);
    for (size_t start = shared, end = shared; start < history->count; start = end) {
        while (end < history->count && by_key(&all[start], &all[end]) == 0)
            end++;
        struct key_history *key = &keys[count++];
        key->count = end - start;
        key->operations = must_calloc(shared + key->count, pointer_size);
        key->clock_error_us = history->clock_error_us;
        memcpy(key->operations, all + start, key->count * pointer_size);
        for (size_t i = 0; i < shared; i++)
            if (strncmp(all[i]->key, all[start]->key, strcspn(all[i]->key, HISTORY_EVERY_KEY)) == 0)
                key->operations[key->count++] = all[i];
        qsort(key->operations, key->count, pointer_size, operations_by_time);
    }
    free(all);
    return count;
}

bool history_check(const struct history *history, FILE *report)
{
    struct key_history *keys = must_calloc(history->count, sizeof *keys);
    size_t count = split_by_key(history, keys);
    struct order *order = order_infer(history, keys, count);
    bool sound = true;
    for (size_t i = 0; i < count; i++) {
        sound = sound && check_key(&keys[i], order, report);
        free(keys[i].operations);
    }
    order_free(order);
    free(keys);
    return sound;
}

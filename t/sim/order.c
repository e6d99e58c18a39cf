#include "order.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"

/* `observer` showed `second`, or is that write itself. */
struct reason {
    const struct operation *first, *second, *observer;
    struct reason *next;
};

struct place {
    const struct key_history *key;
    const struct operation *next_write; /* of the same client */
    struct reason *reasons;             /* for which it comes after other operations on its key */
    struct reason earliest;             /* from whose observer on it must be seen */
    const struct operation *oldest;     /* of the client's writes in flight when this was sent */
};

struct order {
    const struct history *history;
    struct place *places; /* one for each operation */
};

static struct place *place_of(const struct order *order, const struct operation *operation)
{
    return &order->places[operation - order->history->operations];
}

static bool succeeded(const struct operation *operation)
{
    return operation->fate == FATE_ANSWERED && operation->reply == REPLY_OK;
}

/* "Degraded writes, and writes under a W below a majority, have no order across keys." */
static bool ordered_write(const struct operation *operation)
{
    return operation->verb < OP_EVICTION && operation->verb != OP_FLUSH &&
           !operation_only_reads(operation) && (operation->verb != OP_CLAIM || operation->won) &&
           !operation->unordered &&
           (operation->fate == FATE_ANSWERED || operation->fate == FATE_DOUBTFUL);
}

/* ---- Who has shown a write ---- */

static bool found_absent(const struct operation *operation)
{
    bool needs_item = operation->verb >= OP_REPLACE && operation->verb <= OP_PREPEND;
    return operation->reply == REPLY_NOT_FOUND ||
           (operation->verb == OP_ADD && operation->reply == REPLY_OK) ||
           (needs_item && operation->reply == REPLY_NOT_STORED);
}

static bool may_remove(const struct operation *operation, uint64_t from_us, uint64_t until_us,
                       uint64_t clock_error_us)
{
    if (operation->fate == FATE_REFUSED || operation->from_us > until_us)
        return false;
    if (operation->verb == OP_DELETE || operation->verb == OP_FLUSH)
        return operation->fate != FATE_ANSWERED || operation->until_us >= from_us;
    return operation->verb >= OP_EVICTION ||
           (operation->ttl_s && operation_expiry_us(operation, clock_error_us) <= until_us);
}

/* Whether the item was there before `observer` began, and only `removal` can have taken it. */
static bool shows_removal(const struct key_history *key, const struct operation *removal,
                          const struct operation *observer)
{
    const struct operation *presence = NULL;
    for (size_t i = 0; i < key->count; i++) {
        const struct operation *other = key->operations[i];
        if (succeeded(other) && other->verb != OP_DELETE && other->verb != OP_FLUSH &&
            other->until_us < observer->from_us)
            presence = other;
    }
    for (size_t i = 0; presence && i < key->count; i++)
        if (key->operations[i] != removal && may_remove(key->operations[i], presence->from_us,
                                                        observer->until_us, key->clock_error_us))
            return false;
    return presence;
}

static bool shows(const struct key_history *key, const struct operation *write,
                  const struct operation *observer)
{
    if (observer->fate != FATE_ANSWERED)
        return false;
    if (write->verb == OP_DELETE)
        return found_absent(observer) && shows_removal(key, write, observer);
    if (observer->reply != REPLY_OK)
        return false;
    uint64_t token = operation_shows_item(observer) ? observer->token : observer->compare;
    if (token && token == write->token && write->verb > OP_CLAIM)
        return true;
    return strchr(write->value, ';') && strstr(observer->shown, write->value);
}

/* ---- What follows from it ---- */

/*
 * "Writes that the durability mode allows a fault to lose may be undone": its node then sends it
 * again, and it comes later.
 */
static bool may_roll_back(const struct key_history *key, const struct operation *write)
{
    for (size_t i = 0; i < key->count; i++) {
        const struct operation *loss = key->operations[i];
        if (loss->verb == OP_ROLLBACK && loss->from_us <= write->until_us &&
            loss->until_us >= write->from_us)
            return true;
    }
    return false;
}

static void require(struct order *order, struct reason reason, const struct operation *later)
{
    struct place *place = place_of(order, later);
    if (later == reason.first || order_requires(order, reason.first, later) ||
        may_roll_back(place->key, reason.first))
        return;
    reason.next = place->reasons;
    place->reasons = must_malloc(sizeof reason);
    *place->reasons = reason;
}

static void bind_writes_behind_witness(struct order *order, struct reason reason)
{
    if (reason.observer == reason.second || !ordered_write(reason.observer))
        return;
    for (const struct operation *later = place_of(order, reason.observer)->next_write;
         later && later->from_us <= reason.observer->until_us;
         later = place_of(order, later)->next_write)
        if (place_of(order, later)->key == place_of(order, reason.first)->key)
            require(order, reason, later);
}

static void note_observer(struct order *order, const struct operation *second,
                          const struct operation *observer)
{
    for (const struct operation *first = place_of(order, second)->oldest; first != second;
         first = place_of(order, first)->next_write) {
        struct reason reason = {first, second, observer, NULL};
        struct reason *earliest = &place_of(order, first)->earliest;
        if (!succeeded(first))
            continue;
        if (!earliest->observer || observer->until_us < earliest->observer->until_us)
            *earliest = reason;
        bind_writes_behind_witness(order, reason);
    }
}

static void find_witnesses(struct order *order, const struct operation *second)
{
    const struct key_history *key = place_of(order, second)->key;
    uint64_t last_us = second->fate == FATE_ANSWERED ? second->until_us : HISTORY_NEVER;
    for (size_t i = 0; i < key->count && key->operations[i]->from_us <= last_us; i++) {
        const struct operation *observer = key->operations[i];
        if (observer->until_us >= second->from_us &&
            (observer == second ? second->fate == FATE_ANSWERED : shows(key, second, observer)))
            note_observer(order, second, observer);
    }
}

static void bind_later_commands(struct order *order, const struct key_history *key, size_t index)
{
    const struct operation *first = key->operations[index];
    struct reason reason = place_of(order, first)->earliest;
    for (size_t i = index + 1;
         reason.observer && i < key->count && key->operations[i]->from_us <= first->until_us; i++)
        if (key->operations[i]->from_us > reason.observer->until_us)
            require(order, reason, key->operations[i]);
}

static int by_client(const void *left, const void *right)
{
    const struct operation *a = *(const struct operation *const *)left;
    const struct operation *b = *(const struct operation *const *)right;
    return a->client != b->client ? (a->client > b->client) - (a->client < b->client)
                                  : operations_by_time(left, right);
}

static void link_writes(struct order *order)
{
    const struct history *history = order->history;
    const struct operation **writes = must_calloc(history->count, sizeof(struct operation *));
    size_t count = 0;
    for (size_t i = 0; i < history->count; i++)
        if (ordered_write(&history->operations[i]))
            writes[count++] = &history->operations[i];
    qsort(writes, count, sizeof(struct operation *), by_client);
    for (size_t i = 0, oldest = 0; i < count; i++) {
        while (oldest < i && (writes[oldest]->client != writes[i]->client ||
                              writes[oldest]->until_us < writes[i]->from_us))
            oldest++;
        if (oldest < i)
            place_of(order, writes[i])->oldest = writes[oldest];
        if (i && writes[i - 1]->client == writes[i]->client)
            place_of(order, writes[i - 1])->next_write = writes[i];
    }
    free(writes);
}

struct order *order_infer(const struct history *history, const struct key_history *keys,
                          size_t key_count)
{
    struct order *order = must_malloc(sizeof *order);
    *order = (struct order){history, must_calloc(history->count, sizeof *order->places)};
    for (const struct key_history *key = keys; key < keys + key_count; key++)
        for (size_t i = 0; i < key->count; i++)
            place_of(order, key->operations[i])->key = key;
    link_writes(order);
    for (size_t i = 0; i < history->count; i++)
        if (order->places[i].oldest)
            find_witnesses(order, &history->operations[i]);
    for (const struct key_history *key = keys; key < keys + key_count; key++)
        for (size_t i = 0; i < key->count; i++)
            bind_later_commands(order, key, i);
    return order;
}

void order_free(struct order *order)
{
    for (size_t i = 0; i < order->history->count; i++) {
        for (struct reason *reason = order->places[i].reasons, *next; reason; reason = next) {
            next = reason->next;
            free(reason);
        }
    }
    free(order->places);
    free(order);
}

bool order_requires(const struct order *order, const struct operation *first,
                    const struct operation *later)
{
    const struct reason *reason = place_of(order, later)->reasons;
    while (reason && reason->first != first)
        reason = reason->next;
    return reason;
}

static void print_step(FILE *report, const char *role, const struct operation *operation)
{
    fprintf(report, "%-17s", role);
    operation_print(report, operation);
}

void order_explain(const struct order *order, const struct operation *later, FILE *report)
{
    for (const struct reason *reason = place_of(order, later)->reasons; reason;
         reason = reason->next) {
        print_step(report, "the command", later);
        print_step(report, "  must not miss", reason->first);
        print_step(report, "  sent before", reason->second);
        if (reason->observer != reason->second)
            print_step(report, "  as shown by", reason->observer);
    }
}

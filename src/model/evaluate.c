#include "model/evaluate.h"

#include <ctype.h>

#include "base/check.h"
#include "model/decimal.h"
#include "model/page.h"
#include "model/versions.h"

enum {
    LONG_AGO_S = 1,
    /* What makes a get, set or delete depend on the item, or change it in part. */
    DEPENDENT = OPTION_COMPARE | OPTION_TOUCH | OPTION_CREATE | OPTION_RECACHE | OPTION_INVALIDATE |
                OPTION_EMPTY,
};

uint32_t expiry_of(int32_t exptime, uint32_t now_s, int64_t lead_s)
{
    if (exptime <= 0)
        return exptime ? LONG_AGO_S : 0;
    return expiry_shifted((uint32_t)exptime, exptime <= EXPTIME_RELATIVE_MAX_S ? now_s : lead_s);
}

static uint32_t expiry(int32_t exptime, const struct evaluation *evaluation)
{
    return expiry_of(exptime, evaluation->now_s, evaluation->lead_s);
}

static int32_t ttl_of(uint32_t expires_s, uint32_t now_s)
{
    if (expires_s <= now_s)
        return expires_s ? 0 : -1;
    return expires_s - now_s > INT32_MAX ? INT32_MAX : (int32_t)(expires_s - now_s);
}

static bool suits_policy(const struct command *command)
{
    switch (command->verb) {
    case VERB_VERSIONS_GET:
    case VERB_VERSIONS_SET:
        return command->siblings;
    case VERB_GET:
    case VERB_SET:
    case VERB_DELETE:
        return !command->siblings ||
               !(command->options & (DEPENDENT | OPTION_NEW_CAS | OPTION_TOO_LARGE));
    default:
        return !command->siblings;
    }
}

enum command_class command_class(const struct command *command)
{
    if (!suits_policy(command) || command->options & OPTION_INTERNAL)
        return CLASS_CONDITIONAL;
    bool plain = !(command->options & DEPENDENT);
    switch (command->verb) {
    case VERB_GET:
        return command->options & OPTION_TOUCH ? CLASS_CONDITIONAL : CLASS_READ;
    case VERB_VERSIONS_GET:
        return CLASS_READ;
    case VERB_SET:
        return command->siblings ? CLASS_MERGE : plain ? CLASS_BLIND : CLASS_CONDITIONAL;
    case VERB_VERSIONS_SET:
        return CLASS_MERGE;
    case VERB_DELETE:
        /* A degraded delete would win by the clock over siblings that nobody has seen. */
        return plain && !command->siblings ? CLASS_DELETE : CLASS_CONDITIONAL;
    default:
        return CLASS_CONDITIONAL;
    }
}

static uint64_t new_token(const struct command *command, uint64_t stamp)
{
    return command->options & OPTION_NEW_CAS ? command->new_cas : stamp;
}

static bool token_differs(const struct command *command, const struct row *current)
{
    return command->options & OPTION_COMPARE && command->compare_cas != current->cas;
}

/* Starts a write of a new, empty value. */
static struct row *write_new(const struct command *command, struct evaluation *evaluation)
{
    evaluation->writes = true;
    evaluation->delta.base = 0;
    evaluation->row = (struct row){.key = command->key,
                                   .key_size = command->key_size,
                                   .value = command->key, /* any valid address */
                                   .stamp = evaluation->stamp,
                                   .cas = new_token(command, evaluation->stamp),
                                   .born = evaluation->born};
    return &evaluation->row;
}

/* Starts a write that keeps the current value, token and birth. */
static struct row *write_again(const struct command *command, struct evaluation *evaluation)
{
    evaluation->writes = true;
    evaluation->delta = (struct delta){.base = evaluation->current->stamp};
    evaluation->row = *evaluation->current;
    evaluation->row.key = command->key;
    evaluation->row.key_size = command->key_size;
    evaluation->row.stamp = evaluation->stamp;
    return &evaluation->row;
}

static void write_tombstone(const struct command *command, struct evaluation *evaluation)
{
    struct row *row = write_new(command, evaluation);
    row->cas = row->stamp;
    row->marks = ROW_TOMBSTONE;
}

static void take_value(struct row *row, const struct command *command)
{
    if (command->value_size) {
        row->value = command->value;
        row->blob = command->blob;
        row->value_size = command->value_size;
    }
    row->flags = command->flags;
}

/* The expiry that the command leaves on an existing item. */
static uint32_t expiry_after(const struct command *command, const struct evaluation *evaluation)
{
    return command->options & OPTION_TOUCH ? expiry(command->exptime, evaluation)
                                           : evaluation->current->expires_s;
}

/* The expiry of an item that meta's N makes: the later flag of N and T stands. */
static uint32_t expiry_of_created(const struct command *command,
                                  const struct evaluation *evaluation)
{
    bool touched = command->options & OPTION_CREATE_BEFORE_TOUCH;
    return expiry(touched ? command->exptime : command->create_exptime, evaluation);
}

/* Meta's t shows the expiry as it stood at its own place among the flags. */
static int32_t shown_ttl(const struct command *command, const struct evaluation *evaluation,
                         uint32_t expires_s)
{
    bool before_touch = command->options & OPTION_TTL_BEFORE_TOUCH;
    bool after_touch = command->options & OPTION_TOUCH && !before_touch;
    if (evaluation->current)
        expires_s = before_touch ? evaluation->current->expires_s : expires_s;
    else if (command->options & OPTION_TTL_BEFORE_CREATE)
        expires_s = after_touch ? expiry(command->exptime, evaluation) : 0;
    else if (before_touch)
        expires_s = expiry(command->create_exptime, evaluation);
    return ttl_of(expires_s, evaluation->now_s);
}

/* ---- Reading ---- */

static void show(const struct row *row, bool with_value, struct result *result)
{
    result->cas = row->cas;
    result->flags = row->flags;
    result->item_size = row->value_size;
    if (with_value) {
        result->value = row->value;
        result->blob = row->blob;
        result->value_size = row->value_size;
    }
}

static uint8_t versions_seen(const struct row *row)
{
    unsigned count = versions_count(row);
    return count < UINT8_MAX ? (uint8_t)count : UINT8_MAX;
}

static bool show_latest(const struct row *row, bool with_value, struct result *result)
{
    struct version latest;
    if (!versions_latest(row, &latest))
        return false;
    struct row shown = {.value = latest.value,
                        .value_size = latest.value_size,
                        .flags = latest.flags,
                        .cas = row->cas};
    show(&shown, with_value, result);
    result->versions = versions_seen(row);
    return true;
}

static bool wins(const struct command *command, const struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    if (!(command->options & OPTION_CLAIM) || current->marks & ROW_WON || command->siblings)
        return false;
    if (current->marks & ROW_STALE)
        return true;
    uint32_t expires_s = command->options & OPTION_TOUCH_BEFORE_RECACHE
                             ? expiry_after(command, evaluation)
                             : current->expires_s;
    return command->options & OPTION_RECACHE && expires_s &&
           expires_s < expiry(command->recache_exptime, evaluation);
}

static enum status get_missing(const struct command *command, struct evaluation *evaluation)
{
    if (!(command->options & OPTION_CREATE))
        return STATUS_NOT_FOUND;
    struct row *row = write_new(command, evaluation);
    row->expires_s = expiry_of_created(command, evaluation);
    row->marks = ROW_WON;
    show(row, true, evaluation->result);
    evaluation->result->ttl_s = shown_ttl(command, evaluation, row->expires_s);
    evaluation->result->marks = RESULT_WON;
    return STATUS_OK;
}

static enum status get(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    struct result *result = evaluation->result;
    if (!current)
        return get_missing(command, evaluation);

    bool unchanged = command->options & OPTION_UNLESS_CAS && command->compare_cas == current->cas;
    bool with_value = !unchanged && !(command->options & OPTION_NO_VALUE);
    if (!command->siblings && !(current->marks & ROW_SIBLINGS))
        show(current, with_value, result);
    else if (!show_latest(current, with_value, result))
        return STATUS_NOT_FOUND;

    uint32_t expires_s = expiry_after(command, evaluation);
    bool won = wins(command, evaluation);
    result->ttl_s = shown_ttl(command, evaluation, expires_s);
    result->marks = (won ? RESULT_WON : 0) | (current->marks & ROW_STALE ? RESULT_STALE : 0) |
                    (current->marks & ROW_WON ? RESULT_TAKEN : 0) |
                    (unchanged ? RESULT_UNCHANGED : 0);
    /* Winning is a write, which is what gives it one winner in the whole ring. */
    if (won || expires_s != current->expires_s) {
        struct row *row = write_again(command, evaluation);
        row->expires_s = expires_s;
        row->marks |= won ? ROW_WON : 0;
    }
    return STATUS_OK;
}

static enum status get_versions(struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    struct result *result = evaluation->result;
    if (!current)
        return STATUS_NOT_FOUND;
    show(current, true, result);
    result->number = current->born;
    result->marks = current->marks & ROW_SIBLINGS ? RESULT_SIBLINGS : 0;
    result->versions = versions_seen(current);
    return STATUS_OK;
}

/* ---- Writing ---- */

static enum status stored(struct evaluation *evaluation)
{
    evaluation->result->cas = evaluation->row.cas;
    evaluation->result->item_size = evaluation->row.value_size;
    return STATUS_OK;
}

static enum status store(const struct command *command, struct evaluation *evaluation,
                         int32_t exptime)
{
    struct row *row = write_new(command, evaluation);
    take_value(row, command);
    row->expires_s = expiry(exptime, evaluation);
    return stored(evaluation);
}

static enum status compare_and_store(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    if (!current)
        return STATUS_NOT_FOUND;
    if (!token_differs(command, current))
        return store(command, evaluation, command->exptime);
    if (!(command->options & OPTION_INVALIDATE) || !command->compare_cas ||
        command->compare_cas > current->cas)
        return STATUS_EXISTS;
    /* A late refill: better than nothing, but it does not make the item fresh. */
    store(command, evaluation, 0);
    evaluation->row.expires_s = current->expires_s;
    evaluation->row.marks = ROW_STALE | (current->marks & ROW_WON);
    return STATUS_OK;
}

static enum status store_version(const struct command *command, struct evaluation *evaluation)
{
    struct version version = {.dot = {evaluation->actor, evaluation->stamp},
                              .born = evaluation->born,
                              .expires_s = expiry(command->exptime, evaluation)};
    struct row *row = write_new(command, evaluation);
    enum status status =
        versions_write(command, evaluation->current, version, evaluation->scratch, row);
    evaluation->writes = status == STATUS_OK;
    evaluation->result->cas = evaluation->writes ? row->cas : 0;
    return status;
}

static enum status set(const struct command *command, struct evaluation *evaluation)
{
    if (command->siblings)
        return store_version(command, evaluation);
    if (command->verb != VERB_ADD && command->options & OPTION_COMPARE)
        return compare_and_store(command, evaluation);
    if (command->verb == (evaluation->current ? VERB_ADD : VERB_REPLACE))
        return STATUS_NOT_STORED;
    return store(command, evaluation, command->exptime);
}

/* Starts a write of a value that comes of the current one, if there is one. */
static struct row *write_computed(const struct command *command, struct evaluation *evaluation)
{
    struct row *row = write_new(command, evaluation);
    if (evaluation->current) {
        row->flags = evaluation->current->flags;
        row->expires_s = expiry_after(command, evaluation);
    } else {
        row->expires_s = expiry_of_created(command, evaluation);
    }
    return row;
}

static enum status concatenate(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    if (!current)
        return command->options & OPTION_CREATE
                   ? store(command, evaluation, command->create_exptime)
                   : STATUS_NOT_STORED;
    if (current->marks & ROW_SIBLINGS)
        return STATUS_WRONG_POLICY;
    if (token_differs(command, current))
        return STATUS_EXISTS;
    if ((uint64_t)current->value_size + command->value_size > evaluation->value_max_bytes)
        return STATUS_NOT_STORED;

    struct row *row = write_computed(command, evaluation);
    evaluation->delta = (struct delta){.base = current->stamp,
                                       .prefix = command->value,
                                       .suffix = command->value,
                                       .blob = command->blob};
    if (command->verb == VERB_PREPEND)
        evaluation->delta.prefix_size = command->value_size;
    else
        evaluation->delta.suffix_size = command->value_size;
    if (evaluation->made)
        *evaluation->made = delta_apply_shared(&evaluation->delta, current, evaluation->scratch,
                                               evaluation->spare, row);
    else
        delta_apply(&evaluation->delta, current, evaluation->scratch, row);
    return stored(evaluation);
}

/* As memcached reads it: blanks, perhaps a plus, digits, and after a blank or NUL anything. */
static bool read_counter(const struct row *row, uint64_t *number)
{
    const uint8_t *next = row->value, *end = next + row->value_size;
    while (next < end && isspace(*next))
        next++;
    next += next < end && *next == '+';
    next = decimal_scan(next, end, number);
    return next && (next == end || isspace(*next) || !*next);
}

static enum status count(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    uint64_t number = command->initial;
    if (current) {
        if (current->marks & ROW_SIBLINGS)
            return STATUS_WRONG_POLICY;
        if (current->value_size && token_differs(command, current))
            return STATUS_EXISTS;
        if (!current->value_size || !read_counter(current, &number))
            return STATUS_NOT_NUMERIC;
        if (command->verb == VERB_INCREMENT)
            number += command->delta;
        else
            number -= command->delta < number ? command->delta : number;
    } else if (!(command->options & OPTION_CREATE)) {
        return STATUS_NOT_FOUND;
    }

    struct buffer *scratch = evaluation->scratch;
    scratch->size = 0;
    uint8_t *digits = buffer_reserve(scratch, DECIMAL_MAX_BYTES);
    scratch->size = (size_t)(decimal_put(digits, number) - digits);
    struct row *row = write_computed(command, evaluation);
    row->value = digits;
    row->value_size = (uint32_t)scratch->size;
    row->marks = current ? current->marks : 0;
    evaluation->result->number = number;
    evaluation->result->ttl_s = shown_ttl(command, evaluation, row->expires_s);
    return stored(evaluation);
}

static enum status discard(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    if (!current)
        return STATUS_NOT_FOUND;
    if (token_differs(command, current))
        return STATUS_EXISTS;
    evaluation->result->item_size = current->value_size;
    if (!(command->options & (OPTION_EMPTY | OPTION_INVALIDATE))) {
        write_tombstone(command, evaluation);
        return STATUS_OK;
    }

    struct row *row;
    if (command->options & OPTION_EMPTY) {
        row = write_new(command, evaluation);
        row->cas = new_token(command, current->cas);
        row->flags = command->flags;
        row->expires_s = expiry(command->exptime, evaluation);
    } else {
        row = write_again(command, evaluation);
        row->expires_s = expiry_after(command, evaluation);
    }
    if (command->options & OPTION_INVALIDATE) {
        row->cas = new_token(command, row->stamp);
        row->born = evaluation->born;
        row->marks = (row->marks & ROW_SIBLINGS) | ROW_STALE;
    }
    return STATUS_OK;
}

static enum status run(const struct command *command, struct evaluation *evaluation)
{
    if (!suits_policy(command))
        return STATUS_WRONG_POLICY;
    switch (command->verb) {
    case VERB_GET:
        return command->options & OPTION_ALL_VERSIONS ? get_versions(evaluation)
                                                      : get(command, evaluation);
    case VERB_VERSIONS_GET:
        return get_versions(evaluation);
    case VERB_APPEND:
    case VERB_PREPEND:
        return concatenate(command, evaluation);
    case VERB_INCREMENT:
    case VERB_DECREMENT:
        return count(command, evaluation);
    case VERB_DELETE:
        return discard(command, evaluation);
    default:
        CHECK(command->verb < VERB_OFFER);
        return set(command, evaluation);
    }
}

/* ---- Internal rows ---- */

static bool page_of(const struct row *row, struct page *page)
{
    return page_decode(reader_of(row->value, row->value_size), row->expires_s, page);
}

static enum status write_internal(const struct command *command, struct evaluation *evaluation)
{
    const struct row *current = evaluation->current;
    if (command->verb == VERB_DELETE)
        return discard(command, evaluation);
    if (command->verb == VERB_ADD) {
        if (current)
            return STATUS_NOT_STORED;
    } else if (!current) {
        return STATUS_NOT_FOUND;
    } else if (!(current->marks & ROW_INTERNAL) || command->compare_cas != current->cas) {
        return STATUS_EXISTS;
    }

    struct page page;
    bool keeps_body = current && command->options & OPTION_KEEP_BODY && page_of(current, &page);
    if (keeps_body && (uint64_t)command->value_size + page.body_size > VALUE_MAX_BYTES)
        return STATUS_TOO_LARGE;
    struct row *row = write_new(command, evaluation);
    if (keeps_body) {
        evaluation->scratch->size = 0;
        buffer_put(evaluation->scratch, command->value, command->value_size);
        buffer_put(evaluation->scratch, page.body, page.body_size);
        row->value = evaluation->scratch->bytes;
        row->value_size = (uint32_t)evaluation->scratch->size;
    } else {
        take_value(row, command);
    }
    row->marks = ROW_INTERNAL;
    row->expires_s = (uint32_t)command->delta;
    /* A degraded set or delete that was made during a fetch must win over it. */
    row->born = current ? current->born : row->born;
    return stored(evaluation);
}

/* A client's command meets a fresh page as an ordinary item, and all else as a missing one. */
static const struct row *item_of_page(const struct row *row, uint32_t now_s, struct row *item)
{
    struct page page;
    if (!page_of(row, &page) || page.kind != PAGE_BODY || page.fresh_until_s <= now_s)
        return NULL;
    *item = *row;
    item->value = page.body;
    item->value_size = page.body_size;
    item->blob = NULL;
    item->expires_s = page.fresh_until_s;
    item->marks = 0;
    return item;
}

static void conclude_on_page(const struct command *command, struct evaluation *evaluation)
{
    evaluation->delta.base = 0; /* replicas have the page, not the item */
    /* A delete also ends a fetch, and the use of a stale page. */
    if (command->verb == VERB_DELETE && evaluation->result->status == STATUS_NOT_FOUND &&
        !(command->options & OPTION_COMPARE))
        write_tombstone(command, evaluation);
}

void evaluate(const struct command *command, struct evaluation *evaluation)
{
    struct result *result = evaluation->result;
    *result = (struct result){.ttl_s = -1, .item_size = command->value_size};
    evaluation->writes = false;
    const struct row *current = evaluation->current;
    bool internal = command->options & OPTION_INTERNAL;
    bool on_page = current && current->marks & ROW_INTERNAL && !internal;
    struct row item;
    if (on_page)
        evaluation->current = item_of_page(current, evaluation->now_s, &item);
    result->status =
        (uint8_t)(internal && command->verb != VERB_GET ? write_internal(command, evaluation)
                                                        : run(command, evaluation));
    evaluation->current = current;
    if (on_page) {
        conclude_on_page(command, evaluation);
    } else if (internal && current && command->verb == VERB_GET) {
        result->number = current->expires_s;
        result->marks |= current->marks & ROW_INTERNAL ? RESULT_INTERNAL : 0;
    }
    /* Not a set of versions, though: a tombstone would also remove those that it never saw. */
    if (evaluation->writes && row_expired(&evaluation->row, evaluation->now_s) &&
        !(evaluation->row.marks & ROW_SIBLINGS))
        write_tombstone(command, evaluation);
}

bool evaluate_again(const struct command *command, uint64_t stamp, enum status status,
                    struct result *result)
{
    *result =
        (struct result){.ttl_s = -1, .item_size = command->value_size, .status = (uint8_t)status};
    switch (command->verb) {
    case VERB_SET:
    case VERB_ADD:
    case VERB_REPLACE:
    case VERB_VERSIONS_SET:
        result->cas = status == STATUS_OK ? new_token(command, stamp) : 0;
        return true;
    default:
        return command->verb == VERB_DELETE || command->verb == VERB_OFFER;
    }
}

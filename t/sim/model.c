#include "model.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/instant.h"

static bool answered(const struct operation *operation)
{
    return operation->fate == FATE_ANSWERED;
}

/* The outcome of a command that changes nothing. */
static bool declined(const struct operation *operation, enum operation_reply reply)
{
    return answered(operation) && operation->reply == reply;
}

static void put_value(struct buffer *out, const struct model *model, const struct item *item)
{
    if (item->kind == ITEM_NUMBER)
        buffer_printf(out, "%" PRIu64, item->value);
    else if (item->size)
        buffer_put(out, model->shown.bytes + item->value, item->size);
}

static void set_value(const struct model *model, struct item *item, const char *text)
{
    size_t size = strlen(text);
    const uint8_t *found = NULL;
    item->value = item->size = 0;
    if (size && strspn(text, "0123456789") == size) {
        item->kind = ITEM_NUMBER;
        item->value = strtoull(text, NULL, 10);
    } else if (!size) {
        item->kind = ITEM_TEXT;
    } else if (model->shown.size &&
               (found = memmem(model->shown.bytes, model->shown.size, text, size))) {
        item->kind = ITEM_TEXT;
        item->value = (uint64_t)(found - model->shown.bytes);
        item->size = (uint32_t)size;
    } else {
        item->kind = ITEM_UNSEEN;
        item->flags = 0;
    }
}

static void set_ttl(const struct model *model, const struct operation *operation, struct item *item)
{
    item->mortal = operation->ttl_s != 0;
    item->mortal_us = item->dead_us = 0;
    if (!item->mortal)
        return;
    uint64_t error_us = history_after(model->clock_error_us, model->clock_error_us);
    uint64_t latest_us = answered(operation) ? operation->until_us : HISTORY_NEVER;
    item->mortal_us = operation_expiry_us(operation, model->clock_error_us);
    item->dead_us = history_after(history_after(latest_us, operation->ttl_s * SECOND_US), error_us);
}

static void erase(struct item *item)
{
    *item = (struct item){.token = item->token, .born_us = item->born_us};
}

static bool learn_token(struct item *item, uint64_t token)
{
    if (item->token_known ? token != item->token : token <= item->token)
        return false;
    item->token = token;
    item->token_known = true;
    return true;
}

/* Ends every command that gives the key a new version. Tokens only rise. */
static bool renew(const struct operation *operation, struct item *item)
{
    item->token_known = false;
    if (!answered(operation))
        return true;
    item->born_us = operation->from_us;
    return operation->reply == REPLY_OK &&
           (!operation->token || learn_token(item, operation->token));
}

static bool shows(struct model *model, const struct operation *operation, struct item *item)
{
    if (!answered(operation))
        return true;
    if (operation->reply != REPLY_OK || operation->flags != item->flags ||
        operation->mortal != item->mortal || !learn_token(item, operation->token))
        return false;
    struct item shown = {0};
    set_value(model, &shown, operation->shown);
    return shown.kind == item->kind && shown.value == item->value && shown.size == item->size;
}

static bool store(struct model *model, const struct operation *operation, struct item *item)
{
    erase(item);
    item->flags = (uint32_t)operation->flags;
    set_value(model, item, operation->value);
    set_ttl(model, operation, item);
    if (model->trusts_tokens && operation->fate == FATE_DOUBTFUL && operation->token)
        return renew(operation, item) && learn_token(item, operation->token);
    return renew(operation, item);
}

static bool claim(struct model *model, const struct operation *operation, struct item *item)
{
    bool creates = item->kind == ITEM_ABSENT;
    bool wins = creates || (item->stale && !item->claimed);
    if (creates) {
        item->kind = ITEM_TEXT;
        set_ttl(model, operation, item);
    }
    if (answered(operation) ? operation->won != wins || operation->lost != item->claimed ||
                                  operation->stale != item->stale
                            : !wins)
        return false;
    item->claimed |= wins;
    return (!creates || renew(operation, item)) && shows(model, operation, item);
}

static bool concatenate(struct model *model, const struct operation *operation, struct item *item)
{
    if (item->kind != ITEM_UNSEEN) {
        struct buffer *text = &model->scratch;
        text->size = 0;
        if (operation->verb == OP_PREPEND)
            buffer_put(text, operation->value, strlen(operation->value));
        put_value(text, model, item);
        if (operation->verb == OP_APPEND)
            buffer_put(text, operation->value, strlen(operation->value));
        buffer_put_u8(text, 0);
        set_value(model, item, (const char *)text->bytes);
    }
    item->stale = item->claimed = false;
    return renew(operation, item);
}

static bool count(const struct operation *operation, struct item *item)
{
    if (item->kind != ITEM_NUMBER)
        return declined(operation, REPLY_NOT_NUMERIC);
    if (operation->verb == OP_INCREMENT)
        item->value += operation->amount;
    else
        item->value -= operation->amount < item->value ? operation->amount : item->value;
    return renew(operation, item) &&
           (!answered(operation) || strtoull(operation->shown, NULL, 10) == item->value);
}

static bool apply_to_absent(struct model *model, const struct operation *operation,
                            struct item *item)
{
    switch (operation->verb) {
    case OP_CLAIM:
        return claim(model, operation, item);
    case OP_SET:
    case OP_ADD:
        return operation->compare ? declined(operation, REPLY_NOT_FOUND)
                                  : store(model, operation, item);
    case OP_REPLACE:
    case OP_APPEND:
    case OP_PREPEND:
        return declined(operation, REPLY_NOT_STORED);
    case OP_DELETE:
        if (!operation->compare)
            item->born_us = operation->from_us;
        return declined(operation, REPLY_NOT_FOUND);
    case OP_FLUSH:
        item->born_us = operation->from_us;
        return answered(operation);
    default:
        return declined(operation, REPLY_NOT_FOUND);
    }
}

static bool apply_to_present(struct model *model, const struct operation *operation,
                             struct item *item)
{
    switch (operation->verb) {
    case OP_GET:
        return shows(model, operation, item);
    case OP_TOUCH:
        set_ttl(model, operation, item);
        return shows(model, operation, item);
    case OP_CLAIM:
        return claim(model, operation, item);
    case OP_ADD:
        return declined(operation, REPLY_NOT_STORED);
    case OP_SET:
    case OP_REPLACE:
        return store(model, operation, item);
    case OP_APPEND:
    case OP_PREPEND:
        return concatenate(model, operation, item);
    case OP_INVALIDATE:
        item->stale = true;
        item->claimed = false;
        return renew(operation, item);
    case OP_INCREMENT:
    case OP_DECREMENT:
        return count(operation, item);
    default:
        erase(item);
        return renew(operation, item);
    }
}

static bool superseded(const struct model *model, const struct operation *operation,
                       const struct item *item)
{
    uint64_t error_us = history_after(model->clock_error_us, model->clock_error_us);
    return operation->fate == FATE_DEGRADED &&
           history_after(operation->until_us, error_us) < item->born_us;
}

bool model_apply(struct model *model, const struct operation *operation, struct item *item)
{
    if (superseded(model, operation, item))
        return false;
    if (item->mortal && item->dead_us < operation->from_us)
        erase(item);
    if (item->kind == ITEM_ABSENT)
        return apply_to_absent(model, operation, item);
    if (operation->compare && declined(operation, REPLY_EXISTS))
        return !item->token_known || item->token != operation->compare;
    if (operation->compare && !learn_token(item, operation->compare))
        return false;
    return apply_to_present(model, operation, item);
}

void model_evict(struct model *model, const struct operation *eviction)
{
    if (!eviction->amount)
        model->evicted_us = eviction->from_us;
    else if (eviction->amount > model->horizon)
        model->horizon = eviction->amount;
}

bool model_vanish(const struct model *model, uint64_t now_us, struct item *item)
{
    bool evicted =
        item->token < model->horizon || (model->evicted_us && item->born_us <= model->evicted_us);
    if (item->kind == ITEM_ABSENT || !(evicted || (item->mortal && item->mortal_us <= now_us)))
        return false;
    erase(item);
    return true;
}

void model_print(FILE *out, const struct model *model, const struct item *item)
{
    if (item->kind == ITEM_ABSENT) {
        fputs("absent", out);
    } else if (item->kind == ITEM_UNSEEN) {
        fputs("a value that no read showed", out);
    } else if (item->kind == ITEM_NUMBER) {
        fprintf(out, "%" PRIu64, item->value);
    } else {
        fprintf(out, "\"%.*s\"", (int)item->size,
                item->size ? (const char *)model->shown.bytes + item->value : "");
    }
    fprintf(out, " token%c%" PRIu64 " flags=%" PRIu32 "%s%s%s\n", item->token_known ? '=' : '>',
            item->token, item->flags, item->mortal ? " mortal" : "", item->stale ? " stale" : "",
            item->claimed ? " claimed" : "");
}

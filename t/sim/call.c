#include "call.h"

#include <inttypes.h>

#include "base/random.h"
#include "model/versions.h"

#define HIGH_BITS UINT64_C(0x8080808080808080)

static const struct {
    enum verb verb;
    uint16_t options;
} commands[OP_EVICTION] = {
    [OP_GET] = {VERB_GET, 0},
    [OP_TOUCH] = {VERB_GET, OPTION_TOUCH},
    [OP_CLAIM] = {VERB_GET, OPTION_CLAIM | OPTION_CREATE},
    [OP_SET] = {VERB_SET, 0},
    [OP_ADD] = {VERB_ADD, 0},
    [OP_REPLACE] = {VERB_REPLACE, 0},
    [OP_APPEND] = {VERB_APPEND, 0},
    [OP_PREPEND] = {VERB_PREPEND, 0},
    [OP_DELETE] = {VERB_DELETE, 0},
    [OP_INVALIDATE] = {VERB_DELETE, OPTION_INVALIDATE},
    [OP_INCREMENT] = {VERB_INCREMENT, 0},
    [OP_DECREMENT] = {VERB_DECREMENT, 0},
    [OP_FLUSH] = {VERB_FLUSH, 0},
    [OP_CART_READ] = {VERB_VERSIONS_GET, 0},
    [OP_CART_ADD] = {VERB_VERSIONS_SET, 0},
};

/* Depends on the piece alone, so that a reader can tell whether the filling is whole. */
static size_t filling_bytes(const void *piece, size_t size, unsigned padding_bytes)
{
    return XXH3_64bits(piece, size) % (padding_bytes + 1);
}

/* No byte of it is text. Most fillings do not compress, or --disk-limit would never be reached. */
static void put_filling(struct buffer *out, size_t size)
{
    uint8_t *bytes = buffer_reserve(out, size + sizeof(uint64_t));
    for (size_t at = 0; at < size; at += sizeof(uint64_t))
        memcpy(bytes + at, &(uint64_t){random_mix(size % 4 ? size << 32 | at : 0) | HIGH_BITS},
               sizeof(uint64_t));
    out->size += size;
}

static bool is_filling(const uint8_t *bytes, size_t size)
{
    struct buffer expected = {0};
    put_filling(&expected, size);
    bool same = bytes && memcmp(bytes, expected.bytes, size) == 0;
    buffer_free(&expected);
    return same;
}

static void put_text(struct buffer *out, const char *text)
{
    buffer_put(out, text, strlen(text));
}

static void put_value(struct call *call, unsigned padding_bytes)
{
    const char *value = call->operation.value;
    put_text(&call->bytes, value);
    if (strchr(value, ';'))
        put_filling(&call->bytes, filling_bytes(value, strlen(value), padding_bytes));
}

void call_prepare(struct call *call, unsigned padding_bytes, const struct call *read)
{
    const struct operation *operation = &call->operation;
    struct command *command = &call->request.command;
    call->bytes.size = 0;
    if (operation->verb == OP_CART_ADD) {
        versions_context_put(&call->bytes, read->context.bytes, read->context.size);
        put_text(&call->bytes, read->operation.shown);
        put_text(&call->bytes, operation->value);
    } else if (operation->value) {
        put_value(call, padding_bytes);
    }
    blob_release(command->blob);
    *command = (struct command){
        .key = (const uint8_t *)operation->key,
        .key_size = (uint8_t)strcspn(operation->key, HISTORY_EVERY_KEY),
        .value = call->bytes.bytes,
        .value_size = (uint32_t)call->bytes.size,
        .verb = commands[operation->verb].verb,
        .options = commands[operation->verb].options | (operation->compare ? OPTION_COMPARE : 0),
        .compare_cas = operation->compare,
        .delta = operation->amount,
        .flags = (uint32_t)operation->flags,
        .exptime = (int32_t)operation->ttl_s,
        .create_exptime = (int32_t)operation->ttl_s,
    };
    if (command->value_size >= BLOB_MIN_BYTES) {
        command->blob = blob_copy(command->value, command->value_size);
        command->value = command->blob->bytes;
    }
    call->request.client = operation->client;
}

/* Copies a value without its filling. A prepended piece may be followed by a number. */
static bool take_value(struct buffer *shown, struct reader in, unsigned padding_bytes)
{
    for (const uint8_t *end; in.left && (end = memchr(in.next, ';', in.left));) {
        const uint8_t *piece = memrchr(in.next, 'v', (size_t)(++end - in.next));
        if (!piece)
            return false;
        size_t size = (size_t)(end - in.next);
        buffer_put(shown, reader_bytes(&in, size), size);
        size = filling_bytes(piece, (size_t)(end - piece), padding_bytes);
        const uint8_t *filling = reader_bytes(&in, size);
        if (size && !is_filling(filling, size))
            return false;
    }
    buffer_put(shown, in.next, in.left);
    return true;
}

/* The union of all versions' pieces. */
static bool take_cart(struct call *call, const struct result *result)
{
    const struct command *command = &call->request.command;
    struct row row = versions_of_result(command->key, command->key_size, result);
    struct versions versions = versions_of(&row);
    struct buffer *shown = &call->shown;
    versions_context(&row, &call->context);
    for (struct version version; versions_next(&versions, &version);) {
        for (struct reader in = reader_of(version.value, version.value_size); in.left;) {
            const uint8_t *end = memchr(in.next, ';', in.left);
            if (!end)
                return false;
            size_t size = (size_t)(end + 1 - in.next);
            const uint8_t *piece = reader_bytes(&in, size);
            if (!piece)
                return false;
            if (!shown->size || !memmem(shown->bytes, shown->size, piece, size))
                buffer_put(shown, piece, size);
        }
    }
    return true;
}

static bool take_success(struct call *call, unsigned padding_bytes, const struct result *result)
{
    struct operation *operation = &call->operation;
    if (operation->verb == OP_CART_READ)
        return take_cart(call, result);
    if (operation->verb == OP_INCREMENT || operation->verb == OP_DECREMENT)
        buffer_printf(&call->shown, "%" PRIu64, result->number);
    operation->token = result->cas;
    if (!operation_shows_item(operation))
        return true;
    operation->flags = result->flags;
    operation->mortal = result->ttl_s != -1;
    operation->won = (result->marks & RESULT_WON) != 0;
    operation->lost = (result->marks & RESULT_TAKEN) != 0;
    operation->stale = (result->marks & RESULT_STALE) != 0;
    return take_value(&call->shown, reader_of(result->value, result->value_size), padding_bytes);
}

bool call_conclude(struct call *call, unsigned padding_bytes, const struct result *result)
{
    static const struct {
        enum operation_fate fate;
        enum operation_reply reply;
    } meanings[STATUS_COUNT] = {
        [STATUS_OK] = {FATE_ANSWERED, REPLY_OK},
        [STATUS_NOT_FOUND] = {FATE_ANSWERED, REPLY_NOT_FOUND},
        [STATUS_EXISTS] = {FATE_ANSWERED, REPLY_EXISTS},
        [STATUS_NOT_STORED] = {FATE_ANSWERED, REPLY_NOT_STORED},
        [STATUS_NOT_NUMERIC] = {FATE_ANSWERED, REPLY_NOT_NUMERIC},
        [STATUS_NO_SPACE] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_NOT_JOINED] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_NO_QUORUM] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_OVERLOADED] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_TOO_MANY_VERSIONS] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_OVER_QUOTA] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_TOO_MANY_FLUSHES] = {FATE_REFUSED, REPLY_NONE},
        [STATUS_IN_DOUBT] = {FATE_DOUBTFUL, REPLY_NONE},
    };
    struct operation *operation = &call->operation;
    if (result->status >= STATUS_COUNT)
        return false;
    operation->fate = meanings[result->status].fate;
    operation->reply = meanings[result->status].reply;
    call->shown.size = call->context.size = 0;
    bool sound = result->status == STATUS_OK ? take_success(call, padding_bytes, result)
                                             : operation->fate != FATE_ANSWERED || operation->reply;
    buffer_put_u8(&call->shown, 0);
    operation->shown = (char *)call->shown.bytes;
    return sound;
}

void call_free(struct call *call)
{
    blob_release(call->request.command.blob);
    buffer_free(&call->value);
    buffer_free(&call->shown);
    buffer_free(&call->bytes);
    buffer_free(&call->context);
}

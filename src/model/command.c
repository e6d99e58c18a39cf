/*
 * Commands and results between peers. A byte of presence bits lets zero fields cost nothing:
 *
 *   key_size:1 key verb:1 present:1 [options:3] [flags:4] [exptime:4] [compare_cas:8] [new_cas:8]
 *       [delta:8] [initial:8 create_exptime:4 recache_exptime:4] [value_size:4 value]
 *
 *   status:1 present:1 [cas:8] [number:8] [flags:4] [ttl_s:4] [item_size:4] [idle_s:4 fetched:1]
 *       [marks:1 versions:1] [value_size:4 value]
 *
 * The top bit of `verb` is `siblings`. An absent ttl_s is -1, an absent item_size is value_size.
 */
#include "model/command.h"

enum {
    SIBLINGS_BIT = 0x80,
    FIELDS_MAX_BYTES = 64, /* of either format, with room for the last store to overshoot */
};

enum command_field {
    COMMAND_OPTIONS = 1 << 0,
    COMMAND_FLAGS = 1 << 1,
    COMMAND_EXPTIME = 1 << 2,
    COMMAND_COMPARE_CAS = 1 << 3,
    COMMAND_NEW_CAS = 1 << 4,
    COMMAND_DELTA = 1 << 5,
    COMMAND_CREATION = 1 << 6,
    COMMAND_VALUE = 1 << 7,
};

enum result_field {
    FIELD_CAS = 1 << 0,
    FIELD_NUMBER = 1 << 1,
    FIELD_FLAGS = 1 << 2,
    FIELD_TTL = 1 << 3,
    FIELD_ITEM_SIZE = 1 << 4,
    FIELD_USE = 1 << 5,
    FIELD_MARKS = 1 << 6,
    FIELD_VALUE = 1 << 7,
};

/* The part of an encoding that starts at its presence byte. */
struct fields {
    uint8_t *start;
    uint8_t *next;
    unsigned present;
};

static inline struct fields fields_begin(struct buffer *out, unsigned first)
{
    uint8_t *room = buffer_reserve(out, FIELDS_MAX_BYTES);
    room[0] = (uint8_t)first;
    return (struct fields){.start = room + 1, .next = room + 2};
}

static inline void fields_put(struct fields *fields, bool wanted, unsigned bit, uint64_t value,
                              size_t size)
{
    if (wanted) {
        value = htole64(value);
        memcpy(fields->next, &value, sizeof value);
        fields->next += size;
        fields->present |= bit;
    }
}

static inline void fields_end(const struct fields *fields, struct buffer *out)
{
    *fields->start = (uint8_t)fields->present;
    out->size = (size_t)(fields->next - out->bytes);
}

static inline uint64_t field(struct reader *in, unsigned present, size_t size)
{
    return present ? reader_integer(in, size) : 0;
}

void command_encode(struct buffer *out, const struct command *command)
{
    buffer_put_u8(out, command->key_size);
    buffer_put(out, command->key, command->key_size);

    struct fields fields =
        fields_begin(out, command->verb | (command->siblings ? SIBLINGS_BIT : 0));
    bool creation = command->initial || command->create_exptime || command->recache_exptime;
    fields_put(&fields, command->options, COMMAND_OPTIONS, command->options, 3);
    fields_put(&fields, command->flags, COMMAND_FLAGS, command->flags, 4);
    fields_put(&fields, command->exptime, COMMAND_EXPTIME, (uint32_t)command->exptime, 4);
    fields_put(&fields, command->compare_cas, COMMAND_COMPARE_CAS, command->compare_cas, 8);
    fields_put(&fields, command->new_cas, COMMAND_NEW_CAS, command->new_cas, 8);
    fields_put(&fields, command->delta, COMMAND_DELTA, command->delta, 8);
    fields_put(&fields, creation, COMMAND_CREATION, command->initial, 8);
    fields_put(&fields, creation, COMMAND_CREATION, (uint32_t)command->create_exptime, 4);
    fields_put(&fields, creation, COMMAND_CREATION, (uint32_t)command->recache_exptime, 4);
    fields_put(&fields, command->value_size, COMMAND_VALUE, command->value_size, 4);
    fields_end(&fields, out);
    buffer_put(out, command->value, command->value_size);
}

static bool command_valid(const struct command *command)
{
    bool keyed = command->verb < VERB_FLUSH;
    /* These two wrap the value, and their own decoders bound it. */
    bool wraps = command->verb == VERB_OFFER || command->verb == VERB_VERSIONS_SET;
    return command->verb < VERB_COUNT && command->key_size <= KEY_MAX_BYTES &&
           (command->key_size || !keyed) && (wraps || command->value_size <= VALUE_MAX_BYTES);
}

bool command_decode(struct reader *in, struct command *command)
{
    command->key_size = reader_u8(in);
    command->key = reader_bytes(in, command->key_size);
    unsigned verb = reader_u8(in);
    command->verb = (uint8_t)(verb & ~(unsigned)SIBLINGS_BIT);
    command->siblings = verb & SIBLINGS_BIT;

    unsigned present = reader_u8(in);
    command->options = (uint32_t)field(in, present & COMMAND_OPTIONS, 3);
    command->flags = (uint32_t)field(in, present & COMMAND_FLAGS, 4);
    command->exptime = (int32_t)field(in, present & COMMAND_EXPTIME, 4);
    command->compare_cas = field(in, present & COMMAND_COMPARE_CAS, 8);
    command->new_cas = field(in, present & COMMAND_NEW_CAS, 8);
    command->delta = field(in, present & COMMAND_DELTA, 8);
    command->initial = field(in, present & COMMAND_CREATION, 8);
    command->create_exptime = (int32_t)field(in, present & COMMAND_CREATION, 4);
    command->recache_exptime = (int32_t)field(in, present & COMMAND_CREATION, 4);
    command->value_size = (uint32_t)field(in, present & COMMAND_VALUE, 4);
    command->value = reader_bytes(in, command->value_size);
    command->blob = NULL;
    in->failed |= !command_valid(command);
    return !in->failed;
}

void result_encode(struct buffer *out, const struct result *result)
{
    struct fields fields = fields_begin(out, result->status);
    bool sized = result->item_size != result->value_size;
    bool used = result->idle_s || result->fetched;
    bool marked = result->marks || result->versions;
    fields_put(&fields, result->cas, FIELD_CAS, result->cas, 8);
    fields_put(&fields, result->number, FIELD_NUMBER, result->number, 8);
    fields_put(&fields, result->flags, FIELD_FLAGS, result->flags, 4);
    fields_put(&fields, result->ttl_s != -1, FIELD_TTL, (uint32_t)result->ttl_s, 4);
    fields_put(&fields, sized, FIELD_ITEM_SIZE, result->item_size, 4);
    fields_put(&fields, used, FIELD_USE, result->idle_s, 4);
    fields_put(&fields, used, FIELD_USE, result->fetched, 1);
    fields_put(&fields, marked, FIELD_MARKS, result->marks, 1);
    fields_put(&fields, marked, FIELD_MARKS, result->versions, 1);
    fields_put(&fields, result->value_size, FIELD_VALUE, result->value_size, 4);
    fields_end(&fields, out);
    buffer_put(out, result->value, result->value_size);
}

bool result_decode(struct reader *in, struct result *result)
{
    result->status = reader_u8(in);
    unsigned present = reader_u8(in);
    result->cas = field(in, present & FIELD_CAS, 8);
    result->number = field(in, present & FIELD_NUMBER, 8);
    result->flags = (uint32_t)field(in, present & FIELD_FLAGS, 4);
    result->ttl_s = present & FIELD_TTL ? (int32_t)reader_u32(in) : -1;
    uint32_t item_size = (uint32_t)field(in, present & FIELD_ITEM_SIZE, 4);
    result->idle_s = (uint32_t)field(in, present & FIELD_USE, 4);
    result->fetched = field(in, present & FIELD_USE, 1);
    result->marks = (uint8_t)field(in, present & FIELD_MARKS, 1);
    result->versions = (uint8_t)field(in, present & FIELD_MARKS, 1);
    result->value_size = (uint32_t)field(in, present & FIELD_VALUE, 4);
    result->item_size = present & FIELD_ITEM_SIZE ? item_size : result->value_size;
    result->value = reader_bytes(in, result->value_size);
    result->blob = NULL;
    in->failed |= result->status >= STATUS_COUNT;
    return !in->failed;
}

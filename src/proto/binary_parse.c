/*
 * Binary requests, big-endian:
 *
 *   magic:1 opcode:1 key_size:2 extras_size:1 unused:3 body_size:4 opaque:4 cas:8 extras key value
 */
#include "base/check.h"
#include "proto/parse.h"

#define BODY_MAX_BYTES (1U << 30)
#define DO_NOT_CREATE UINT32_MAX

struct binary_packet {
    uint8_t *extras;
    uint8_t *key;
    uint8_t *value;
    uint64_t cas;
    size_t extras_size;
    size_t key_size;
    size_t value_size;
};

enum binary_rule {
    NEEDS_KEY = 1 << 0,
    MAY_HAVE_KEY = 1 << 1,
    MAY_HAVE_VALUE = 1 << 2,
    MAY_LACK_EXTRAS = 1 << 3,
    BEFORE_LOGIN = 1 << 4,
};

struct binary_opcode {
    bool (*parse)(struct parse *parse, const struct binary_packet *packet);
    uint8_t form;
    uint8_t verb;
    uint8_t extras_size;
    uint8_t rules;
    uint8_t traits;
};

static uint64_t load_u64(const uint8_t *bytes)
{
    return (uint64_t)binary_u32(bytes) << 32 | binary_u32(bytes + 4);
}

/* Times are unsigned here, so none means "already". */
static int32_t load_exptime(const uint8_t *bytes)
{
    uint32_t exptime = binary_u32(bytes);
    return exptime < INT32_MAX ? (int32_t)exptime : INT32_MAX;
}

static bool get(struct parse *parse, const struct binary_packet *packet)
{
    struct proto_request *request = parse->request;
    if (packet->extras_size) {
        request->command.exptime = load_exptime(packet->extras);
        request->command.options =
            OPTION_TOUCH | (request->context.form == FORM_TOUCH ? OPTION_NO_VALUE : 0);
    }
    return parse_emit(parse, PROTO_COMMAND, packet->value);
}

static void guard(struct command *command, const struct binary_packet *packet)
{
    command->compare_cas = packet->cas;
    command->options |= packet->cas ? OPTION_COMPARE : 0;
}

static bool store(struct parse *parse, const struct binary_packet *packet)
{
    struct proto_request *request = parse->request;
    guard(&request->command, packet);
    if (packet->extras_size) {
        request->command.flags = binary_u32(packet->extras);
        request->command.exptime = load_exptime(packet->extras + 4);
        if (packet->cas) { /* even of an add */
            request->command.verb = VERB_SET;
            request->context.form = FORM_CAS;
        }
    }
    return parse_value(parse, packet->value, packet->value_size, NULL);
}

static bool discard(struct parse *parse, const struct binary_packet *packet)
{
    guard(&parse->request->command, packet);
    return parse_emit(parse, PROTO_COMMAND, packet->value);
}

static bool count(struct parse *parse, const struct binary_packet *packet)
{
    struct command *command = &parse->request->command;
    guard(command, packet);
    command->delta = load_u64(packet->extras);
    if (binary_u32(packet->extras + 16) != DO_NOT_CREATE) {
        command->options |= OPTION_CREATE;
        command->initial = load_u64(packet->extras + 8);
        command->create_exptime = load_exptime(packet->extras + 16);
    }
    return parse_emit(parse, PROTO_COMMAND, packet->value);
}

static bool flush(struct parse *parse, const struct binary_packet *packet)
{
    return parse_flush(parse, packet->extras_size ? load_exptime(packet->extras) : 0,
                       packet->value);
}

static bool noop(struct parse *parse, const struct binary_packet *packet)
{
    return parse_fixed(parse, MESSAGE_OK, packet->value);
}

static bool version(struct parse *parse, const struct binary_packet *packet)
{
    return parse_fixed(parse, MESSAGE_VERSION, packet->value);
}

static bool quit(struct parse *parse, const struct binary_packet *packet)
{
    (void)packet;
    return parse_close(parse, MESSAGE_OK);
}

static bool key_is(const struct binary_packet *packet, const char *text)
{
    return span_equals((struct proto_span){packet->key, packet->key_size}, text);
}

static bool stats(struct parse *parse, const struct binary_packet *packet)
{
    size_t lead = strlen("detail ");
    if (packet->key_size >= lead && memcmp(packet->key, "detail ", lead) == 0)
        return parse_detail(parse, (struct proto_span){packet->key + lead, packet->key_size - lead},
                            packet->value);
    parse->request->admin =
        (struct proto_admin){.verb = key_is(packet, "reset") ? ADMIN_RESET : ADMIN_STATS,
                             .word = {packet->key, packet->key_size}};
    return parse_emit(parse, PROTO_ADMIN, packet->value);
}

static bool mechanisms(struct parse *parse, const struct binary_packet *packet)
{
    return parse_fixed(parse, MESSAGE_MECHANISMS, packet->value);
}

/* PLAIN has one step, so any further one fails. */
static bool fail_login(struct parse *parse, const struct binary_packet *packet)
{
    return parse_refuse(parse, MESSAGE_LOGIN_FAILED, packet->value, packet->value_size);
}

/* SASL PLAIN: an identity to act as, which is ignored, NUL, the user, NUL, the password. */
static bool login(struct parse *parse, const struct binary_packet *packet)
{
    parse->parser->authenticated = false;
    if (!key_is(packet, "PLAIN") || packet->value_size > BLOB_MIN_BYTES)
        return fail_login(parse, packet);
    if ((size_t)(parse->end - packet->value) < packet->value_size)
        return false;
    uint8_t *end = packet->value + packet->value_size;
    uint8_t *first = memchr(packet->value, 0, packet->value_size);
    uint8_t *second = first ? memchr(first + 1, 0, (size_t)(end - first - 1)) : NULL;
    if (!second)
        return fail_login(parse, packet);
    parse->request->admin =
        (struct proto_admin){.verb = ADMIN_LOGIN,
                             .word = {first + 1, (size_t)(second - first - 1)},
                             .password = {second + 1, (size_t)(end - second - 1)}};
    return parse_emit(parse, PROTO_ADMIN, end);
}

/* An opcode and its quiet variant. */
#define PAIR(loud, quiet, parse, form, verb, extras_size, rules, traits)              \
    [loud] = {parse, form, verb, extras_size, rules, traits}, [quiet] = {             \
                                                                  parse, form,        \
                                                                  verb,  extras_size, \
                                                                  rules, (traits) | TRAIT_QUIET}

#define ITEM (NEEDS_KEY | MAY_HAVE_VALUE)

static const struct binary_opcode opcodes[] = {
    PAIR(0x00, 0x09, get, FORM_GET, VERB_GET, 0, NEEDS_KEY, 0),
    PAIR(0x0c, 0x0d, get, FORM_GET, VERB_GET, 0, NEEDS_KEY, TRAIT_KEY),
    PAIR(0x1d, 0x1e, get, FORM_GET_AND_TOUCH, VERB_GET, 4, NEEDS_KEY, 0),
    PAIR(0x23, 0x24, get, FORM_GET_AND_TOUCH, VERB_GET, 4, NEEDS_KEY, TRAIT_KEY),
    PAIR(0x01, 0x11, store, FORM_STORE, VERB_SET, 8, ITEM, 0),
    PAIR(0x02, 0x12, store, FORM_ADD, VERB_ADD, 8, ITEM, 0),
    PAIR(0x03, 0x13, store, FORM_REPLACE, VERB_REPLACE, 8, ITEM, 0),
    PAIR(0x0e, 0x19, store, FORM_STORE, VERB_APPEND, 0, ITEM, 0),
    PAIR(0x0f, 0x1a, store, FORM_STORE, VERB_PREPEND, 0, ITEM, 0),
    PAIR(0x04, 0x14, discard, FORM_DELETE, VERB_DELETE, 0, NEEDS_KEY, 0),
    PAIR(0x05, 0x15, count, FORM_INCREMENT, VERB_INCREMENT, 20, NEEDS_KEY, 0),
    PAIR(0x06, 0x16, count, FORM_DECREMENT, VERB_DECREMENT, 20, NEEDS_KEY, 0),
    PAIR(0x08, 0x18, flush, FORM_FLUSH, VERB_FLUSH, 4, MAY_LACK_EXTRAS, 0),
    PAIR(0x07, 0x17, quit, FORM_OTHER, 0, 0, 0, 0),
    [0x1c] = {get, FORM_TOUCH, VERB_GET, 4, NEEDS_KEY, 0},
    [0x0a] = {noop, FORM_OTHER, 0, 0, 0, 0},
    [0x0b] = {version, FORM_OTHER, 0, 0, BEFORE_LOGIN, 0},
    [0x10] = {stats, FORM_STATS, 0, 0, MAY_HAVE_KEY, 0},
    [0x20] = {mechanisms, FORM_LOGIN, 0, 0, BEFORE_LOGIN, 0},
    [0x21] = {login, FORM_LOGIN, 0, 0, ITEM | BEFORE_LOGIN, 0},
    [0x22] = {fail_login, FORM_LOGIN, 0, 0, ITEM | BEFORE_LOGIN, 0},
};

static bool fits(const struct binary_opcode *opcode, const struct binary_packet *packet)
{
    bool extras = packet->extras_size == opcode->extras_size ||
                  (!packet->extras_size && opcode->rules & MAY_LACK_EXTRAS);
    bool key = packet->key_size ? opcode->rules & (NEEDS_KEY | MAY_HAVE_KEY)
                                : !(opcode->rules & NEEDS_KEY);
    return extras && key && (!packet->value_size || opcode->rules & MAY_HAVE_VALUE);
}

bool binary_parse(struct parse *parse)
{
    static const struct binary_opcode unknown = {0};
    uint8_t *header = parse->next;
    size_t available = (size_t)(parse->end - header);
    if (available < BINARY_HEADER_BYTES)
        return false;
    const struct binary_opcode *opcode =
        header[1] < COUNT_OF(opcodes) ? &opcodes[header[1]] : &unknown;
    struct proto_request *request = parse_begin(parse, opcode->form, TRAIT_BINARY | opcode->traits);
    request->context.opcode = header[1];
    request->context.echo = binary_u32(header + 12);
    if (header[0] != BINARY_REQUEST_MAGIC) {
        request->context.traits |= TRAIT_QUIET;
        return parse_close(parse, MESSAGE_OK);
    }

    struct binary_packet packet = {.key_size = binary_u32(header) & 0xffff,
                                   .extras_size = header[4],
                                   .cas = load_u64(header + 16)};
    size_t body_size = binary_u32(header + 8);
    size_t lead_size = packet.extras_size + packet.key_size;
    if (lead_size > body_size)
        return parse_close(parse, MESSAGE_UNKNOWN);
    if (!parse->parser->authenticated && !(opcode->rules & BEFORE_LOGIN))
        return parse_close(parse, MESSAGE_LOGIN_FIRST);
    if (body_size > BODY_MAX_BYTES || packet.key_size > KEY_MAX_BYTES)
        return parse_close(parse, MESSAGE_BAD_FORMAT);
    if (available < BINARY_HEADER_BYTES + lead_size)
        return false;

    packet.extras = header + BINARY_HEADER_BYTES;
    packet.key = packet.extras + packet.extras_size;
    packet.value = packet.key + packet.key_size;
    packet.value_size = body_size - lead_size;
    if (!opcode->parse || (opcode->form == FORM_LOGIN && !parse->parser->config->login))
        return parse_refuse(parse, MESSAGE_UNKNOWN, packet.value, packet.value_size);
    if (!fits(opcode, &packet))
        return parse_close(parse, MESSAGE_BAD_FORMAT);
    request->command.key = packet.key;
    request->command.key_size = (uint8_t)packet.key_size;
    request->command.verb = opcode->verb;
    return opcode->parse(parse, &packet);
}

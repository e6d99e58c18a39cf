/* mg, ms, md, ma, mn and me. Every command accepts every flag, and heeds those that it knows. */
#include "proto/base64.h"
#include "proto/line.h"

#define WORDS_MAX 20
#define FLAG(letter) (UINT64_C(1) << ((letter) - 'A'))

/* A line's flags, beyond the tokens that go straight into the request. */
struct meta_flags {
    uint64_t seen;
    unsigned order; /* the options that say which flag came first */
    unsigned echo_shift;
    uint8_t mode;
    struct word key;
    size_t decoded_size;
    uint8_t decoded[KEY_MAX_BYTES];
};

static void echo(struct proto_context *context, struct meta_flags *flags, enum echo echo)
{
    context->echo |= (uint32_t)echo << flags->echo_shift;
    flags->echo_shift += ECHO_BITS;
}

static enum proto_message unless(bool valid, enum proto_message message)
{
    return valid ? MESSAGE_NONE : message;
}

/* The flags that carry a token. */
static enum proto_message read_token(struct command *command, struct meta_flags *flags,
                                     uint8_t letter, struct word token)
{
    switch (letter) {
    case 'T':
        flags->order |= flags->seen & FLAG('t') ? OPTION_TTL_BEFORE_TOUCH : 0;
        flags->order |= flags->seen & FLAG('R') ? 0 : OPTION_TOUCH_BEFORE_RECACHE;
        flags->order |= flags->seen & FLAG('N') ? OPTION_CREATE_BEFORE_TOUCH : 0;
        return unless(word_exptime(token, &command->exptime), MESSAGE_BAD_TOKEN);
    case 'N':
        flags->order |= flags->seen & FLAG('t') ? OPTION_TTL_BEFORE_CREATE : 0;
        return unless(word_exptime(token, &command->create_exptime), MESSAGE_BAD_TOKEN);
    case 'R':
        return unless(word_exptime(token, &command->recache_exptime), MESSAGE_BAD_TOKEN);
    case 'F':
        return unless(word_u32(token, &command->flags), MESSAGE_BAD_FORMAT);
    case 'C':
        return unless(word_number(token, UINT64_MAX, &command->compare_cas), MESSAGE_BAD_TOKEN);
    case 'E':
        return unless(word_number(token, UINT64_MAX, &command->new_cas), MESSAGE_BAD_TOKEN);
    case 'J':
        return unless(word_number(token, UINT64_MAX, &command->initial), MESSAGE_BAD_INITIAL_TOKEN);
    case 'D':
        return unless(word_number(token, UINT64_MAX, &command->delta), MESSAGE_BAD_DELTA_TOKEN);
    case 'M':
        flags->mode = token.size ? token.bytes[0] : ' ';
        return MESSAGE_NONE;
    default:
        return MESSAGE_BAD_FLAG;
    }
}

static enum proto_message read_flag(struct proto_request *request, struct meta_flags *flags,
                                    struct word word)
{
    static const uint8_t echoes[UINT8_MAX + 1] = {
        ['k'] = ECHO_KEY, ['O'] = ECHO_OPAQUE, ['c'] = ECHO_CAS,     ['s'] = ECHO_SIZE,
        ['t'] = ECHO_TTL, ['f'] = ECHO_FLAGS,  ['h'] = ECHO_FETCHED, ['l'] = ECHO_IDLE};
    const uint64_t switches = FLAG('v') | FLAG('q') | FLAG('b') | FLAG('u') | FLAG('x') |
                              FLAG('I') | FLAG('P') | FLAG('L');
    uint8_t letter = word.bytes[0];
    if (letter < 'A' || letter > 'z')
        return MESSAGE_BAD_FLAG;
    if (flags->seen & FLAG(letter))
        return MESSAGE_DUPLICATE_FLAG;
    flags->seen |= FLAG(letter);
    if (switches & FLAG(letter))
        return MESSAGE_NONE;

    struct word token = word_rest(word);
    if (!echoes[letter])
        return read_token(&request->command, flags, letter, token);
    echo(&request->context, flags, echoes[letter]);
    if (letter == 'O') {
        if (token.size > PROTO_OPAQUE_MAX_BYTES)
            return MESSAGE_LONG_OPAQUE;
        request->context.opaque_size = (uint8_t)token.size;
        memcpy(request->context.opaque, token.bytes, token.size);
    }
    return MESSAGE_NONE;
}

/* `words` is how many the line had before its flags. */
static enum proto_message read_flags(struct proto_request *request, struct line *line,
                                     struct meta_flags *flags, unsigned words)
{
    if (flags->key.size > KEY_MAX_BYTES)
        return MESSAGE_BAD_FORMAT;
    while (!line_done(line)) {
        if (++words > WORDS_MAX)
            return MESSAGE_TOO_MANY_FLAGS;
        enum proto_message problem = read_flag(request, flags, line_word(line));
        if (problem)
            return problem;
    }
    request->context.traits |= (flags->seen & FLAG('q') ? TRAIT_QUIET : 0) |
                               (flags->seen & FLAG('v') ? TRAIT_VALUE : 0) |
                               (flags->seen & FLAG('b') ? TRAIT_BASE64 : 0);
    if (!(flags->seen & FLAG('b')))
        return MESSAGE_NONE;
    flags->decoded_size = base64_decode(flags->decoded, flags->key.bytes, flags->key.size);
    return unless(flags->decoded_size, MESSAGE_BAD_BASE64);
}

/* Overwrites an encoded key, so only for a line that will not be parsed again. */
static void take_key(struct command *command, const struct meta_flags *flags)
{
    command->key = flags->key.bytes;
    command->key_size = (uint8_t)flags->key.size;
    if (flags->seen & FLAG('b')) {
        memcpy(flags->key.bytes, flags->decoded, flags->decoded_size);
        command->key_size = (uint8_t)flags->decoded_size;
    }
}

static unsigned option(const struct meta_flags *flags, uint8_t letter, enum command_option option)
{
    return flags->seen & FLAG(letter) ? option : 0;
}

/* What mg and ma have in common. */
static unsigned expiry_options(const struct meta_flags *flags)
{
    return flags->order | option(flags, 'T', OPTION_TOUCH) | option(flags, 'N', OPTION_CREATE) |
           option(flags, 'E', OPTION_NEW_CAS);
}

static enum proto_message make_get(struct proto_request *request, const struct meta_flags *flags)
{
    struct command *command = &request->command;
    request->context.form = flags->seen & FLAG('T') ? FORM_GET_AND_TOUCH : FORM_GET;
    command->options =
        (uint16_t)(OPTION_CLAIM | expiry_options(flags) | option(flags, 'R', OPTION_RECACHE) |
                   option(flags, 'u', OPTION_NO_BUMP) | option(flags, 'C', OPTION_UNLESS_CAS) |
                   (flags->seen & FLAG('v') ? 0 : OPTION_NO_VALUE));
    return MESSAGE_NONE;
}

static enum proto_message make_debug(struct proto_request *request)
{
    request->context.form = FORM_DEBUG;
    request->command = (struct command){.options = OPTION_NO_VALUE | OPTION_NO_BUMP};
    return MESSAGE_NONE;
}

static enum proto_message make_delete(struct proto_request *request, const struct meta_flags *flags)
{
    request->context.form = FORM_DELETE;
    request->command.verb = VERB_DELETE;
    request->command.options =
        (uint16_t)(option(flags, 'C', OPTION_COMPARE) | option(flags, 'E', OPTION_NEW_CAS) |
                   option(flags, 'x', OPTION_EMPTY) | option(flags, 'I', OPTION_INVALIDATE) |
                   (flags->seen & FLAG('I') ? option(flags, 'T', OPTION_TOUCH) : 0));
    return MESSAGE_NONE;
}

static enum proto_message make_count(struct proto_request *request, const struct meta_flags *flags)
{
    struct command *command = &request->command;
    bool down = flags->mode == 'D' || flags->mode == '-';
    if (!down && flags->mode && flags->mode != 'I' && flags->mode != '+')
        return MESSAGE_BAD_COUNT_MODE;
    request->context.form = down ? FORM_DECREMENT : FORM_INCREMENT;
    command->verb = down ? VERB_DECREMENT : VERB_INCREMENT;
    command->delta = flags->seen & FLAG('D') ? command->delta : 1;
    command->options =
        (uint16_t)(expiry_options(flags) | (command->compare_cas ? OPTION_COMPARE : 0));
    return MESSAGE_NONE;
}

static enum proto_message make_store(struct proto_request *request, const struct meta_flags *flags)
{
    struct command *command = &request->command;
    unsigned options = option(flags, 'E', OPTION_NEW_CAS);
    switch (flags->mode) {
    case 0:
    case 'S':
    case 'R':
        command->verb = flags->mode == 'R' ? VERB_REPLACE : VERB_SET;
        if (flags->seen & FLAG('C')) {
            request->context.form = FORM_CAS;
            options |= OPTION_COMPARE | option(flags, 'I', OPTION_INVALIDATE);
        }
        break;
    case 'E':
        command->verb = VERB_ADD;
        break;
    case 'A':
    case 'P':
        command->verb = flags->mode == 'A' ? VERB_APPEND : VERB_PREPEND;
        options |= option(flags, 'N', OPTION_CREATE) | (command->compare_cas ? OPTION_COMPARE : 0);
        break;
    default:
        return MESSAGE_BAD_STORE_MODE;
    }
    command->options = (uint16_t)options;
    return MESSAGE_NONE;
}

static bool store(struct parse *parse, struct line *line, struct meta_flags *flags)
{
    struct proto_request *request = parse->request;
    uint64_t size;
    if (!word_length(line_word(line), &size))
        return parse_fixed(parse, MESSAGE_BAD_FORMAT, line->after);
    request->context.form = FORM_STORE;
    enum proto_message problem = read_flags(request, line, flags, 3);
    if (!problem)
        problem = make_store(request, flags);
    if (problem)
        return parse_refuse(parse, problem, line->after, size);
    if (parse_value_waits(parse, line->after, size))
        return false;
    take_key(&request->command, flags);
    return parse_value(parse, line->after, size, NULL);
}

static enum proto_message make(struct proto_request *request, uint8_t letter, struct line *line,
                               struct meta_flags *flags)
{
    enum proto_message problem = read_flags(request, line, flags, 2);
    if (problem)
        return letter == 'a' && problem != MESSAGE_LONG_OPAQUE ? MESSAGE_BAD_COUNT_FLAG : problem;
    switch (letter) {
    case 'g':
        return make_get(request, flags);
    case 'd':
        return make_delete(request, flags);
    case 'a':
        return make_count(request, flags);
    default:
        return make_debug(request);
    }
}

bool meta_parse(struct parse *parse, uint8_t letter, struct line *line)
{
    struct proto_request *request = parse_begin(parse, FORM_OTHER, TRAIT_META);
    if (letter != 'g' && letter != 's' && letter != 'd' && letter != 'a' && letter != 'e')
        return parse_fixed(parse, letter == 'n' ? MESSAGE_META_NOOP : MESSAGE_UNKNOWN, line->after);

    struct meta_flags flags;
    memset(&flags, 0, offsetof(struct meta_flags, decoded));
    flags.key = line_word(line);
    if (letter == 's')
        return store(parse, line, &flags);
    enum proto_message problem =
        flags.key.size ? make(request, letter, line, &flags) : MESSAGE_BAD_FORMAT;
    if (problem)
        return parse_fixed(parse, problem, line->after);
    take_key(&request->command, &flags);
    return parse_emit(parse, PROTO_COMMAND, line->after);
}

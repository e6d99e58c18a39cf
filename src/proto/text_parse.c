/* Lines, and the classic commands that have a key. */
#include "model/versions.h"
#include "proto/base64.h"
#include "proto/line.h"

/* Set in `keys_traits` only. */
#define KEYS_TOUCH TRAIT_VALUE

struct word line_last_word(struct line line)
{
    while (line.end > line.next && line.end[-1] == ' ')
        line.end--;
    uint8_t *start = line.end;
    while (start > line.next && start[-1] != ' ')
        start--;
    return (struct word){start, (size_t)(line.end - start)};
}

unsigned line_noreply(struct line *line)
{
    if (line_done(line))
        return 0;
    struct word last = line_last_word(*line);
    if (!word_is(last, "noreply"))
        return 0;
    line->end = last.bytes;
    return TRAIT_QUIET;
}

/* ---- Retrieval ---- */

static bool end_keys(struct parse *parse, enum proto_message message, uint8_t *next)
{
    parse_begin(parse, FORM_KEYS_END, 0);
    parse->parser->state = message ? STATE_SKIP_LINE : STATE_REQUEST;
    return parse_fixed(parse, message, next);
}

bool text_parse_keys(struct parse *parse)
{
    struct proto_parser *parser = parse->parser;
    bool touch = parser->keys_traits & KEYS_TOUCH;
    while (parse->request < parse->limit) {
        while (parse->next < parse->end && *parse->next == ' ')
            parse->next++;
        uint8_t *key = parse->next;
        uint8_t *separator = find_separator(key, parse->end);
        size_t size = (size_t)(separator - key);
        if (separator == parse->end)
            return size > KEY_MAX_BYTES + 1 && end_keys(parse, MESSAGE_BAD_FORMAT, separator);

        bool last = *separator == '\n';
        size -= last && size && separator[-1] == '\r';
        if (!size)
            return end_keys(parse, MESSAGE_NONE, separator + 1);
        if (size > KEY_MAX_BYTES)
            return end_keys(parse, MESSAGE_BAD_FORMAT, separator);

        unsigned traits = (parser->keys_traits & TRAIT_CAS) | (last ? TRAIT_LAST : 0);
        struct command *command =
            &parse_begin(parse, touch ? FORM_GET_AND_TOUCH : FORM_GET, traits)->command;
        command->key = key;
        command->key_size = (uint8_t)size;
        command->options = touch ? OPTION_TOUCH : 0;
        command->exptime = parser->keys_exptime;
        parse_emit(parse, PROTO_COMMAND, separator + 1);
        if (last) {
            parser->state = STATE_REQUEST;
            break;
        }
    }
    return true;
}

/* Looks at one byte in a few hundred when the keys are short. */
static bool has_long_word(const uint8_t *next, const uint8_t *end)
{
    while (end - next > KEY_MAX_BYTES) {
        const uint8_t *space = next + KEY_MAX_BYTES;
        while (space > next && *space != ' ')
            space--;
        if (*space != ' ')
            return true;
        next = space + 1;
    }
    return false;
}

static bool refuse_keys(struct parse *parse, enum proto_message message, const struct line *line)
{
    return end_keys(parse, message, line->next);
}

/* `line->after` is NULL for a line too long to wait for, whose keys are judged as they come. */
static bool retrieve(struct parse *parse, struct line *line, unsigned traits)
{
    struct proto_parser *parser = parse->parser;
    struct word exptime = traits & KEYS_TOUCH ? line_word(line) : (struct word){0};
    bool empty = line_done(line);
    if (line->after && (empty || has_long_word(line->next, line->end)))
        return refuse_keys(parse, MESSAGE_BAD_FORMAT, line);
    parser->keys_exptime = 0;
    if (traits & KEYS_TOUCH && (empty || !word_exptime(exptime, &parser->keys_exptime)))
        return refuse_keys(parse, MESSAGE_BAD_EXPTIME, line);

    struct word keys = {line->next, (size_t)(line->end - line->next)};
    if (word_is(keys, CLUSTER_KEY) && !traits && line->after) {
        parse_begin(parse, FORM_CLUSTER_KEY, 0)->admin =
            (struct proto_admin){.verb = ADMIN_CLUSTER};
        return parse_emit(parse, PROTO_ADMIN, line->after);
    }
    parser->keys_traits = (uint8_t)traits;
    parser->state = STATE_KEYS;
    parse->next = line->next;
    return text_parse_keys(parse);
}

/* ---- Commands of one key ---- */

/* Starts a request for the line's next word. False if that is no key. */
static inline bool begin_keyed(struct parse *parse, struct line *line, enum form form,
                               enum verb verb)
{
    struct word key = line_word(line);
    struct command *command = &parse_begin(parse, form, 0)->command;
    command->key = key.bytes;
    command->key_size = (uint8_t)key.size;
    command->verb = (uint8_t)verb;
    return key.size && key.size <= KEY_MAX_BYTES;
}

static bool store_version(struct parse *parse, struct word text, uint8_t *value, size_t size)
{
    uint8_t context[VERSIONS_CONTEXT_MAX_BYTES];
    size_t context_size = 0;
    if (!word_is(text, "-")) {
        if (text.size <= sizeof context / 3 * 4)
            context_size = base64_decode(context, text.bytes, text.size);
        if (!context_size)
            return parse_refuse(parse, MESSAGE_BAD_CONTEXT, value, size);
    }
    struct buffer prefix = {0};
    versions_context_put(&prefix, context, context_size);
    bool more = parse_value(parse, value, size, &prefix);
    buffer_free(&prefix);
    return more;
}

static bool store(struct parse *parse, struct line *line, enum form form, enum verb verb)
{
    struct command *command = &parse->request->command;
    bool valid = begin_keyed(parse, line, form, verb);
    valid &= word_u32(line_word(line), &command->flags);
    valid &= word_exptime(line_word(line), &command->exptime);
    uint64_t size;
    if (!word_length(line_word(line), &size))
        return parse_fixed(parse, MESSAGE_BAD_FORMAT, line->after);

    parse->request->context.traits = (uint8_t)line_noreply(line);
    if (form == FORM_CAS) {
        command->options = OPTION_COMPARE;
        valid &= word_number(line_word(line), UINT64_MAX, &command->compare_cas);
    }
    if (!valid)
        return parse_refuse(parse, MESSAGE_BAD_FORMAT, line->after, size);
    if (verb == VERB_VERSIONS_SET)
        return store_version(parse, line_word(line), line->after, size);
    return parse_value(parse, line->after, size, NULL);
}

/* touch, incr and decr. */
static bool adjust(struct parse *parse, struct line *line, enum form form, enum verb verb)
{
    struct command *command = &parse->request->command;
    bool valid = begin_keyed(parse, line, form, verb) && !line_done(line);
    parse->request->context.traits = (uint8_t)line_noreply(line);
    if (!valid)
        return parse_fixed(parse, MESSAGE_BAD_FORMAT, line->after);
    if (form == FORM_TOUCH) {
        command->options = OPTION_TOUCH | OPTION_NO_VALUE;
        if (!word_exptime(line_word(line), &command->exptime))
            return parse_fixed(parse, MESSAGE_BAD_EXPTIME, line->after);
    } else if (!word_number(line_word(line), UINT64_MAX, &command->delta)) {
        return parse_fixed(parse, MESSAGE_BAD_DELTA, line->after);
    }
    return parse_emit(parse, PROTO_COMMAND, line->after);
}

static bool discard(struct parse *parse, struct line *line)
{
    bool valid = begin_keyed(parse, line, FORM_DELETE, VERB_DELETE);
    parse->request->context.traits = (uint8_t)line_noreply(line);
    line_word(line); /* the delay that old clients still send */
    if (!valid || !line_done(line))
        return parse_fixed(parse, MESSAGE_BAD_FORMAT, line->after);
    return parse_emit(parse, PROTO_COMMAND, line->after);
}

static bool retrieve_versions(struct parse *parse, struct line *line)
{
    if (!begin_keyed(parse, line, FORM_VERSIONS, VERB_VERSIONS_GET) || !line_done(line))
        return parse_fixed(parse, MESSAGE_BAD_FORMAT, line->after);
    return parse_emit(parse, PROTO_COMMAND, line->after);
}

/* ---- Lines ---- */

static bool dispatch(struct parse *parse, struct word name, struct line *line)
{
    if (word_is(name, "set"))
        return store(parse, line, FORM_STORE, VERB_SET);
    if (name.size == 2 && name.bytes[0] == 'm')
        return meta_parse(parse, name.bytes[1], line);
    if (word_is(name, "delete"))
        return discard(parse, line);
    if (word_is(name, "incr"))
        return adjust(parse, line, FORM_INCREMENT, VERB_INCREMENT);
    if (word_is(name, "decr"))
        return adjust(parse, line, FORM_DECREMENT, VERB_DECREMENT);
    if (word_is(name, "touch"))
        return adjust(parse, line, FORM_TOUCH, VERB_GET);
    if (word_is(name, "add"))
        return store(parse, line, FORM_ADD, VERB_ADD);
    if (word_is(name, "cas"))
        return store(parse, line, FORM_CAS, VERB_SET);
    if (word_is(name, "replace"))
        return store(parse, line, FORM_REPLACE, VERB_REPLACE);
    if (word_is(name, "append"))
        return store(parse, line, FORM_STORE, VERB_APPEND);
    if (word_is(name, "prepend"))
        return store(parse, line, FORM_STORE, VERB_PREPEND);
    if (word_is(name, "vset"))
        return store(parse, line, FORM_STORE, VERB_VERSIONS_SET);
    if (word_is(name, "vget"))
        return retrieve_versions(parse, line);
    return text_parse_admin(parse, name, line);
}

bool text_parse(struct parse *parse)
{
    size_t size = (size_t)(parse->end - parse->next);
    size = size < PROTO_LINE_MAX_BYTES ? size : PROTO_LINE_MAX_BYTES;
    uint8_t *newline = memchr(parse->next, '\n', size);
    struct line line = {.next = parse->next, .end = parse->next + size};
    if (newline) {
        line.end = newline - (newline > line.next && newline[-1] == '\r');
        line.after = newline + 1;
    } else if (size < PROTO_LINE_MAX_BYTES) {
        return false;
    }

    struct word name = line_word(&line);
    bool allowed = parse->parser->authenticated;
    if (allowed && (newline || line.next < line.end)) {
        if (word_is(name, "get"))
            return retrieve(parse, &line, 0);
        if (word_is(name, "gets"))
            return retrieve(parse, &line, TRAIT_CAS);
        if (word_is(name, "gat"))
            return retrieve(parse, &line, KEYS_TOUCH);
        if (word_is(name, "gats"))
            return retrieve(parse, &line, KEYS_TOUCH | TRAIT_CAS);
    }
    if (!newline) {
        parse_begin(parse, FORM_OTHER, TRAIT_QUIET);
        return parse_close(parse, MESSAGE_BAD_LINE);
    }
    return allowed ? dispatch(parse, name, &line) : text_parse_login(parse, name, &line);
}

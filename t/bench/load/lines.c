/* The protocols made of lines: text, meta, and as much of Redis's as SET needs. */
#include "codec.h"

#define PUT(out, literal) buffer_put(out, literal, sizeof(literal) - 1)

static void put_number(struct buffer *out, uint64_t number)
{
    char digits[20];
    size_t at = sizeof digits;
    do
        digits[--at] = (char)('0' + number % 10);
    while (number /= 10);
    buffer_put(out, digits + at, sizeof digits - at);
}

static void put_text(struct buffer *out, const char *text)
{
    buffer_put(out, text, strlen(text));
}

/* Ends the command's line, and adds its value if it has one. */
static void put_rest(const struct workload *workload, const struct ask *ask, struct buffer *out)
{
    PUT(out, "\r\n");
    if (verb_stores(ask->verb)) {
        workload_put_value(workload, ask->key, workload_value_size(workload, ask->verb), out);
        PUT(out, "\r\n");
    }
}

static void text_put(const struct workload *workload, const struct ask *ask, struct buffer *out)
{
    if (ask->first) {
        put_text(out, verb_names[ask->verb]);
        if (ask->verb == VERB_GAT) {
            PUT(out, " ");
            put_number(out, CODEC_TTL_S);
        }
    }
    PUT(out, " ");
    workload_put_name(workload, ask->key, out);
    if (verb_stores(ask->verb)) {
        PUT(out, " 0 ");
        put_number(out, workload_ttl(workload, ask->key));
        PUT(out, " ");
        put_number(out, workload_value_size(workload, ask->verb));
    }
    if (ask->verb == VERB_CAS || ask->verb == VERB_TOUCH) {
        PUT(out, " ");
        put_number(out, ask->verb == VERB_CAS ? ask->token : CODEC_TTL_S);
    } else if (ask->verb == VERB_INCR || ask->verb == VERB_DECR) {
        PUT(out, " 1");
    }
    if (ask->last)
        put_rest(workload, ask, out);
}

static void meta_put(const struct workload *workload, const struct ask *ask, struct buffer *out)
{
    static const struct {
        char command[4];
        const char *flags;
    } forms[VERB_COUNT] = {
        [VERB_GET] = {"mg ", " f v"},   [VERB_GETS] = {"mg ", " f v c"},
        [VERB_GAT] = {"mg ", " f v T"}, [VERB_SET] = {"ms ", ""},
        [VERB_ADD] = {"ms ", " ME"},    [VERB_REPLACE] = {"ms ", " MR"},
        [VERB_APPEND] = {"ms ", " MA"}, [VERB_PREPEND] = {"ms ", " MP"},
        [VERB_CAS] = {"ms ", " C"},     [VERB_INCR] = {"ma ", ""},
        [VERB_DECR] = {"ma ", " MD"},   [VERB_DELETE] = {"md ", ""},
        [VERB_TOUCH] = {"mg ", " T"},
    };
    buffer_put(out, forms[ask->verb].command, 3);
    workload_put_name(workload, ask->key, out);
    if (verb_stores(ask->verb)) {
        PUT(out, " ");
        put_number(out, workload_value_size(workload, ask->verb));
        if (workload_ttl(workload, ask->key)) {
            PUT(out, " T");
            put_number(out, workload_ttl(workload, ask->key));
        }
    }
    put_text(out, forms[ask->verb].flags);
    if (ask->verb == VERB_CAS)
        put_number(out, ask->token);
    else if (ask->verb == VERB_GAT || ask->verb == VERB_TOUCH)
        put_number(out, CODEC_TTL_S);
    if (ask->listed)
        PUT(out, " k q");
    put_rest(workload, ask, out);
    if (ask->listed && ask->last)
        PUT(out, "mn\r\n");
}

static void redis_put(const struct workload *workload, const struct ask *ask, struct buffer *out)
{
    PUT(out, "*3\r\n$3\r\nSET\r\n$");
    put_number(out, workload->plan->key_size);
    PUT(out, "\r\n");
    workload_put_name(workload, ask->key, out);
    PUT(out, "\r\n$");
    put_number(out, workload->pattern.size);
    put_rest(workload, ask, out);
}

/* What is left of a line, without its CRLF. */
struct words {
    const uint8_t *at, *end;
};

static struct words next_word(struct words *line)
{
    const uint8_t *space = memchr(line->at, ' ', (size_t)(line->end - line->at));
    struct words word = {line->at, space ? space : line->end};
    line->at = space ? space + 1 : line->end;
    return word;
}

static uint64_t next_number(struct words *line)
{
    uint64_t number = 0;
    while (line->at < line->end && *line->at++ != ' ')
        number = number * 10 + (uint8_t)(line->at[-1] - '0');
    return number;
}

static bool skip(struct words *line, const char *prefix)
{
    size_t size = strlen(prefix);
    if ((size_t)(line->end - line->at) < size || memcmp(line->at, prefix, size) != 0)
        return false;
    line->at += size;
    return true;
}

static void take_name(struct words *line, struct answer *answer)
{
    struct words word = next_word(line);
    answer->name = word.at;
    answer->name_size = (size_t)(word.end - word.at);
}

static bool parse_value_line(struct words *line, struct answer *answer)
{
    if (skip(line, "VALUE ")) {
        take_name(line, answer);
        next_number(line);
        answer->value_size = next_number(line);
        answer->token = next_number(line);
        return true;
    }
    if (!skip(line, "VA "))
        return false;
    answer->value_size = next_number(line);
    while (line->at < line->end) {
        if (skip(line, "k"))
            take_name(line, answer);
        else if (skip(line, "c"))
            answer->token = next_number(line);
        else
            next_number(line);
    }
    return true;
}

static enum answer_kind kind_of(struct words line)
{
    if (skip(&line, "END") || skip(&line, "MN"))
        return ANSWER_END;
    if (skip(&line, "STORED") || skip(&line, "HD") || skip(&line, "+OK") ||
        skip(&line, "DELETED") || skip(&line, "TOUCHED") || (*line.at >= '0' && *line.at <= '9'))
        return ANSWER_DONE;
    if (skip(&line, "NOT_FOUND") || skip(&line, "EN") || skip(&line, "NF"))
        return ANSWER_MISS;
    if (skip(&line, "NOT_STORED") || skip(&line, "NS") || skip(&line, "EX"))
        return ANSWER_REFUSED;
    return ANSWER_ERROR;
}

static ssize_t parse_lines(const uint8_t *bytes, size_t size, struct answer *answer)
{
    const uint8_t *newline = memchr(bytes, '\n', size);
    if (!newline)
        return 0;
    if (newline == bytes || newline[-1] != '\r')
        return -1;
    struct words line = {bytes, newline - 1};
    size_t line_size = (size_t)(newline + 1 - bytes);
    if (!parse_value_line(&line, answer)) {
        *answer = (struct answer){kind_of(line), .value = bytes, .value_size = line_size - 2};
        return (ssize_t)line_size;
    }
    answer->kind = ANSWER_VALUE;
    answer->value = newline + 1;
    if (answer->value_size > UINT32_MAX)
        return -1;
    size_t whole = line_size + answer->value_size + 2;
    if (size < whole)
        return 0;
    return memcmp(bytes + whole - 2, "\r\n", 2) == 0 ? (ssize_t)whole : -1;
}

const struct codec text_codec = {text_put, parse_lines, true};
const struct codec meta_codec = {meta_put, parse_lines, false};
const struct codec redis_codec = {redis_put, parse_lines, false};

/* The words of a text request, and the parsers that text_parse hands a line to. */
#ifndef PROTO_LINE_H
#define PROTO_LINE_H

#include "model/decimal.h"
#include "proto/parse.h"

struct word {
    uint8_t *bytes;
    size_t size; /* 0 past the last word */
};

struct line {
    uint8_t *next;
    uint8_t *end;   /* before the line end */
    uint8_t *after; /* past it */
};

/* The first space or LF, or `end`. */
static inline uint8_t *find_separator(uint8_t *next, const uint8_t *end)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    while (end - next >= 8) {
        uint64_t eight;
        memcpy(&eight, next, sizeof eight);
        eight = le64toh(eight);
        /* The lowest bit set is in the first byte that is a space or below. */
        uint64_t low = (eight - ones * (' ' + 1)) & ~eight & ones * 0x80;
        if (!low) {
            next += 8;
            continue;
        }
        next += __builtin_ctzll(low) / 8;
        if (*next == ' ' || *next == '\n')
            return next;
        next++;
    }
    while (next < end && *next != ' ' && *next != '\n')
        next++;
    return next;
}

static inline bool line_done(struct line *line)
{
    while (line->next < line->end && *line->next == ' ')
        line->next++;
    return line->next == line->end;
}

static inline struct word line_word(struct line *line)
{
    line_done(line);
    uint8_t *start = line->next;
    line->next = find_separator(start, line->end);
    return (struct word){start, (size_t)(line->next - start)};
}

static inline bool word_is(struct word word, const char *text)
{
    return word.size == strlen(text) && !memcmp(word.bytes, text, strlen(text));
}

static inline struct word word_rest(struct word word)
{
    return (struct word){word.bytes + 1, word.size - 1};
}

static inline bool word_digits(struct word word, uint64_t max, uint64_t *number)
{
    const uint8_t *end = word.bytes + word.size;
    return decimal_scan(word.bytes, end, number) == end && *number <= max;
}

static inline bool word_number(struct word word, uint64_t max, uint64_t *number)
{
    return word_digits(word.size && word.bytes[0] == '+' ? word_rest(word) : word, max, number);
}

static inline bool word_u32(struct word word, uint32_t *number)
{
    uint64_t wide = 0;
    bool valid = word_number(word, UINT32_MAX, &wide);
    *number = (uint32_t)wide;
    return valid;
}

/*
 * libmemcached prints a negative time as unsigned, so the top of the 32-bit range means the past.
 * Any other time beyond 31 bits is the latest there is: wrapping would lose the item at once.
 */
static inline bool word_exptime(struct word word, int32_t *exptime)
{
    bool negative = word.size && word.bytes[0] == '-';
    uint64_t number;
    if (negative ? !word_digits(word_rest(word), INT64_MAX, &number)
                 : !word_number(word, INT64_MAX, &number))
        return false;
    negative |= number >> 24 == UINT32_MAX >> 24;
    int32_t magnitude = number < INT32_MAX ? (int32_t)number : INT32_MAX;
    *exptime = negative ? -magnitude : magnitude;
    return true;
}

/* The length of a value, as far as memcached would read or skip one. */
static inline bool word_length(struct word word, uint64_t *length)
{
    return word_number(word, INT32_MAX - 2, length);
}

/* Of the words not yet taken. */
struct word line_last_word(struct line line);
/* Takes a final "noreply" off the line, and returns the trait that it stands for. */
unsigned line_noreply(struct line *line);

/* The line is past the command's name. `letter` is the one after its m. */
bool meta_parse(struct parse *parse, uint8_t letter, struct line *line);
bool text_parse_admin(struct parse *parse, struct word name, struct line *line);
bool text_parse_login(struct parse *parse, struct word name, struct line *line);

#endif

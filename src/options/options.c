/* Reads options into their fields: first the defaults, then --config, then the command line. */
#include <ctype.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/check.h"
#include "log/log.h"
#include "options/option_table.h"
#include "textfile/text_file.h"

/* getopt's value for a row is its letter, or else this plus its index. */
#define FIRST_ROW_VALUE 256
#define STRAY_WORD 1
#define LINE_WORDS_MAX 64

struct option_parser {
    struct options *options;
    const char *where; /* starts each message: "FILE:LINE: ", or nothing */
    bool in_file;
};

/* One use of an option, as getopt found it. */
struct option_use {
    const struct option_row *row; /* NULL for a stray word */
    const char *value;
};

static bool apply(struct option_parser *parser, const struct option_row *row, const char *name,
                  const char *value);

static void *field_of(struct options *options, const struct option_row *row)
{
    return (char *)options + row->offset;
}

static bool is_list(const struct option_row *row)
{
    return row->kind == KIND_LIST || row->kind == KIND_LINES;
}

static void list_clear(struct text_list *list)
{
    while (list->count)
        free(list->items[--list->count]);
    free(list->items);
    *list = (struct text_list){0};
}

void text_list_add(struct text_list *list, const char *text)
{
    if (list->replaceable)
        list_clear(list);
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return;
    list->items = must_realloc(list->items, (list->count + 1) * sizeof *list->items);
    list->items[list->count++] = must_strdup(text);
}

void options_notice(struct options *options, const char *format, ...)
{
    char line[LOG_LINE_MAX_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_list_add(&options->notices, line);
}

bool options_given(const struct options *options, const char *name)
{
    return options->given[option_named(name, false) - option_rows];
}

static void end_source(struct options *options)
{
    for (size_t i = 0; i < option_row_count; i++)
        if (is_list(&option_rows[i]) && !option_rows[i].cumulative)
            ((struct text_list *)field_of(options, &option_rows[i]))->replaceable = true;
}

/* ---- One option ---- */

static bool apply_extended(struct option_parser *parser, char *item)
{
    char *value = item;
    const char *name = text_trim(strsep(&value, "="));
    const struct option_row *row = option_named(name, true);
    if (!row)
        return log_failure("%sunknown option -o %s; see --help", parser->where, name);
    if (row->kind == KIND_FLAG && value)
        options_notice(parser->options, "%s-o %s is on, whatever its value", parser->where, name);
    return apply(parser, row, name, value ? text_trim(value) : "");
}

static bool apply_items(struct option_parser *parser, const struct option_row *row,
                        const char *value)
{
    char *copy = must_strdup(value), *rest = copy;
    bool ok = true;
    while (ok && rest) {
        char *item = text_trim(strsep(&rest, row->kind == KIND_LIST ? ",;" : ","));
        if (*item && row->kind == KIND_EXTENDED)
            ok = apply_extended(parser, item);
        else if (*item)
            text_list_add(field_of(parser->options, row), item);
    }
    free(copy);
    return ok;
}

/* A number that memcached would take, though it is not one of the row's values. */
static bool apply_loosely(struct option_parser *parser, const struct option_row *row,
                          const char *shown, const char *value)
{
    double number = 0;
    const char *rest = row->atoi_syntax ? option_scan_number(row, value, &number) : NULL;
    if (!(rest || row->optional) || number < (double)row->min ||
        (number > (double)row->max && !row->capped))
        return false;
    uint64_t *field = field_of(parser->options, row);
    *field = number > (double)row->max ? row->max : (uint64_t)number;
    struct buffer taken = {0};
    option_print_number(row, *field, &taken);
    options_notice(parser->options, "%s%s \"%s\" is taken as %s, %s", parser->where, shown, value,
                   (char *)taken.bytes,
                   number > (double)row->max ? "which is the most" : "as memcached takes it");
    buffer_free(&taken);
    return true;
}

static bool apply_number(struct option_parser *parser, const struct option_row *row,
                         const char *shown, const char *value)
{
    uint64_t *field = field_of(parser->options, row);
    if (option_parse_number(row, value, field)) {
        uint64_t bare = strtoull(value, NULL, 10);
        if (row->atoi_syntax && row->kind == KIND_MEGABYTES && *field != bare)
            options_notice(parser->options,
                           "%s%s %s is %" PRIu64 " megabytes; memcached would take it as %" PRIu64,
                           parser->where, shown, value, *field, bare);
        return true;
    }
    if (apply_loosely(parser, row, shown, value))
        return true;
    struct buffer range = {0};
    option_print_range(row, &range);
    log_line(LOG_LEVEL_ERROR, "%s%s takes %s, not \"%s\"", parser->where, shown,
             (char *)range.bytes, value);
    buffer_free(&range);
    return false;
}

static bool apply(struct option_parser *parser, const struct option_row *row, const char *name,
                  const char *value)
{
    void *field = field_of(parser->options, row);
    char shown[96];
    if (row->letter)
        snprintf(shown, sizeof shown, "-%c (--%s)", row->letter, name);
    else
        snprintf(shown, sizeof shown, "%s%s", row->extended ? "-o " : "--", name);
    /* Otherwise `--join "$A,$B"` with neither set would found a ring. */
    if (row->argument && !value[row->kind == KIND_LIST ? strspn(value, ",; \t") : 0])
        return row->optional || log_failure("%s%s needs a value", parser->where, shown);
    parser->options->given[row - option_rows] = true;

    switch (row->kind) {
    case KIND_FLAG:
        /* Debian's memcached.conf says -d, and its service runs in the foreground all the same. */
        if (!parser->in_file || (field != &parser->options->daemonize && !row->action))
            *(bool *)field = true;
        return true;
    case KIND_COUNT:
        ++*(uint64_t *)field;
        return true;
    case KIND_TEXT:
        free(*(char **)field);
        *(char **)field = must_strdup(value);
        return true;
    case KIND_LINES:
        text_list_add(field, value);
        return true;
    case KIND_IGNORED:
        text_list_add(field, shown);
        return true;
    case KIND_LIST:
    case KIND_EXTENDED:
        return apply_items(parser, row, value);
    case KIND_CONFIG:
        return !parser->in_file || log_failure("%s--config cannot be nested", parser->where);
    case KIND_REFUSED:
        return log_failure("%s%s is not supported. %s", parser->where, shown, row->help);
    default:
        return apply_number(parser, row, shown, value);
    }
}

/* ---- Words ---- */

static int getopt_value(const struct option_row *row)
{
    return row->letter ? row->letter : FIRST_ROW_VALUE + (int)(row - option_rows);
}

static const struct option_row *row_of_value(int value)
{
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++)
        if (getopt_value(row) == value)
            return row;
    return NULL;
}

static void describe_to_getopt(struct buffer *letters, struct option *names)
{
    buffer_printf(letters, "-:");
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->letter)
            buffer_printf(letters, "%c%s", row->letter, row->argument ? ":" : "");
        /* memcached takes --verbose=N, for one use. */
        int bare = row->kind == KIND_COUNT ? optional_argument : no_argument;
        if (row->name && !row->extended)
            *names++ = (struct option){.name = row->name,
                                       .has_arg = row->argument ? required_argument : bare,
                                       .val = getopt_value(row)};
    }
}

static bool complain(const struct option_parser *parser, int found, const char *word)
{
    const struct option_row *row = row_of_value(optopt);
    if (row)
        return log_failure("%s%s %s", parser->where, word,
                           found == ':' ? "needs a value" : "takes no value");
    if (optopt)
        return log_failure("%sunknown option -%c; see --help", parser->where, optopt);
    return log_failure("%sunknown option %s; see --help", parser->where, word);
}

/* Appends a struct option_use for each option and stray word. words[0] is a program's name. */
static bool find_uses(const struct option_parser *parser, int count, char **words,
                      struct buffer *uses)
{
    struct buffer letters = {0};
    struct option *names = must_calloc(option_row_count + 1, sizeof *names);
    describe_to_getopt(&letters, names);
    bool ok = true;
    int found;
    optind = 0;
    while (ok && (found = getopt_long(count, words, (char *)letters.bytes, names, NULL)) != -1) {
        struct option_use use = {.row = row_of_value(found), .value = optarg ? optarg : ""};
        while (isspace((uint8_t)*use.value))
            use.value++;
        if (use.row || found == STRAY_WORD)
            buffer_put(uses, &use, sizeof use);
        else
            ok = complain(parser, found, words[optind - 1]);
    }
    for (int i = optind; i < count; i++)
        buffer_put(uses, &(struct option_use){.value = words[i]}, sizeof(struct option_use));
    free(names);
    buffer_free(&letters);
    return ok;
}

static const struct option_use *use_at(const struct buffer *uses, size_t index)
{
    if (index >= BUFFER_COUNT(uses, struct option_use))
        return NULL;
    return BUFFER_ITEMS(uses, const struct option_use) + index;
}

/*
 * memcached skips stray words, and units rely on it, with ">> FILE" in $OPTIONS. After an option of
 * ringcached's own, or at the start of a file's line, one is a slip that would change the meaning.
 */
static bool apply_uses(struct option_parser *parser, const struct buffer *uses)
{
    const struct option_use *use;
    bool skips = !parser->in_file;
    for (size_t i = 0; (use = use_at(uses, i)); i++) {
        if (use->row && !apply(parser, use->row, use->row->name, use->value))
            return false;
        if (use->row)
            skips = use->row->letter;
        else if (*use->value && !skips)
            return log_failure("%s\"%s\" is not an option; see --help", parser->where, use->value);
        else if (*use->value)
            options_notice(parser->options, "%s\"%s\" is not an option, and is skipped",
                           parser->where, use->value);
    }
    return true;
}

/* ---- Config files ---- */

/* Cuts the next word off in place, without its quotes. False if a quote is left open. */
static bool cut_word(char **rest, char **word)
{
    char *from = *word = *rest, *to = from;
    char quote = 0;
    for (; *from && (quote || !isspace((uint8_t)*from)); from++) {
        if (*from == quote)
            quote = 0;
        else if (!quote && (*from == '"' || *from == '\''))
            quote = *from;
        else
            *to++ = *from;
    }
    *rest = text_trim(from + (*from != '\0'));
    *to = '\0';
    return !quote;
}

static bool apply_line(void *context, const struct text_line *line)
{
    static char logfile[] = "--logfile";
    struct option_parser parser = {.options = context, .where = line->where, .in_file = true};
    char *words[LINE_WORDS_MAX + 1] = {line->text};
    int count = 1;
    for (char *rest = line->text; *rest && *rest != '#'; count++) {
        if (count == LINE_WORDS_MAX)
            return log_failure("%stoo many words on one line", line->where);
        if (!cut_word(&rest, &words[count]))
            return log_failure("%sa quote is not closed", line->where);
    }
    if (count > 1 && strcmp(words[1], "logfile") == 0)
        words[1] = logfile;
    struct buffer uses = {0};
    bool ok = find_uses(&parser, count, words, &uses) && apply_uses(&parser, &uses);
    buffer_free(&uses);
    return ok;
}

/* ---- The whole ---- */

bool options_parse(struct options *options, int argc, char **argv)
{
    return options_parse_again(options, argc, argv, 0);
}

bool options_parse_again(struct options *options, int argc, char **argv, uint16_t found_port)
{
    *options = (struct options){.argv = argv, .argc = argc, .found_port = found_port};
    struct option_parser parser = {.options = options, .where = ""};
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++)
        if (row->initial)
            CHECK(apply(&parser, row, row->name, row->initial));
    memset(options->given, 0, sizeof options->given);
    end_source(options);

    struct buffer uses = {0};
    bool ok = find_uses(&parser, argc, argv, &uses);
    const struct option_use *use;
    for (size_t i = 0; ok && (use = use_at(&uses, i)); i++)
        if (use->row && use->row->kind == KIND_CONFIG && *use->value) {
            text_list_add(&options->config_files, use->value);
            ok = text_file_read(use->value, apply_line, options);
        }
    end_source(options);
    ok = ok && apply_uses(&parser, &uses);
    buffer_free(&uses);
    for (size_t i = 0; i < option_row_count; i++)
        options->digests[i] = option_digest(options, &option_rows[i]);
    bool only_prints = options->help || options->reference || options->version || options->license;
    return ok && (only_prints || options_complete(options));
}

void options_free(struct options *options)
{
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->kind == KIND_TEXT)
            free(*(char **)field_of(options, row));
        else if (is_list(row))
            list_clear(field_of(options, row));
    }
    list_clear(&options->ignored);
    list_clear(&options->notices);
    list_clear(&options->config_files);
    free(options->grants);
    free(options->data_file);
    options_free_origins(options);
    free(options->rules);
}

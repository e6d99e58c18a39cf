/* The option table, and the options' values, as text. */
#include "options/option_table.h"

#define HELP_INDENT 32
#define HELP_WIDTH 80

static void print_form(const struct option_row *row, struct buffer *out)
{
    if (row->letter)
        buffer_printf(out, "-%c, ", row->letter);
    buffer_printf(out, "%s%s", row->extended ? "-o " : "--", row->name);
    if (row->argument)
        buffer_printf(out, "=%s", row->argument);
}

/* The last line of `out` is already `column` wide. */
static void print_wrapped(struct buffer *out, const char *text, size_t column, size_t indent)
{
    while (*text) {
        size_t size = strcspn(text, " ");
        if (column > indent && column + 1 + size > HELP_WIDTH) {
            buffer_printf(out, "\n");
            column = 0;
        }
        size_t gap = column < indent ? indent - column : 1;
        buffer_printf(out, "%*s%.*s", (int)gap, "", (int)size, text);
        column += gap + size;
        text += size + (text[size] == ' ');
    }
}

static void print_help_row(const struct option_row *row, struct buffer *out)
{
    struct buffer text = {0};
    print_form(row, &text);
    size_t indent = row->letter || row->extended ? 2 : 6;
    print_wrapped(out, (char *)text.bytes, 0, indent);
    size_t column = indent + text.size;
    if (column + 2 > HELP_INDENT) {
        buffer_printf(out, "\n");
        column = 0;
    }
    text.size = 0;
    buffer_printf(&text, "%s", row->help);
    if (row->words) {
        buffer_printf(&text, " Takes ");
        option_print_range(row, &text);
        buffer_printf(&text, ".");
    }
    if (row->initial)
        buffer_printf(&text, " Default: %s.", row->initial);
    if (row->reloads)
        buffer_printf(&text, " SIGHUP applies it.");
    print_wrapped(out, (char *)text.bytes, column, HELP_INDENT);
    buffer_printf(out, "\n");
    buffer_free(&text);
}

void options_print_help(struct buffer *out)
{
    buffer_printf(out, "Usage: ringcached [OPTION]...\n"
                       "Serve memcached's protocols from a replicated, persistent ring.\n");
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->kind == KIND_HEADING)
            buffer_printf(out, "\n%s:\n", row->help);
        else
            print_help_row(row, out);
    }
}

void options_print_reference(struct buffer *out)
{
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->kind == KIND_HEADING) {
            buffer_printf(out,
                          "%s## %s\n\n| Option | Default | Range | Reloads | Meaning "
                          "|\n|---|---|---|---|---|\n",
                          row == option_rows ? "" : "\n", row->help);
            continue;
        }
        buffer_printf(out, "| `");
        print_form(row, out);
        buffer_printf(out, "` | %s | ", row->initial ? row->initial : "");
        option_print_range(row, out);
        buffer_printf(out, " | %s | %s |\n", row->reloads ? "yes" : "", row->help);
    }
}

/* False for a row that has none. */
static bool print_value(const struct options *options, const struct option_row *row,
                        struct buffer *out)
{
    const void *field = (const char *)options + row->offset;
    if (row->kind == KIND_HEADING || row->kind >= KIND_CONFIG)
        return false;
    size_t start = out->size;
    if (row->kind == KIND_FLAG) {
        buffer_printf(out, "%s", *(const bool *)field ? "yes" : "no");
    } else if (row->kind == KIND_TEXT) {
        const char *text = *(char *const *)field;
        buffer_printf(out, "%s", text ? text : "");
    } else if (row->kind == KIND_LIST || row->kind == KIND_LINES) {
        const struct text_list *list = field;
        const char *joint = row->kind == KIND_LIST ? "," : ";";
        for (size_t i = 0; i < list->count; i++)
            buffer_printf(out, "%s%s", i ? joint : "", list->items[i]);
    } else {
        option_print_number(row, *(const uint64_t *)field, out);
    }
    if (out->size == start)
        buffer_printf(out, "NULL");
    return true;
}

uint64_t option_digest(const struct options *options, const struct option_row *row)
{
    struct buffer value = {0};
    uint64_t digest = print_value(options, row, &value) ? XXH3_64bits(value.bytes, value.size) : 0;
    buffer_free(&value);
    return digest;
}

void options_visit(const struct options *options,
                   void (*visit)(void *context, const char *name, const char *value), void *context)
{
    struct buffer name = {0}, value = {0};
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        name.size = value.size = 0;
        if (row->action || !print_value(options, row, &value))
            continue;
        buffer_printf(&name, "%s", row->stat ? row->stat : row->name);
        for (char *dash = (char *)name.bytes; (dash = strchr(dash, '-'));)
            *dash = '_';
        visit(context, (char *)name.bytes, (char *)value.bytes);
    }
    buffer_free(&name);
    buffer_free(&value);
}

void options_print_shared(const struct options *options, struct buffer *out)
{
    const char *joint = "";
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++) {
        if (row->shared) {
            buffer_printf(out, "%s%s=", joint, row->name);
            print_value(options, row, out);
            joint = " ";
        }
    }
}

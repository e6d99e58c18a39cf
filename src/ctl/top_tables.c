#include "ctl/top_tables.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/instant.h"
#include "ctl/session.h"
#include "ctl/terminal.h"

#define NARROW_COLUMNS "%7s %9s %6s  "
#define WIDE_COLUMNS "%7s %9s %6s %6s %8s  "

static const struct {
    const char *list, *name, *heading;
} tables[TOP_TABLES] = {
    [TOP_NODES] = {"nodes", "name", "NODE"},
    [TOP_PREFIXES] = {"prefixes", "prefix", "PREFIX"},
    [TOP_CLIENTS] = {"clients", "client", "CLIENT"},
    [TOP_KEYS] = {"keys", "key", "KEY"},
};

/* ---- Rows ---- */

/* A node that is down has the vitals that it last told, which are no rates of now. */
static json_t *node_row(const json_t *node, const char *condition)
{
    const json_t *vitals = json_object_get(node, "vitals");
    const char *id = field_text(node, "id"), *address = field_text(node, "address");
    bool plain = strcmp(condition, "up") == 0;
    json_t *row =
        json_pack("{ss ss ss so}", "id", id, "address", address, "condition", condition, "name",
                  json_sprintf("%.8s%s%s%s%s", id, *address ? " " : "", address, plain ? "" : " ",
                               plain ? "" : condition));
    if (!field_flag(node, "up") || !json_is_object(vitals))
        return row;
    static const char *const copied[] = {"requests", "errors", "connections", "read_p99_us"};
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        json_object_set(row, copied[i], json_object_get(vitals, copied[i]));
    uint64_t bytes = field_number(vitals, "bytes_read") + field_number(vitals, "bytes_written");
    json_object_set_new(row, "bytes", json_integer((json_int_t)bytes));
    return row;
}

json_t *top_nodes(const json_t *status)
{
    json_t *rows = json_array();
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(status, "members"), i, node)
        json_array_append_new(rows, node_row(node, field_text(node, "condition")));
    json_array_foreach (json_object_get(status, "routers"), i, node)
        json_array_append_new(rows, node_row(node, "router"));
    return rows;
}

/* A node that is down has no figures, and must not be the first to go from a small screen. */
static uint64_t rank_of(const json_t *row, const char *order)
{
    return json_object_get(row, order) ? field_number(row, order) : UINT64_MAX;
}

json_t *top_rows(const json_t *answer, enum top_table table, const char *order)
{
    if (!order && table == TOP_NODES)
        order = "requests";
    json_t *rows = json_array(), *row;
    size_t i;
    json_array_foreach (json_object_get(answer, tables[table].list), i, row) {
        size_t place = i;
        while (order && place &&
               rank_of(json_array_get(rows, place - 1), order) < rank_of(row, order))
            place--;
        json_array_insert(rows, place, row);
    }
    return rows;
}

/* ---- Lines ---- */

static double per_second(const json_t *answer, uint64_t count)
{
    return (double)count * SECOND_US / (double)MAX(field_number(answer, "span_us"), 1);
}

static struct words words_of_rate(double rate)
{
    struct words words;
    if (rate >= 1e7)
        snprintf(words.text, sizeof words.text, "%.1fM", rate / 1e6);
    else
        snprintf(words.text, sizeof words.text, "%.*f", rate > 0 && rate < 10, rate);
    return words;
}

static struct words words_of_share(const json_t *answer, const json_t *row, const char *figure)
{
    uint64_t total = field_number(json_object_get(answer, "total"), figure);
    struct words words;
    snprintf(words.text, sizeof words.text, "%.1f",
             100 * (double)field_number(row, figure) / (double)MAX(total, 1));
    return words;
}

static struct top_line line_of(const struct words cells[5], const char *name, bool narrow)
{
    struct top_line line = {.name = name};
    if (narrow)
        snprintf(line.figures, sizeof line.figures, NARROW_COLUMNS, cells[0].text, cells[1].text,
                 cells[2].text);
    else
        snprintf(line.figures, sizeof line.figures, WIDE_COLUMNS, cells[0].text, cells[1].text,
                 cells[2].text, cells[3].text, cells[4].text);
    return line;
}

struct top_line top_heading(enum top_table table, bool narrow)
{
    struct words cells[] = {{"REQ/S"}, {"BYTES/S"}, {"ERR/S"}, {"%REQ"}, {"%BYTES"}};
    if (table == TOP_NODES) {
        cells[3] = (struct words){"CONNS"};
        cells[4] = (struct words){"READ-P99"};
    }
    return line_of(cells, tables[table].heading, narrow);
}

struct top_line top_row(const json_t *answer, enum top_table table, const json_t *row, bool narrow)
{
    const char *name = field_text(row, tables[table].name);
    if (!json_object_get(row, "requests"))
        return line_of((struct words[]){{"-"}, {"-"}, {"-"}, {"-"}, {"-"}}, name, narrow);
    struct words cells[] = {words_of_rate(per_second(answer, field_number(row, "requests"))),
                            words_of_bytes(per_second(answer, field_number(row, "bytes"))),
                            words_of_rate(per_second(answer, field_number(row, "errors"))),
                            words_of_share(answer, row, "requests"),
                            words_of_share(answer, row, "bytes")};
    if (table == TOP_NODES) {
        snprintf(cells[3].text, sizeof cells[3].text, "%" PRIu64, field_number(row, "connections"));
        double p99_ms = (double)field_number(row, "read_p99_us") / MILLISECOND_US;
        snprintf(cells[4].text, sizeof cells[4].text, "%.*f ms", p99_ms < 100, p99_ms);
    }
    return line_of(cells, *name ? name : "(no prefix)", narrow);
}

static double ring_rate(const json_t *answer, const char *figure)
{
    uint64_t sum = 0;
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(answer, "nodes"), i, node)
        sum += field_number(node, figure);
    return per_second(answer, sum);
}

struct top_line top_totals(const json_t *answer)
{
    struct top_line line = {.name = ""};
    snprintf(line.figures, sizeof line.figures, "%.12s: %.12s req/s, %.12s/s, %.12s err/s",
             field_text(answer, "health"), words_of_rate(ring_rate(answer, "requests")).text,
             words_of_bytes(ring_rate(answer, "bytes")).text,
             words_of_rate(ring_rate(answer, "errors")).text);
    return line;
}

static void print_line(struct top_line line)
{
    printf("%s%s\n", line.figures, line.name);
}

void top_print_table(const json_t *answer, enum top_table table, size_t rows_max)
{
    json_t *rows = top_rows(answer, table, NULL);
    putchar('\n');
    if (json_array_size(rows))
        print_line(top_heading(table, false));
    else
        printf("No %s stands out\n", tables[table].name);
    for (size_t i = 0; i < MIN(json_array_size(rows), rows_max); i++)
        print_line(top_row(answer, table, json_array_get(rows, i), false));
    json_decref(rows);
}

/* The tables of `top` and `hot-keys`, as lines for a screen or a pipe. */
#ifndef CTL_TOP_TABLES_H
#define CTL_TOP_TABLES_H

#include <jansson.h>
#include <stdbool.h>

enum top_table {
    TOP_NODES,
    TOP_PREFIXES,
    TOP_CLIENTS,
    TOP_KEYS,
    TOP_TABLES,
};

/* The name comes last, as it may have any width. */
struct top_line {
    char figures[208];
    const char *name; /* lasts as long as the row */
};

/* The rows of "nodes", from the answer to `status`. */
json_t *top_nodes(const json_t *status);

/* A new array, by the falling figure of that name; if `order` is NULL, the busiest first. */
json_t *top_rows(const json_t *answer, enum top_table table, const char *order);
/* A `narrow` line has only the rates of requests, bytes and errors. */
struct top_line top_heading(enum top_table table, bool narrow);
struct top_line top_row(const json_t *answer, enum top_table table, const json_t *row, bool narrow);
/* The ring's rates in all, once the answer has "nodes". */
struct top_line top_totals(const json_t *answer);

void top_print_table(const json_t *answer, enum top_table table, size_t rows_max);

#endif

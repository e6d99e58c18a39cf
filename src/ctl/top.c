/* `top`: the ring's traffic, live on a terminal, and elsewhere once. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#include "base/instant.h"
#include "ctl/commands.h"
#include "ctl/inspect.h"
#include "ctl/screen.h"
#include "ctl/top_tables.h"

#define REFRESH_S 1.0
/* How long the first look waits for every node's answer, and how often it asks. */
#define ANSWERS_PATIENCE_S 3.0
#define ANSWERS_RETRY_MS 100
#define PRINTED_ROWS 10
#define WIDE_MIN_COLUMNS 72
/* With fewer, the tables stand without a line between them. */
#define SPACED_MIN_ROWS 30

static void add_status(struct channel *session, json_t *answer)
{
    json_t *status = session_call(session, "status", NULL);
    json_object_set(answer, "health", json_object_get(status, "health"));
    json_object_set_new(answer, "nodes", top_nodes(status));
    json_object_set_new(answer, "time", json_integer(time(NULL)));
    json_decref(status);
}

/* Nodes sum their traffic up only when asked, so an answer from before that may be old. */
static json_t *first_look(struct channel *session)
{
    for (double started_s = steady_seconds();; pause_ms(ANSWERS_RETRY_MS)) {
        double waited_s = steady_seconds() - started_s;
        json_t *answer = session_call(session, "top", NULL);
        if (waited_s > ANSWERS_PATIENCE_S ||
            (field_number(answer, "answered") == field_number(answer, "asked") &&
             (double)field_number(answer, "age_us") < waited_s * SECOND_US)) {
            add_status(session, answer);
            return answer;
        }
        json_decref(answer);
    }
}

static struct top_line summary_of(const json_t *answer)
{
    struct top_line line = top_totals(answer);
    size_t size = strlen(line.figures);
    uint64_t silent = field_number(answer, "asked") - field_number(answer, "answered");
    if (silent)
        size += (size_t)snprintf(line.figures + size, sizeof line.figures - size,
                                 "; no samples from %" PRIu64 " of the nodes", silent);
    snprintf(line.figures + size, sizeof line.figures - size, "; %" PRIu64 " s to %s",
             field_number(answer, "span_us") / SECOND_US,
             words_of_time(field_number(answer, "time")).text);
    return line;
}

static void print_top(const json_t *answer)
{
    puts(summary_of(answer).figures);
    for (size_t table = 0; table < TOP_TABLES; table++)
        top_print_table(answer, table, table == TOP_NODES ? SIZE_MAX : PRINTED_ROWS);
}

/* ---- On a terminal ---- */

struct top_view {
    const char *order;   /* as top_rows takes it */
    enum top_table only; /* TOP_TABLES for all */
};

/* Deals the lines out in rotation, so that a short table leaves its share to the others. */
static void deal_lines(json_t *const rows[TOP_TABLES], int lines, size_t shown[TOP_TABLES])
{
    for (int before = 0; lines > 0 && lines != before;) {
        before = lines;
        for (size_t table = 0; table < TOP_TABLES && lines > 0; table++) {
            bool more = shown[table] < json_array_size(rows[table]);
            shown[table] += more;
            lines -= more;
        }
    }
}

static void draw(const json_t *answer, struct top_view view)
{
    bool narrow = screen_columns() < WIDE_MIN_COLUMNS;
    int gap = screen_rows() >= SPACED_MIN_ROWS, lines = screen_rows() - 2, at = 1;
    json_t *rows[TOP_TABLES] = {0};
    size_t shown[TOP_TABLES] = {0};
    for (size_t table = 0; table < TOP_TABLES; table++) {
        if (view.only == TOP_TABLES || view.only == table) {
            rows[table] = top_rows(answer, table, view.order);
            lines -= 1 + gap;
        }
    }
    deal_lines(rows, lines, shown);

    screen_erase();
    screen_put(0, summary_of(answer).figures, "", false);
    for (size_t table = 0; table < TOP_TABLES; table++) {
        at += rows[table] ? gap : 0;
        for (size_t i = 0; rows[table] && i <= shown[table] && at < screen_rows() - 1; i++) {
            struct top_line line =
                i ? top_row(answer, table, json_array_get(rows[table], i - 1), narrow)
                  : top_heading(table, narrow);
            screen_put(at++, line.figures, line.name, i == 0);
        }
        json_decref(rows[table]);
    }
    char help[96];
    snprintf(help, sizeof help, "q quit  s/r/b/e sort: %s  n/p/c/k one table  a all",
             view.order ? view.order : "share");
    screen_put(screen_rows() - 1, help, "", false);
}

static void press(struct top_view *view, int key)
{
    static const char order_keys[] = "srbe", table_keys[] = "npcka";
    static const char *const orders[] = {NULL, "requests", "bytes", "errors"};
    for (size_t i = 0; order_keys[i]; i++)
        if (key == order_keys[i])
            view->order = orders[i];
    for (size_t i = 0; table_keys[i]; i++)
        if (key == table_keys[i])
            view->only = i;
}

/* Takes the first answer over. */
static void watch_live(struct channel *session, json_t *answer)
{
    struct top_view view = {.only = TOP_TABLES};
    double due_s = steady_seconds() + REFRESH_S;
    for (int key = SCREEN_NO_KEY; key != 'q';) {
        press(&view, key);
        if (steady_seconds() >= due_s) {
            json_decref(answer);
            answer = session_call(session, "top", NULL);
            add_status(session, answer);
            due_s = steady_seconds() + REFRESH_S;
        }
        draw(answer, view);
        double left_s = due_s - steady_seconds();
        key = screen_show(1 + (unsigned)(1000 * MAX(left_s, 0)));
    }
    json_decref(answer);
}

enum ctl_outcome run_top(const struct invocation *invocation)
{
    json_t *answer = first_look(invocation->session);
    if (!invocation->json && screen_open()) {
        watch_live(invocation->session, answer);
        screen_close();
    } else {
        inspect_show(invocation->json, answer, print_top);
    }
    return OUTCOME_YES;
}

#include "admin/traffic.h"

#include <search.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "proto/control.h"
#include "proto/proto.h"

/*
 * Among many keys that are equally idle, some get two or three samples by chance, each of which may
 * stand for thousands of requests. So it takes more to be listed, or else samples that were all but
 * sure to be taken, and a share that matters.
 */
#define LISTED_SAMPLES 4
#define SURE_WEIGHT 2
#define LISTED_SHARE 0.01

#define FIGURE_MAX 1e18
#define FIGURES(X) X(requests) X(bytes) X(errors) X(samples)

struct traffic_row {
    struct proto_span name; /* first, so that a name can stand for its row */
    struct traffic_figures figures;
    double share;
    bool sure, listed;
};

void traffic_free(struct traffic *traffic)
{
    for (size_t i = 0; i < TRAFFIC_TABLES; i++)
        tdestroy(traffic->trees[i], free);
    *traffic = (struct traffic){0};
}

static int by_name(const void *left, const void *right)
{
    return span_compare(*(const struct proto_span *)left, *(const struct proto_span *)right);
}

static void add_figures(struct traffic_figures *sum, struct traffic_figures more)
{
#define ADD(name) sum->name += more.name;
    FIGURES(ADD)
}

static struct traffic_row *add_to_row(struct traffic *traffic, enum traffic_table table,
                                      struct proto_span name, struct traffic_figures figures)
{
    struct traffic_row **found = tfind(&name, &traffic->trees[table], by_name);
    struct traffic_row *row = found ? *found : must_calloc(1, sizeof *row + name.size);
    if (!found) {
        row->name = (struct proto_span){memcpy(row + 1, name.bytes, name.size), name.size};
        CHECK(tsearch(row, &traffic->trees[table], by_name));
    }
    add_figures(&row->figures, figures);
    return row;
}

void traffic_add(struct traffic *traffic, const struct request_sample *sample, size_t prefix_size)
{
    const struct proto_span names[TRAFFIC_TABLES] = {
        [TRAFFIC_PREFIXES] = {sample->key, prefix_size},
        [TRAFFIC_CLIENTS] = {(const uint8_t *)sample->client, sample->client_size},
        [TRAFFIC_KEYS] = {sample->key, sample->key_size}};
    struct traffic_figures figures = {.requests = sample->weight,
                                      .bytes = sample->weight *
                                               (sample->key_size + (double)sample->value_bytes),
                                      .errors = sample->failed ? sample->weight : 0,
                                      .samples = 1};
    add_figures(&traffic->total, figures);
    for (size_t i = 0; i < TRAFFIC_TABLES; i++)
        if (sample->key_size || i == TRAFFIC_CLIENTS)
            add_to_row(traffic, i, names[i], figures)->sure |= sample->weight < SURE_WEIGHT;
}

/* ---- Ranking ---- */

struct traffic_ranking {
    struct traffic_figures total;
    struct buffer rows; /* of struct traffic_row */
};

static void rank_row(const void *node, VISIT visit, void *context)
{
    if (visit != postorder && visit != leaf)
        return;
    struct traffic_ranking *ranking = context;
    struct traffic_row row = **(const struct traffic_row *const *)node;
    row.share = MAX(row.figures.requests / MAX(ranking->total.requests, 1),
                    MAX(row.figures.bytes / MAX(ranking->total.bytes, 1),
                        row.figures.errors / MAX(ranking->total.errors, 1)));
    if (row.listed || row.figures.samples >= LISTED_SAMPLES ||
        (row.sure && row.share >= LISTED_SHARE))
        buffer_put(&ranking->rows, &row, sizeof row);
}

static int by_falling_share(const void *left_row, const void *right_row)
{
    const struct traffic_row *left = left_row, *right = right_row;
    int order = (left->share < right->share) - (left->share > right->share);
    return order ? order : span_compare(left->name, right->name);
}

/* Copies of the rows to list. Free the buffer. */
static struct buffer rank(const struct traffic *traffic, enum traffic_table table)
{
    struct traffic_ranking ranking = {.total = traffic->total};
    twalk_r(traffic->trees[table], rank_row, &ranking);
    size_t count = BUFFER_COUNT(&ranking.rows, struct traffic_row);
    if (count)
        qsort(ranking.rows.bytes, count, sizeof(struct traffic_row), by_falling_share);
    ranking.rows.size = MIN(count, TRAFFIC_ROWS_MAX) * sizeof(struct traffic_row);
    return ranking.rows;
}

/* ---- Between nodes ---- */

static uint64_t rounded(double figure)
{
    return (uint64_t)MIN(figure + 0.5, FIGURE_MAX);
}

static void put_figures(struct buffer *out, const struct traffic_figures *figures)
{
#define PUT(name) buffer_put_u64(out, rounded(figures->name));
    FIGURES(PUT)
}

static struct traffic_figures take_figures(struct reader *in)
{
    struct traffic_figures figures;
#define TAKE(name) figures.name = (double)reader_u64(in);
    FIGURES(TAKE)
    return figures;
}

void traffic_encode(const struct traffic *traffic, struct buffer *out)
{
    put_figures(out, &traffic->total);
    for (size_t table = 0; table < TRAFFIC_TABLES; table++) {
        struct buffer ranked = rank(traffic, table);
        for (size_t i = 0; i < BUFFER_COUNT(&ranked, struct traffic_row); i++) {
            const struct traffic_row *row = &BUFFER_ITEMS(&ranked, struct traffic_row)[i];
            buffer_put_u8(out, (uint8_t)table);
            buffer_put_u8(out, (uint8_t)row->name.size);
            buffer_put(out, row->name.bytes, row->name.size);
            put_figures(out, &row->figures);
        }
        buffer_free(&ranked);
    }
}

void traffic_merge(struct traffic *traffic, struct reader in)
{
    struct traffic_figures total = take_figures(&in);
    if (!in.failed)
        add_figures(&traffic->total, total);
    while (in.left) {
        uint8_t table = reader_u8(&in);
        struct proto_span name = {.size = reader_u8(&in)};
        name.bytes = reader_bytes(&in, name.size);
        struct traffic_figures figures = take_figures(&in);
        if (in.failed || table >= TRAFFIC_TABLES)
            return;
        add_to_row(traffic, table, name, figures)->listed = true;
    }
}

/* ---- For operators ---- */

static json_t *with_figures(json_t *report, const struct traffic_figures *figures)
{
#define SET(name) \
    json_object_set_new(report, #name, json_integer((json_int_t)rounded(figures->name)));
    FIGURES(SET)
    return report;
}

json_t *traffic_report(const struct traffic *traffic)
{
    static const char *const names[TRAFFIC_TABLES][2] = {
        {"prefixes", "prefix"}, {"clients", "client"}, {"keys", "key"}};
    json_t *report = json_pack("{so}", "total", with_figures(json_object(), &traffic->total));
    for (size_t table = 0; table < TRAFFIC_TABLES; table++) {
        json_t *rows = json_array();
        struct buffer ranked = rank(traffic, table);
        for (size_t i = 0; i < BUFFER_COUNT(&ranked, struct traffic_row); i++) {
            const struct traffic_row *row = &BUFFER_ITEMS(&ranked, struct traffic_row)[i];
            json_t *named =
                json_pack("{so}", names[table][1], control_text(row->name.bytes, row->name.size));
            json_array_append_new(rows, with_figures(named, &row->figures));
        }
        buffer_free(&ranked);
        json_object_set_new(report, names[table][0], rows);
    }
    return report;
}

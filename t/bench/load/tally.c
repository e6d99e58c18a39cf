#include "tally.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <sys/param.h>

void tally_latency(struct tally *tally, bool read, uint64_t duration_us)
{
    struct latencies *latencies = read ? &tally->reads : &tally->writes;
    histogram_record(&latencies->histogram, duration_us, 1);
    latencies->max_us = MAX(latencies->max_us, duration_us);
}

void tally_explain(struct tally *tally, const void *reason, size_t size)
{
    const unsigned char *bytes = reason;
    if (tally->first_error[0])
        return;
    for (size_t i = 0; i < MIN(size, sizeof tally->first_error - 1); i++)
        tally->first_error[i] = (char)(isprint(bytes[i]) ? bytes[i] : '?');
}

static json_int_t quantile_us(const struct latencies *latencies, double quantile)
{
    uint64_t limit_us = histogram_quantile_us(&latencies->histogram, quantile);
    return (json_int_t)MIN(limit_us, latencies->max_us);
}

static json_t *describe(const struct latencies *latencies)
{
    return json_pack("{sI sI sI sI sI}", "requests", (json_int_t)latencies->histogram.count,
                     "p50_us", quantile_us(latencies, 0.5), "p99_us", quantile_us(latencies, 0.99),
                     "p999_us", quantile_us(latencies, 0.999), "max_us",
                     (json_int_t)latencies->max_us);
}

static void add_count(json_t *report, const char *name, uint64_t count)
{
    json_object_set_new(report, name, json_integer((json_int_t)count));
}

void tally_print(const struct tally *tally, double seconds)
{
    uint64_t operations =
        tally->hits + tally->misses + tally->absent + tally->done + tally->refused;
    struct latencies all = tally->reads;
    histogram_add(&all.histogram, &tally->writes.histogram);
    all.max_us = MAX(all.max_us, tally->writes.max_us);

    json_t *report =
        json_pack("{sf sf}", "seconds", seconds, "per_second", (double)operations / seconds);
    add_count(report, "operations", operations);
    add_count(report, "hits", tally->hits);
    add_count(report, "misses", tally->misses);
    add_count(report, "absent", tally->absent);
    add_count(report, "refused", tally->refused);
    add_count(report, "errors", tally->errors);
    add_count(report, "wrong", tally->wrong);
    json_object_update_new(report, describe(&all));
    json_object_update_new(report,
                           json_pack("{ss so so}", "first_error", tally->first_error, "reads",
                                     describe(&tally->reads), "writes", describe(&tally->writes)));
    json_dumpf(report, stdout, JSON_REAL_PRECISION(9));
    json_decref(report);
    printf("\n");
    (void)fflush(stdout);
}

#include "admin/status_page.h"

#include <stdlib.h>

#include "admin/metrics_page.h"
#include "admin/monitor.h"
#include "admin/report.h"
#include "admin/timeline.h"
#include "base/check.h"
#include "net/http.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

struct status_page {
    struct daemon *daemon;
    struct http *http;
};

static bool write_html(void *context, struct buffer *body)
{
    (void)context;
    static const uint8_t html[] = {
#include "src/admin/status_page.html.inc"
    };
    buffer_put(body, html, sizeof html);
    return true;
}

static bool write_script(void *context, struct buffer *body)
{
    (void)context;
    static const uint8_t script[] = {
#include "src/admin/status_page.js.inc"
    };
    buffer_put(body, script, sizeof script);
    return true;
}

static bool write_status(void *context, struct buffer *body)
{
    struct daemon *daemon = ((struct status_page *)context)->daemon;
    const struct node *node = turns_begin(daemon->turns);
    json_t *status = report_status(daemon, node);
    if (node_joined(node)) {
        json_object_set_new(status, "map", report_map(node));
        json_object_set_new(status, "ring_prefixes", monitor_prefixes(daemon->monitor));
    }
    turns_end(daemon->turns);
    json_object_set_new(status, "timeline",
                        timeline_samples(monitor_timeline(daemon->monitor), instant_now()));
    report_encode(body, status);
    return true;
}

static bool write_metrics(void *context, struct buffer *body)
{
    struct daemon *daemon = ((struct status_page *)context)->daemon;
    struct metric_readings readings;
    struct latency_readings latencies;
    turns_begin(daemon->turns);
    readings_take(&readings, daemon);
    latency_readings_take(&latencies, daemon);
    json_t *prefixes = prefix_readings_report(daemon);
    turns_end(daemon->turns);
    metrics_write_page(body, &readings, &latencies);
    metrics_write_prefixes(body, prefixes);
    json_decref(prefixes);
    return true;
}

/* The main loop gives the node its turns, so it answers only while the node is not stuck. */
static bool write_liveness(void *context, struct buffer *body)
{
    (void)context;
    buffer_printf(body, "alive\n");
    return true;
}

/*
 * A node that has been ready stays so while it can serve any partition. Otherwise one partition
 * without a majority would take every node out of a load balancer.
 */
static const char *obstacle_to_service(const struct status_page *page, const struct node *node)
{
    struct node_metrics now;
    node_metrics(node, &now);
    if (page->daemon->stopping)
        return "stopping";
    if (!now.joined)
        return "not joined";
    if (now.partitions_leaderless == ring_identity(node_ring(node))->partitions)
        return "no partition has a primary";
    return monitor_was_ready(page->daemon->monitor) ? NULL : "catching up";
}

static bool write_readiness(void *context, struct buffer *body)
{
    struct status_page *page = context;
    const char *obstacle = obstacle_to_service(page, turns_share(page->daemon->turns));
    turns_unshare(page->daemon->turns);
    buffer_printf(body, "%s\n", obstacle ? obstacle : "ready");
    return !obstacle;
}

static const struct http_page pages[] = {
    {"/", "text/html; charset=utf-8", write_html},
    {"/status.js", "text/javascript; charset=utf-8", write_script},
    {"/status.json", "application/json", write_status},
    {"/metrics", "text/plain; version=0.0.4; charset=utf-8", write_metrics},
    {"/livez", PLAIN_TEXT, write_liveness},
    {"/readyz", PLAIN_TEXT, write_readiness},
};

struct status_page *status_page_open(struct daemon *daemon, struct sockets *sockets)
{
    struct status_page *page = must_calloc(1, sizeof *page);
    page->daemon = daemon;
    page->http = http_open(daemon->base, sockets, pages, COUNT_OF(pages), page);
    sockets->count = 0;
    return page;
}

void status_page_close(struct status_page *page)
{
    if (page)
        http_close(page->http);
    free(page);
}

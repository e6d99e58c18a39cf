/* Requests, bytes and errors by prefix, client and key, estimated from the workers' samples. */
#ifndef ADMIN_TRAFFIC_H
#define ADMIN_TRAFFIC_H

#include <jansson.h>

#include "client/sampler.h"

/* Of each table. They are those with the greatest share of the requests, bytes or errors. */
#define TRAFFIC_ROWS_MAX 40

enum traffic_table {
    TRAFFIC_PREFIXES,
    TRAFFIC_CLIENTS,
    TRAFFIC_KEYS,
    TRAFFIC_TABLES,
};

struct traffic_figures {
    double requests, bytes, errors, samples;
};

/* All zeroes is none. */
struct traffic {
    struct traffic_figures total;
    void *trees[TRAFFIC_TABLES]; /* tsearch's, of struct traffic_row */
};

void traffic_free(struct traffic *traffic);
void traffic_add(struct traffic *traffic, const struct request_sample *sample, size_t prefix_size);

/* figures {table:1 size:1 name figures}, where figures are requests:8 bytes:8 errors:8 samples:8 */
void traffic_encode(const struct traffic *traffic, struct buffer *out);
/* Adds what another node has encoded, as far as it is whole and sound. */
void traffic_merge(struct traffic *traffic, struct reader in);

/* {"total", "prefixes", "clients", "keys"}, the busiest rows first. */
json_t *traffic_report(const struct traffic *traffic);

#endif

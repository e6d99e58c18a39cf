/* HTTP requests by libcurl, on the main loop. */
#ifndef FRONT_ORIGIN_TRANSFER_H
#define FRONT_ORIGIN_TRANSFER_H

#include <curl/curl.h>

#include "front/origin/response.h"
#include "front/task/task.h"

struct origin_transfer_limits {
    const char *ca; /* NULL for the system's authorities */
    uint32_t timeout_s, body_max_bytes;
    unsigned idle_connections_max;
};

struct origin_transfers;

/* `ca` outlives them. */
struct origin_transfers *origin_transfers_open(struct loop *loop,
                                               const struct origin_transfer_limits *limits);
/* After every transfer has been closed. */
void origin_transfers_close(struct origin_transfers *transfers);

/* A task that makes one request. Its body is covered by what the task has reserved. */
struct origin_transfer {
    struct task task;

    /* Once it has ended. */
    long status; /* 0 if no whole response came, and `failure` says why */
    struct response response;
    struct buffer body;
    char failure[CURL_ERROR_SIZE];

    struct origin_transfers *transfers;
    CURL *handle;
    struct curl_slist *fields;
    task_step *ended;
    size_t header_bytes;
    const char *excess; /* what was too large */
};

/* With an ETag the request is conditional. */
void origin_transfer_start(struct origin_transfer *transfer, struct origin_transfers *transfers,
                           const char *url, const uint8_t *etag, size_t etag_size,
                           task_step *ended);
/* Ends it if it runs, and frees the body. Does nothing to one that is all zeroes. */
void origin_transfer_close(struct origin_transfer *transfer);

#endif

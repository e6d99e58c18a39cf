/* HTTP requests by libcurl, on the main loop. */
#ifndef FRONT_ORIGIN_TRANSFER_H
#define FRONT_ORIGIN_TRANSFER_H

#include <curl/curl.h>

#include "front/origin/response.h"
#include "front/task/task.h"

struct transfer_limits {
    const char *ca; /* NULL for the system's authorities */
    uint32_t timeout_s, body_max_bytes;
    unsigned idle_connections_max;
};

struct transfers;

/* `ca` outlives them. */
struct transfers *transfers_open(struct loop *loop, const struct transfer_limits *limits);
/* After every transfer has been closed. */
void transfers_close(struct transfers *transfers);

/* A task that makes one request. Its body is covered by what the task has reserved. */
struct transfer {
    struct task task;

    /* Once it has ended. */
    long status; /* 0 if no whole response came, and `failure` says why */
    struct response response;
    struct buffer body;
    char failure[CURL_ERROR_SIZE];

    struct transfers *transfers;
    CURL *handle;
    struct curl_slist *fields;
    task_step *ended;
    size_t header_bytes;
    const char *excess; /* what was too large */
};

/* With an ETag the request is conditional. */
void transfer_start(struct transfer *transfer, struct transfers *transfers, const char *url,
                    const uint8_t *etag, size_t etag_size, task_step *ended);
/* Ends it if it runs, and frees the body. Does nothing to one that is all zeroes. */
void transfer_close(struct transfer *transfer);

#endif

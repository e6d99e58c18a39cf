/* HTTP requests by libcurl, on the main loop. */
#ifndef FRONT_ORIGIN_DOWNLOAD_H
#define FRONT_ORIGIN_DOWNLOAD_H

#include <curl/curl.h>

#include "front/origin/response.h"
#include "front/task/task.h"

struct download_limits {
    const char *ca; /* NULL for the system's authorities */
    uint32_t timeout_s, body_max_bytes;
    unsigned idle_connections_max;
};

struct downloads;

/* `ca` outlives them. */
struct downloads *downloads_open(struct loop *loop, const struct download_limits *limits);
/* After every download has been closed. */
void downloads_close(struct downloads *downloads);

/* A task that makes one request. Its body is covered by what the task has reserved. */
struct download {
    struct task task;

    /* Once it has ended. */
    long status; /* 0 if no whole response came, and `failure` says why */
    struct response response;
    struct buffer body;
    char failure[CURL_ERROR_SIZE];

    struct downloads *downloads;
    CURL *handle;
    struct curl_slist *fields;
    task_step *ended;
    size_t header_bytes;
    const char *excess; /* what was too large */
};

/* With an ETag the request is conditional. */
void download_start(struct download *download, struct downloads *downloads, const char *url,
                    const uint8_t *etag, size_t etag_size, task_step *ended);
/* Ends it if it runs, and frees the body. Does nothing to one that is all zeroes. */
void download_close(struct download *download);

#endif

/*
 * The log of slow and failed requests. Each worker keeps the worst of each kind and a count, and
 * once a second the worst of all workers is written. worker.h has the workers' side.
 */
#ifndef CLIENT_REQUEST_LOG_H
#define CLIENT_REQUEST_LOG_H

#include <pthread.h>

#include "base/buffer.h"

/* Of one kind: so many lines a second apart, and while it goes on, one in each period. */
#define REQUEST_LOG_BURST_LINES 10
#define REQUEST_LOG_PERIOD_S 10

enum request_log_kind {
    LOGGED_SLOW,
    LOGGED_FAILED,
    LOGGED_REFUSED, /* the client's fault */
    LOGGED_KINDS,
};

/* Since the last line. */
struct worst_request {
    uint64_t count;
    uint64_t rank_us;
    struct buffer text;
};

struct request_log {
    pthread_mutex_t mutex;
    struct worst_request worst[LOGGED_KINDS];
};

/* The first worker's: for each kind, the seconds for which lines have been written in advance. */
struct request_log_pace {
    unsigned owed_s[LOGGED_KINDS];
};

struct client_worker;

/* Once a second, on the first worker. Without a `pace` it writes all that is left. */
void request_log_write(struct client_worker *const *workers, unsigned count,
                       struct request_log_pace *pace);
void request_log_destroy(struct request_log *log);

#endif

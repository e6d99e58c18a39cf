/* The connections that have sent `watch`, on all workers. worker.h has the workers' side. */
#ifndef CLIENT_WATCHERS_H
#define CLIENT_WATCHERS_H

#include <pthread.h>
#include <sys/queue.h>

#include "model/evicted.h"

/* Both as memcached's. A watcher has one buffer on its way out, and one that fills. */
#define WATCHERS_MAX 20
#define WATCHER_BUFFER_BYTES (256u << 10)

struct watchers {
    pthread_mutex_t mutex; /* taken after the node's lock, if both are */
    LIST_HEAD(, watcher) all;
    /* Written under the mutex. */
    _Atomic unsigned kinds, count;
};

#endif

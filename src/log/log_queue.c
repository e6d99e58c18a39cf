#include "log/log_queue.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define LAST_WORDS_BYTES (8u << 10)

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t filled, emptied;
    /* The writer reads its line without the mutex; others only append. */
    char bytes[LOG_QUEUE_BYTES + LAST_WORDS_BYTES];
    size_t size;
    bool started;
    bool stalled; /* a flush gave up, and nothing has been written since */
} queue = {.mutex = PTHREAD_MUTEX_INITIALIZER,
           .filled = PTHREAD_COND_INITIALIZER,
           .emptied = PTHREAD_COND_INITIALIZER};

static _Atomic uint64_t dropped;

static void write_line(const char *line, size_t size)
{
    while (size) {
        ssize_t written = write(STDERR_FILENO, line, size);
        if (written > 0) {
            line += written;
            size -= (size_t)written;
        } else if (written < 0 && (errno == EAGAIN || errno == EINTR)) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else {
            dropped++;
            return;
        }
    }
}

/* With the mutex. One write for each line, which keeps it whole in a pipe that others share. */
static void write_queued(void)
{
    while (queue.size) {
        const char *end = memchr(queue.bytes, '\n', queue.size);
        size_t size = end ? (size_t)(end - queue.bytes) + 1 : queue.size;
        pthread_mutex_unlock(&queue.mutex);
        write_line(queue.bytes, size);
        pthread_mutex_lock(&queue.mutex);
        queue.size -= size;
        memmove(queue.bytes, queue.bytes + size, queue.size);
        queue.stalled = false;
    }
    pthread_cond_broadcast(&queue.emptied);
}

static _Noreturn void *run_writer(void *context)
{
    (void)context;
    pthread_mutex_lock(&queue.mutex);
    for (;;) {
        write_queued();
        pthread_cond_wait(&queue.filled, &queue.mutex);
    }
}

static void put(const void *line, size_t size, size_t limit)
{
    pthread_mutex_lock(&queue.mutex);
    if (queue.size + size <= limit) {
        memcpy(queue.bytes + queue.size, line, size);
        queue.size += size;
        pthread_cond_signal(&queue.filled);
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&queue.mutex);
}

void log_queue_put(const void *line, size_t size)
{
    put(line, size, LOG_QUEUE_BYTES);
}

void log_queue_put_last(const void *line, size_t size)
{
    put(line, size, sizeof queue.bytes);
    log_queue_flush();
}

static ssize_t on_printed(void *context, const char *bytes, size_t size)
{
    (void)context;
    log_queue_put_last(bytes, size);
    return (ssize_t)size;
}

/* With the mutex. The thread takes no signals: they are the main loop's. */
static bool start_writer(void)
{
    if (queue.started)
        return true;
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    queue.started = pthread_create(&thread, NULL, run_writer, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (queue.started) {
        pthread_setname_np(thread, "log");
        pthread_detach(thread);
    }
    return queue.started;
}

bool log_queue_start(void)
{
    pthread_mutex_lock(&queue.mutex);
    bool started = start_writer();
    pthread_mutex_unlock(&queue.mutex);
    FILE *printed = fopencookie(NULL, "w", (cookie_io_functions_t){.write = on_printed});
    if (printed) {
        setvbuf(printed, NULL, _IONBF, 0);
        stderr = printed;
    }
    return started && printed;
}

void log_queue_flush(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += LOG_FLUSH_S;
    pthread_mutex_lock(&queue.mutex);
    /* A process that cannot have a second thread must still say so. */
    if (queue.size && !start_writer())
        write_queued();
    while (queue.size && !queue.stalled)
        if (pthread_cond_clockwait(&queue.emptied, &queue.mutex, CLOCK_MONOTONIC, &deadline))
            queue.stalled = true;
    pthread_mutex_unlock(&queue.mutex);
}

bool log_queue_empty(void)
{
    pthread_mutex_lock(&queue.mutex);
    bool empty = !queue.size;
    pthread_mutex_unlock(&queue.mutex);
    return empty;
}

uint64_t log_queue_dropped(void)
{
    return dropped;
}

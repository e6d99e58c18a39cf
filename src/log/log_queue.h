/*
 * Takes the log to standard error on a thread of its own, so that a reader that has stopped, or a
 * disk that hangs, stops no other thread. Safe on any thread. It neither allocates nor fails a
 * CHECK, since those report through it.
 */
#ifndef LOG_LOG_QUEUE_H
#define LOG_LOG_QUEUE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Lines beyond this are dropped and counted. */
#define LOG_QUEUE_BYTES (64u << 10)
#define LOG_FLUSH_S 3

/* One whole line. Before log_queue_start it only waits. */
void log_queue_put(const void *line, size_t size);
/*
 * Starts the thread, so no fork may follow. From then on, what is printed to `stderr` goes the way
 * of log_queue_put_last.
 */
bool log_queue_start(void);
/* Starts it if need be, and waits until all is written: at most LOG_FLUSH_S for any one stall. */
void log_queue_flush(void);
/* For a process's last words: they have room of their own, and are flushed. */
void log_queue_put_last(const void *line, size_t size);

bool log_queue_empty(void);
/* Lines dropped, or refused by standard error, since the start. */
uint64_t log_queue_dropped(void);

#endif

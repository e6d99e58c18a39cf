/* The process's log, on standard error: one line an event. Safe on any thread; never waits. */
#ifndef LOG_LOG_H
#define LOG_LOG_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/log_level.h"

#define LOG_LINE_MAX_BYTES 1024
/* Lines of one kind beyond this many in one period are counted instead of written. */
#define LOG_BURST_LINES 20
#define LOG_PERIOD_S 10

/* Control characters are escaped. Never pass it a value or a secret. A kind is one `format`. */
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For a line formatted elsewhere; lines that differ only in digits are of one kind. */
void log_text(enum log_level level, const char *line);
/* The same, for what an outsider can cause at will: an equal line is left out for a minute. */
void log_unless_repeated(enum log_level level, const char *line);
/* An error that ends the process at once, as a crash would. */
_Noreturn void log_exit(int status, const char *line);
/* The same with status 1, for what may pass. */
_Noreturn void log_fatal(const char *line);
/* Logs an error and is false, for `return log_failure(...)`. */
#define log_failure(...) (log_line(LOG_LEVEL_ERROR, __VA_ARGS__), false)

/* For a key or a name: it cannot end its quotes, or reach a terminal as anything but ASCII. */
void log_put_quoted(struct buffer *out, const void *text, size_t size);
/* What the calling thread gives log_line starts with this, until the next call. */
void log_set_preamble(const char *text);

/* Until this call lines read "ringcached: ..."; after it they start with the time and level. */
void log_start_timestamps(void);

/* 0 logs the node's events; 1 adds clients' faults, such as failed logins and handshakes. */
void log_set_verbosity(unsigned verbosity);
unsigned log_verbosity(void);

#endif

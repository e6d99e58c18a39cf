#include "log/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/repeat_filter.h"
#include "log/log_queue.h"

/* Kinds that collide share one allowance. */
#define LOG_KINDS 251

static struct allowance {
    uint64_t period;
    unsigned written, dropped;
} allowances[LOG_KINDS];

#define VERBOSITY_MAX 2 /* as memcached's */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool timestamps;
static atomic_uint current_verbosity;
static _Thread_local const char *preamble = "";

static void put_prefix(struct buffer *out, enum log_level level)
{
    static const char *const names[] = {"error", "warning", "info"};
    if (!timestamps) {
        buffer_printf(out, "ringcached: ");
        return;
    }
    struct timespec now;
    struct tm fields;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &fields));
    buffer_printf(out, "%s.%03ldZ %s: ", date, now.tv_nsec / 1000000, names[level]);
}

static void emit(void (*put)(const void *line, size_t size), enum log_level level, const char *line,
                 unsigned dropped)
{
    struct buffer out = {0};
    put_prefix(&out, level);
    for (size_t i = 0; line[i] && i < LOG_LINE_MAX_BYTES; i++) {
        uint8_t byte = (uint8_t)line[i];
        if (iscntrl(byte))
            buffer_printf(&out, "\\x%02x", byte);
        else
            buffer_put_u8(&out, byte);
    }
    if (dropped)
        buffer_printf(&out, " (%u earlier lines like this one were left out)", dropped);
    buffer_put_u8(&out, '\n');
    put(out.bytes, out.size);
    buffer_free(&out);
}

/* With the mutex. */
static void emit_losses(void)
{
    static uint64_t told;
    uint64_t lost = log_queue_dropped();
    if (lost == told || !log_queue_empty())
        return;
    char line[96];
    snprintf(line, sizeof line, "%" PRIu64 " lines were lost: standard error did not take them",
             lost - told);
    emit(log_queue_put, LOG_LEVEL_WARNING, line, 0);
    told = lost;
}

static struct allowance *allowance_of(const char *kind)
{
    unsigned hash = 0;
    for (; *kind; kind++)
        if (!isdigit((uint8_t)*kind))
            hash = hash * 31 + (uint8_t)*kind;
    return &allowances[hash % LOG_KINDS];
}

static void emit_limited(enum log_level level, const char *kind, const char *line)
{
    uint64_t now_s = instant_steady_us() / SECOND_US;
    struct allowance *allowance = allowance_of(kind);
    pthread_mutex_lock(&mutex);
    if (now_s - allowance->period >= LOG_PERIOD_S) {
        allowance->period = now_s;
        allowance->written = 0;
    }
    emit_losses();
    if (allowance->written < LOG_BURST_LINES) {
        emit(log_queue_put, level, line, allowance->dropped);
        allowance->written++;
        allowance->dropped = 0;
    } else {
        allowance->dropped++;
    }
    pthread_mutex_unlock(&mutex);
}

void log_line(enum log_level level, const char *format, ...)
{
    char line[LOG_LINE_MAX_BYTES];
    size_t start = (size_t)snprintf(line, sizeof line, "%s", preamble);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + start, sizeof line - start, format, arguments);
    va_end(arguments);
    emit_limited(level, format, line);
}

void log_text(enum log_level level, const char *line)
{
    emit_limited(level, line, line);
}

void log_unless_repeated(enum log_level level, const char *line)
{
    static struct repeat_filter filter;
    pthread_mutex_lock(&mutex);
    bool admitted = repeat_filter_admits(&filter, line, instant_steady_us());
    pthread_mutex_unlock(&mutex);
    if (admitted)
        log_text(level, line);
}

void log_exit(int status, const char *line)
{
    emit(log_queue_put_last, LOG_LEVEL_ERROR, line, 0);
    _exit(status);
}

void log_fatal(const char *line)
{
    log_exit(EXIT_FAILURE, line);
}

void log_put_quoted(struct buffer *out, const void *text, size_t size)
{
    const uint8_t *bytes = text;
    buffer_put_u8(out, '"');
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] < ' ' || bytes[i] > '~' || bytes[i] == '"' || bytes[i] == '\\')
            buffer_printf(out, "\\x%02x", bytes[i]);
        else
            buffer_put_u8(out, bytes[i]);
    }
    buffer_printf(out, "\"");
}

void log_set_preamble(const char *text)
{
    preamble = text;
}

void log_start_timestamps(void)
{
    timestamps = true;
}

void log_set_verbosity(unsigned verbosity)
{
    current_verbosity = MIN(verbosity, VERBOSITY_MAX);
}

unsigned log_verbosity(void)
{
    return current_verbosity;
}

#include <stdarg.h>
#include <stdio.h>

#include "ring/internal.h"

#define LINE_MAX_BYTES 1024

/* Addresses and zones come from other nodes, and must not break a line or steer a terminal. */
__attribute__((format(printf, 2, 0))) static void format_line(char *line, const char *format,
                                                              va_list arguments)
{
    vsnprintf(line, LINE_MAX_BYTES, format, arguments);
    for (; *line; line++)
        if ((unsigned char)*line < ' ' || *line == 0x7f)
            *line = '?';
}

#define FORMAT_LINE(line, format)         \
    char line[LINE_MAX_BYTES];            \
    va_list arguments;                    \
    va_start(arguments, format);          \
    format_line(line, format, arguments); \
    va_end(arguments)

void ring_log(const struct ring *ring, enum log_level level, const char *format, ...)
{
    FORMAT_LINE(line, format);
    ring->host.log(ring->host.context, level, line);
}

void ring_log_news(struct ring *ring, enum log_level level, const char *format, ...)
{
    FORMAT_LINE(line, format);
    if (repeat_filter_admits(&ring->logged, line, ring->awake_us))
        ring->host.log(ring->host.context, level, line);
}

void ring_fatal(struct ring *ring, const char *format, ...)
{
    FORMAT_LINE(line, format);
    if (!ring->stopped)
        ring->host.fatal(ring->host.context, line);
    ring->stopped = true;
}

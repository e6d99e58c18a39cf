#include "ring/local/local.h"

#include <stdio.h>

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

void local_vlog(const struct ring_local *local, enum log_level level, const char *format,
                va_list arguments)
{
    char line[LINE_MAX_BYTES];
    format_line(line, format, arguments);
    local->host.log(local->host.context, level, line);
}

void local_log(const struct ring_local *local, enum log_level level, const char *format, ...)
{
    FORMAT_LINE(line, format);
    local->host.log(local->host.context, level, line);
}

void local_log_once(struct ring_local *local, enum log_level level, const char *format, ...)
{
    FORMAT_LINE(line, format);
    if (repeat_filter_admits(&local->logged, line, local->awake_us))
        local->host.log(local->host.context, level, line);
}

void local_fatal(struct ring_local *local, const char *format, ...)
{
    FORMAT_LINE(line, format);
    if (!local->stopped)
        local->host.fatal(local->host.context, line);
    local->stopped = true;
}

#include "ctl/terminal.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/check.h"
#include "base/clock.h"

#define BAR_COLUMNS 16
#define REDRAW_S 0.1
#define LOG_EVERY_S 5.0

static bool bar_on_screen;
static void (*restore_terminal)(void);

static void erase_bar(void)
{
    if (bar_on_screen)
        fputs("\r\033[K", stderr);
    bar_on_screen = false;
}

void before_failing(void (*restore)(void))
{
    restore_terminal = restore;
}

void fail(const char *format, ...)
{
    if (restore_terminal)
        restore_terminal();
    fflush(stdout);
    erase_bar();
    fputs("ringctl: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(OUTCOME_FAILED);
}

bool confirm(const char *question)
{
    fflush(stdout);
    fprintf(stderr, "%s Type yes to go on: ", question);
    char answer[16];
    if (!fgets(answer, sizeof answer, stdin))
        return false;
    answer[strcspn(answer, "\r\n")] = '\0';
    return strcmp(answer, "yes") == 0;
}

struct words words_of_bytes(double bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1000;
    struct words words;
    snprintf(words.text, sizeof words.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return words;
}

struct words words_of_seconds(double seconds)
{
    struct words words;
    if (seconds < 100)
        snprintf(words.text, sizeof words.text, "%.1f s", seconds);
    else if (seconds < 6000)
        snprintf(words.text, sizeof words.text, "%.0f min", seconds / 60);
    else
        snprintf(words.text, sizeof words.text, "%.1f h", seconds / 3600);
    return words;
}

struct words words_of_time(uint64_t unix_s)
{
    struct words words = {"?"};
    time_t moment = (time_t)unix_s;
    struct tm parts;
    if (gmtime_r(&moment, &parts))
        strftime(words.text, sizeof words.text, "%FT%TZ", &parts);
    return words;
}

double steady_seconds(void)
{
    return (double)clock_us(CLOCK_MONOTONIC) / SECOND_US;
}

void pause_ms(unsigned duration_ms)
{
    usleep(duration_ms * 1000);
}

struct progress progress_start(const char *title, const char *unit, uint64_t total)
{
    double now_s = steady_seconds();
    return (struct progress){
        .title = title, .unit = unit, .total = total, .started_s = now_s, .shown_s = now_s};
}

static void print_progress(const struct progress *progress, double elapsed_s)
{
    fprintf(stderr, "%s ", progress->title);
    if (progress->total) {
        fputc('[', stderr);
        for (uint64_t i = 0; i < BAR_COLUMNS; i++)
            fputc(i < progress->done * BAR_COLUMNS / progress->total ? '#' : '.', stderr);
        fprintf(stderr, "] %" PRIu64 "/%" PRIu64, progress->done, progress->total);
    } else {
        fprintf(stderr, "%" PRIu64, progress->done);
    }
    fprintf(stderr, " %s, %s/s", progress->unit,
            words_of_bytes((double)progress->bytes / elapsed_s).text);
    if (progress->done && progress->done < progress->total) {
        double left = (double)(progress->total - progress->done) / (double)progress->done;
        fprintf(stderr, ", %s left", words_of_seconds(elapsed_s * left).text);
    }
}

void progress_show(struct progress *progress)
{
    double now_s = steady_seconds();
    if (now_s - progress->shown_s < REDRAW_S)
        return;
    bool terminal = isatty(STDERR_FILENO);
    if (!terminal && now_s - progress->shown_s < LOG_EVERY_S)
        return;
    progress->shown_s = now_s;
    erase_bar();
    print_progress(progress, now_s - progress->started_s);
    bar_on_screen = terminal;
    if (!terminal)
        fputc('\n', stderr);
}

double progress_end(const struct progress *progress)
{
    erase_bar();
    return steady_seconds() - progress->started_s;
}

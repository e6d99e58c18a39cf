/* What ringctl says to its operator. Results go to standard output, all else to standard error. */
#ifndef CTL_TERMINAL_H
#define CTL_TERMINAL_H

#include <stdbool.h>
#include <stdint.h>

enum ctl_outcome {
    OUTCOME_YES,
    OUTCOME_NO,     /* unhealthy, not safe to stop, not confirmed, or some items left out */
    OUTCOME_FAILED, /* the command could not be carried out */
};

/* Prints one line and exits with OUTCOME_FAILED. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Has fail() call that first. */
void before_failing(void (*restore)(void));

/* True if the operator types "yes". */
bool confirm(const char *question);

/* Returned by value, so that a call can stand among printf's arguments. */
struct words {
    char text[40];
};

struct words words_of_bytes(double bytes);
struct words words_of_seconds(double seconds);
/* In UTC. */
struct words words_of_time(uint64_t unix_s);

double steady_seconds(void);
void pause_ms(unsigned duration_ms);

/* A bar redrawn in place on a terminal; elsewhere a line every few seconds. */
struct progress {
    const char *title;
    const char *unit;
    uint64_t done, total; /* in units; a total of 0 is unknown */
    uint64_t bytes;       /* gives the rate */
    double started_s, shown_s;
};

struct progress progress_start(const char *title, const char *unit, uint64_t total);
/* Cheap when nothing is due. */
void progress_show(struct progress *progress);
/* Returns the seconds since the start. */
double progress_end(const struct progress *progress);

#endif

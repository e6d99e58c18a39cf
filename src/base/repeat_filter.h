/* Keeps a log line that others can cause at will from being written more than once a minute. */
#ifndef BASE_REPEAT_FILTER_H
#define BASE_REPEAT_FILTER_H

#include <stdbool.h>
#include <stdint.h>

#define REPEAT_FILTER_LINES 128

/* All zeroes is empty. Its user provides any locking. */
struct repeat_filter {
    struct {
        uint64_t hash, until_us;
    } lines[REPEAT_FILTER_LINES];
};

/* False also while the filter is full, which bounds the rate of all its lines together. */
bool repeat_filter_admits(struct repeat_filter *filter, const char *line, uint64_t now_us);

#endif

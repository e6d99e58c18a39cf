#include "base/repeat_filter.h"

#include <string.h>
#include <xxhash.h>

#include "base/instant.h"

#define PERIOD_US (60 * SECOND_US)

bool repeat_filter_admits(struct repeat_filter *filter, const char *line, uint64_t now_us)
{
    uint64_t hash = XXH3_64bits(line, strlen(line));
    size_t oldest = 0;
    for (size_t i = 0; i < REPEAT_FILTER_LINES; i++) {
        if (filter->lines[i].hash == hash && now_us < filter->lines[i].until_us)
            return false;
        if (filter->lines[i].until_us < filter->lines[oldest].until_us)
            oldest = i;
    }
    if (now_us < filter->lines[oldest].until_us)
        return false;
    filter->lines[oldest].hash = hash;
    filter->lines[oldest].until_us = now_us + PERIOD_US;
    return true;
}

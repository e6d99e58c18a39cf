/* Checks a history of real processes, read from standard input. history.h gives the format. */
#include <stdlib.h>

#include "base/instant.h"
#include "checker.h"

/* Nodes on one machine share a clock, but each corrects it by what it hears of the others'. */
#define CLOCK_ERROR_US SECOND_US

enum {
    EXIT_VIOLATED = 1,
    EXIT_MALFORMED = 2,
};

static bool read_history(struct history *history)
{
    char *line = NULL;
    size_t capacity = 0;
    bool sound = true;
    while (sound && getline(&line, &capacity, stdin) > 0)
        sound = history_parse(history, line);
    free(line);
    return sound && history->count;
}

int main(void)
{
    struct history history = {.clock_error_us = CLOCK_ERROR_US};
    int status = EXIT_SUCCESS;
    if (!read_history(&history)) {
        fprintf(stderr, "check-history: line %zu is not an operation\n", history.count + 1);
        status = EXIT_MALFORMED;
    } else if (history_check(&history, stdout)) {
        printf("%zu operations keep the promises\n", history.count);
    } else {
        status = EXIT_VIOLATED;
    }
    history_free(&history);
    return status;
}

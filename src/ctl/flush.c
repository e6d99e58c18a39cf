/* `ringctl flush`. */
#include <stdio.h>

#include "ctl/commands.h"

enum ctl_outcome run_flush(const struct invocation *invocation)
{
    session_send(invocation->session, CONTROL_FLUSH, 0, invocation->argument,
                 strlen(invocation->argument));
    session_receive(invocation->session, CONTROL_FLUSH, 1);
    puts("The items of that prefix are gone; their space is freed in the background.");
    if (invocation->argument[strlen(invocation->argument) - 1] == '*')
        puts("The * was part of the prefix, not a wildcard: keys without it stay.");
    return OUTCOME_YES;
}

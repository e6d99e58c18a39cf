/* `ringctl flush`. */
#include <stdio.h>

#include "ctl/commands.h"

enum ctl_outcome run_flush(const struct invocation *invocation)
{
    session_send(invocation->session, CONTROL_FLUSH, 0, invocation->argument,
                 strlen(invocation->argument));
    session_receive(invocation->session, CONTROL_FLUSH, 1);
    puts("The items of that prefix are gone; their space is freed in the background.");
    return OUTCOME_YES;
}

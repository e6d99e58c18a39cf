#include "core/coordinator/ttl_cap.h"

#include <sys/param.h>

static int32_t capped(const struct node *node, int32_t exptime, uint32_t max_ttl_s)
{
    uint32_t latest_s = expiry_shifted(node->now_s, max_ttl_s);
    if (exptime && expiry_of(exptime, node->now_s, node->lead_s) <= latest_s)
        return exptime;
    if (max_ttl_s <= EXPTIME_RELATIVE_MAX_S)
        return (int32_t)max_ttl_s;
    return (int32_t)MIN(latest_s - node->lead_s, INT32_MAX);
}

void ttl_cap_apply(const struct node *node, struct command *command, uint32_t max_ttl_s)
{
    /* A hint was capped where it entered. The primary caps any other row, which it decodes. */
    if (command->verb == VERB_OFFER && !(command->options & OPTION_HINT))
        command->exptime = capped(node, 0, max_ttl_s);
    if (command->verb >= VERB_OFFER || command->options & OPTION_INTERNAL)
        return;
    bool stores = (command->verb >= VERB_SET && command->verb <= VERB_REPLACE) ||
                  command->verb == VERB_VERSIONS_SET;
    if (stores || command->options & (OPTION_TOUCH | OPTION_EMPTY))
        command->exptime = capped(node, command->exptime, max_ttl_s);
    if (command->options & OPTION_CREATE)
        command->create_exptime = capped(node, command->create_exptime, max_ttl_s);
}

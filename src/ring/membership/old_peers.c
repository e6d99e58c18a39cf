#include "ring/membership/old_peers.h"

#include <stdlib.h>

#include "base/check.h"

/* The longest pause between a member's dials in a small ring, and time for a handshake. */
#define LISTEN_US SECOND_US

void old_peers_begin(struct old_peers *old_peers)
{
    const struct ring_local *local = old_peers->local;
    bool alone =
        !local->restored || (local_member_count(local) == 1 && member_present(local_self(local)));
    if (alone && local->config->advertise)
        old_peers->listen_until_us = local->awake_us + LISTEN_US;
}

bool old_peers_awaited(const struct old_peers *old_peers)
{
    return old_peers->local->awake_us < old_peers->listen_until_us;
}

void old_peers_on_hello(struct old_peers *old_peers, const struct link *link)
{
    const struct ring_local *local = old_peers->local;
    const struct ring_hello *hello = &link->hello;
    if (local->joined || hello->router)
        return;
    if (link->trusted) {
        /* Of its own ring: the wait ends when that node's updates are saved. */
        old_peers->listen_until_us = local->awake_us + LINK_TIMEOUT_US;
    } else if (hello->seeks_member && !old_peers->caller.dialer.link) {
        free(old_peers->caller.address);
        old_peers->caller.address = must_strdup(link->address);
    }
}

void old_peers_free(struct old_peers *old_peers)
{
    free(old_peers->caller.address);
}

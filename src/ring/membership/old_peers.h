/*
 * A node that believes itself alone, because it is empty or its record lists no other member, may
 * have lost its disk or been started from an old copy. Its old peers keep dialing its address, so
 * it listens for them before it serves. Otherwise it would answer as an empty ring of its own.
 */
#ifndef RING_MEMBERSHIP_OLD_PEERS_H
#define RING_MEMBERSHIP_OLD_PEERS_H

#include "ring/link/link.h"

struct old_peers {
    struct ring_local *local;
    uint64_t listen_until_us;
    struct seed caller; /* a member that looked for another here; no address if none did */
};

/* Once the saved record, if any, has been read. */
void old_peers_begin(struct old_peers *old_peers);
/* Whether the node is still listening. */
bool old_peers_awaited(const struct old_peers *old_peers);
void old_peers_on_hello(struct old_peers *old_peers, const struct link *link);
void old_peers_free(struct old_peers *old_peers);

#endif

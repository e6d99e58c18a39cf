/*
 * Every heartbeat carries the digest and version of its sender's roster. A node that sees another
 * digest, of a version not below its own, sends its buckets' digests and gets the facts of those
 * that differ. It pulls from one peer at a time, and not while it has facts to save.
 */
#include "ring/internal.h"

#define PULL_PATIENCE_US (250 * MILLISECOND_US)

static bool is_source(const struct ring *ring, const struct link *link)
{
    if (link->doomed || link->hello.router)
        return false;
    if (ring_is_known(ring))
        return link->trusted;
    return !ring->shape.ring_id && ring->awake_us >= ring->claim_due_us &&
           founding_may_join(ring, link);
}

/* A router believes any member's routes, so it first looks for a write-off in any other roster. */
static bool must_compare(const struct ring *ring, const struct link *link)
{
    return ring->config->router && ring->joined && link->proven_us && !link->peer.connected &&
           !link->compared && link->digest != ring->roster.digest;
}

/* A node's own record may be an old copy. */
bool gossip_lags(const struct ring *ring, const struct link *link)
{
    return link->version > ring_version(ring) || must_compare(ring, link);
}

static void pull(struct ring *ring, struct link *link)
{
    size_t start = peer_begin(&link->peer, FRAME_PULL);
    for (size_t i = 0; i < ROSTER_BUCKETS; i++)
        buffer_put_u64(&link->peer.out, ring->roster.buckets[i]);
    ring->metrics.gossip_bytes += link_end(link, start);
    link->may_pull = false;
    ring->pulling = link;
    ring->pulled_us = ring->awake_us;
}

void gossip_review(struct ring *ring)
{
    if (ring->unsaved.size || ring->saving.size ||
        (ring->pulling && ring->awake_us - ring->pulled_us < PULL_PATIENCE_US))
        return;
    struct link *link, *best = NULL;
    TAILQ_FOREACH (link, &ring->links, in_ring) {
        bool newer = link->may_pull && link->digest != ring->roster.digest &&
                     link->version >= (best ? best->version : ring_version(ring));
        if ((newer || (!best && must_compare(ring, link))) && is_source(ring, link))
            best = link;
    }
    if (best)
        pull(ring, best);
}

bool gossip_on_pull(struct ring *ring, struct link *link, struct reader *in)
{
    uint64_t differing = 0;
    for (size_t i = 0; i < ROSTER_BUCKETS; i++)
        differing |= (uint64_t)(reader_u64(in) != ring->roster.buckets[i]) << i;
    if (in->failed || !ring->joined)
        return false;
    size_t start = peer_begin(&link->peer, FRAME_FACTS);
    roster_put_buckets(&link->peer.out, &ring->roster, differing);
    ring->metrics.gossip_bytes += link_end(link, start);
    return true;
}

bool gossip_on_facts(struct ring *ring, struct link *link, struct reader *in)
{
    if (ring->pulling == link)
        ring->pulling = NULL;
    /* What is dropped here is pulled again, and so the facts that wait for the disk are bounded. */
    if (!is_source(ring, link) || ring->unsaved.size)
        return true;
    if (!ring_is_known(ring))
        return founding_join(ring, link, *in);
    if (!roster_sift(&ring->roster, *in, &ring->unsaved))
        return false;
    link->compared =
        refusal_admits_facts(ring, link, reader_of(ring->unsaved.bytes, ring->unsaved.size));
    if (!link->compared) {
        ring->unsaved.size = 0;
        return true;
    }
    gossip_review(ring);
    return true;
}

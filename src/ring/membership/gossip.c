#include "ring/membership/gossip.h"

#define PULL_TIMEOUT_US (250 * MILLISECOND_US)

static bool is_source(const struct gossip *gossip, const struct link *link)
{
    if (link->closing)
        return false;
    /* A router too: it may be the last to have heard from a member that is lost. */
    if (local_knows_ring(gossip->local))
        return link->trusted;
    return !link->hello.router && founding_may_pull(gossip->founding, link);
}

static void pull(struct gossip *gossip, struct link *link)
{
    struct ring_local *local = gossip->local;
    local->metrics.gossip_bytes += pull_encode(link_out(link), local->view.buckets);
    link->may_pull = false;
    gossip->pulling = link;
    gossip->pulled_us = local->awake_us;
}

void gossip_review(struct gossip *gossip)
{
    const struct ring_local *local = gossip->local;
    if (updates_pending(gossip->queue) ||
        (gossip->pulling && local->awake_us - gossip->pulled_us < PULL_TIMEOUT_US))
        return;
    struct link *link, *best = NULL;
    TAILQ_FOREACH (link, &gossip->links->all, in_links) {
        bool newer = link->may_pull && link->digest != local->view.digest &&
                     link->version >= (best ? best->version : local_version(local));
        if ((newer || (!best && handshake_awaits_pull(link))) && is_source(gossip, link))
            best = link;
    }
    if (best)
        pull(gossip, best);
}

void gossip_forget(struct gossip *gossip, const struct link *link)
{
    if (gossip->pulling == link)
        gossip->pulling = NULL;
}

bool gossip_on_pull(struct gossip *gossip, struct link *link, struct reader *in)
{
    struct ring_local *local = gossip->local;
    uint64_t digests[DIGEST_BUCKETS], differing = 0;
    if (!pull_decode(in, digests) || !local->joined)
        return false;
    for (size_t i = 0; i < DIGEST_BUCKETS; i++)
        differing |= (uint64_t)(digests[i] != local->view.buckets[i]) << i;
    struct buffer updates = {0};
    view_put_buckets(&updates, &local->view, differing);
    local->metrics.gossip_bytes += updates_encode(link_out(link), &updates);
    buffer_free(&updates);
    return true;
}

bool gossip_on_updates(struct gossip *gossip, struct link *link, struct reader *in)
{
    struct ring_local *local = gossip->local;
    struct buffer *unsaved = &gossip->queue->unsaved;
    gossip_forget(gossip, link);
    /* What is dropped here is pulled again, so the queue is bounded. */
    if (!is_source(gossip, link) || unsaved->size)
        return true;
    if (!local_knows_ring(local))
        return founding_join(gossip->founding, link, *in);
    if (!view_filter_unseen(&local->view, *in, unsaved))
        return false;
    bool admitted =
        refusal_admits_updates(gossip->refusals, link, reader_of(unsaved->bytes, unsaved->size));
    link->compared = admitted;
    if (!admitted) {
        unsaved->size = 0;
        return true;
    }
    gossip_review(gossip);
    return true;
}

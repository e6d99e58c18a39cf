#include "ring/link/active.h"

#include <stdlib.h>

#include "base/check.h"
#include "ring/link/dial.h"
#include "ring/link/heartbeat.h"
#include "ring/link/relay.h"
#include "ring/link/settings.h"
#include "ring/transfer/transfer.h"

static void link_free(struct link *link)
{
    struct links *links = link->links;
    TAILQ_REMOVE(&links->all, link, in_links);
    if (link->circuit)
        relay_free(link->circuit);
    transfers_free(link->peer.transfers);
    buffer_free(&link->peer.out);
    buffer_free(&link->details);
    free(link->address);
    free(link->settings);
    free(link);
}

void links_free(struct links *links)
{
    for (struct link *link = TAILQ_FIRST(&links->all), *next; link; link = next) {
        next = TAILQ_NEXT(link, in_links);
        link_free(link);
    }
    for (size_t i = 0; i < links->seed_count; i++)
        free(links->seeds[i].address);
    free(links->seeds);
    free(links->active);
}

static void deactivate(struct link *link)
{
    struct links *links = link->links;
    struct ring_local *local = link->links->local;
    if (!link->peer.connected)
        return;
    link_index_remove(link);
    clock_remove_source(links->clock, &link->clock);
    link->peer.connected = link->peer.up = false;
    relay_retire(link);
    local->metrics.links_broken++;
    local->changed = true;
    const struct member *member = view_find(&local->view, link->peer.id);
    if (member_present(member))
        dial_soon(links, member);
    local->user.disconnected(local->user.context, &link->peer);
}

static void log_activation(const struct link *link)
{
    struct ring_local *local = link->links->local;
    if (link->circuit)
        local_log_once(local, LOG_LEVEL_WARNING,
                       "cannot reach %s " RING_ID_FORMAT
                       " at %s directly; linked to it through node " RING_ID_FORMAT,
                       link_role(link), link->peer.id, link->address, relay_via(link));
    else
        local_log(local, LOG_LEVEL_INFO, "linked to %s " RING_ID_FORMAT " at %s", link_role(link),
                  link->peer.id, link->address);
}

void link_activate(struct link *link)
{
    struct links *links = link->links;
    struct ring_local *local = link->links->local;
    struct link *old = links_find(links, link->peer.id);
    if (old) {
        link_close(old, "a newer link replaces it");
        deactivate(old);
    }
    link_index_add(link);
    link->peer.connected = link->peer.up = true;
    links->ever_linked = local->changed = true;
    link_release_dialer(link);

    struct member *member = view_find(&local->view, link->peer.id);
    if (member_present(member))
        link->peer.near = member->zone == local_zone(local);
    settings_keep(link);
    if (!link->hello.router)
        clock_add_source(links->clock, &link->clock, &link->peer);
    clock_adopt(links->clock, link->peer.id, &link->clock.sample);
    log_activation(link);
    /* Reports count only on an active link, so they are exchanged again now. */
    link->report_sent_us = 0;
    heartbeat_ping(link);
    clock_review(links->clock);
    local->user.connected(local->user.context, &link->peer);
}

void link_lost(struct link *link, const char *reason)
{
    struct links *links = link->links;
    /* The other side closes spare links after the hello, which is not worth a line. */
    link_close(link, link->greeted && !link->peer.connected ? NULL : reason);
    deactivate(link);
    link_free(link);
    links_notify(links);
}

/* ---- Sending ---- */

static void send_all(struct link *link)
{
    struct ring_local *local = link->links->local;
    struct peer *peer = &link->peer;
    link->busy |= peer->urgent;
    link->must_flush = peer->urgent = false;
    transfers_order(peer);
    if (!peer->out.size)
        return;
    link->sent_bytes += peer->out.size;
    if (link->circuit) {
        peer->backlog_bytes = relay_send(link->circuit, &peer->out);
    } else {
        local->metrics.peer_bytes_sent += peer->out.size;
        peer->backlog_bytes = local->host.send(local->host.context, link->handle, &peer->out);
    }
    if (peer->backlog_bytes > RING_BACKLOG_MAX_BYTES && !peer->up && !link->closing) {
        local->metrics.links_overflowed++;
        link_close(link, "it does not take what is sent to it");
    }
}

static void hang_up_closing(struct links *links)
{
    const struct ring_local *local = links->local;
    links->any_closing = false;
    for (struct link *link = TAILQ_FIRST(&links->all), *next; link; link = next) {
        next = TAILQ_NEXT(link, in_links);
        if (!link->closing)
            continue;
        if (link->must_flush)
            send_all(link);
        deactivate(link);
        if (link->circuit)
            relay_hang_up(link->circuit);
        else
            local->host.hang_up(local->host.context, link->handle);
        link_free(link);
    }
    links_notify(links);
}

void links_flush(struct links *links)
{
    /* The layer above may answer a lost link by writing to others, or by dropping them. */
    do {
        while (links->any_closing)
            hang_up_closing(links);
        struct link *link;
        TAILQ_FOREACH (link, &links->all, in_links)
            if (link->peer.urgent || link->must_flush)
                send_all(link);
    } while (links->any_closing);
}

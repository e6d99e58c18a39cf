#include "ring/link/link.h"

#include "base/check.h"
#include "base/random.h"
#include "ring/transfer/transfer.h"

void links_init(struct links *links, struct ring_clock *clock, struct link_hooks hooks)
{
    *links = (struct links){.local = clock->local, .clock = clock, .hooks = hooks};
    TAILQ_INIT(&links->all);
}

static size_t active_position(const struct links *links, uint64_t id)
{
    size_t at = 0;
    for (size_t span = links->active_count; span; span /= 2)
        if (links->active[at + span / 2]->peer.id < id)
            at += span / 2 + 1, span--;
    return at;
}

struct link *links_find(const struct links *links, uint64_t id)
{
    size_t at = active_position(links, id);
    return at < links->active_count && links->active[at]->peer.id == id ? links->active[at] : NULL;
}

void link_index_add(struct link *link)
{
    struct links *links = link->links;
    size_t at = active_position(links, link->peer.id);
    links->active = must_realloc(links->active, (links->active_count + 1) * sizeof link);
    memmove(&links->active[at + 1], &links->active[at], (links->active_count++ - at) * sizeof link);
    links->active[at] = link;
}

void link_index_remove(struct link *link)
{
    struct links *links = link->links;
    size_t at = active_position(links, link->peer.id);
    memmove(&links->active[at], &links->active[at + 1], (--links->active_count - at) * sizeof link);
}

bool links_see_up(const struct links *links, uint64_t id)
{
    const struct link *link = links_find(links, id);
    return id == links->local->identity.self || (link && link->peer.up);
}

void links_notify(struct links *links)
{
    struct ring_local *local = links->local;
    clock_review(links->clock);
    if (local->changed && !local->stopped) {
        local->changed = false;
        local->user.changed(local->user.context);
    }
}

struct link *link_new(struct links *links)
{
    struct link *link = must_calloc(1, sizeof *link);
    link->peer.transfers = transfers_new();
    link->links = links;
    link->heard_us = links->local->awake_us;
    link->started_us = INT64_MAX;
    TAILQ_INSERT_TAIL(&links->all, link, in_links);
    return link;
}

void link_open(struct link *link)
{
    struct links *links = link->links;
    link->open = true;
    link->heard_us = link->links->local->awake_us;
    links->hooks.opened(links->hooks.context, link);
}

void link_release_dialer(struct link *link)
{
    struct ring_local *local = link->links->local;
    struct dialer *dialer = link->dialer;
    if (!dialer)
        return;
    dialer->due_us = local->awake_us + dialer->backoff_us / 2 +
                     random_below(&local->random, dialer->backoff_us / 2 + 1);
    dialer->link = NULL;
    link->dialer = NULL;
}

static void log_close(const struct link *link, const char *reason)
{
    struct ring_local *local = link->links->local;
    if (link->peer.connected && link->vitals.symptoms & SYMPTOM_STOPPING)
        local_log(local, LOG_LEVEL_INFO,
                  "%s " RING_ID_FORMAT " at %s is stopping, and its link has ended",
                  link_role(link), link->peer.id, link->address);
    else if (link->peer.connected)
        local_log(local, link->hello.router ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING,
                  "lost the link to %s " RING_ID_FORMAT " at %s: %s", link_role(link),
                  link->peer.id, link->address, reason);
    else if (link->outbound)
        local_log_once(local, LOG_LEVEL_WARNING, "cannot link to %s: %s", link->address, reason);
    else
        local_log_once(local, LOG_LEVEL_WARNING, "an incoming peer link failed: %s", reason);
}

void link_close(struct link *link, const char *reason)
{
    struct links *links = link->links;
    if (link->closing)
        return;
    link->closing = links->any_closing = true;
    if (reason)
        log_close(link, reason);
    links->hooks.closing(links->hooks.context, link);
    link_release_dialer(link);
}

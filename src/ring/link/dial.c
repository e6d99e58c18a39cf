#include "ring/link/dial.h"

#include "base/check.h"

#define BACKOFF_FIRST_US (20 * MILLISECOND_US)
#define BACKOFF_MAX_US (500 * MILLISECOND_US)
#define HIGHER_ID_DELAY_US (100 * MILLISECOND_US)
/* A seed that is not needed now may be later: its name may come to mean another node. */
#define SPARE_SEED_INTERVAL_US (10 * SECOND_US)
/* Each change of link loses what is in flight, so a flapping path is not used at once. */
#define RELAYED_HOLD_US (2 * SECOND_US)

void dial_add_seed(struct links *links, const char *address)
{
    for (size_t i = 0; i < links->seed_count; i++)
        if (!strcmp(links->seeds[i].address, address))
            return;
    links->seeds = must_realloc(links->seeds, (links->seed_count + 1) * sizeof *links->seeds);
    links->seeds[links->seed_count++] = (struct seed){
        .address = must_strdup(address),
        .self = !strcmp(address, text_or_empty(links->local->config->advertise)),
    };
}

uint64_t dial_backoff_max_us(const struct links *links)
{
    return BACKOFF_MAX_US + local_member_count(links->local) * BACKOFF_FIRST_US;
}

struct link *dial_begin(struct links *links, struct dialer *dialer, const char *address,
                        uint64_t backoff_max_us)
{
    uint64_t backoff_us = dialer->backoff_us ? dialer->backoff_us * 2 : BACKOFF_FIRST_US;
    dialer->backoff_us = backoff_us < backoff_max_us ? backoff_us : backoff_max_us;
    struct link *link = dialer->link = link_new(links);
    link->dialer = dialer;
    link->outbound = true;
    link->address = must_strdup(address);
    return link;
}

static struct link *dial(struct links *links, struct dialer *dialer, const char *address,
                         uint64_t backoff_max_us)
{
    const struct ring_local *local = links->local;
    struct link *link = dial_begin(links, dialer, address, backoff_max_us);
    link->handle = local->host.dial(local->host.context, link, link->address);
    return link;
}

void dial_soon(struct links *links, const struct member *member)
{
    const struct ring_local *local = links->local;
    struct dialer *dialer = &member->link->dialer;
    bool first = local->config->router || local->identity.self < member->id;
    dialer->backoff_us = 0;
    dialer->due_us = local->awake_us + (first ? 0 : HIGHER_ID_DELAY_US);
}

static bool seeks_direct(const struct link *link)
{
    return link->circuit && link->links->local->awake_us - link->relayed_us >= RELAYED_HOLD_US;
}

/*
 * A member that comes back dials no router and, if it comes back empty, nobody. So a node waits out
 * neither a link nor a dial that is unanswered: it leaves them to their timeouts, and dials beside.
 * Returns whether the member lacks a link.
 */
static bool dial_member(struct links *links, const struct member *member)
{
    const struct ring_local *local = links->local;
    if (!member_present(member) || member->id == local->identity.self)
        return false;
    const struct link *active = links_find(links, member->id);
    if (active && active->peer.up && !seeks_direct(active))
        return false;
    struct member_link *state = member->link;
    uint64_t backoff_max_us = dial_backoff_max_us(links);
    struct link *attempt = state->dialer.link;
    if (attempt && local->awake_us - attempt->heard_us >= backoff_max_us) {
        link_release_dialer(attempt);
        state->dialer.due_us = local->awake_us;
    }
    if (state->dialed_version && state->dialed_version != member->info.version) {
        if (state->dialer.link && !state->dialer.link->greeted)
            link_close(state->dialer.link, NULL);
        dial_soon(links, member);
    }
    state->dialed_version = member->info.version;
    if (!state->dialer.link && local->awake_us >= state->dialer.due_us && *member->info.address)
        dial(links, &state->dialer, member->info.address, backoff_max_us);
    return !active;
}

void dial_seed(struct links *links, struct seed *seed, bool needed)
{
    const struct ring_local *local = links->local;
    if (seed->self || seed->dialer.link)
        return;
    bool linked = links_find(links, seed->id);
    if (linked && (!needed || local->awake_us - seed->answered_us < SPARE_SEED_INTERVAL_US))
        return;
    uint64_t backoff_max_us = needed && !linked ? BACKOFF_MAX_US : SPARE_SEED_INTERVAL_US;
    if (local->awake_us >= seed->dialer.due_us || seed->dialer.backoff_us > backoff_max_us)
        dial(links, &seed->dialer, seed->address, backoff_max_us)->seed = seed;
}

void dial_tick(struct links *links)
{
    const struct ring_local *local = links->local;
    if ((!local->config->advertise && !local->config->router) || local->has_left)
        return;
    bool lacking = !local->joined;
    for (size_t i = 0; local->joined && i < local->view.member_count; i++)
        lacking |= dial_member(links, local->view.members[i]);
    for (size_t i = 0; i < links->seed_count; i++)
        dial_seed(links, &links->seeds[i], lacking);
}

/* Whom to dial, and when. Whoever answers is taken for who it says it is, not for who was meant. */
#include "base/check.h"
#include "base/random.h"
#include "ring/internal.h"

#define BACKOFF_FIRST_US (20 * MILLISECOND_US)
#define BACKOFF_MAX_US (500 * MILLISECOND_US)
#define HIGHER_ID_DELAY_US (100 * MILLISECOND_US)
/* A seed that is not needed now may be later: its name may come to mean another node. */
#define SPARE_SEED_INTERVAL_US (10 * SECOND_US)

void dial_add_seed(struct ring *ring, const char *address)
{
    for (size_t i = 0; i < ring->seed_count; i++)
        if (!strcmp(ring->seeds[i].address, address))
            return;
    ring->seeds = must_realloc(ring->seeds, (ring->seed_count + 1) * sizeof *ring->seeds);
    ring->seeds[ring->seed_count++] = (struct seed){
        .address = must_strdup(address),
        .self = !strcmp(address, text_or_empty(ring->config->advertise)),
    };
}

uint64_t dial_backoff_max_us(const struct ring *ring)
{
    return BACKOFF_MAX_US + ring_member_count(ring) * BACKOFF_FIRST_US;
}

struct link *dial_begin(struct ring *ring, struct dialer *dialer, const char *address,
                        uint64_t backoff_max_us)
{
    uint64_t backoff_us = dialer->backoff_us ? dialer->backoff_us * 2 : BACKOFF_FIRST_US;
    dialer->backoff_us = backoff_us < backoff_max_us ? backoff_us : backoff_max_us;
    struct link *link = dialer->link = link_new(ring);
    link->dialer = dialer;
    link->outbound = true;
    link->address = must_strdup(address);
    return link;
}

static struct link *dial(struct ring *ring, struct dialer *dialer, const char *address,
                         uint64_t backoff_max_us)
{
    struct link *link = dial_begin(ring, dialer, address, backoff_max_us);
    link->handle = ring->host.dial(ring->host.context, link, link->address);
    return link;
}

void dial_release(struct ring *ring, struct link *link)
{
    struct dialer *dialer = link->dialer;
    if (!dialer)
        return;
    dialer->due_us = ring->awake_us + dialer->backoff_us / 2 +
                     random_below(&ring->random, dialer->backoff_us / 2 + 1);
    dialer->link = NULL;
    link->dialer = NULL;
}

void dial_soon(struct ring *ring, const struct member *member)
{
    struct dialer *dialer = &member->contact->dialer;
    bool first = ring->config->router || ring->shape.self < member->id;
    dialer->backoff_us = 0;
    dialer->due_us = ring->awake_us + (first ? 0 : HIGHER_ID_DELAY_US);
}

/*
 * A member that comes back dials no router and, if it comes back empty, nobody. So a node waits out
 * neither a link nor a dial that is unanswered: it leaves them to their timeouts, and dials beside.
 * Returns whether the member lacks a link.
 */
static bool dial_member(struct ring *ring, const struct member *member)
{
    if (!member_present(member) || member->id == ring->shape.self)
        return false;
    const struct link *chosen = link_chosen(ring, member->id);
    if (chosen && chosen->peer.up && !relay_seeks_direct(ring, chosen))
        return false;
    struct contact *contact = member->contact;
    uint64_t backoff_max_us = dial_backoff_max_us(ring);
    struct link *attempt = contact->dialer.link;
    if (attempt && !attempt->greeted && ring->awake_us - attempt->life_us >= backoff_max_us) {
        dial_release(ring, attempt);
        contact->dialer.due_us = ring->awake_us;
    }
    if (contact->dialed_edition && contact->dialed_edition != member->card.edition) {
        if (contact->dialer.link && !contact->dialer.link->greeted)
            link_doom(ring, contact->dialer.link, NULL);
        dial_soon(ring, member);
    }
    contact->dialed_edition = member->card.edition;
    if (!contact->dialer.link && ring->awake_us >= contact->dialer.due_us && *member->card.address)
        dial(ring, &contact->dialer, member->card.address, backoff_max_us);
    return !chosen;
}

void dial_seed(struct ring *ring, struct seed *seed, bool needed)
{
    if (seed->self || seed->dialer.link)
        return;
    bool linked = link_chosen(ring, seed->id);
    if (linked && (!needed || ring->awake_us - seed->answered_us < SPARE_SEED_INTERVAL_US))
        return;
    uint64_t backoff_max_us = needed && !linked ? BACKOFF_MAX_US : SPARE_SEED_INTERVAL_US;
    if (ring->awake_us >= seed->dialer.due_us || seed->dialer.backoff_us > backoff_max_us)
        dial(ring, &seed->dialer, seed->address, backoff_max_us)->seed = seed;
}

void dial_tick(struct ring *ring)
{
    if ((!ring->config->advertise && !ring->config->router) || ring->left_acknowledged)
        return;
    bool lacking = !ring->joined;
    for (size_t i = 0; ring->joined && i < ring->roster.member_count; i++)
        lacking |= dial_member(ring, ring->roster.members[i]);
    for (size_t i = 0; i < ring->seed_count; i++)
        dial_seed(ring, &ring->seeds[i], lacking);
}

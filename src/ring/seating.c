/*
 * Balancing is a flow problem whose fractional solution is the shares, so a whole-number one within
 * one of each share exists. It is reached by direct moves from those who have most to those who
 * have least and, where no direct move is allowed, by the shortest chain of moves.
 */
#include "ring/seating.h"

#include <stdlib.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/ring.h"

#define NO_SEAT UINT32_MAX

static uint32_t lead_seat(const struct placement *placement, uint32_t seat)
{
    uint32_t partition = seat / placement->replicas;
    return partition * placement->replicas + placement->lead_columns[partition];
}

void seating_move(struct placement *placement, uint32_t seat, uint32_t holder)
{
    struct seat *place = &placement->seats[seat];
    struct holder *from = &placement->holders[place->holder], *to = &placement->holders[holder];
    uint32_t last = from->seats[--from->count];
    from->seats[place->position] = last;
    placement->seats[last].position = place->position;
    if (to->count == to->capacity) {
        to->capacity = to->capacity * 2 + 16;
        to->seats = must_realloc(to->seats, to->capacity * sizeof *to->seats);
    }
    *place = (struct seat){.holder = holder, .position = to->count, .moved = placement->change};
    to->seats[to->count++] = seat;
    if (lead_seat(placement, seat) == seat) {
        from->leads--;
        to->leads++;
    }
}

/* ---- Zones ---- */

/* Whether the holder may have the seat, given who has the partition's other seats. */
static bool admits(const struct placement *placement, uint32_t seat, uint32_t holder)
{
    uint32_t zones[REPLICAS_MAX], count = 0, alike = 1, full = 0;
    uint32_t first = seat - seat % placement->replicas;
    for (uint32_t other = first; other < first + placement->replicas; other++) {
        uint32_t neighbour = placement->seats[other].holder;
        if (other == seat || neighbour == NOBODY)
            continue;
        if (neighbour == holder)
            return false;
        uint32_t zone = zones[count++] = placement->holders[neighbour].zone, rank = 0;
        alike += zone == placement->holders[holder].zone;
        for (uint32_t i = 0; i < count; i++)
            rank += zones[i] == zone;
        full += rank == placement->rule.most;
    }
    return alike < placement->rule.most ||
           (alike == placement->rule.most && full < placement->rule.full);
}

static int64_t surplus(const struct placement *placement, uint32_t holder)
{
    return (int64_t)placement->holders[holder].count * SEAT_UNIT - placement->holders[holder].share;
}

static uint32_t worst_offender(const struct placement *placement, uint32_t first)
{
    uint32_t worst = NO_SEAT;
    for (uint32_t seat = first; seat < first + placement->replicas; seat++) {
        uint32_t holder = placement->seats[seat].holder;
        if (holder != NOBODY && !admits(placement, seat, holder) &&
            (worst == NO_SEAT ||
             surplus(placement, holder) > surplus(placement, placement->seats[worst].holder)))
            worst = seat;
    }
    return worst;
}

void seating_enforce_rule(struct placement *placement)
{
    for (uint32_t partition = 0; partition < placement->partitions; partition++) {
        uint32_t seat;
        while ((seat = worst_offender(placement, partition * placement->replicas)) != NO_SEAT)
            seating_move(placement, seat, NOBODY);
    }
}

/* ---- Searching ---- */

/* A holder that is off its share looks for others to give to, or to take from. */
struct search {
    struct placement *placement;
    uint32_t origin;
    int sign;       /* 1 to give, -1 to take */
    bool free_only; /* use only seats that this change has moved already, which costs nothing */
    uint32_t queued;
};

static void search_visit(struct search *search, uint32_t holder, uint32_t from, uint32_t via)
{
    struct holder *entry = &search->placement->holders[holder];
    entry->visited = search->placement->search;
    entry->from = from;
    entry->via = via;
    search->placement->queue[search->queued++] = holder;
}

static void search_begin(struct search *search)
{
    search->placement->search++;
    search->queued = 0;
    search_visit(search, search->origin, NOBODY, NO_SEAT);
}

static bool search_seen(const struct search *search, uint32_t holder)
{
    return search->placement->holders[holder].visited == search->placement->search;
}

/* Where to start in a holder's list. A random place mixes the sets of owners well. */
static uint32_t random_position(struct placement *placement, const struct holder *holder)
{
    return holder->count ? (uint32_t)random_below(&placement->random, holder->count) : 0;
}

/* ---- Seats ---- */

static bool may_trade(const struct search *search, uint32_t near, uint32_t far)
{
    const struct holder *holders = search->placement->holders;
    if (far == NOBODY)
        return search->sign < 0;
    return holders[far].id && (near == NOBODY || !search->placement->rule.rigid ||
                               holders[near].zone == holders[far].zone);
}

/* A seat that can pass between the two in the search's direction; `near` is nearer the origin. */
static uint32_t find_seat(const struct search *search, uint32_t near, uint32_t far)
{
    struct placement *placement = search->placement;
    const struct holder *giver = &placement->holders[search->sign > 0 ? near : far];
    uint32_t taker = search->sign > 0 ? far : near, position = random_position(placement, giver);
    for (uint32_t i = 0; i < giver->count; i++, position++) {
        uint32_t seat = giver->seats[position < giver->count ? position : position - giver->count];
        if ((!search->free_only || placement->seats[seat].moved == placement->change) &&
            admits(placement, seat, taker))
            return seat;
    }
    return NO_SEAT;
}

static bool trade(const struct search *search, uint32_t near, uint32_t far)
{
    uint32_t seat = find_seat(search, near, far);
    if (seat != NO_SEAT)
        seating_move(search->placement, seat, search->sign > 0 ? far : near);
    return seat != NO_SEAT;
}

/* The untried holder that is furthest off its share the other way, or else the origin. */
static uint32_t best_partner(const struct search *search)
{
    struct placement *placement = search->placement;
    uint32_t best = search->origin, count = placement->holder_count;
    CHECK(count);
    uint32_t holder = (uint32_t)random_below(&placement->random, count);
    int64_t best_need = 0;
    for (uint32_t i = 0; i < count; i++, holder = holder + 1 < count ? holder + 1 : 0) {
        int64_t need = -search->sign * surplus(placement, holder);
        if (need > best_need && !placement->holders[holder].tried &&
            may_trade(search, search->origin, holder)) {
            best = holder;
            best_need = need;
        }
    }
    return best;
}

static bool trade_back_to_origin(const struct search *search, uint32_t far)
{
    const struct holder *holders = search->placement->holders;
    for (; far != search->origin; far = holders[far].from)
        if (!trade(search, holders[far].from, far))
            return false;
    return true;
}

static bool trade_by_chain(struct search *search)
{
    struct placement *placement = search->placement;
    search_begin(search);
    for (uint32_t next = 0; next < search->queued; next++) {
        uint32_t near = placement->queue[next];
        for (uint32_t far = 0; far < placement->holder_count; far++) {
            if (search_seen(search, far) || !may_trade(search, near, far) ||
                find_seat(search, near, far) == NO_SEAT)
                continue;
            search_visit(search, far, near, NO_SEAT);
            if (search->sign * surplus(placement, far) < 0)
                return trade_back_to_origin(search, far);
        }
    }
    return false;
}

static void settle(struct placement *placement, uint32_t holder, int sign, bool free_only)
{
    if (sign * surplus(placement, holder) < SEAT_UNIT)
        return;
    struct search search = {placement, holder, sign, free_only, 0};
    for (uint32_t i = 0; i < placement->holder_count; i++)
        placement->holders[i].tried = false;
    while (sign * surplus(placement, holder) >= SEAT_UNIT) {
        uint32_t partner = best_partner(&search);
        if (partner != holder)
            placement->holders[partner].tried = !trade(&search, holder, partner);
        else if (!trade_by_chain(&search))
            return;
    }
}

static void settle_all(struct placement *placement, bool free_only)
{
    settle(placement, NOBODY, 1, free_only);
    for (int sign = -1; sign <= 1; sign += 2)
        for (uint32_t holder = 1; holder < placement->holder_count; holder++)
            settle(placement, holder, sign, free_only);
}

/* ---- Leads ---- */

/* In units of one lead in `width`. */
static int64_t lead_surplus(const struct placement *placement, uint32_t holder)
{
    const struct holder *entry = &placement->holders[holder];
    return (int64_t)entry->leads * placement->width - (holder == NOBODY ? 0 : entry->count);
}

static void make_lead(struct placement *placement, uint32_t seat)
{
    placement->holders[placement->seats[lead_seat(placement, seat)].holder].leads--;
    placement->holders[placement->seats[seat].holder].leads++;
    placement->lead_columns[seat / placement->replicas] = (uint8_t)(seat % placement->replicas);
}

/* Notes that making `seat` the lead links the two. If that completes a chain, carries it out. */
static bool reach_by_lead(struct search *search, uint32_t near, uint32_t far, uint32_t seat)
{
    struct placement *placement = search->placement;
    if (search_seen(search, far) || (far == NOBODY && search->sign > 0))
        return false;
    search_visit(search, far, near, seat);
    if (search->sign * lead_surplus(placement, far) >= 0)
        return false;
    for (; far != search->origin; far = placement->holders[far].from)
        make_lead(placement, placement->holders[far].via);
    return true;
}

static bool pass_lead_at(struct search *search, uint32_t near, uint32_t seat)
{
    const struct placement *placement = search->placement;
    uint32_t lead = lead_seat(placement, seat), first = seat - seat % placement->replicas;
    if (search->sign < 0)
        return reach_by_lead(search, near, placement->seats[lead].holder, seat);
    for (uint32_t other = first; lead == seat && other < first + placement->replicas; other++)
        if (reach_by_lead(search, near, placement->seats[other].holder, other))
            return true;
    return false;
}

static bool pass_lead(struct search *search)
{
    struct placement *placement = search->placement;
    search_begin(search);
    for (uint32_t next = 0; next < search->queued; next++) {
        uint32_t near = placement->queue[next];
        const struct holder *holder = &placement->holders[near];
        uint32_t start = random_position(placement, holder);
        for (uint32_t i = 0; i < holder->count; i++)
            if (pass_lead_at(search, near, holder->seats[(start + i) % holder->count]))
                return true;
    }
    return false;
}

static void settle_leads(struct placement *placement, uint32_t holder)
{
    struct search search = {placement, holder, lead_surplus(placement, holder) > 0 ? 1 : -1, false,
                            0};
    bool possible = true;
    while (possible && search.sign * lead_surplus(placement, holder) >= placement->width)
        possible = pass_lead(&search);
}

void seating_balance(struct placement *placement)
{
    if (surplus(placement, NOBODY) > 0)
        settle_all(placement, true);
    settle_all(placement, false);
    for (uint32_t holder = 0; holder < placement->holder_count; holder++)
        settle_leads(placement, holder);
}

/*
 * Balancing is a flow problem whose fractional solution is the shares, so a whole-number one within
 * one of each share exists. It is reached by direct moves from those who have most to those who
 * have least and, where no direct move is allowed, by the shortest chain of moves.
 */
#include "ring/placement/balance.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/api/limits.h"

#define NO_SLOT UINT32_MAX

static uint32_t head_slot(const struct placement *placement, uint32_t slot)
{
    uint32_t partition = slot / placement->replicas;
    return partition * placement->replicas + placement->head_columns[partition];
}

/* What a search finds of a slot depends only on its own partition. */
static void reopen_partition(struct placement *placement, uint32_t slot)
{
    const struct placement_slot *first = &placement->slots[slot - slot % placement->replicas];
    for (const struct placement_slot *each = first; each < first + placement->replicas; each++)
        candidates_reopen(&placement->nodes[each->node].candidates, each->position);
}

void balance_move(struct placement *placement, uint32_t slot, uint32_t node)
{
    struct placement_slot *place = &placement->slots[slot];
    struct placement_node *from = &placement->nodes[place->node], *to = &placement->nodes[node];
    uint32_t last = from->slots[--from->count];
    from->slots[place->position] = last;
    placement->slots[last].position = place->position;
    candidates_reopen(&from->candidates, place->position);
    if (to->count == to->capacity) {
        to->capacity = to->capacity * 2 + 16;
        to->slots = must_realloc(to->slots, to->capacity * sizeof *to->slots);
    }
    *place =
        (struct placement_slot){.node = node, .position = to->count, .moved = placement->change};
    to->slots[to->count++] = slot;
    if (head_slot(placement, slot) == slot) {
        from->heads--;
        to->heads++;
    }
    reopen_partition(placement, slot);
}

/* ---- Zones ---- */

/* Whether the node may have the slot, given who has the partition's other slots. */
static bool admits(const struct placement *placement, uint32_t slot, uint32_t node)
{
    uint32_t zones[REPLICAS_MAX], count = 0, alike = 1, full = 0;
    uint32_t first = slot - slot % placement->replicas;
    for (uint32_t other = first; other < first + placement->replicas; other++) {
        uint32_t neighbour = placement->slots[other].node;
        if (other == slot || neighbour == UNASSIGNED)
            continue;
        if (neighbour == node)
            return false;
        uint32_t zone = zones[count++] = placement->nodes[neighbour].zone, rank = 0;
        alike += zone == placement->nodes[node].zone;
        for (uint32_t i = 0; i < count; i++)
            rank += zones[i] == zone;
        full += rank == placement->rule.most;
    }
    return alike < placement->rule.most ||
           (alike == placement->rule.most && full < placement->rule.full);
}

static int64_t surplus(const struct placement *placement, uint32_t node)
{
    return (int64_t)placement->nodes[node].count * SLOT_UNIT - placement->nodes[node].share;
}

static uint32_t worst_offender(const struct placement *placement, uint32_t first)
{
    uint32_t worst = NO_SLOT;
    for (uint32_t slot = first; slot < first + placement->replicas; slot++) {
        uint32_t node = placement->slots[slot].node;
        if (node != UNASSIGNED && !admits(placement, slot, node) &&
            (worst == NO_SLOT ||
             surplus(placement, node) > surplus(placement, placement->slots[worst].node)))
            worst = slot;
    }
    return worst;
}

void balance_enforce_rule(struct placement *placement)
{
    for (uint32_t partition = 0; partition < placement->partitions; partition++) {
        uint32_t slot;
        while ((slot = worst_offender(placement, partition * placement->replicas)) != NO_SLOT)
            balance_move(placement, slot, UNASSIGNED);
    }
}

/* ---- Fewer owners ---- */

/* The slot whose node is furthest over its share; NO_SLOT if the partition has none to spare. */
static uint32_t spare_slot(const struct placement *placement, uint32_t first)
{
    uint32_t best = NO_SLOT, owners = 0;
    int64_t best_surplus = INT64_MIN;
    for (uint32_t slot = first; slot < first + placement->replicas; slot++) {
        uint32_t node = placement->slots[slot].node;
        if (node == UNASSIGNED)
            continue;
        owners++;
        /* Among near equals the head stays, which saves a handover. */
        int64_t over = surplus(placement, node) - (head_slot(placement, slot) == slot) * SLOT_UNIT;
        if (over > best_surplus) {
            best = slot;
            best_surplus = over;
        }
    }
    return owners > placement->width ? best : NO_SLOT;
}

void balance_shed(struct placement *placement)
{
    for (uint32_t partition = 0; partition < placement->partitions; partition++) {
        uint32_t slot;
        while ((slot = spare_slot(placement, partition * placement->replicas)) != NO_SLOT)
            balance_move(placement, slot, UNASSIGNED);
    }
}

/* ---- Searching ---- */

/* A node that is off its share looks for others to give to, or to take from. */
struct balance_search {
    struct placement *placement;
    uint32_t origin;
    int sign;       /* 1 to give, -1 to take */
    bool free_only; /* use only slots that this change has moved already, which costs nothing */
    uint32_t queued;
};

static void search_visit(struct balance_search *search, uint32_t node, uint32_t from, uint32_t via)
{
    struct placement_node *entry = &search->placement->nodes[node];
    entry->visited = search->placement->search;
    entry->from = from;
    entry->via = via;
    search->placement->queue[search->queued++] = node;
}

static void search_begin(struct balance_search *search)
{
    search->placement->search++;
    search->queued = 0;
    search_visit(search, search->origin, UNASSIGNED, NO_SLOT);
}

static bool search_seen(const struct balance_search *search, uint32_t node)
{
    return search->placement->nodes[node].visited == search->placement->search;
}

/* Where to start in a node's list. A random place mixes the sets of owners well. */
static uint32_t random_position(struct placement *placement, const struct placement_node *node)
{
    return node->count ? (uint32_t)random_below(&placement->random, node->count) : 0;
}

/* A look through one node's list, from `start` on and round, on behalf of another node. */
struct balance_scan {
    const struct balance_search *search;
    struct placement_node *node;
    uint32_t start, other;
};

static uint32_t scan_slot(const struct balance_scan *scan, uint32_t step)
{
    return scan->node->slots[(scan->start + step) % scan->node->count];
}

/* The first step from `from` to before `until` whose slot fits, or else `until`. */
static uint32_t scan_first(const struct balance_scan *scan, bool (*fits)(const void *, uint32_t),
                           uint32_t from, uint32_t until)
{
    struct candidates *candidates = &scan->node->candidates;
    struct candidate_question question = {2 * scan->other + (scan->search->sign > 0),
                                          2 * scan->search->placement->entry_count, fits, scan};
    uint32_t count = scan->node->count, start = scan->start, wrap = count - start;
    if (from < wrap)
        from =
            candidates_first(candidates, &question, count, start + from, start + MIN(until, wrap)) -
            start;
    if (from < wrap || from == until)
        return from;
    return wrap + candidates_first(candidates, &question, count, from - wrap, until - wrap);
}

static void forget_candidates(struct placement *placement)
{
    for (uint32_t i = 0; i < placement->entry_count; i++)
        candidates_forget(&placement->nodes[i].candidates);
}

/* ---- Slots ---- */

static bool may_trade(const struct balance_search *search, uint32_t near, uint32_t far)
{
    const struct placement_node *nodes = search->placement->nodes;
    if (far == UNASSIGNED)
        return search->sign < 0;
    return nodes[far].id && (near == UNASSIGNED || !search->placement->rule.rigid ||
                             nodes[near].zone == nodes[far].zone);
}

static bool may_take(const void *context, uint32_t position)
{
    const struct balance_scan *scan = context;
    const struct placement *placement = scan->search->placement;
    uint32_t slot = scan->node->slots[position];
    return (!scan->search->free_only || placement->slots[slot].moved == placement->change) &&
           admits(placement, slot, scan->other);
}

/* A slot that can pass between the two in the search's direction; `near` is nearer the origin. */
static uint32_t find_slot(const struct balance_search *search, uint32_t near, uint32_t far)
{
    struct placement *placement = search->placement;
    struct placement_node *giver = &placement->nodes[search->sign > 0 ? near : far];
    struct balance_scan scan = {search, giver, random_position(placement, giver),
                                search->sign > 0 ? far : near};
    uint32_t step = scan_first(&scan, may_take, 0, giver->count);
    return step < giver->count ? scan_slot(&scan, step) : NO_SLOT;
}

static bool trade(const struct balance_search *search, uint32_t near, uint32_t far)
{
    uint32_t slot = find_slot(search, near, far);
    if (slot != NO_SLOT)
        balance_move(search->placement, slot, search->sign > 0 ? far : near);
    return slot != NO_SLOT;
}

/* The untried node that is furthest off its share the other way, or else the origin. */
static uint32_t best_partner(const struct balance_search *search)
{
    struct placement *placement = search->placement;
    uint32_t best = search->origin, count = placement->entry_count;
    CHECK(count);
    uint32_t node = (uint32_t)random_below(&placement->random, count);
    int64_t best_need = 0;
    for (uint32_t i = 0; i < count; i++, node = node + 1 < count ? node + 1 : 0) {
        int64_t need = -search->sign * surplus(placement, node);
        if (need > best_need && !placement->nodes[node].tried &&
            may_trade(search, search->origin, node)) {
            best = node;
            best_need = need;
        }
    }
    return best;
}

static bool trade_back_to_origin(const struct balance_search *search, uint32_t far)
{
    const struct placement_node *nodes = search->placement->nodes;
    for (; far != search->origin; far = nodes[far].from)
        if (!trade(search, nodes[far].from, far))
            return false;
    return true;
}

static bool trade_by_chain(struct balance_search *search)
{
    struct placement *placement = search->placement;
    search_begin(search);
    for (uint32_t next = 0; next < search->queued; next++) {
        uint32_t near = placement->queue[next];
        for (uint32_t far = 0; far < placement->entry_count; far++) {
            if (search_seen(search, far) || !may_trade(search, near, far) ||
                find_slot(search, near, far) == NO_SLOT)
                continue;
            search_visit(search, far, near, NO_SLOT);
            if (search->sign * surplus(placement, far) < 0)
                return trade_back_to_origin(search, far);
        }
    }
    return false;
}

static void even_out(struct placement *placement, uint32_t node, int sign, bool free_only)
{
    if (sign * surplus(placement, node) < SLOT_UNIT)
        return;
    struct balance_search search = {placement, node, sign, free_only, 0};
    for (uint32_t i = 0; i < placement->entry_count; i++)
        placement->nodes[i].tried = false;
    while (sign * surplus(placement, node) >= SLOT_UNIT) {
        uint32_t partner = best_partner(&search);
        if (partner != node)
            placement->nodes[partner].tried = !trade(&search, node, partner);
        else if (!trade_by_chain(&search))
            return;
    }
}

static void even_out_all(struct placement *placement, bool free_only)
{
    even_out(placement, UNASSIGNED, 1, free_only);
    for (int sign = -1; sign <= 1; sign += 2)
        for (uint32_t node = 1; node < placement->entry_count; node++)
            even_out(placement, node, sign, free_only);
    forget_candidates(placement);
}

/* ---- Heads ---- */

/* In units of one head in `width`. */
static int64_t head_surplus(const struct placement *placement, uint32_t node)
{
    const struct placement_node *entry = &placement->nodes[node];
    return (int64_t)entry->heads * placement->width - (node == UNASSIGNED ? 0 : entry->count);
}

static void make_head(struct placement *placement, uint32_t slot)
{
    placement->nodes[placement->slots[head_slot(placement, slot)].node].heads--;
    placement->nodes[placement->slots[slot].node].heads++;
    placement->head_columns[slot / placement->replicas] = (uint8_t)(slot % placement->replicas);
    reopen_partition(placement, slot);
}

/* Notes that making `slot` the head links the two. If that completes a chain, carries it out. */
static bool reach_by_head(struct balance_search *search, uint32_t near, uint32_t far, uint32_t slot)
{
    struct placement *placement = search->placement;
    if (search_seen(search, far) || (far == UNASSIGNED && search->sign > 0))
        return false;
    search_visit(search, far, near, slot);
    if (search->sign * head_surplus(placement, far) >= 0)
        return false;
    for (; far != search->origin; far = placement->nodes[far].from)
        make_head(placement, placement->nodes[far].via);
    return true;
}

static bool pass_head_at(struct balance_search *search, uint32_t near, uint32_t slot)
{
    const struct placement *placement = search->placement;
    uint32_t head = head_slot(placement, slot), first = slot - slot % placement->replicas;
    if (search->sign < 0)
        return reach_by_head(search, near, placement->slots[head].node, slot);
    for (uint32_t other = first; head == slot && other < first + placement->replicas; other++)
        if (reach_by_head(search, near, placement->slots[other].node, other))
            return true;
    return false;
}

/* Whether pass_head_at would try to reach the other node by this slot. */
static bool leads_to_other(const void *context, uint32_t position)
{
    const struct balance_scan *scan = context;
    const struct placement *placement = scan->search->placement;
    uint32_t slot = scan->node->slots[position];
    uint32_t head = head_slot(placement, slot), first = slot - slot % placement->replicas;
    if (scan->search->sign < 0)
        return placement->slots[head].node == scan->other;
    for (uint32_t other = first; head == slot && other < first + placement->replicas; other++)
        if (placement->slots[other].node == scan->other)
            return true;
    return false;
}

/* The first step from `from` on that leads to a node which the search has not seen. */
static uint32_t skip_to_unseen(struct balance_scan *scan, uint32_t from)
{
    uint32_t step = scan->node->count;
    for (scan->other = 0; scan->other < scan->search->placement->entry_count; scan->other++)
        if (!search_seen(scan->search, scan->other))
            step = scan_first(scan, leads_to_other, from, step);
    return step;
}

static bool pass_head_from(struct balance_search *search, uint32_t near)
{
    struct placement *placement = search->placement;
    struct placement_node *node = &placement->nodes[near];
    struct balance_scan scan = {search, node, random_position(placement, node), 0};
    for (uint32_t step = 0; step < node->count;) {
        /* A skip asks about every node, so it follows only as many plain steps. */
        for (uint32_t end = MIN(step + 4 * placement->entry_count, node->count); step < end; step++)
            if (pass_head_at(search, near, scan_slot(&scan, step)))
                return true;
        if (node->count - step > 4 * placement->entry_count)
            step = skip_to_unseen(&scan, step);
    }
    return false;
}

static bool pass_head(struct balance_search *search)
{
    search_begin(search);
    for (uint32_t next = 0; next < search->queued; next++)
        if (pass_head_from(search, search->placement->queue[next]))
            return true;
    return false;
}

static void even_out_heads(struct placement *placement, uint32_t node)
{
    struct balance_search search = {placement, node, head_surplus(placement, node) > 0 ? 1 : -1,
                                    false, 0};
    bool possible = true;
    while (possible && search.sign * head_surplus(placement, node) >= placement->width)
        possible = pass_head(&search);
}

void balance_all(struct placement *placement)
{
    if (surplus(placement, UNASSIGNED) > 0)
        even_out_all(placement, true);
    even_out_all(placement, false);
    for (uint32_t node = 0; node < placement->entry_count; node++)
        even_out_heads(placement, node);
    forget_candidates(placement);
}

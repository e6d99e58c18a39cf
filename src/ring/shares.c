#include "ring/shares.h"

#include <stdlib.h>

#include "base/check.h"

struct share_pool {
    uint64_t taken;        /* by fixed claims */
    uint64_t weight;       /* of the others */
    uint64_t above, below; /* how far those are out of bounds */
};

static void divide_freely(struct claim *claims, size_t count, const uint64_t *totals,
                          struct share_pool *pools)
{
    for (size_t i = 0; i < count; i++) {
        if (claims[i].fixed)
            pools[claims[i].group].taken += claims[i].share;
        else
            pools[claims[i].group].weight += claims[i].weight;
    }
    for (struct claim *claim = claims; claim < claims + count; claim++) {
        if (claim->fixed)
            continue;
        struct share_pool *pool = &pools[claim->group];
        uint64_t total = totals[claim->group];
        claim->share =
            total > pool->taken ? (total - pool->taken) * claim->weight / pool->weight : 0;
        if (claim->share > claim->most)
            pool->above += claim->share - claim->most;
        if (claim->share < claim->least)
            pool->below += claim->least - claim->share;
    }
}

/* Claims on the side that is further out of bounds stay out whatever happens to the others. */
static bool fix_at_bounds(struct claim *claims, size_t count, const struct share_pool *pools)
{
    bool any = false;
    for (struct claim *claim = claims; claim < claims + count; claim++) {
        bool above = pools[claim->group].above >= pools[claim->group].below;
        if (!claim->fixed && (above ? claim->share > claim->most : claim->share < claim->least)) {
            claim->share = above ? claim->most : claim->least;
            claim->fixed = any = true;
        }
    }
    return any;
}

void shares_divide(struct claim *claims, size_t count, const uint64_t *totals, size_t groups)
{
    for (size_t i = 0; i < count; i++) {
        claims[i].share = 0;
        claims[i].fixed = !claims[i].weight;
    }
    for (bool again = true; again;) {
        struct share_pool *pools = must_calloc(groups, sizeof *pools);
        divide_freely(claims, count, totals, pools);
        again = fix_at_bounds(claims, count, pools);
        free(pools);
    }
}

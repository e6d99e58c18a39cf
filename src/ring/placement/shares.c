#include "ring/placement/shares.h"

#include <stdlib.h>

#include "base/check.h"

struct share_pool {
    uint64_t taken;        /* by fixed parts */
    uint64_t weight;       /* of the others */
    uint64_t above, below; /* how far those are out of bounds */
};

static void divide_freely(struct share_part *parts, size_t count, const uint64_t *totals,
                          struct share_pool *pools)
{
    for (size_t i = 0; i < count; i++) {
        if (parts[i].fixed)
            pools[parts[i].group].taken += parts[i].share;
        else
            pools[parts[i].group].weight += parts[i].weight;
    }
    for (struct share_part *part = parts; part < parts + count; part++) {
        if (part->fixed)
            continue;
        struct share_pool *pool = &pools[part->group];
        uint64_t total = totals[part->group];
        part->share = total > pool->taken ? (total - pool->taken) * part->weight / pool->weight : 0;
        if (part->share > part->most)
            pool->above += part->share - part->most;
        if (part->share < part->least)
            pool->below += part->least - part->share;
    }
}

/* Parts on the side that is further out of bounds stay out whatever happens to the others. */
static bool fix_at_bounds(struct share_part *parts, size_t count, const struct share_pool *pools)
{
    bool any = false;
    for (struct share_part *part = parts; part < parts + count; part++) {
        bool above = pools[part->group].above >= pools[part->group].below;
        if (!part->fixed && (above ? part->share > part->most : part->share < part->least)) {
            part->share = above ? part->most : part->least;
            part->fixed = any = true;
        }
    }
    return any;
}

void shares_divide(struct share_part *parts, size_t count, const uint64_t *totals, size_t groups)
{
    for (size_t i = 0; i < count; i++) {
        parts[i].share = 0;
        parts[i].fixed = !parts[i].weight;
    }
    for (bool again = true; again;) {
        struct share_pool *pools = must_calloc(groups, sizeof *pools);
        divide_freely(parts, count, totals, pools);
        again = fix_at_bounds(parts, count, pools);
        free(pools);
    }
}

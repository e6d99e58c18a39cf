#include "core/shared/timekeeping.h"

#include <sys/param.h>

#include "model/versions.h"
#include "ring/ring_time.h"

void timekeeping_read(struct node *node)
{
    node->now_born = ring_birth(node->ring, node->now);
    node->now_s = (uint32_t)(ring_time_us(node->ring, node->now) / SECOND_US);
    node->lead_s = ring_time_lead_s(node->ring);
}

struct instant timekeeping_instant(const struct node *node)
{
    return (struct instant){node->now.steady_us, ring_time_us(node->ring, node->now)};
}

uint64_t timekeeping_born_at(const struct node *node, uint32_t at_s)
{
    uint64_t now_us = ring_time_us(node->ring, node->now);
    return node->now_born - (now_us - MIN(at_s * SECOND_US, now_us)) / BORN_TICK_US;
}

uint64_t timekeeping_export_born(const struct node *node, uint64_t born)
{
    if (born < BORN_ERA)
        return born;
    uint64_t now = ring_unix_time_us(node->ring, node->now) / BORN_TICK_US;
    return now - MIN(node->now_born - MIN(born, node->now_born), now);
}

void timekeeping_export(const struct node *node, struct row row, struct buffer *out)
{
    row.born = timekeeping_export_born(node, row.born);
    versions_encode_shifted(out, &row, -node->lead_s);
}

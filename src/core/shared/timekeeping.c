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

void timekeeping_export(const struct node *node, struct row row, struct buffer *out)
{
    if (row.born >= BORN_ERA) {
        uint64_t now = ring_unix_time_us(node->ring, node->now) / BORN_TICK_US;
        row.born = now - MIN(node->now_born - MIN(row.born, node->now_born), now);
    }
    versions_encode_shifted(out, &row, -node->lead_s);
}

#include "ring/ring_time.h"

#include "ring/parts.h"

uint64_t ring_time_us(const struct ring *ring, struct instant now)
{
    return clock_time_us(&ring->clock, now);
}

uint64_t ring_unix_time_us(const struct ring *ring, struct instant now)
{
    return clock_unix_time_us(&ring->clock, now);
}

int64_t ring_time_lead_s(const struct ring *ring)
{
    return clock_lead_s(&ring->clock);
}

uint64_t ring_birth(const struct ring *ring, struct instant now)
{
    return clock_birth(&ring->clock, now);
}

void ring_birth_seen(struct ring *ring, uint64_t born)
{
    clock_birth_seen(&ring->clock, born);
}

void ring_time_record(struct ring *ring, uint64_t boot_id, struct buffer *out)
{
    clock_record(&ring->clock, boot_id, out);
}

bool ring_time_record_outdated(const struct ring *ring)
{
    return clock_record_outdated(&ring->clock);
}

void ring_time_resume(struct ring *ring, uint64_t boot_id, struct reader *in)
{
    clock_resume(&ring->clock, boot_id, in);
}

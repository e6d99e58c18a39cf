#include "core/protocol/state_record.h"

#include <stdlib.h>

#include "base/check.h"

enum {
    STATE_SYNCS = 1 << 0,
    STATE_HAS_STALE = 1 << 1,
    STATE_SEALED = 1 << 2,
    STATE_HAS_FLUSHES = 1 << 3,
    STATE_HAS_FLOORS = 1 << 4,
};

struct state_record state_initial(uint64_t founder)
{
    return (struct state_record){.owners = 1, .future = 1, .ids = {founder}};
}

static size_t flush_bytes(const struct state_record *state)
{
    return (size_t)state->flush_count * PREFIX_FLUSH_BYTES;
}

static const uint8_t *hold_list(const uint8_t *old, const uint8_t *list, size_t size)
{
    if (list == old)
        return old;
    const uint8_t *copy = size ? memcpy(must_malloc(size), list, size) : NULL;
    free((uint8_t *)old);
    return copy;
}

void state_hold(struct state_record *held, const struct state_record *state)
{
    const uint8_t *flushes = hold_list(held->flushes, state->flushes, flush_bytes(state));
    const uint8_t *floors = hold_list(held->floors, state->floors, state->floors_bytes);
    *held = *state;
    held->flushes = flushes;
    held->floors = floors;
}

void state_release(struct state_record *held)
{
    free((uint8_t *)held->flushes);
    free((uint8_t *)held->floors);
    held->flushes = held->floors = NULL;
    held->flush_count = held->floors_bytes = 0;
}

unsigned state_slot(const struct state_record *state, uint64_t id)
{
    FOR_EACH_BIT (slot, state_listed(state))
        if (state->ids[slot] == id)
            return slot;
    return NO_SLOT;
}

bool state_plan(struct state_record *state, const uint64_t *ids, unsigned count)
{
    CHECK(state->phase != PHASE_JOINT && count > 0 && count <= REPLICAS_MAX);
    unsigned kept = 0;
    for (unsigned i = 0; i < count; i++)
        kept |= (1u << state_slot(state, ids[i])) & state_listed(state);
    if (kept == state->future && mask_count(kept) == count)
        return false;

    state->future = (uint16_t)kept;
    for (unsigned i = 0; i < count; i++) {
        if (state_slot(state, ids[i]) == NO_SLOT) {
            unsigned slot = (unsigned)__builtin_ctz(~state_listed(state));
            state->ids[slot] = ids[i];
            state->future |= 1u << slot;
        }
    }
    state->phase = state->future == state->owners ? PHASE_STABLE : PHASE_LEARNING;
    return true;
}

void state_conclude(struct state_record *state, unsigned owners)
{
    state->owners = state->future = (uint16_t)owners;
    state->stale &= owners;
    state->phase = PHASE_STABLE;
}

void state_encode(struct buffer *out, const struct state_record *state)
{
    buffer_put_u64(out, state->stamp);
    buffer_put_u64(out, state->changed);
    buffer_put_u64(out, state->horizon);
    buffer_put_u64(out, state->tombstones);
    buffer_put_u64(out, state->born_floor);
    buffer_put_u64(out, state->born_ceiling);
    buffer_put_u64(out, state->ring_version);
    buffer_put_u32(out, state->flush_at_s);
    buffer_put_u8(out, state->phase);
    buffer_put_u16(out, state->owners);
    buffer_put_u16(out, state->future);
    FOR_EACH_BIT (slot, state_listed(state))
        buffer_put_u64(out, state->ids[slot]);
    buffer_put_u64(out, state->configuration);
    buffer_put_u64(out, state->shared_born);
    buffer_put_u8(out, (state->syncs ? STATE_SYNCS : 0) | (state->stale ? STATE_HAS_STALE : 0) |
                           (state->sealed ? STATE_SEALED : 0) |
                           (state->flush_count ? STATE_HAS_FLUSHES : 0) |
                           (state->floors_bytes ? STATE_HAS_FLOORS : 0));
    if (state->stale)
        buffer_put_u16(out, state->stale);
    if (state->flush_count) {
        buffer_put_u16(out, state->flush_count);
        buffer_put(out, state->flushes, flush_bytes(state));
    }
    if (state->floors_bytes) {
        buffer_put_u64(out, state->never_floor);
        buffer_put_u16(out, state->floors_bytes);
        buffer_put(out, state->floors, state->floors_bytes);
    }
}

static bool valid_set(unsigned set)
{
    return set && set < 1u << STATE_SLOTS && mask_count(set) <= REPLICAS_MAX;
}

static bool decode_version_1(struct reader *in, struct state_record *state)
{
    *state = (struct state_record){0};
    state->stamp = reader_u64(in);
    state->changed = reader_u64(in);
    state->horizon = reader_u64(in);
    state->tombstones = reader_u64(in);
    state->born_floor = reader_u64(in);
    state->born_ceiling = reader_u64(in);
    state->ring_version = reader_u64(in);
    state->flush_at_s = reader_u32(in);
    state->phase = reader_u8(in);
    state->owners = reader_u16(in);
    state->future = reader_u16(in);
    in->failed |= state->stamp > INT64_MAX || state->phase > PHASE_JOINT ||
                  !valid_set(state->owners) || !valid_set(state->future);
    if (in->failed)
        return false;
    FOR_EACH_BIT (slot, state_listed(state)) {
        state->ids[slot] = reader_u64(in);
        in->failed |= state_slot(state, state->ids[slot]) != slot;
    }
    return !in->failed;
}

bool state_decode(struct reader *in, struct state_record *state)
{
    decode_version_1(in, state);
    state->configuration = reader_u64(in);
    state->shared_born = reader_u64(in);
    unsigned flags = reader_u8(in);
    state->syncs = flags & STATE_SYNCS;
    state->sealed = flags & STATE_SEALED;
    state->stale = flags & STATE_HAS_STALE ? reader_u16(in) : 0;
    in->failed |= state->configuration > INT64_MAX || state->stale >= 1u << STATE_SLOTS;
    state->flush_count = flags & STATE_HAS_FLUSHES ? reader_u16(in) : 0;
    state->flushes = state->flush_count ? reader_bytes(in, flush_bytes(state)) : NULL;
    if (flags & STATE_HAS_FLOORS) {
        state->never_floor = reader_u64(in);
        state_set_floors(state, reader_part(in, reader_u16(in)));
    }
    in->failed = in->failed || !prefix_flushes_valid(state_flushes(state)) ||
                 !prefix_floors_valid(state_floors(state));
    return !in->failed;
}

bool state_decode_version_1(struct reader *in, uint64_t founder, bool lone,
                            struct state_record *state)
{
    if (!decode_version_1(in, state))
        return false;
    /* All of a ring's must come within one of each other: a partition can return to the founder. */
    bool founders = state->owners == 1u << state_slot(state, founder);
    state->configuration = !founders ? 2 : !lone;
    return true;
}

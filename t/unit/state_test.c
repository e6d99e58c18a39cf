#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/random.h"
#include "core/protocol/state_record.h"

#define NODES 16 /* enough for two disjoint sets of REPLICAS_MAX */

struct placement {
    uint64_t ids[NODES];
    unsigned count;
};

static struct placement random_placement(uint64_t *seed)
{
    struct placement placement = {.count = 1 + (unsigned)random_below(seed, REPLICAS_MAX)};
    for (unsigned i = 0; i < NODES; i++) {
        uint64_t other = random_below(seed, i + 1);
        placement.ids[i] = placement.ids[other];
        placement.ids[other] = i + 1;
    }
    return placement;
}

/* Takes one of the steps that a primary may take. */
static void random_step(struct state_record *state, uint64_t *seed)
{
    struct placement placement = random_placement(seed);
    if (state->phase == PHASE_JOINT)
        state_conclude(state, state->future);
    else if (state->phase == PHASE_LEARNING && random_below(seed, 2))
        state->phase = PHASE_JOINT;
    else
        state_plan(state, placement.ids, placement.count);
}

static struct state_record random_state(uint64_t *seed)
{
    struct state_record state = state_initial(1);
    for (uint64_t steps = random_below(seed, 12); steps; steps--)
        random_step(&state, seed);
    state.stamp = random_next(seed) >> 1;
    state.changed = random_below(seed, state.stamp);
    state.horizon = random_below(seed, state.stamp);
    state.tombstones = random_below(seed, state.stamp);
    state.born_floor = random_next(seed) >> 16;
    state.born_ceiling = random_next(seed) >> 16;
    state.ring_version = random_next(seed);
    state.flush_at_s = (uint32_t)random_next(seed);
    state.configuration = random_next(seed) >> 1;
    state.shared_born = random_next(seed) >> 16;
    state.syncs = random_below(seed, 2);
    state.stale = (uint16_t)(random_next(seed) & state_listed(&state));
    return state;
}

/* Slots are reused, so states are compared by sets of nodes: a bit for each id. */
static unsigned nodes_in(const struct state_record *state, unsigned slots)
{
    unsigned nodes = 0;
    FOR_EACH_BIT (slot, slots)
        nodes |= 1u << state->ids[slot];
    return nodes;
}

static unsigned slots_of(const struct state_record *state, unsigned nodes)
{
    unsigned slots = 0;
    FOR_EACH_BIT (id, nodes)
        slots |= 1u << state_slot(state, id);
    return slots;
}

static bool have_disjoint_majorities(const struct state_record *a, const struct state_record *b)
{
    unsigned all = voters_all(state_voters(a));
    unsigned everyone = nodes_in(b, state_listed(b));
    for (unsigned some = all; some; some = (some - 1) & all)
        if (voters_agree(state_voters(a), some) &&
            voters_agree(state_voters(b), slots_of(b, everyone & ~nodes_in(a, some))))
            return true;
    return false;
}

static void a_plan_lists_its_nodes_and_moves_none(void **unused)
{
    (void)unused;
    for (uint64_t round = 0; round < 5000; round++) {
        uint64_t seed = round;
        struct state_record before = random_state(&seed);
        if (before.phase == PHASE_JOINT)
            continue;
        struct placement placement = random_placement(&seed);
        unsigned wanted = 0;
        for (unsigned i = 0; i < placement.count; i++)
            wanted |= 1u << placement.ids[i];

        struct state_record after = before;
        assert_int_equal(state_plan(&after, placement.ids, placement.count),
                         nodes_in(&before, before.future) != wanted);
        assert_int_equal(nodes_in(&after, after.future), wanted);
        assert_int_equal(mask_count(after.future), placement.count);
        assert_int_equal(after.owners, before.owners);
        assert_int_equal(after.phase, nodes_in(&before, before.owners) == wanted ? PHASE_STABLE
                                                                                 : PHASE_LEARNING);
        unsigned staying = before.owners | (slots_of(&before, wanted) & state_listed(&before));
        FOR_EACH_BIT (slot, staying)
            assert_int_equal(state_slot(&after, before.ids[slot]), slot);
        assert_false(state_plan(&after, placement.ids, placement.count));
    }
}

static void a_move_can_be_called_off(void **unused)
{
    (void)unused;
    struct state_record state = state_initial(7);
    assert_true(state_plan(&state, (uint64_t[]){8, 7, 9}, 3));
    assert_false(state_plan(&state, (uint64_t[]){9, 8, 7}, 3));
    assert_int_equal(voters_all(state_voters(&state)), 1u << state_slot(&state, 7));
    assert_true(state_plan(&state, (uint64_t[]){7}, 1));
    assert_int_equal(state.phase, PHASE_STABLE);
    assert_int_equal(state_slot(&state, 8), NO_SLOT);
}

static void the_largest_move_fits_the_slots(void **unused)
{
    (void)unused;
    uint64_t ids[3 * REPLICAS_MAX];
    for (unsigned i = 0; i < 3 * REPLICAS_MAX; i++)
        ids[i] = i + 1;
    struct state_record state = state_initial(1);
    state_plan(&state, ids, REPLICAS_MAX);
    state_conclude(&state, state.future);
    for (size_t first = REPLICAS_MAX; first < COUNT_OF(ids); first += REPLICAS_MAX) {
        assert_true(state_plan(&state, ids + first, REPLICAS_MAX));
        assert_int_equal(state_listed(&state), (1u << STATE_SLOTS) - 1);
    }
}

static void majorities_of_consecutive_states_intersect(void **unused)
{
    (void)unused;
    uint64_t seed = 1;
    unsigned unsafe_shortcuts = 0;
    struct state_record state = state_initial(1);
    for (unsigned step = 0; step < 600; step++) {
        struct state_record before = state, shortcut = state;
        random_step(&state, &seed);
        assert_false(have_disjoint_majorities(&before, &state));
        state_conclude(&shortcut, shortcut.future);
        unsafe_shortcuts += have_disjoint_majorities(&before, &shortcut);
    }
    /* Without the joint phase they would not. */
    assert_true(unsafe_shortcuts > 0);
}

static void a_majority_is_more_than_half_of_each_set(void **unused)
{
    (void)unused;
    assert_true(mask_majority(0x7, 0x5));
    assert_false(mask_majority(0x7, 0x9 | 1u << NO_SLOT));
    assert_false(mask_majority(0xf, 0x3));
    assert_false(voters_agree((struct voters){0x7, 0xe}, 0x3));
    assert_false(voters_agree((struct voters){0x7, 0xe}, 0xc));
    assert_true(voters_agree((struct voters){0x7, 0xe}, 0x6));
}

static void states_read_back_whole_and_never_in_part(void **unused)
{
    (void)unused;
    for (uint64_t round = 0; round < 300; round++) {
        uint64_t seed = round;
        struct state_record state = random_state(&seed), read;
        struct buffer out = {0};
        state_encode(&out, &state);
        struct reader in = reader_of(out.bytes, out.size);
        assert_true(state_decode(&in, &read));
        assert_int_equal(in.left, 0);
        assert_int_equal(read.stamp, state.stamp);
        assert_int_equal(read.changed, state.changed);
        assert_int_equal(read.horizon, state.horizon);
        assert_int_equal(read.tombstones, state.tombstones);
        assert_int_equal(read.born_floor, state.born_floor);
        assert_int_equal(read.born_ceiling, state.born_ceiling);
        assert_int_equal(read.ring_version, state.ring_version);
        assert_int_equal(read.configuration, state.configuration);
        assert_int_equal(read.shared_born, state.shared_born);
        assert_int_equal(read.syncs, state.syncs);
        assert_int_equal(read.stale, state.stale);
        assert_int_equal(read.flush_at_s, state.flush_at_s);
        assert_int_equal(read.phase, state.phase);
        assert_int_equal(read.owners, state.owners);
        assert_int_equal(read.future, state.future);
        FOR_EACH_BIT (slot, state_listed(&state))
            assert_int_equal(read.ids[slot], state.ids[slot]);
        for (size_t size = 0; size < out.size; size++) {
            in = reader_of(out.bytes, size);
            assert_false(state_decode(&in, &read));
            assert_true(in.failed);
        }
        buffer_free(&out);
    }
}

/* With every optional part, as doc/formats.md has it. */
static void a_stored_state_of_version_2_is_read_and_written_alike(void **unused)
{
    (void)unused;
    static const char stored[] =
        "\1\0\0\0\0\0\0\0\2\0\0\0\0\0\0\0\3\0\0\0\0\0\0\0\4\0\0\0\0\0\0\0" /* stamp to tombstones */
        "\x50\0\0\0\0\0\0\0\6\0\0\0\0\0\0\0\7\0\0\0\0\0\0\0\0\0\0\0"       /* to flush_at_s */
        "\0\3\0\3\0\x11\0\0\0\0\0\0\0\x12\0\0\0\0\0\0\0"                   /* owners */
        "\2\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x1f\2\0"                         /* to stale */
        "\1\0\3\x99\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0\x09\0\0\0\0\0"           /* flushes */
        "\x20\0\0\0\0\0\0\0\x19\0"                                         /* floors */
        "\1s\x10\0\0\0\0\0\2s:\xff\xff\xff\xff\xff\xff\1t\x30\0\0\0\0\0";
    struct reader in = reader_of(stored, sizeof stored - 1);
    struct state_record state;
    assert_true(state_decode(&in, &state));
    assert_int_equal(in.left, 0);
    assert_true(state.syncs && state.sealed);
    assert_int_equal(state.stale, 2);
    assert_int_equal(prefix_flush_at(state_flushes(&state), 0).born, 9);
    assert_int_equal(state_born_floor(&state, (const uint8_t *)"s1", 2), 0x20);
    assert_int_equal(state_born_floor(&state, (const uint8_t *)"s:1", 3), 0x50);
    assert_int_equal(state_born_floor(&state, (const uint8_t *)"t", 1), 0x30);
    assert_int_equal(state_born_floor(&state, (const uint8_t *)"u", 1), 0x50);
    struct buffer out = {0};
    state_encode(&out, &state);
    assert_int_equal(out.size, sizeof stored - 1);
    assert_memory_equal(out.bytes, stored, out.size);
    out.bytes[out.size - 8] = 2; /* the last prefix runs into its floor */
    in = reader_of(out.bytes, out.size);
    assert_false(state_decode(&in, &state));
    buffer_free(&out);
}

/* A ring that is upgraded in the middle of a move must not take its own states for another's. */
static void states_of_version_1_get_configurations_that_agree(void **unused)
{
    (void)unused;
    struct state_record steps[5] = {state_initial(1)};
    steps[1] = steps[0];
    state_plan(&steps[1], (uint64_t[]){1, 2, 3}, 3);
    steps[2] = steps[1];
    steps[2].phase = PHASE_JOINT;
    steps[3] = steps[2];
    state_conclude(&steps[3], steps[3].future);
    steps[4] = steps[3];
    state_plan(&steps[4], (uint64_t[]){2, 3, 4}, 3);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        struct buffer out = {0};
        state_encode(&out, &steps[i]);
        struct reader in = reader_of(out.bytes, out.size - 17);
        assert_true(state_decode_version_1(&in, 1, i == 0, &steps[i]));
        assert_int_equal(in.left, 0);
        buffer_free(&out);
        assert_false(i && state_obsolete(&steps[1], &steps[i]));
    }
    assert_true(state_obsolete(&steps[0], &steps[3]));
}

static bool survives_encoding(struct state_record state)
{
    struct buffer out = {0};
    state_encode(&out, &state);
    struct reader in = reader_of(out.bytes, out.size);
    bool valid = state_decode(&in, &state);
    buffer_free(&out);
    return valid;
}

static void impossible_states_are_refused(void **unused)
{
    (void)unused;
    const struct state_record good = {
        .phase = PHASE_JOINT, .owners = 0x3, .future = 0x6, .ids = {1, 2, 3, 4, 5, 6, 7, 8}};
    struct state_record bad[] = {good, good, good, good, good, good, good};
    bad[0].stamp = UINT64_C(1) << 63;
    bad[1].phase = PHASE_JOINT + 1;
    bad[2].owners = 0;
    bad[3].future = 0;
    bad[4].owners = (2u << REPLICAS_MAX) - 1;
    bad[5].future = (2u << REPLICAS_MAX) - 1;
    bad[6].ids[2] = good.ids[0];
    assert_true(survives_encoding(good));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(survives_encoding(bad[i]));
}

static void damaged_bytes_give_a_usable_state_or_none(void **unused)
{
    (void)unused;
    for (uint64_t round = 0; round < 20000; round++) {
        uint64_t seed = round;
        struct state_record state = random_state(&seed);
        struct buffer out = {0};
        state_encode(&out, &state);
        size_t damaged = random_below(&seed, out.size);
        out.bytes[damaged] ^= (uint8_t)(1u << random_below(&seed, 8));
        buffer_put_u64(&out, 99); /* the id of a slot that the damage has added */
        struct reader in = reader_of(out.bytes, out.size);
        if (state_decode(&in, &state)) {
            assert_in_range(state_listed(&state), 1, (1u << STATE_SLOTS) - 1);
            assert_in_range(mask_count(state.owners), 1, REPLICAS_MAX);
            assert_in_range(mask_count(state.future), 1, REPLICAS_MAX);
            assert_in_range(stamp_epoch(state.stamp), 0, EPOCH_MAX);
            FOR_EACH_BIT (slot, state_listed(&state))
                assert_int_equal(state_slot(&state, state.ids[slot]), slot);
        }
        buffer_free(&out);
    }
}

static void a_later_epoch_has_higher_stamps(void **unused)
{
    (void)unused;
    assert_int_equal(stamp_first(5) + STAMP_SEQUENCE_MAX + 1, stamp_first(6));
    assert_int_equal(stamp_first(EPOCH_MAX) + STAMP_SEQUENCE_MAX, INT64_MAX);
    assert_in_range(stamp_opening(5, PARTITIONS_MAX - 1), stamp_first(5),
                    stamp_first(5) + STAMP_SEQUENCE_MAX / 2);
}

static void floors_kill_only_what_is_below_them(void **unused)
{
    (void)unused;
    struct state_record state = {.horizon = 10, .tombstones = 20, .flush_at_s = 30};
    assert_false(state_keeps(&state, &(struct row){.stamp = 9}));
    assert_true(state_keeps(&state, &(struct row){.stamp = 10}));
    assert_false(state_keeps(&state, &(struct row){.stamp = 19, .marks = ROW_TOMBSTONE}));
    assert_true(state_keeps(&state, &(struct row){.stamp = 20, .marks = ROW_TOMBSTONE}));
    assert_false(state_flush_due(&state, 29));
    assert_true(state_flush_due(&state, 30));
    assert_false(state_flush_due(&(struct state_record){0}, 30));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_lists_its_nodes_and_moves_none),
        cmocka_unit_test(a_move_can_be_called_off),
        cmocka_unit_test(the_largest_move_fits_the_slots),
        cmocka_unit_test(majorities_of_consecutive_states_intersect),
        cmocka_unit_test(a_majority_is_more_than_half_of_each_set),
        cmocka_unit_test(states_read_back_whole_and_never_in_part),
        cmocka_unit_test(states_of_version_1_get_configurations_that_agree),
        cmocka_unit_test(a_stored_state_of_version_2_is_read_and_written_alike),
        cmocka_unit_test(impossible_states_are_refused),
        cmocka_unit_test(damaged_bytes_give_a_usable_state_or_none),
        cmocka_unit_test(a_later_epoch_has_higher_stamps),
        cmocka_unit_test(floors_kill_only_what_is_below_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

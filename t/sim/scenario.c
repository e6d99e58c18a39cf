#include "scenario.h"

#include <stdlib.h>

#include "checker.h"
#include "clients.h"
#include "damage.h"
#include "evictions.h"
#include "faults.h"
#include "health.h"
#include "machine.h"
#include "network.h"
#include "operators.h"
#include "scripts.h"

/* How far ring time may be off on a ring whose clocks are right, through delayed heartbeats. */
#define RING_TIME_ERROR_US (300 * MILLISECOND_US)

static const char *founder_outside(struct world *world)
{
    return world->machines[0]->id ? NULL : "it is in no ring";
}

static void copy_lone_founder(struct world *world)
{
    struct machine *founder = world->machines[0];
    machine_start(founder);
    world_await(world, founder_outside, "the ring is founded");
    world_run(world, world_span(world, 200 * MILLISECOND_US));
    if (world_one_in(world, 2))
        machine_stop_and_wait(founder);
    images_take(founder, IMAGE_FOUNDER);
    founder->seedless = !founder->node;
}

static void form_ring(struct world *world)
{
    const struct settings *settings = &world->settings;
    for (unsigned i = 0; i < settings->nodes + settings->routers; i++)
        machine_new(world, i >= settings->nodes);
    world->machines[0]->seedless = !settings->expect;
    if (settings->founder_copy)
        copy_lone_founder(world);
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_start(world->machines[i]);
    damage_note_members(world, settings->early ? 1 : settings->nodes);
    if (settings->early) {
        /* Mostly the trouble is to fall among the joins, and not while the founder listens. */
        if (!world_one_in(world, 4))
            world_await(world, founder_outside, "the ring is founded");
        world_run(world, world_span(world, 50 * MILLISECOND_US));
    } else if (settings->scenario != SCENARIO_eager_clients) {
        world_await(world, health_diverged, "the ring has formed");
        if (!world->failed)
            damage_note_placement(world);
    }
}

static void trouble(struct world *world)
{
    world->coverage->scenarios[world->settings.scenario]++;
    clients_start(world);
    scripts_run(world);
    world_await(world, faults_last, "the faults are over");
    operators_recover(world);
    world_run(world, world_span(world, SECOND_US));
    clients_stop(world);
}

/*
 * "A node that `evict=never` items and hints alone have filled is full", and "the ring does not
 * settle until it is given room or items go".
 */
static const char *diverged_with_room(struct world *world)
{
    operators_make_room(world);
    return health_diverged(world);
}

static void heal_and_judge(struct world *world)
{
    world_await(world, clients_busy, "all commands are answered");
    world_await(world, diverged_with_room, "the replicas agree");
    if (world->settings.tombstones)
        world_await(world, health_tombstones, "the tombstones are collected");
    if (world->failed) {
        health_trace(world);
        return;
    }
    world->expectation = (struct expectation){.all_succeed = true};
    clients_finish(world);
    if (!world->failed && !history_check(&world->history, stdout))
        world_fail(world, "the history breaks a promise");
}

void scenario_run(struct world *world)
{
    world->network = network_new();
    world->load = clients_new();
    world->damage = damage_new();
    world->evictions = evictions_new(world);
    world->history.clock_error_us = world->settings.skew_ms * MILLISECOND_US + RING_TIME_ERROR_US;
    form_ring(world);
    if (!world->failed)
        trouble(world);
    heal_and_judge(world);

    world->coverage->simulated_ms += world->now_us / MILLISECOND_US;
    world->verbosity = 0;
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_kill(world->machines[i]);
    for (unsigned i = 0; i < world->machine_count; i++)
        machine_free(world->machines[i]);
    network_free(world->network);
    clients_free(world->load);
    free(world->damage);
    evictions_free(world);
    free(world->events);
    history_free(&world->history);
}

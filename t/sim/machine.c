#include "machine.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "base/random.h"
#include "clients.h"
#include "damage.h"
#include "disk.h"
#include "evictions.h"
#include "health.h"
#include "network.h"
#include "ring/members.h"

#define MILLION 1000000
#define WALL_START_US (UINT64_C(1800000000) * SECOND_US)
#define VALUE_LIMIT_BYTES (16u << 20)
#define HINT_LIMIT_BYTES (16u << 20)
#define ADMISSION_P99_MS 50
#define STOP_TIMEOUT_US (12 * SECOND_US) /* its last request may take ten seconds */
#define FIRST_LINKS_US (400 * MILLISECOND_US)
#define HURRIED_TURN_US 20
#define HURRIED_TURNS_MAX 100000

static void on_network(struct network_host *host)
{
    machine_wake(CONTAINER_OF(host, struct machine, host));
}

struct machine *machine_new(struct world *world, bool router)
{
    const struct settings *settings = &world->settings;
    struct machine *machine = must_calloc(1, sizeof *machine);
    unsigned index = world->machine_count++;
    CHECK(index < WORLD_MACHINES_MAX);
    world->machines[index] = machine;
    machine->world = world;
    machine->index = index;
    machine->router = router;
    snprintf(machine->name, sizeof machine->name, "%c%u", router ? 'r' : 'n', index);
    snprintf(machine->address, sizeof machine->address, "%c%u:1", router ? 'r' : 'n', index);
    snprintf(machine->zone, sizeof machine->zone, "z%u", index % settings->zones);
    int64_t skew_us = (int64_t)(settings->skew_ms * MILLISECOND_US);
    machine->wall_offset_us = (int64_t)world_between(world, 0, 2 * skew_us) - skew_us;
    machine->drift_ppm =
        (int64_t)world_between(world, 0, 2 * settings->drift_ppm) - settings->drift_ppm;
    network_host_init(&machine->host, world, machine->name, index, on_network);
    machine->policies = &settings->policies[settings->mixed && world_one_in(world, 2)];
    machine->host.bytes_per_ms = settings->link_kb_s;
    machine->memory_kb = settings->memory_kb;
    machine->disk_limit_kb = settings->disk_limit_kb;
    machine->memory_only = settings->memory_only;
    machine_replace_disk(machine, NULL);
    return machine;
}

void machine_replace_disk(struct machine *machine, struct sim_disk *disk)
{
    sim_disk_free(machine->disk);
    machine->disk = disk ? disk : sim_disk_new(random_next(&machine->world->random));
    sim_disk_set_hung(machine->disk, machine->disk_hangs);
    machine_slow_disk(machine, 1);
}

void machine_wipe(struct machine *machine)
{
    machine_replace_disk(machine, NULL);
    images_drop(machine);
    machine->record.size = 0;
    machine->lost_id = machine->id;
    machine->id = 0;
}

void machine_slow_disk(struct machine *machine, unsigned factor)
{
    uint32_t sync_us = machine->world->settings.sync_us * factor;
    sim_disk_set_delays(machine->disk, (struct sim_disk_delays){.write_us = sync_us / 8,
                                                                .sync_us = sync_us,
                                                                .read_us = sync_us / 4,
                                                                .drain_us = 2 * sync_us});
}

struct machine *machine_at(const struct world *world, const char *address)
{
    unsigned long index = strtoul(address + 1, NULL, 10);
    /* Damaged gossip can name any address. Then some machine answers that was not meant. */
    CHECK(index < world->machine_count || world->tamper);
    return world->machines[index % world->machine_count];
}

struct instant machine_now(const struct machine *machine)
{
    const struct world *world = machine->world;
    int64_t uptime_us = (int64_t)(world->now_us - machine->boot_us);
    return (struct instant){
        .steady_us =
            SECOND_US + world->skipped_us + uptime_us + uptime_us * machine->drift_ppm / MILLION,
        .wall_us = WALL_START_US + world_time_us(world) + machine->wall_offset_us,
    };
}

/* ---- What the node asks of its host ---- */

static world_action take_turn;

static void wake_in(struct machine *machine, uint64_t delay_us)
{
    uint64_t due_us = machine->world->now_us + delay_us;
    if (due_us < machine->wake_us) {
        machine->wake_us = due_us;
        world_schedule(machine->world, delay_us, take_turn, machine, 0);
    }
}

void machine_wake(struct machine *machine)
{
    wake_in(machine, machine->world->settings.batch_us);
}

static void save(void *context, const uint8_t *bytes, size_t size)
{
    struct machine *machine = context;
    struct world *world = machine->world;
    CHECK(!machine->saved_us);
    machine->saving.size = 0;
    buffer_put(&machine->saving, bytes, size);
    machine->saved_us = world->now_us + world_between(world, 1, world->settings.sync_us);
}

static void finish_saving(struct machine *machine)
{
    machine->saved_us = 0;
    machine->record.size = 0;
    buffer_put(&machine->record, machine->saving.bytes, machine->saving.size);
}

static void log_line(void *context, enum log_level level, const char *line)
{
    const struct machine *machine = context;
    world_trace(machine->world, TRACE_EVENTS, "%s %c: %s", machine->name, "EWI"[level], line);
}

/* Only a node that has left may be turned away. */
static void fatal(void *context, const char *line)
{
    struct machine *machine = context;
    log_line(machine, LOG_LEVEL_ERROR, line);
    if (!machine->leaving)
        world_fail(machine->world, "%s gave up: %s", machine->name, line);
    machine->retired = true;
}

/*
 * If "Nodes reboot and meet none that kept running", their wall clocks move every expiry. It is
 * asked when a store opens, and again when the node should have its links.
 */
static void judge_downtime(struct world *world, void *subject, uint64_t linked)
{
    const struct machine *machine = subject;
    bool kept = false;
    for (unsigned i = 0; i < world->machine_count; i++) {
        const struct machine *other = world->machines[i];
        kept |= machine_is_member(other) && other->store && !other->rebooted;
    }
    if (!kept || settings_least_replicas(&world->settings) == 1 ||
        (linked && !health_linked(machine)))
        world->history.clock_error_us = HISTORY_NEVER;
    if (!linked)
        world_schedule(world, FIRST_LINKS_US, judge_downtime, subject, true);
}

static struct store *open_store(void *context, const struct ring_identity *identity)
{
    struct machine *machine = context;
    machine->store_config.partitions = identity->partitions;
    machine->store_config.hash_seed = identity->ring_id;
    world_trace(machine->world, TRACE_EVENTS, "%s is " RING_ID_FORMAT, machine->name,
                identity->self);
    machine->id = identity->self;
    machine->world->ring_id = identity->ring_id;
    machine->store = store_open(&machine->store_config, sim_disk_interface(machine->disk));
    damage_note_replay(machine);
    if (machine->loses_hints)
        store_clear(machine->store, identity->partitions);
    machine->loses_hints = false;
    if (machine->rebooted && machine->clock_stepped)
        judge_downtime(machine->world, machine, false);
    return machine->store;
}

/* ---- The process ---- */

static bool is_founded(const struct world *world)
{
    for (unsigned i = 0; i < world->machine_count; i++)
        if (world->machines[i]->record.size)
            return true;
    return false;
}

static size_t list_seeds(struct machine *machine, bool expects)
{
    const struct world *world = machine->world;
    size_t count = 0;
    if (machine->seedless || (!expects && !machine->index && !is_founded(world)))
        return 0;
    for (unsigned i = 0; i < world->machine_count && count < MACHINE_SEEDS_MAX; i++) {
        const struct machine *other = world->machines[i];
        if (machine_is_member(other) && (expects ? i < world->settings.nodes : other != machine))
            machine->seeds[count++] = other->address;
    }
    return count;
}

static void take_policies(struct machine *machine)
{
    struct world *world = machine->world;
    const struct settings *settings = &world->settings;
    machine->running_policies = *machine->policies;
    struct policy_rule *prefixed = &machine->running_policies.rules[KEY_PREFIXED - 1];
    prefixed->never_evicted =
        settings->keeping == KEEPING_ALL || (settings->keeping == KEEPING_FIRST && !machine->index);
    prefixed->quota_bytes = (uint64_t)settings->quota_kb << 10;
    world->policies_mixed |= machine->policies != settings->policies;
    machine->config.policy = machine->running_policies.policy;
    machine->config.rules = machine->running_policies.rules;
    machine->config.rule_count = settings->prefixed || settings->carts ? KEY_CLASS_COUNT - 1 : 0;
}

static void configure(struct machine *machine)
{
    struct world *world = machine->world;
    const struct settings *settings = &world->settings;
    bool expects = settings->expect && !is_founded(world) && !machine->router;
    machine->config = (struct node_config){
        .ring = {.advertise = machine->router ? NULL : machine->address,
                 .client_address = machine->name,
                 .zone = machine->zone,
                 .seeds = machine->seeds,
                 .seed_count = list_seeds(machine, expects),
                 .expect = expects ? settings->nodes : 0,
                 .replicas = settings->replicas,
                 .partitions = settings->partitions,
                 .weight_milli = 1000,
                 .router = machine->router,
                 .evicts = machine->memory_only || machine->disk_limit_kb,
                 .settings = "",
                 .random_seed = random_next(&world->random),
                 .saved = reader_of(machine->record.bytes, machine->record.size)},
        .budget = &machine->budget,
        .large_value_bytes = BLOB_MIN_BYTES,
        .value_max_bytes = VALUE_LIMIT_BYTES,
        .admission_p99_ms = ADMISSION_P99_MS,
        .hint_limit_bytes = HINT_LIMIT_BYTES,
        .hint_age_us = settings->hint_age_ms * MILLISECOND_US,
        .tombstone_limit = settings->tombstone_limit,
        .memory_only = machine->memory_only,
        .boot_id = machine->boot_id,
        .volatile_record = &machine->volatile_record,
    };
    machine->store_config = (struct store_config){
        .memory_bytes = (uint64_t)machine->memory_kb << 10,
        .disk_limit_bytes = (uint64_t)machine->disk_limit_kb << 10,
        .flush_interval_ms = settings->flush_interval_ms,
        .memory_only = machine->memory_only,
    };
    take_policies(machine);
    machine->seedless = machine->must_reload = false;
}

void machine_reload(struct machine *machine)
{
    machine->must_reload = true;
    machine_wake(machine);
}

/* Where no key is a cart, their rule may go, so that the list of prefixes changes too. */
static void reload(struct machine *machine)
{
    struct world *world = machine->world;
    world_trace(world, TRACE_EVENTS, "%s reloads", machine->name);
    evictions_watch(machine);
    take_policies(machine);
    if (machine->config.rule_count && !world->settings.carts && world_one_in(world, 2))
        machine->config.rule_count--;
    node_reconfigure(machine->node);
    machine->must_reload = false;
    machine->reloaded_us = world_time_us(world);
    struct node_prefix prefixed;
    node_prefix(machine->node, KEY_PREFIXED - 1, &prefixed);
    machine->evicted_prefixed = prefixed.evictions;
}

struct policy machine_earlier_policy(const struct machine *machine, enum key_class class,
                                     uint64_t from_us)
{
    const struct policies *sets = machine->world->settings.policies;
    struct policy now = machine_policy(machine, class), first = policies_for(&sets[0], class);
    if (!machine->reloaded_us || machine->reloaded_us < from_us)
        return now;
    return memcmp(&now, &first, sizeof now) != 0 ? first : policies_for(&sets[1], class);
}

static void *dial(void *context, struct link *link, const char *address)
{
    struct machine *machine = context;
    return network_dial(&machine->host, &machine_at(machine->world, address)->host, link);
}

void machine_start(struct machine *machine)
{
    struct world *world = machine->world;
    if (machine->node || machine->retired)
        return;
    world_trace(world, TRACE_EVENTS, "%s starts", machine->name);
    if (!machine->host.powered) {
        machine->host.powered = true;
        machine->boot_id = random_next(&world->random);
        machine->boot_us = world->now_us;
    }
    const struct node_host host = {
        .ring = {.context = machine,
                 .dial = dial,
                 .send = network_send,
                 .hang_up = network_hang_up,
                 .save = save,
                 .log = log_line,
                 .fatal = fatal},
        .context = machine,
        .open_store = open_store,
        .complete = clients_complete,
    };
    budget_init(&machine->budget, VALUE_LIMIT_BYTES);
    for (int share = BUDGET_FIRST_OF_PEERS; share < BUDGET_SHARES; share++)
        machine->budget.shares[share].limit = world->settings.share_bytes;
    configure(machine);
    machine->node = node_open(&machine->config, &host, machine_now(machine));
    machine->host.listening = machine->node != NULL;
    machine->wake_us = UINT64_MAX;
    machine->most_members = 0;
    machine->evicted_alone = machine->evicted_prefixed = machine->hint_cutoffs = 0;
    machine_wake(machine);
}

static void count_work(const struct machine *machine)
{
    struct coverage *coverage = machine->world->coverage;
    struct node_metrics metrics;
    node_metrics(machine->node, &metrics);
#define ADD_METRIC(name, kind, help) coverage->nodes.name += metrics.name;
    NODE_METRICS(ADD_METRIC)
    if (machine->store)
        coverage->disk_reads += store_latencies(machine->store)->disk_read.count;
}

static void end_process(struct machine *machine)
{
    count_work(machine);
    node_close(machine->node);
    machine->node = NULL;
    budget_destroy(&machine->budget);
    if (machine->store)
        store_close(machine->store);
    machine->store = NULL;
    if (machine->saved_us && world_one_in(machine->world, 2))
        finish_saving(machine);
    machine->saved_us = 0;
    machine->stopping = machine->stop_begun = false;
    network_abandon(&machine->host);
    clients_abandon(machine);
}

static void exit_process(struct machine *machine, const char *how)
{
    world_trace(machine->world, TRACE_EVENTS, "%s %s", machine->name, how);
    end_process(machine);
    sim_disk_crash(machine->disk, SIM_KILL);
    damage_note(machine, DAMAGE_EXIT);
}

void machine_kill(struct machine *machine)
{
    if (machine->node)
        exit_process(machine, "is killed");
}

void machine_cut_power(struct machine *machine)
{
    if (!machine->host.powered)
        return;
    world_trace(machine->world, TRACE_EVENTS, "%s loses power", machine->name);
    machine->host.powered = false;
    machine->rebooted = true;
    if (machine->node)
        end_process(machine);
    machine->volatile_record = (struct volatile_record){0};
    sim_disk_crash(machine->disk, SIM_POWER_CUT);
    damage_note(machine, DAMAGE_REBOOT);
}

static void check_stopped(struct world *world, void *subject, uint64_t process)
{
    struct machine *machine = subject;
    if (machine->stopping && machine->config.ring.random_seed == process)
        world_fail(world, "%s does not finish its clean stop", machine->name);
}

void machine_stop(struct machine *machine)
{
    if (!machine->node || machine->stopping)
        return;
    world_trace(machine->world, TRACE_EVENTS, "%s is told to stop", machine->name);
    machine->stopping = true;
    machine_wake(machine);
    world_schedule(machine->world, STOP_TIMEOUT_US, check_stopped, machine,
                   machine->config.ring.random_seed);
}

void machine_stop_and_wait(struct machine *machine)
{
    machine_stop(machine);
    while (machine->node && !machine->world->failed)
        world_run(machine->world, MILLISECOND_US);
}

void machine_free(struct machine *machine)
{
    sim_disk_free(machine->disk);
    images_drop(machine);
    buffer_free(&machine->record);
    buffer_free(&machine->saving);
    free(machine);
}

/* ---- Turns ---- */

static bool is_saving(const struct machine *machine)
{
    return machine->saved_us && !machine->disk_hangs;
}

static bool run_turn(struct machine *machine, struct instant now)
{
    struct ring *ring = node_ring(machine->node);
    sim_disk_advance(machine->disk, now.steady_us);
    node_begin(machine->node, now);
    if (is_saving(machine) && machine->saved_us <= machine->world->now_us) {
        finish_saving(machine);
        ring_saved(ring);
    }
    network_deliver(&machine->host, ring);
    if (machine->must_reload)
        reload(machine);
    clients_submit(machine);
    if (machine->operator_command && machine->operator_command(machine, ring))
        machine->operator_command = NULL;
    if (machine->stopping && !machine->stop_begun)
        node_stop(machine->node);
    machine->stop_begun = machine->stopping;
    return node_end(machine->node);
}

static void plan_next_turn(struct machine *machine, struct instant now, bool hurried)
{
    struct world *world = machine->world;
    uint64_t delay_us = hurried ? HURRIED_TURN_US : NODE_TICK_MS * MILLISECOND_US;
    uint64_t disk_us = sim_disk_due_us(machine->disk);
    if (disk_us < now.steady_us + delay_us)
        delay_us = disk_us > now.steady_us ? disk_us - now.steady_us : 1;
    if (is_saving(machine) && machine->saved_us < world->now_us + delay_us)
        delay_us = machine->saved_us - world->now_us;
    wake_in(machine, delay_us > world->settings.batch_us ? delay_us : world->settings.batch_us);
    machine->hurried_turns = hurried ? machine->hurried_turns + 1 : 0;
    if (machine->hurried_turns > HURRIED_TURNS_MAX)
        world_fail(world, "%s spins: node_end always asks for another turn", machine->name);
}

static void take_turn(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct machine *machine = subject;
    if (machine->wake_us != world->now_us)
        return;
    machine->wake_us = UINT64_MAX;
    if (!machine->node || machine->freezes)
        return;
    struct instant now = machine_now(machine);
    world->coverage->turns++;
    clients_read_locally(machine);
    plan_next_turn(machine, now, run_turn(machine, now));
    evictions_watch(machine);
    damage_watch_cutoffs(machine);
    if (node_joined(machine->node))
        machine->most_members =
            MAX(machine->most_members, ring_member_count(node_ring(machine->node)));
    if (machine->leaving && !machine->retired && ring_has_left(node_ring(machine->node))) {
        machine->retired = true;
        machine_stop(machine);
    } else if (machine->retired && !machine->stopping) {
        exit_process(machine, "exits");
    } else if (machine->stop_begun && node_stopped(machine->node)) {
        exit_process(machine, "has stopped");
        machine->volatile_record = (struct volatile_record){0};
    }
}

#include "clients.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/check.h"
#include "damage.h"
#include "evictions.h"
#include "machine.h"
#include "workload.h"

#define CLIENTS_MAX 8
#define DEPTH_MAX 10
#define BURST_MEAN 6
#define THINK_MAX_US 400

struct slot {
    struct call call;
    struct client *client;
    struct key *key;
    struct key *trail; /* of a write that must be seen once this command has been answered */
    enum {
        SLOT_FREE,
        SLOT_ARRIVED,
        SLOT_SUBMITTED,
    } stage;
    STAILQ_ENTRY(slot) in_arrivals;
};

struct client {
    struct slot slots[DEPTH_MAX];
    struct machine *machine;
    struct slot *cart_read; /* answered, and to be followed by an add */
    unsigned in_flight;
    unsigned appetite; /* commands left of its burst */
    uint64_t last_sent_us;
    bool flushing;
};

struct load {
    struct client clients[CLIENTS_MAX];
    STAILQ_HEAD(arrivals, slot) arrivals;
    struct workload workload;
    bool running;
};

struct load *clients_new(void)
{
    struct load *load = must_calloc(1, sizeof *load);
    STAILQ_INIT(&load->arrivals);
    return load;
}

void clients_free(struct load *load)
{
    for (unsigned i = 0; i < CLIENTS_MAX; i++)
        for (unsigned j = 0; j < DEPTH_MAX; j++)
            call_free(&load->clients[i].slots[j].call);
    workload_free(&load->workload);
    free(load);
}

/* ---- Sending ---- */

static struct slot *send_command(struct world *world, struct client *client, struct key *key,
                                 enum operation_verb verb)
{
    struct load *load = world->load;
    struct slot *slot = client->slots;
    while (slot->stage != SLOT_FREE || slot == client->cart_read)
        slot++;
    struct call *call = &slot->call;
    workload_fill(world, &load->workload, call, key, verb);
    call->operation.client = (uint64_t)(client - load->clients) + 1;
    call->operation.node = client->machine->index;
    call->operation.from_us = client->last_sent_us = world_time_us(world);
    call_prepare(call, world->settings.padding_bytes,
                 client->cart_read ? &client->cart_read->call : NULL);
    slot->client = client;
    slot->key = key;
    slot->trail = NULL;
    slot->stage = SLOT_ARRIVED;
    STAILQ_INSERT_TAIL(&load->arrivals, slot, in_arrivals);
    client->cart_read = NULL;
    client->in_flight++;
    client->flushing = verb == OP_FLUSH;
    machine_wake(client->machine);
    return slot;
}

static bool accepts_clients(const struct machine *machine)
{
    return machine->node && !machine->retired && !machine->shunned &&
           (!machine->stopping ||
            (machine->world->settings.in_place && !node_drained(machine->node)));
}

/* An idle client may move to another machine. */
static bool connect_client(struct world *world, struct client *client)
{
    if (!client->in_flight &&
        (!client->machine || !accepts_clients(client->machine) || world_one_in(world, BURST_MEAN)))
        client->machine = world->machines[world_between(world, 0, world->machine_count - 1)];
    return accepts_clients(client->machine);
}

/* ---- Observers: spare clients that look for a later write, and at once for an earlier one ---- */

static struct client *idle_observer(struct world *world)
{
    for (unsigned i = world->settings.clients; world->load->running && i < CLIENTS_MAX; i++) {
        struct client *client = &world->load->clients[i];
        if (!client->in_flight && client->last_sent_us != world_time_us(world) &&
            connect_client(world, client))
            return client;
    }
    return NULL;
}

static void read_trail(struct world *world, void *key, uint64_t detail)
{
    (void)detail;
    struct client *observer = idle_observer(world);
    if (observer)
        send_command(world, observer, key, OP_GET);
}

/* Pipelines a write behind the one that observes. */
static void touch_trail(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    struct slot *slot = subject;
    struct client *observer = slot->client;
    if (slot->stage != SLOT_FREE && slot->trail && observer->in_flight == 1 &&
        observer->last_sent_us != world_time_us(world) && accepts_clients(observer->machine))
        send_command(world, observer, slot->trail, OP_TOUCH);
}

static void observe(struct world *world, void *subject, uint64_t detail)
{
    (void)detail;
    const struct slot *second = subject;
    struct client *observer =
        second->stage != SLOT_FREE && second->trail ? idle_observer(world) : NULL;
    if (!observer)
        return;
    enum operation_verb verb = second->call.operation.verb == OP_DELETE ? OP_ADD : OP_TOUCH;
    bool writes = world_one_in(world, 3) && workload_bears_more(second->key) &&
                  workload_bears_more(second->trail);
    struct slot *slot = send_command(world, observer, second->key, writes ? verb : OP_GET);
    slot->trail = second->trail;
    if (writes)
        world_schedule(world, 1, touch_trail, slot, 0);
}

static bool leaves_trail(const struct slot *slot)
{
    return slot->stage != SLOT_FREE && slot->key && slot->key->class != KEY_CART &&
           !operation_only_reads(&slot->call.operation);
}

static void lay_trail(struct world *world, struct slot *second)
{
    const struct settings *settings = &world->settings;
    if (!settings->observers || !leaves_trail(second))
        return;
    for (struct slot *first = second->client->slots; first < second->client->slots + DEPTH_MAX;
         first++)
        if (leaves_trail(first) && first->key != second->key &&
            (!second->trail || world_one_in(world, 2)))
            second->trail = first->key;
    if (second->trail)
        world_schedule(world, 1 + world_span(world, 3 * settings->latency_us + settings->sync_us),
                       observe, second, 0);
}

/* ---- The load ---- */

static void send_next(struct world *world, struct client *client)
{
    const struct settings *settings = &world->settings;
    struct workload *workload = &world->load->workload;
    if (client->cart_read) {
        send_command(world, client, client->cart_read->key, OP_CART_ADD);
    } else if (!client->in_flight && workload->flushes < settings->flushes &&
               world_one_in(world, settings->operations / 4 + 1)) {
        workload->flushes++;
        send_command(world, client, NULL, OP_FLUSH);
    } else {
        struct key *key = workload_choose_key(world, workload);
        lay_trail(world, send_command(world, client, key, workload_choose_verb(world, key)));
    }
}

/* One command at a time, since the history orders a client's commands by when they were sent. */
static void act(struct world *world, void *subject, uint64_t detail)
{
    struct client *client = subject;
    if (!world->load->running || !client->appetite || client->flushing ||
        client->in_flight >= world->settings.depth || client->in_flight >= DEPTH_MAX - 1 ||
        client->last_sent_us == world_time_us(world))
        return;
    client->appetite--;
    if (connect_client(world, client))
        send_next(world, client);
    world_schedule(world, 1, act, client, detail);
}

static void burst(struct world *world, void *subject, uint64_t repeats)
{
    const struct settings *settings = &world->settings;
    struct client *client = subject;
    client->appetite = (unsigned)world_between(world, 1, 2 * BURST_MEAN - 1);
    act(world, client, 0);
    uint64_t interval_us = settings->duration_ms * MILLISECOND_US * settings->clients * BURST_MEAN /
                           (settings->operations + 1);
    if (repeats && world->load->running)
        world_schedule(world, world_between(world, 1, 2 * interval_us), burst, client, repeats);
}

static void schedule_bursts(struct world *world, uint64_t delay_us, bool repeats)
{
    for (unsigned i = 0; i < world->settings.clients && i < CLIENTS_MAX; i++)
        world_schedule(world, delay_us + world_between(world, 1, THINK_MAX_US), burst,
                       &world->load->clients[i], repeats);
}

void clients_rouse(struct world *world, uint64_t delay_us)
{
    schedule_bursts(world, delay_us, false);
}

void clients_start(struct world *world)
{
    world->load->running = true;
    schedule_bursts(world, 0, true);
}

void clients_stop(struct world *world)
{
    world->load->running = false;
}

/* ---- Answers ---- */

static void release(struct world *world, struct slot *slot)
{
    struct client *client = slot->client;
    client->in_flight--;
    client->flushing = false;
    slot->stage = SLOT_FREE;
    slot->call.operation.until_us = world_time_us(world);
    if (world_traces(world, TRACE_OPERATIONS))
        operation_print(stdout, &slot->call.operation);
    workload_record(client->machine, &slot->call.operation, slot->key);
    world_schedule(world, 1 + world_span(world, THINK_MAX_US), act, client, 0);
}

static void conclude(struct world *world, struct slot *slot, const struct result *result,
                     bool degraded)
{
    struct operation *operation = &slot->call.operation;
    bool sound = call_conclude(&slot->call, world->settings.padding_bytes, result);
    if (degraded && operation->fate == FATE_ANSWERED)
        operation->fate = FATE_DEGRADED;
    operation->unordered = degraded;
    if (slot->trail)
        world_schedule(world, 1, read_trail, slot->trail, 0);
    world->coverage->no_space += result->status == STATUS_NO_SPACE;
    const char *fault =
        sound ? expectation_broken(slot->client->machine, operation,
                                   slot->key ? slot->key->class : KEY_DEFAULT, result->status)
              : "a garbled result";
    if (fault && !world->failed) {
        world_fail(world, "%s (status %u):", fault, result->status);
        operation_print(stdout, operation);
    }
    if (operation->verb == OP_CART_READ && operation->fate <= FATE_DEGRADED)
        slot->client->cart_read = slot;
    release(world, slot);
}

void clients_complete(void *context, struct request *request, const struct result *result)
{
    struct machine *machine = context;
    struct slot *slot = CONTAINER_OF(request, struct slot, call.request);
    CHECK(slot->stage == SLOT_SUBMITTED && slot->client->machine == machine);
    conclude(machine->world, slot, result, request->degraded);
}

/* Offers the machine's arrivals in order; those that `take` takes are arrivals no more. */
static void offer_arrivals(struct machine *machine, bool (*take)(struct machine *, struct slot *))
{
    struct arrivals *arrivals = &machine->world->load->arrivals;
    for (struct slot *slot = STAILQ_FIRST(arrivals), *next; slot; slot = next) {
        next = STAILQ_NEXT(slot, in_arrivals);
        if (slot->client->machine == machine && take(machine, slot))
            STAILQ_REMOVE(arrivals, slot, slot, in_arrivals);
    }
}

static uint64_t hash_of(const struct machine *machine, const struct command *command)
{
    return command->key_size ? node_hash(machine->node, command->key, command->key_size) : 0;
}

static bool first_in_flight(const struct slot *slot)
{
    for (const struct slot *other = slot->client->slots; other < slot->client->slots + DEPTH_MAX;
         other++)
        if (other->stage != SLOT_FREE &&
            other->call.operation.from_us < slot->call.operation.from_us)
            return false;
    return true;
}

static bool read_locally(struct machine *machine, struct slot *slot)
{
    const struct command *command = &slot->call.request.command;
    struct result result;
    if (command->verb != VERB_GET || !first_in_flight(slot) ||
        !node_read_now(machine->node, command, hash_of(machine, command), machine_now(machine),
                       &result))
        return false;
    machine->world->coverage->local_reads++;
    conclude(machine->world, slot, &result, false);
    return true;
}

void clients_read_locally(struct machine *machine)
{
    if (node_reads_locally(machine->node))
        offer_arrivals(machine, read_locally);
}

static bool submit(struct machine *machine, struct slot *slot)
{
    struct request *request = &slot->call.request;
    memset(request->private_bytes, 0xa5, sizeof request->private_bytes);
    request->hash = hash_of(machine, &request->command);
    slot->stage = SLOT_SUBMITTED;
    node_submit(machine->node, request);
    return true;
}

void clients_submit(struct machine *machine)
{
    offer_arrivals(machine, submit);
}

static bool discard(struct machine *machine, struct slot *slot)
{
    slot->call.operation.fate = FATE_REFUSED;
    release(machine->world, slot);
    return true;
}

void clients_abandon(struct machine *machine)
{
    offer_arrivals(machine, discard);
    for (unsigned i = 0; i < CLIENTS_MAX; i++) {
        struct client *client = &machine->world->load->clients[i];
        for (unsigned j = 0; client->machine == machine && j < DEPTH_MAX; j++) {
            struct slot *slot = &client->slots[j];
            if (slot->stage == SLOT_FREE)
                continue;
            if (machine->world->expectation.all_succeed)
                world_fail(machine->world, "%s went with a request unanswered", machine->name);
            slot->call.operation.fate = FATE_DOUBTFUL;
            release(machine->world, slot);
        }
    }
}

const char *clients_busy(struct world *world)
{
    static char text[100];
    for (unsigned i = 0; i < CLIENTS_MAX * DEPTH_MAX; i++) {
        const struct slot *slot = &world->load->clients[i / DEPTH_MAX].slots[i % DEPTH_MAX];
        const struct operation *operation = &slot->call.operation;
        if (slot->stage == SLOT_FREE)
            continue;
        snprintf(text, sizeof text, "%s owes the answer to %s %s of %" PRIu64 " us",
                 slot->client->machine->name, operation_verb_name(operation->verb), operation->key,
                 operation->from_us);
        return text;
    }
    return NULL;
}

/* ---- Chosen commands ---- */

static struct slot *send_when_idle(struct world *world, struct machine *machine, struct key *key,
                                   enum operation_verb verb)
{
    for (uint64_t i = 0; !world->failed; i++) {
        struct client *client = &world->load->clients[i % CLIENTS_MAX];
        if (!client->in_flight && client->last_sent_us != world_time_us(world)) {
            client->machine = machine;
            return send_command(world, client, key, verb);
        }
        if (i % CLIENTS_MAX == CLIENTS_MAX - 1)
            world_run(world, world->settings.latency_us);
        if (i * world->settings.latency_us > 100 * SECOND_US)
            world_fail(world, "%s", clients_busy(world));
    }
    return NULL;
}

void clients_set_through(struct machine *machine)
{
    struct world *world = machine->world;
    for (unsigned i = 0; i < CLIENTS_MAX; i++)
        send_when_idle(world, machine, workload_new_key(world, &world->load->workload, KEY_DEFAULT),
                       OP_SET);
}

void clients_set_and_delete_through(struct machine *machine)
{
    struct world *world = machine->world;
    for (unsigned i = 0; i < CLIENTS_MAX - world->settings.clients; i++) {
        struct key *key = workload_new_key(world, &world->load->workload, KEY_DEFAULT);
        struct slot *set = send_when_idle(world, machine, key, OP_SET);
        world_run(world, 1);
        if (set && set->client->in_flight == 1 && set->client->last_sent_us != world_time_us(world))
            send_command(world, set->client, key, OP_DELETE);
    }
}

void clients_flush_through(struct machine *machine)
{
    send_when_idle(machine->world, machine, NULL, OP_FLUSH);
}

void clients_delete_some_through(struct machine *machine)
{
    struct key *key = machine->world->load->workload.newest;
    for (unsigned i = 0; i < CLIENTS_MAX; i++, key = key->older)
        if (i % 2)
            send_when_idle(machine->world, machine, key, OP_DELETE);
}

void clients_finish(struct world *world)
{
    struct workload *workload = &world->load->workload;
    struct client chooser = {0};
    for (struct key *key = workload->newest; key && !world->failed; key = key->older) {
        while (!connect_client(world, &chooser))
            continue;
        struct slot *slot = send_when_idle(world, chooser.machine, key,
                                           key->class == KEY_CART ? OP_CART_READ : OP_GET);
        if (slot)
            slot->call.operation.final = damage_spares_hints(world, key->name, key->class);
    }
    struct key *key = workload_new_key(world, workload, KEY_DEFAULT);
    for (unsigned verb = 0, at = 0; verb < OP_FLUSH || at < world->machine_count; at++) {
        struct machine *machine = world->machines[at % world->machine_count];
        if (accepts_clients(machine))
            send_when_idle(world, machine, key, verb++ % OP_FLUSH);
    }
    world_await(world, clients_busy, "the last commands are answered");
    for (key = workload->newest; key; key = key->older) {
        damage_permit_losses(world, key->name, key->class);
        evictions_permit(world, key->name, key->class);
    }
}

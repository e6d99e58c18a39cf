#include "workload.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/check.h"
#include "machine.h"

/*
 * Each write that is or may end in doubt multiplies the checker's work, so it burdens its key, and
 * a key that is too burdened makes way for a new one.
 */
#define BURDEN_MAX 36
#define BLIND_BURDEN 1
#define CONDITIONAL_BURDEN 4

void workload_free(struct workload *workload)
{
    for (struct key *older; workload->newest; workload->newest = older) {
        older = workload->newest->older;
        free(workload->newest);
    }
}

struct key *workload_new_key(struct world *world, struct workload *workload, enum key_class class)
{
    struct key *key = must_calloc(1, sizeof *key);
    snprintf(key->name, sizeof key->name, "%c%" PRIu32, key_class_letter(class),
             (uint32_t)++workload->serial);
    key->class = class;
    key->counter = world_one_in(world, 3);
    key->older = workload->newest;
    return workload->newest = key;
}

bool workload_bears_more(const struct key *key)
{
    return key->burden < BURDEN_MAX;
}

struct key *workload_choose_key(struct world *world, struct workload *workload)
{
    const struct settings *settings = &world->settings;
    unsigned count = settings->hot_keys + (world_one_in(world, 2) ? settings->cold_keys : 0);
    struct key **key =
        &workload->active[world_between(world, 1, count) % COUNT_OF(workload->active)];
    if (*key && workload_bears_more(*key))
        return *key;
    enum key_class class =
        settings->prefixed && world_one_in(world, 2) ? KEY_PREFIXED : KEY_DEFAULT;
    if (settings->carts && world_one_in(world, 2))
        class = KEY_CART;
    return *key = workload_new_key(world, workload, class);
}

enum operation_verb workload_choose_verb(struct world *world, const struct key *key)
{
    static const enum operation_verb verbs[] = {
        OP_GET,    OP_GET,    OP_GET,    OP_GET,     OP_GET,        OP_GET,       OP_GET,
        OP_GET,    OP_SET,    OP_SET,    OP_SET,     OP_SET,        OP_SET,       OP_SET,
        OP_DELETE, OP_DELETE, OP_ADD,    OP_ADD,     OP_REPLACE,    OP_TOUCH,     OP_CLAIM,
        OP_APPEND, OP_APPEND, OP_APPEND, OP_PREPEND, OP_INVALIDATE, OP_INCREMENT,
    };
    if (key->class == KEY_CART)
        return OP_CART_READ;
    enum operation_verb verb = verbs[world_between(world, 0, COUNT_OF(verbs) - 1)];
    if (key->counter && (verb == OP_APPEND || verb == OP_PREPEND))
        return verb == OP_APPEND ? OP_INCREMENT : OP_DECREMENT;
    return verb;
}

static unsigned burden_of(const struct operation *operation)
{
    if (operation_only_reads(operation))
        return 0;
    return operation_is_blind(operation) || operation->verb == OP_CART_ADD ? BLIND_BURDEN
                                                                           : CONDITIONAL_BURDEN;
}

static uint64_t choose_ttl_s(struct world *world)
{
    static const uint64_t choices[] = {0, 0, 0, 0, 1, 2, 3, 1000};
    return world->settings.expiry ? choices[world_between(world, 0, COUNT_OF(choices) - 1)] : 0;
}

void workload_fill(struct world *world, struct workload *workload, struct call *call,
                   struct key *key, enum operation_verb verb)
{
    static char every_key[] = HISTORY_EVERY_KEY;
    /* Whole classes, and parts of them that no policy declares. */
    static char prefixes[][4] = {"a*", "a*", "b*", "c*", "a1*", "b1*", "a2*"};
    struct operation *operation = &call->operation;
    *operation = (struct operation){.key = key ? key->name : every_key, .verb = verb};
    if (!key) {
        if (world->settings.prefix_flushes && !world_one_in(world, 8))
            operation->key = prefixes[world_between(world, 0, COUNT_OF(prefixes) - 1)];
        else
            operation->ttl_s = world_one_in(world, 4);
        return;
    }
    bool stores = verb >= OP_SET && verb <= OP_REPLACE;
    if (stores || verb == OP_APPEND || verb == OP_PREPEND || verb == OP_CART_ADD) {
        call->value.size = 0;
        buffer_printf(&call->value, stores && key->counter ? "%" PRIu64 "000" : "v%" PRIu64 ";",
                      ++workload->serial);
        buffer_put_u8(&call->value, 0);
        operation->value = (char *)call->value.bytes;
    }
    if (stores)
        operation->flags = world_between(world, 0, 2);
    if (stores || verb == OP_TOUCH || verb == OP_CLAIM)
        operation->ttl_s = choose_ttl_s(world);
    if (verb == OP_INCREMENT || verb == OP_DECREMENT)
        operation->amount = world_between(world, 1, 3);
    if ((verb == OP_SET || verb == OP_DELETE) && world_one_in(world, 4))
        operation->compare = key->token;
    key->burden += burden_of(operation);
}

/*
 * Below a majority, "Plain reads and writes stop waiting earlier, and give up guarantees 1, 2
 * and 8."
 */
static void weaken(struct operation *operation, const struct settings *settings,
                   struct policy policy)
{
    bool weak_writes = settings_weak_writes(settings, policy);
    bool weak_reads = settings_weak_reads(settings, policy);
    bool reads = operation->verb == OP_GET || (operation->verb == OP_CLAIM && !operation->won);
    operation->unordered |= weak_writes || weak_reads;
    if (operation->fate != FATE_ANSWERED || operation->final)
        return;
    if (reads && (weak_reads || weak_writes))
        operation->fate = FATE_DEGRADED;
    else if (operation_is_blind(operation) && weak_writes)
        operation->fate = FATE_DOUBTFUL;
}

void workload_record(const struct machine *machine, struct operation *operation, struct key *key)
{
    struct world *world = machine->world;
    world->coverage->fates[operation->fate]++;
    world->coverage->succeeded[operation->verb] += operation->reply == REPLY_OK;
    if (key) {
        struct policy policy = machine_policy(machine, key->class);
        struct policy earlier = machine_earlier_policy(machine, key->class, operation->from_us);
        weaken(operation, &world->settings, policy);
        weaken(operation, &world->settings, earlier);
        operation->durability = MIN(policy.durability, earlier.durability);
        bool certain = operation->fate == FATE_ANSWERED || operation->fate == FATE_REFUSED;
        if (certain && operation->verb != OP_CART_ADD)
            key->burden -= burden_of(operation);
        if (operation->token && operation->fate == FATE_ANSWERED)
            key->token = operation->token;
    } else if (operation->ttl_s || operation->fate != FATE_ANSWERED) {
        /* "`flush_all` reaches the partitions one by one". A delayed one's time is not modelled. */
        operation->fate = FATE_DOUBTFUL;
    }
    history_add(&world->history, operation);
    world_digest(world, &operation->from_us,
                 sizeof *operation - offsetof(struct operation, from_us));
}

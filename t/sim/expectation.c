#include "expectation.h"

#include "machine.h"

/* "A ring of N nodes or fewer has no stand-ins, so it degrades only with W or R below a majority."
 */
static bool may_degrade(const struct machine *machine, struct policy policy)
{
    const struct settings *settings = &machine->world->settings;
    return machine->most_members > settings->replicas || settings_weak_reads(settings, policy) ||
           settings_weak_writes(settings, policy);
}

const char *expectation_broken(const struct machine *machine, const struct operation *operation,
                               enum key_class class, enum status status)
{
    const struct world *world = machine->world;
    const struct expectation *expectation = &world->expectation;
    struct policy policy = machine_policy(machine, class);
    bool plain = operation->verb == OP_GET || operation_is_blind(operation);
    bool needs_room = !operation_only_reads(operation) && operation->verb != OP_DELETE;
    if (operation->fate == FATE_DEGRADED && !may_degrade(machine, policy))
        return "an answer was degraded on a ring of no more than N nodes";
    bool reads = operation_only_reads(operation);
    if (operation->fate == FATE_DEGRADED && world->settings.strict_degrade && !policy.siblings &&
        (reads ? policy.degrade != DEGRADE_ALL : policy.degrade == DEGRADE_NONE))
        return "an answer was degraded although the policy forbids that";
    if (status == STATUS_NO_SPACE && !needs_room && world->settings.evict_waits)
        return "a read or a delete was refused for want of space";
    if ((expectation->exempt && (expectation->exempt >> machine->index & 1)) ||
        operation->from_us < expectation->since_us ||
        !(expectation->all_succeed || (plain && expectation->plain_succeed)))
        return NULL;
    if (!world->settings.evict_waits && settings_evict(&world->settings) &&
        (status == STATUS_NO_SPACE || status == STATUS_IN_DOUBT))
        return NULL;
    /* "writes get `SERVER_ERROR out of memory storing object`; reads and deletes go on." */
    if (status == STATUS_NO_SPACE && expectation->disks_full && needs_room)
        return NULL;
    if (operation->fate != FATE_ANSWERED)
        return "a command failed or was degraded where none may";
    if (expectation->within_us &&
        world_time_us(world) - operation->from_us > expectation->within_us)
        return "a command took too long";
    return NULL;
}

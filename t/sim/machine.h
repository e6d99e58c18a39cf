/* A computer that hosts one node as the daemon does: two clocks, a disk and a process. */
#ifndef SIM_MACHINE_H
#define SIM_MACHINE_H

#include <sys/queue.h>

#include "base/budget.h"
#include "network.h"
#include "store/store.h"

#define MACHINE_NAME_BYTES 16
#define MACHINE_SEEDS_MAX 8

struct machine {
    struct world *world;
    unsigned index;
    char name[MACHINE_NAME_BYTES], address[MACHINE_NAME_BYTES], zone[MACHINE_NAME_BYTES];
    bool router;
    struct network_host host;

    /* Outlives the process. */
    struct sim_disk *disk;
    struct buffer record;
    struct image *image;
    unsigned disk_hangs;
    uint64_t boot_id, boot_us;
    struct volatile_record volatile_record;
    int64_t drift_ppm, wall_offset_us;
    uint64_t id;                  /* of its node; 0 until that has joined */
    uint64_t lost_id;             /* of a node whose disk is lost, and which its operator removes */
    bool rebooted, clock_stepped; /* ever */
    bool shunned;                 /* by clients */
    bool retired;                 /* it has left, or was removed */
    bool loses_hints;             /* at its next start */

    /* Its options, from its next start on. */
    const struct policies *policies;
    unsigned memory_kb, disk_limit_kb;
    bool memory_only;
    bool seedless; /* for that start alone */

    /* The process. */
    struct node *node; /* NULL while it is down */
    struct store *store;
    struct budget budget;
    struct node_config config;
    struct policies running_policies;
    struct store_config store_config;
    const char *seeds[MACHINE_SEEDS_MAX];
    struct buffer saving;
    uint64_t saved_us; /* when `saving` is on disk; 0 if nothing is being saved */
    uint64_t wake_us;
    unsigned hurried_turns;
    unsigned most_members;                    /* that it has counted */
    uint64_t evicted_alone, evicted_prefixed; /* items, at the last look */
    uint64_t hint_cutoffs;                    /* likewise */
    unsigned freezes;
    bool stopping, stop_begun, leaving;
    bool must_reload;
    uint64_t reloaded_us; /* by the world's time; 0 if never */

    /* An operator's wish, tried in every turn until it returns true. */
    bool (*operator_command)(struct machine *machine, struct ring *ring);
    uint64_t operator_until_us; /* for one that is given up */
    unsigned wanted_replicas;
};

/* Adds a machine with an empty disk to the world, without starting it. */
struct machine *machine_new(struct world *world, bool router);
/* It must be down. */
void machine_free(struct machine *machine);
struct machine *machine_at(const struct world *world, const char *address);
struct instant machine_now(const struct machine *machine);

/* Each of these does nothing where the machine's state makes it pointless. */
void machine_start(struct machine *machine);
void machine_kill(struct machine *machine);
void machine_cut_power(struct machine *machine);
/* SIGTERM. The process must end by itself. */
void machine_stop(struct machine *machine);
/* The same, and runs the world until it has. */
void machine_stop_and_wait(struct machine *machine);
/* SIGHUP: the process takes `policies`. */
void machine_reload(struct machine *machine);
/* Gives it a turn at once. */
void machine_wake(struct machine *machine);

/* Of a machine that is down. It takes the disk over; NULL is an empty one. The record stays. */
void machine_replace_disk(struct machine *machine, struct sim_disk *disk);
/* Likewise, with an empty one and no record: it will start as a new node. */
void machine_wipe(struct machine *machine);
void machine_slow_disk(struct machine *machine, unsigned factor);

/* The policy that its process has, or last had, for such keys. */
static inline struct policy machine_policy(const struct machine *machine, enum key_class class)
{
    return policies_for(&machine->running_policies, class);
}

/* The same, unless it has reloaded since `from_us`: a command from then may have had the other. */
struct policy machine_earlier_policy(const struct machine *machine, enum key_class class,
                                     uint64_t from_us);

/* For sets of machines. Only the large ring has more than 64, and it has no faults. */
static inline uint64_t machine_bit(const struct machine *machine)
{
    return UINT64_C(1) << machine->index % 64;
}

/* Whether it keeps data and is meant to run. */
static inline bool machine_is_member(const struct machine *machine)
{
    return !machine->router && !machine->retired;
}

#endif

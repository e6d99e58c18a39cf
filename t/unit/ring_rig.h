/*
 * Rings without nodes on the simulator's clock and network, under a layer that checks their calls.
 * A test steps them a millisecond at a time, and sets their faults itself.
 */
#ifndef UNIT_RING_RIG_H
#define UNIT_RING_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "ring/members.h"
#include "ring/ring_time.h"
#include "sim/network.h"

#define RIG_NODES_MAX (WORLD_MACHINES_MAX - 1)
#define RIG_SEEDS_MAX 8

/* A test may set what stands above `ring`. */
struct rig_node {
    struct ring_config config;
    char address[16];
    struct buffer disk, predecessor;
    struct buffer time_record; /* as of its last crash */
    uint64_t boot_id;
    int64_t skew_us, drift_percent; /* of its wall clock, and of its steady clock */
    bool frozen, disk_stuck;
    bool reader_held;                /* it has turns, but none that reads its links */
    bool deaf;                       /* nothing reaches it */
    uint64_t needs;                  /* the node that its partitions cannot do without */
    unsigned side;                   /* nodes on different sides cannot reach each other */
    const struct rig_node *cut_from; /* nor can these two */
    struct network_host host;
    struct ring_report report;

    struct ring *ring; /* NULL while it does not run */
    struct rig *rig;
    const char *seeds[RIG_SEEDS_MAX];
    char seed_names[RIG_SEEDS_MAX][16];
    struct buffer saving, log;
    uint64_t saved_at_us, tick_us, id;
    bool joined, fatal, pending;
    unsigned peers, frames;
};

struct rig {
    struct world world;
    struct coverage coverage;
    struct network_host nobody; /* refuses the dials of addresses that no node has */
    uint64_t jitter_us;         /* the most that a message or a save is delayed */
    unsigned count;
    struct rig_node nodes[RIG_NODES_MAX];
};

struct rig *rig_new(uint64_t seed);
void rig_free(struct rig *rig);
int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)

/* Node k has the address "nk". `seeds` is like "n0 n1". Not started. */
struct rig_node *rig_add(struct rig *rig, const char *seeds);
struct rig_node *rig_start(struct rig_node *node);
/* Its peers see their links close or, if `silently`, hear nothing more. */
void rig_crash(struct rig_node *node, bool silently);
/* Closes the peer's link at the end of its node's next turn. */
void rig_disconnect(struct peer *peer);
/* Starts `count` nodes, of which the first is the others' seed, and waits for agreement. */
struct rig_node *rig_ring(struct rig *rig, unsigned count);

void rig_run(struct rig *rig, uint64_t milliseconds);
/* All that run are in one ring of so many members, know the same of it, and see each other up. */
bool rig_agrees(const struct rig *rig, unsigned members);
/* Runs until then and returns the milliseconds that it took, or fails the test. */
uint64_t rig_await(struct rig *rig, unsigned members);

/* Repeats an operator's call while the members are being polled. */
#define RIG_VERDICT(rig, call)                                                           \
    __extension__({                                                                      \
        enum ring_verdict verdict;                                                       \
        for (int tries = 0; (verdict = (call)) == RING_POLLING && tries < 5000; tries++) \
            rig_run(rig, 1);                                                             \
        verdict;                                                                         \
    })

/* Prints the logs and fails the test. */
void rig_fail(const struct rig *rig, const char *why);

struct instant rig_now(const struct rig_node *node);
bool rig_sees_up(const struct rig_node *node, const struct rig_node *other);
bool rig_logged(const struct rig_node *node, const char *text);
struct ring_metrics rig_metrics(const struct rig_node *node);
/* What `node` knows of a member or a former one. */
struct ring_member rig_member(const struct rig_node *node, uint64_t id);
/* Queues a frame with so much padding, if there is a link. The receiver checks their order. */
void rig_send(struct rig_node *node, const struct rig_node *to, size_t padding, bool lazily);

#endif

/*
 * A few whole nodes on simulated disks and perfect links, for tests that must put the core in one
 * exact situation. The simulator finds situations by chance instead.
 */
#ifndef UNIT_NODE_RIG_H
#define UNIT_NODE_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/budget.h"
#include "core/node/node.h"
#include "core/primary/primary.h"
#include "sim/disk.h"

#define RIG_HOSTS_MAX 4
#define RIG_HINT_AGE_US SECOND_US

struct rig_host {
    struct node_rig *rig;
    struct node *node; /* NULL while it is down */
    struct store *store;
    struct sim_disk *disk;
    struct node_config config; /* for its next start */
    struct store_config store_config;
    struct budget budget;
    struct volatile_record volatile_record;
    struct buffer record;
    bool saving;
    bool deaf; /* what is sent to it waits, and is lost if the sender is killed */
    char address[8];
    char fatal[256]; /* why it gave up, if it did */
};

struct node_rig {
    struct rig_host hosts[RIG_HOSTS_MAX];
    unsigned count;
    const char *seeds[1];
    LIST_HEAD(, rig_socket) sockets;
    uint64_t now_us, starts;
};

/* One request and its answer. It must stay in place until then. */
struct rig_call {
    struct request request;
    char key[24];
    bool answered;
    struct result result; /* without its value */
};

/* Makes `count` hosts with one partition and default policies, and starts none. */
void node_rig_open(struct node_rig *rig, unsigned count);
void node_rig_close(struct node_rig *rig);
void node_rig_start(struct rig_host *host);
/* Starts all, and runs until they are one ring with nothing left to move. */
void node_rig_start_all(struct node_rig *rig);
void node_rig_kill(struct rig_host *host);

/* Begins a turn of one node, for the caller to end. */
struct node *node_rig_begin(struct rig_host *host);
/* One turn of every node, a millisecond after the last. */
void node_rig_step(struct node_rig *rig);
void node_rig_run(struct node_rig *rig, uint64_t span_us);
void node_rig_await_settled(struct node_rig *rig);

#define NODE_RIG_AWAIT(rig, condition)                \
    for (unsigned steps = 0; !(condition); steps++) { \
        assert_true(steps < 30000);                   \
        node_rig_step(rig);                           \
    }

/* The host of the partition's serving primary; there must be one. */
struct rig_host *node_rig_primary(struct node_rig *rig);
/* Any other that is up and keeps data. */
struct rig_host *node_rig_other(struct rig_host *host);
struct node_metrics node_rig_metrics(const struct rig_host *host);

/* Fills in a command on the key with that number, from a client of its own. */
struct command *node_rig_prepare(struct rig_call *call, enum verb verb, unsigned number);
/* In one turn. */
void node_rig_submit(struct rig_host *host, struct rig_call *calls, size_t count);
/* All three, and waits for the answer. */
enum status node_rig_call(struct rig_host *host, enum verb verb, unsigned number);

/* Hands the host the frames in `outbox` as if `from` had sent them. False if one is malformed. */
bool node_rig_inject(struct rig_host *host, const struct rig_host *from, struct peer *outbox);

#endif

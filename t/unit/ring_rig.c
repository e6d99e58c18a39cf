#include "unit/ring_rig.h"

#include <stdio.h>

#include "base/check.h"
#include "base/random.h"
#include "ring/link/link.h"

#define LATENCY_US 500
#define WINDOW_BYTES 4096
#define TICK_US (25 * MILLISECOND_US)
#define EPOCH_US (1700000000 * SECOND_US)

/* ---- The host ---- */

static uint64_t delayed(struct rig *rig)
{
    return rig->world.now_us + 1 + random_below(&rig->world.random, rig->jitter_us + 1);
}

static void host_wake(struct network_host *host)
{
    CONTAINER_OF(host, struct rig_node, host)->pending = true;
}

static void *host_dial(void *context, struct link *link, const char *address)
{
    struct rig_node *from = context;
    struct rig *rig = from->rig;
    for (struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++)
        if (node->host.listening && strcmp(node->address, address) == 0)
            return network_dial(&from->host, &node->host, link);
    return network_dial(&from->host, &rig->nobody, link);
}

static void host_save(void *context, const uint8_t *bytes, size_t size)
{
    struct rig_node *node = context;
    assert_false(node->saving.size || node->config.router);
    buffer_put(&node->saving, bytes, size);
    node->saved_at_us = delayed(node->rig);
    node->pending = true;
}

static void host_log(void *context, enum log_level level, const char *line)
{
    struct rig_node *node = context;
    (void)level;
    buffer_printf(&node->log, "%s\n", line);
}

static void host_fatal(void *context, const char *line)
{
    ((struct rig_node *)context)->fatal = true;
    host_log(context, LOG_LEVEL_ERROR, line);
}

static bool host_reads_links(void *context)
{
    return !((struct rig_node *)context)->reader_held;
}

static bool host_discard(void *context, const struct ring_identity *identity)
{
    struct rig_node *node = context;
    assert_true(!node->joined && identity->ring_id);
    if (!node->report.items)
        buffer_free(&node->disk);
    return !node->report.items;
}

/* ---- The layer above ---- */

struct counts {
    uint32_t sent, received;
};

static void user_joined(void *context)
{
    struct rig_node *node = context;
    assert_false(node->joined);
    assert_true(node->disk.size || node->config.router);
    node->joined = true;
    node->id = ring_identity(node->ring)->self;
    struct reader record = reader_of(node->time_record.bytes, node->time_record.size);
    if (node->config.saved.left)
        ring_time_resume(node->ring, node->boot_id, &record);
}

static void user_connected(void *context, struct peer *peer)
{
    struct rig_node *node = context;
    assert_true(node->joined && !peer->user && ring_peer(node->ring, peer->id) == peer);
    peer->user = must_calloc(1, sizeof(struct counts));
    node->peers++;
}

static void user_disconnected(void *context, struct peer *peer)
{
    struct rig_node *node = context;
    assert_non_null(peer->user);
    assert_null(ring_peer(node->ring, peer->id));
    free(peer->user);
    peer->user = NULL;
    node->peers--;
}

static void user_changed(void *context)
{
    assert_true(((struct rig_node *)context)->joined);
}

static bool user_receive(void *context, struct peer *peer, struct message *messages, size_t count)
{
    struct counts *counts = peer->user;
    for (size_t i = 0; i < count; i++) {
        if (messages[i].type != RING_FIRST_USER_MESSAGE)
            return false;
        assert_int_equal(reader_u32(&messages[i].body), counts->received++);
        ((struct rig_node *)context)->frames++;
    }
    return true;
}

static bool user_needs(void *context, uint64_t id)
{
    return ((struct rig_node *)context)->needs == id;
}

void rig_send(struct rig_node *node, const struct rig_node *to, size_t padding, bool lazily)
{
    struct peer *peer = ring_peer(node->ring, to->id);
    if (!peer)
        return;
    size_t start = peer_begin(peer, RING_FIRST_USER_MESSAGE);
    buffer_put_u32(&peer->out, ((struct counts *)peer->user)->sent++);
    memset(buffer_reserve(&peer->out, padding), 0, padding);
    peer->out.size += padding;
    (lazily ? peer_end_lazily : peer_end)(peer, start);
    node->pending = true;
}

/* ---- Nodes ---- */

struct rig *rig_new(uint64_t seed)
{
    struct rig *rig = must_calloc(1, sizeof *rig);
    rig->world.random = random_mix(seed);
    rig->world.now_us = SECOND_US;
    rig->world.coverage = &rig->coverage;
    rig->world.settings.window_bytes = WINDOW_BYTES;
    rig->world.network = network_new();
    network_host_init(&rig->nobody, &rig->world, "nobody", RIG_NODES_MAX, NULL);
    rig->nobody.powered = true;
    return rig;
}

void rig_free(struct rig *rig)
{
    for (struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++) {
        rig_crash(node, false);
        buffer_free(&node->disk);
        buffer_free(&node->predecessor);
        buffer_free(&node->time_record);
        buffer_free(&node->log);
    }
    network_free(rig->world.network);
    free(rig->world.events);
    free(rig);
}

int rig_setup(void **state)
{
    *state = rig_new(1);
    return 0;
}

int rig_teardown(void **state)
{
    rig_free(*state);
    return 0;
}

struct rig_node *rig_add(struct rig *rig, const char *seeds)
{
    struct rig_node *node = &rig->nodes[rig->count];
    node->rig = rig;
    network_host_init(&node->host, &rig->world, node->address, rig->count, host_wake);
    node->host.powered = true;
    snprintf(node->address, sizeof node->address, "n%u", rig->count++);
    node->config = (struct ring_config){.advertise = node->address,
                                        .seeds = node->seeds,
                                        .replicas = 3,
                                        .partitions = 64,
                                        .weight_milli = 1000};
    node->report.partitions_owned = 1;
    for (; *seeds; seeds += strspn(seeds, " ")) {
        size_t i = node->config.seed_count++, size = strcspn(seeds, " ");
        node->seeds[i] = memcpy(node->seed_names[i], seeds, size);
        seeds += size;
    }
    return node;
}

struct instant rig_now(const struct rig_node *node)
{
    uint64_t now_us = node->rig->world.now_us, index = (uint64_t)(node - node->rig->nodes);
    uint64_t drift_us = (uint64_t)((int64_t)now_us * node->drift_percent / 100);
    return (struct instant){now_us + drift_us + index * 1000 * SECOND_US,
                            EPOCH_US + now_us + (uint64_t)node->skew_us};
}

struct rig_node *rig_start(struct rig_node *node)
{
    struct ring_host host = {node,     host_dial,  network_send, network_hang_up, host_save,
                             host_log, host_fatal, host_discard, host_reads_links};
    struct ring_user user = {node,         user_joined,  user_connected, user_disconnected,
                             user_changed, user_receive, user_needs};
    assert_null(node->ring);
    node->config.random_seed = random_next(&node->rig->world.random);
    node->config.saved = reader_of(node->disk.bytes, node->disk.size);
    node->config.predecessor = reader_of(node->predecessor.bytes, node->predecessor.size);
    node->fatal = node->frozen = false;
    node->tick_us = 0;
    node->ring = ring_open(&node->config, &host, &user, rig_now(node));
    node->host.listening = node->ring && node->config.advertise;
    return node;
}

void rig_crash(struct rig_node *node, bool silently)
{
    if (!node->ring)
        return;
    for (unsigned i = 0; node->joined && i < node->rig->count; i++) {
        struct peer *peer = ring_peer(node->ring, node->rig->nodes[i].id);
        if (peer && peer->user) {
            free(peer->user);
            peer->user = NULL;
        }
    }
    if (node->joined) {
        node->time_record.size = 0;
        ring_time_record(node->ring, node->boot_id, &node->time_record);
    }
    ring_close(node->ring);
    (silently ? network_vanish : network_abandon)(&node->host);
    buffer_free(&node->saving);
    node->ring = NULL;
    node->joined = false;
    node->peers = 0;
}

void rig_disconnect(struct peer *peer)
{
    link_close(CONTAINER_OF(peer, struct link, peer), "a test");
}

/* ---- Turns ---- */

static bool apart(const struct rig_node *a, const struct rig_node *b)
{
    return a->side != b->side || a->cut_from == b || b->cut_from == a;
}

static void apply_cuts(struct rig *rig)
{
    for (struct rig_node *to = rig->nodes; to < rig->nodes + rig->count; to++) {
        for (struct rig_node *from = rig->nodes; from < rig->nodes + rig->count; from++) {
            bool cut = to->deaf || apart(from, to), was_cut = to->host.cuts_from[from->host.index];
            if (cut && !was_cut)
                network_block(&from->host, &to->host);
            else if (was_cut && !cut)
                network_unblock(&from->host, &to->host, 0);
        }
    }
}

static void take_turn(struct rig_node *node)
{
    struct rig *rig = node->rig;
    node->pending = false;
    node->tick_us = rig->world.now_us + TICK_US;
    ring_advance(node->ring, rig_now(node));
    if (node->saving.size && !node->disk_stuck && rig->world.now_us >= node->saved_at_us) {
        buffer_free(&node->disk);
        node->disk = node->saving;
        node->saving = (struct buffer){0};
        ring_saved(node->ring);
    }
    node->pending |= node->saving.size != 0;
    if (!node->reader_held)
        network_deliver(&node->host, node->ring);
    if (ring_superseded(node->ring)) {
        ring_start_over(node->ring);
        node->joined = false;
    }
    if (node->joined)
        ring_report(node->ring, &node->report);
    ring_flush(node->ring);
    if (node->fatal)
        rig_crash(node, false);
}

void rig_run(struct rig *rig, uint64_t milliseconds)
{
    rig->world.settings.latency_us = (unsigned)(LATENCY_US + rig->jitter_us);
    apply_cuts(rig);
    while (milliseconds--) {
        world_run(&rig->world, MILLISECOND_US);
        for (struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++)
            if (node->ring && !node->frozen &&
                (node->pending || rig->world.now_us >= node->tick_us))
                take_turn(node);
    }
}

/* ---- Looking ---- */

bool rig_sees_up(const struct rig_node *node, const struct rig_node *other)
{
    const struct peer *peer = ring_peer(node->ring, other->id);
    return peer && peer->up;
}

static bool same_placement(const struct ring *a, const struct ring *b)
{
    for (uint32_t partition = 0; partition < ring_identity(a)->partitions; partition++) {
        uint64_t ids[2][5] = {{0}};
        ring_preference(a, partition, ids[0], 5);
        ring_preference(b, partition, ids[1], 5);
        if (memcmp(ids[0], ids[1], sizeof *ids) != 0)
            return false;
    }
    return true;
}

bool rig_agrees(const struct rig *rig, unsigned members)
{
    const struct rig_node *running[RIG_NODES_MAX];
    unsigned count = 0, keepers = 0;
    for (const struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++) {
        if (node->ring)
            running[count++] = node;
        keepers += node->ring && !node->config.router;
    }
    for (unsigned i = 0; i < count; i++) {
        const struct ring *ring = running[i]->ring;
        if (!running[i]->joined || !ring_changes_saved(ring) ||
            ring_member_count(ring) != members || ring_members_up(ring) != keepers ||
            ring_version(ring) != ring_version(running[0]->ring))
            return false;
    }
    for (unsigned i = 1; i < count; i++)
        if (!same_placement(running[0]->ring, running[i]->ring))
            return false;
    return true;
}

void rig_fail(const struct rig *rig, const char *why)
{
    for (const struct rig_node *node = rig->nodes; node < rig->nodes + rig->count; node++)
        fprintf(stderr, "---- %s\n%.*s", node->address, (int)node->log.size, node->log.bytes);
    fail_msg("%s", why);
}

uint64_t rig_await(struct rig *rig, unsigned members)
{
    for (uint64_t waited = 1; waited < 30000; waited++) {
        rig_run(rig, 1);
        if (rig_agrees(rig, members))
            return waited;
    }
    rig_fail(rig, "no agreement");
    return 0;
}

struct rig_node *rig_ring(struct rig *rig, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        rig_start(rig_add(rig, i ? "n0" : ""));
    rig_await(rig, count);
    return rig->nodes;
}

bool rig_logged(const struct rig_node *node, const char *text)
{
    return node->log.size && memmem(node->log.bytes, node->log.size, text, strlen(text));
}

struct ring_metrics rig_metrics(const struct rig_node *node)
{
    struct ring_metrics metrics;
    ring_metrics(node->ring, &metrics);
    return metrics;
}

struct ring_member rig_member(const struct rig_node *node, uint64_t id)
{
    size_t count;
    struct ring_member *members = ring_members(node->ring, true, &count), found = {0};
    for (size_t i = 0; i < count; i++)
        if (members[i].id == id)
            found = members[i];
    free(members);
    assert_int_equal(found.id, id);
    return found;
}

#include "node_rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "core/protocol/message.h"
#include "core/shared/contacts.h"

#define WALL_START_US (UINT64_C(1800000000) * SECOND_US)

/* One end of a link. It is freed with the rig. */
struct rig_socket {
    LIST_ENTRY(rig_socket) in_rig;
    struct rig_host *host;
    struct rig_socket *other;
    struct link *link; /* NULL until it is accepted */
    struct buffer inbox;
    bool opened, gone;
};

static struct instant now_of(const struct node_rig *rig)
{
    return (struct instant){SECOND_US + rig->now_us, WALL_START_US + rig->now_us};
}

static struct rig_socket *add_socket(struct rig_host *host)
{
    struct rig_socket *socket = must_calloc(1, sizeof *socket);
    socket->host = host;
    socket->gone = !host->node;
    LIST_INSERT_HEAD(&host->rig->sockets, socket, in_rig);
    return socket;
}

static void *dial(void *context, struct link *link, const char *address)
{
    struct rig_host *host = context;
    struct rig_socket *near = add_socket(host),
                      *far = add_socket(&host->rig->hosts[address[1] - '0']);
    near->link = link;
    near->gone = false; /* a node may dial while it opens */
    near->other = far;
    far->other = near;
    return near;
}

static uint64_t send_bytes(void *context, void *handle, struct buffer *out)
{
    (void)context;
    buffer_put(&((struct rig_socket *)handle)->other->inbox, out->bytes, out->size);
    out->size = 0;
    return 0;
}

static void hang_up(void *context, void *handle)
{
    (void)context;
    ((struct rig_socket *)handle)->gone = true;
}

static void serve(struct rig_socket *socket, struct ring *ring)
{
    if (!socket->link)
        socket->link = ring_link_accepted(ring, socket);
    else if (!socket->opened && !socket->other->gone)
        ring_link_opened(ring, socket->link);
    socket->opened = true;
    if (socket->inbox.size)
        buffer_consume(&socket->inbox, ring_link_receive(ring, socket->link, socket->inbox.bytes,
                                                         socket->inbox.size));
    if (socket->other->gone) {
        socket->gone = true;
        ring_link_closed(ring, socket->link, "connection lost");
    }
}

static void save(void *context, const uint8_t *bytes, size_t size)
{
    struct rig_host *host = context;
    host->record.size = 0;
    buffer_put(&host->record, bytes, size);
    host->saving = true;
}

static void log_line(void *context, enum log_level level, const char *line)
{
    (void)context, (void)level, (void)line;
}

static void fatal(void *context, const char *line)
{
    struct rig_host *host = context;
    snprintf(host->fatal, sizeof host->fatal, "%s", line);
}

static struct store *open_store(void *context, const struct ring_identity *identity)
{
    struct rig_host *host = context;
    host->store_config.partitions = identity->partitions;
    host->store_config.hash_seed = identity->ring_id;
    return host->store = store_open(&host->store_config, sim_disk_interface(host->disk));
}

static void complete(void *context, struct request *request, const struct result *result)
{
    (void)context;
    struct rig_call *call = CONTAINER_OF(request, struct rig_call, request);
    assert_false(call->answered);
    call->answered = true;
    call->result = *result;
}

void node_rig_open(struct node_rig *rig, unsigned count)
{
    *rig = (struct node_rig){.count = count, .seeds = {rig->hosts[0].address}};
    for (unsigned i = 0; i < count; i++) {
        struct rig_host *host = &rig->hosts[i];
        host->rig = rig;
        host->disk = sim_disk_new(i + 1);
        snprintf(host->address, sizeof host->address, "n%c:1", (char)('0' + i));
        host->config = (struct node_config){
            .ring = {.advertise = host->address,
                     .client_address = host->address,
                     .zone = "",
                     .seeds = rig->seeds,
                     .seed_count = i > 0,
                     .replicas = 3,
                     .partitions = 1,
                     .weight_milli = 1000,
                     .settings = ""},
            .policy.durability = DURABILITY_ONE,
            .budget = &host->budget,
            .large_value_bytes = BUDGET_MEDIUM_MAX_BYTES,
            .value_max_bytes = 1 << 20,
            .hint_limit_bytes = 1 << 20,
            .hint_age_us = RIG_HINT_AGE_US,
            .tombstone_limit = 1 << 20,
            .boot_id = i + 1,
            .volatile_record = &host->volatile_record,
        };
        budget_init(&host->budget, host->config.value_max_bytes);
        host->store_config =
            (struct store_config){.memory_bytes = 64 << 20, .flush_interval_ms = 100};
    }
}

void node_rig_start(struct rig_host *host)
{
    const struct node_host calls = {
        .ring = {.context = host,
                 .dial = dial,
                 .send = send_bytes,
                 .hang_up = hang_up,
                 .save = save,
                 .log = log_line,
                 .fatal = fatal},
        .context = host,
        .open_store = open_store,
        .complete = complete,
    };
    host->config.ring.random_seed = random_mix(++host->rig->starts);
    host->config.ring.saved = reader_of(host->record.bytes, host->record.size);
    host->node = node_open(&host->config, &calls, now_of(host->rig));
    assert_non_null(host->node);
}

void node_rig_start_all(struct node_rig *rig)
{
    for (unsigned i = 0; i < rig->count; i++)
        node_rig_start(&rig->hosts[i]);
    node_rig_await_settled(rig);
}

void node_rig_kill(struct rig_host *host)
{
    if (!host->node)
        return;
    node_close(host->node);
    if (host->store)
        store_close(host->store);
    sim_disk_crash(host->disk, SIM_KILL);
    host->node = NULL;
    host->store = NULL;
    host->saving = false;
    struct rig_socket *socket;
    LIST_FOREACH (socket, &host->rig->sockets, in_rig) {
        socket->gone |= socket->host == host;
        if (socket->other->host == host && socket->host->deaf)
            socket->inbox.size = 0;
    }
}

void node_rig_close(struct node_rig *rig)
{
    for (unsigned i = 0; i < rig->count; i++) {
        node_rig_kill(&rig->hosts[i]);
        sim_disk_free(rig->hosts[i].disk);
        buffer_free(&rig->hosts[i].record);
    }
    for (struct rig_socket *socket = LIST_FIRST(&rig->sockets), *next; socket; socket = next) {
        next = LIST_NEXT(socket, in_rig);
        buffer_free(&socket->inbox);
        free(socket);
    }
}

struct node *node_rig_begin(struct rig_host *host)
{
    struct instant now = now_of(host->rig);
    sim_disk_advance(host->disk, now.steady_us);
    node_begin(host->node, now);
    return host->node;
}

void node_rig_step(struct node_rig *rig)
{
    rig->now_us += MILLISECOND_US;
    for (struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++) {
        if (!host->node)
            continue;
        node_rig_begin(host);
        if (host->saving) {
            host->saving = false;
            ring_saved(node_ring(host->node));
        }
        struct rig_socket *socket;
        LIST_FOREACH (socket, &rig->sockets, in_rig)
            if (socket->host == host && !socket->gone && !host->deaf)
                serve(socket, node_ring(host->node));
        node_end(host->node);
    }
}

void node_rig_run(struct node_rig *rig, uint64_t span_us)
{
    for (uint64_t until_us = rig->now_us + span_us; rig->now_us < until_us;)
        node_rig_step(rig);
}

struct node_metrics node_rig_metrics(const struct rig_host *host)
{
    struct node_metrics metrics;
    node_metrics(host->node, &metrics);
    return metrics;
}

static bool settled(const struct node_rig *rig)
{
    unsigned members = 0;
    for (const struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++)
        members += host->node && !host->config.ring.router;
    for (const struct rig_host *host = rig->hosts; host < rig->hosts + rig->count; host++) {
        if (!host->node)
            continue;
        struct node_metrics metrics = node_rig_metrics(host);
        if (!metrics.settled || metrics.members_up != members || metrics.hints_pending)
            return false;
    }
    return true;
}

void node_rig_await_settled(struct node_rig *rig)
{
    NODE_RIG_AWAIT(rig, settled(rig))
}

struct rig_host *node_rig_primary(struct node_rig *rig)
{
    struct rig_host *host = rig->hosts;
    while (!host->node || !primary_serving(&host->node->partitions[0]))
        CHECK(++host < rig->hosts + rig->count);
    return host;
}

struct rig_host *node_rig_other(struct rig_host *host)
{
    struct rig_host *other = host->rig->hosts;
    while (other == host || !other->store)
        CHECK(++other < host->rig->hosts + host->rig->count);
    return other;
}

struct command *node_rig_prepare(struct rig_call *call, enum verb verb, unsigned number)
{
    *call = (struct rig_call){.request.client = number + 1};
    int size = snprintf(call->key, sizeof call->key, "key%u", number);
    call->request.command = (struct command){
        .verb = verb, .key = (const uint8_t *)call->key, .key_size = (uint8_t)size};
    if (verb != VERB_GET && verb != VERB_DELETE) {
        call->request.command.value = call->request.command.key;
        call->request.command.value_size = call->request.command.key_size;
    }
    return &call->request.command;
}

void node_rig_submit(struct rig_host *host, struct rig_call *calls, size_t count)
{
    node_rig_begin(host);
    for (size_t i = 0; i < count; i++)
        node_submit(host->node, &calls[i].request);
    node_end(host->node);
}

enum status node_rig_call(struct rig_host *host, enum verb verb, unsigned number)
{
    struct rig_call call;
    node_rig_prepare(&call, verb, number);
    node_rig_submit(host, &call, 1);
    NODE_RIG_AWAIT(host->rig, call.answered)
    return call.result.status;
}

bool node_rig_inject(struct rig_host *host, const struct rig_host *from, struct peer *outbox)
{
    struct buffer frames = message_take_all(outbox);
    struct node *node = host->node;
    bool valid = true;
    node_rig_begin(host);
    for (struct reader in = reader_of(frames.bytes, frames.size); valid && in.left;) {
        struct message message = message_next(&in);
        valid = node->dispatch(node, contacts_find(node, from->node->identity.self), &message, 1);
    }
    node_end(node);
    buffer_free(&frames);
    return valid;
}

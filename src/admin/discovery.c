#include "admin/discovery.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "loop/offload.h"
#include "net/sockets.h"
#include "proto/admin.h"
#include "ring/members.h"
#include "ring/ring_time.h"

#define REFRESH_US (2 * SECOND_US)

struct discovery_name {
    struct address given, numeric;
};

struct discovery_names {
    struct discovery *discovery;
    struct discovery_name *items;
    size_t count;
};

struct discovery {
    struct loop *loop;
    struct turns *turns;
    struct offload *resolver;
    uint64_t version, resolved_us;
    atomic_bool asked;

    pthread_mutex_t mutex;
    struct discovery_names known;
    struct buffer listed; /* the nodes of the last reply */
    uint64_t listed_version;
};

/* The members that new clients should use. */
static struct discovery_names names_of(const struct ring *ring)
{
    size_t count;
    struct ring_member *members = ring_members(ring, false, &count);
    struct discovery_names names = {.items = must_calloc(count, sizeof *names.items)};
    for (size_t i = 0; i < count; i++) {
        struct discovery_name *name = &names.items[names.count];
        if (members[i].state == MEMBER_ACTIVE &&
            address_parse(&name->given, members[i].client_address, 0)) {
            name->numeric = name->given;
            names.count++;
        }
    }
    free(members);
    return names;
}

static const char *numeric_host(const struct discovery_names *known, const char *host)
{
    for (size_t i = 0; i < known->count; i++)
        if (strcmp(known->items[i].given.host, host) == 0)
            return known->items[i].numeric.host;
    return host;
}

/* IPv4 first, since that is all that most discovery clients parse. */
static void resolve_name(struct discovery_name *name)
{
    struct addrinfo *found;
    if (address_resolve(&name->given, 0, &found) != 0)
        return;
    const struct addrinfo *best = found;
    for (const struct addrinfo *entry = found->ai_next; entry; entry = entry->ai_next)
        if (entry->ai_family == AF_INET && best->ai_family != AF_INET)
            best = entry;
    struct address numeric;
    if (address_of_socket(&numeric, best->ai_addr, best->ai_addrlen))
        name->numeric = numeric;
    freeaddrinfo(found);
}

static void resolve(void *context)
{
    struct discovery_names *names = context;
    for (size_t i = 0; i < names->count; i++)
        resolve_name(&names->items[i]);
}

static void resolved(void *context)
{
    struct discovery_names *names = context;
    struct discovery *discovery = names->discovery;
    discovery->resolver = NULL;
    pthread_mutex_lock(&discovery->mutex);
    struct discovery_names old = discovery->known;
    discovery->known = *names;
    pthread_mutex_unlock(&discovery->mutex);
    *names = old;
}

static void names_free(void *context)
{
    struct discovery_names *names = context;
    free(names->items);
    free(names);
}

void discovery_tick(struct discovery *discovery, const struct ring *ring)
{
    uint64_t now_us = discovery->turns->now.steady_us;
    bool stale = discovery->asked && now_us - discovery->resolved_us > REFRESH_US;
    if (discovery->resolver || (discovery->version == ring_version(ring) && !stale))
        return;
    discovery->version = ring_version(ring);
    discovery->resolved_us = now_us;
    discovery->asked = false;
    struct discovery_names *names = must_malloc(sizeof *names);
    *names = names_of(ring);
    names->discovery = discovery;
    /* A name that fails to resolve keeps its last address. Only this thread changes `known`. */
    for (struct discovery_name *name = names->items; name < names->items + names->count; name++)
        snprintf(name->numeric.host, sizeof name->numeric.host, "%s",
                 numeric_host(&discovery->known, name->given.host));
    discovery->resolver = offload_start(discovery->loop, resolve, resolved, names_free, names);
}

/*
 * Clients take a list only if its version is higher than that of the last, from whichever node and
 * whichever run of it. So a changed list gets the `fresh` version, which grows with the time.
 */
static uint64_t version_of(struct discovery *discovery, const struct buffer *nodes, uint64_t fresh)
{
    struct buffer *listed = &discovery->listed;
    if (listed->size != nodes->size || memcmp(listed->bytes, nodes->bytes, nodes->size) != 0) {
        listed->size = 0;
        buffer_put(listed, nodes->bytes, nodes->size);
        discovery->listed_version = MAX(discovery->listed_version + 1, fresh);
    }
    return discovery->listed_version;
}

void discovery_reply(struct discovery *discovery, struct proto_writer *writer,
                     const struct proto_context *context)
{
    const struct ring *ring = node_ring(turns_share(discovery->turns));
    struct discovery_names names = names_of(ring);
    uint64_t version =
        names.count ? ring_version(ring) + ring_time_us(ring, instant_now()) / SECOND_US : 0;
    turns_unshare(discovery->turns);
    discovery->asked = true;

    struct buffer nodes = {0};
    pthread_mutex_lock(&discovery->mutex);
    for (size_t i = 0; i < names.count; i++) {
        const struct address *given = &names.items[i].given;
        buffer_printf(&nodes, "%s%s|%s|%u", i ? " " : "", given->host,
                      numeric_host(&discovery->known, given->host), given->port);
    }
    if (names.count)
        version = version_of(discovery, &nodes, version);
    pthread_mutex_unlock(&discovery->mutex);
    if (names.count)
        admin_reply_cluster(writer, context, version, (const char *)nodes.bytes);
    else
        admin_reply_error(writer, context, "SERVER_ERROR no member with a TCP address is known");
    buffer_free(&nodes);
    free(names.items);
}

struct discovery *discovery_open(struct loop *loop, struct turns *turns)
{
    struct discovery *discovery = must_calloc(1, sizeof *discovery);
    discovery->loop = loop;
    discovery->turns = turns;
    pthread_mutex_init(&discovery->mutex, NULL);
    return discovery;
}

void discovery_close(struct discovery *discovery)
{
    if (discovery->resolver)
        offload_cancel(discovery->resolver, false);
    pthread_mutex_destroy(&discovery->mutex);
    free(discovery->known.items);
    buffer_free(&discovery->listed);
    free(discovery);
}

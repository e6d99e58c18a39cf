#include "net/resolver.h"

#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "loop/offload.h"

/* A name that nobody has asked for in this long is dropped, when another is added. */
#define FORGET_US (3600 * SECOND_US)

struct resolver_name {
    LIST_ENTRY(resolver_name) in_resolver;
    struct address address;
    struct resolved last;
    uint64_t asked_us;
    struct offload *lookup;
    struct event *stale_timer;
    LIST_HEAD(, resolver_query) queries;
};

struct lookup {
    struct resolver_name *name;
    struct address address;
    struct resolved resolved;
};

struct resolver {
    struct loop *loop;
    LIST_HEAD(, resolver_name) names;
};

static void resolve(const struct address *address, int flags, struct resolved *resolved)
{
    struct addrinfo *found;
    *resolved = (struct resolved){.error = address_resolve(address, flags, &found)};
    if (resolved->error)
        return;
    for (const struct addrinfo *entry = found; entry && resolved->count < RESOLVED_MAX;
         entry = entry->ai_next) {
        struct endpoint *endpoint = &resolved->endpoints[resolved->count++];
        memcpy(&endpoint->socket, entry->ai_addr, entry->ai_addrlen);
        endpoint->size = entry->ai_addrlen;
    }
    freeaddrinfo(found);
}

void resolver_cancel(struct resolver_query *query)
{
    if (query->name)
        LIST_REMOVE(query, in_name);
    query->name = NULL;
}

static void answer_all(struct resolver_name *name)
{
    struct resolver_query *query;
    event_del(name->stale_timer);
    while ((query = LIST_FIRST(&name->queries))) {
        resolver_cancel(query);
        query->answered(query, &name->last);
    }
}

static void on_stale_timer(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    answer_all(context);
}

static void look_up(void *context)
{
    struct lookup *lookup = context;
    resolve(&lookup->address, 0, &lookup->resolved);
}

static void looked_up(void *context)
{
    struct lookup *lookup = context;
    struct resolver_name *name = lookup->name;
    name->lookup = NULL;
    if (lookup->resolved.error != EAI_AGAIN || !name->last.count)
        name->last = lookup->resolved;
    answer_all(name);
}

static void name_free(struct resolver_name *name)
{
    if (name->lookup)
        offload_cancel(name->lookup, false);
    LIST_REMOVE(name, in_resolver);
    event_free(name->stale_timer);
    free(name);
}

static struct resolver_name *name_of(struct resolver *resolver, const struct address *address,
                                     uint64_t now_us)
{
    struct resolver_name *name, *next;
    LIST_FOREACH (name, &resolver->names, in_resolver)
        if (name->address.port == address->port && strcmp(name->address.host, address->host) == 0)
            return name;
    for (next = LIST_FIRST(&resolver->names); (name = next);) {
        next = LIST_NEXT(name, in_resolver);
        if (!name->lookup && now_us - name->asked_us > FORGET_US)
            name_free(name);
    }
    name = must_calloc(1, sizeof *name);
    name->address = *address;
    name->stale_timer = loop_event(resolver->loop, on_stale_timer, name);
    LIST_INSERT_HEAD(&resolver->names, name, in_resolver);
    return name;
}

void resolver_ask(struct resolver *resolver, const struct address *address,
                  struct resolver_query *query)
{
    struct resolved numeric;
    resolve(address, AI_NUMERICHOST, &numeric);
    if (numeric.count) {
        query->answered(query, &numeric);
        return;
    }
    uint64_t now_us = loop_woke_us(resolver->loop);
    struct resolver_name *name = query->name = name_of(resolver, address, now_us);
    name->asked_us = now_us;
    LIST_INSERT_HEAD(&name->queries, query, in_name);
    if (name->last.count && !evtimer_pending(name->stale_timer, NULL))
        event_add_ms(name->stale_timer, RESOLVER_STALE_AFTER_MS);
    if (!name->lookup) {
        struct lookup *lookup = must_malloc(sizeof *lookup);
        *lookup = (struct lookup){.name = name, .address = *address};
        name->lookup = offload_start(resolver->loop, look_up, looked_up, free, lookup);
    }
}

struct resolver *resolver_open(struct loop *loop)
{
    struct resolver *resolver = must_calloc(1, sizeof *resolver);
    resolver->loop = loop;
    return resolver;
}

void resolver_close(struct resolver *resolver)
{
    for (struct resolver_name *name, *next = LIST_FIRST(&resolver->names); (name = next);) {
        next = LIST_NEXT(name, in_resolver);
        name_free(name);
    }
    free(resolver);
}

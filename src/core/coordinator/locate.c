#include "core/coordinator/locate.h"

#include <stdlib.h>

#include "core/protocol/state_record.h"
#include "core/replica/partition.h"
#include "core/shared/continuation.h"
#include "core/shared/delivery.h"

#define LOCATE_TIMEOUT_US (900 * MILLISECOND_US)

struct locate {
    struct continuation continuation;
    LIST_ENTRY(locate) link;
    uint64_t tag, deadline_us;
    uint32_t partition;
    unsigned count, awaited;
    struct node_replica replicas[STATE_SLOTS];
    node_located *done;
    void *context;
};

struct locates {
    LIST_HEAD(, locate) list;
};

void locate_open(struct node *node)
{
    node->locates = must_calloc(1, sizeof *node->locates);
}

void locate_close(struct node *node)
{
    free(node->locates);
}

bool locate_idle(const struct node *node)
{
    return LIST_EMPTY(&node->locates->list);
}

static void finish(struct locate *locate)
{
    LIST_REMOVE(locate, link);
    locate->done(locate->context, locate->partition, locate->replicas, locate->count);
    continuation_free(&locate->continuation);
}

void locate_start(struct node *node, const uint8_t *key, size_t size, node_located *done,
                  void *context)
{
    if (!node->partitions || !size || size > KEY_MAX_BYTES) {
        done(context, 0, NULL, 0);
        return;
    }
    struct store_key hashed = context_hash_key(node, key, (uint8_t)size);
    const struct partition *partition = &node->partitions[hashed.partition];
    struct locate *locate = continuation_new(node, sizeof *locate, NULL);
    locate->tag = ++node->serial;
    locate->deadline_us = node->now.steady_us + LOCATE_TIMEOUT_US;
    locate->partition = hashed.partition;
    locate->done = done;
    locate->context = context;
    LIST_INSERT_HEAD(&node->locates->list, locate, link);
    struct message_fetch fetch = {
        .key = message_key_of(&hashed), .tag = locate->tag, .purpose = FETCH_LOCATE};
    FOR_EACH_BIT (slot, state_listed(&partition->route.known)) {
        locate->replicas[locate->count++].id = partition->route.known.ids[slot];
        if (contact_up(partition->route.listed[slot])) {
            message_send_fetch(partition->route.listed[slot]->peer, &fetch);
            locate->awaited++;
        }
    }
}

void locate_tick(struct node *node)
{
    for (struct locate *locate = LIST_FIRST(&node->locates->list), *next; locate; locate = next) {
        next = LIST_NEXT(locate, link);
        if (!locate->awaited || node->now.steady_us >= locate->deadline_us)
            finish(locate);
    }
}

void locate_take_fetched(struct node *node, const struct contact *from,
                         const struct message_fetch_reply *reply)
{
    struct locate *locate;
    LIST_FOREACH (locate, &node->locates->list, link)
        if (locate->tag == reply->tag)
            break;
    for (unsigned i = 0; locate && i < locate->count; i++) {
        struct node_replica *owner = &locate->replicas[i];
        if (owner->id != from->id || owner->answered)
            continue;
        owner->answered = true;
        owner->present = reply->row.stamp != 0;
        owner->row = reply->row;
        owner->row.key = owner->row.value = NULL;
        if (--locate->awaited == 0)
            finish(locate);
        return;
    }
}

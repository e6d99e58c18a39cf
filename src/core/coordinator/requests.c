#include "core/coordinator/requests.h"

#include <stdlib.h>

#include "core/protocol/request_id.h"
#include "ring/transfer/transfer.h"

void requests_open(struct node *node)
{
    node->requests = must_calloc(1, sizeof *node->requests);
}

void requests_free_owned(struct blob *row_reply, struct transfer *value, struct degraded *degraded)
{
    if (row_reply)
        blob_release(row_reply);
    if (value)
        transfer_release(value);
    if (degraded) {
        buffer_free(&degraded->best);
        free(degraded);
    }
}

void requests_close(struct node *node)
{
    struct requests *requests = node->requests;
    for (uint32_t slot = 0; slot < requests->slot_count; slot++) {
        const struct request *request = requests->slots[slot];
        if (request)
            requests_free_owned(progress_of(request)->row_reply, progress_of(request)->value,
                                progress_of(request)->degraded);
    }
    free(requests->slots);
    free(requests->free_slots);
    fifo_free(&requests->ready);
    free(requests);
}

static bool take_slot(struct requests *requests, struct request *request)
{
    if (!requests->free_count && requests->slot_count == requests->capacity) {
        if (requests->capacity == NODE_REQUESTS_MAX)
            return false;
        requests->capacity = requests->capacity ? requests->capacity * 2 : 64;
        requests->slots =
            must_realloc(requests->slots, requests->capacity * sizeof(struct request *));
        requests->free_slots =
            must_realloc(requests->free_slots, requests->capacity * sizeof(uint32_t));
    }
    uint32_t slot = requests->free_count ? requests->free_slots[--requests->free_count]
                                         : requests->slot_count++;
    requests->slots[slot] = request;
    progress_of(request)->tag = ++requests->serial << TAG_SLOT_BITS | slot;
    return true;
}

struct request *requests_find(const struct node *node, uint64_t tag)
{
    const struct requests *requests = node->requests;
    struct request *request =
        tag_slot(tag) < requests->slot_count ? requests->slots[tag_slot(tag)] : NULL;
    return request && progress_of(request)->tag == tag ? request : NULL;
}

/* The link that points at the newest request of this one's chain, or where that would be. */
static struct request **chain_end(struct requests *requests, const struct request *request)
{
    uint64_t mixed = (request->hash ^ request->client) * UINT64_C(0x9e3779b97f4a7c15);
    struct request **link = &requests->chains[(mixed >> 40) % CHAIN_BUCKETS];
    while (*link && ((*link)->hash != request->hash || (*link)->client != request->client))
        link = &progress_of(*link)->same_bucket;
    return link;
}

static void chain_join(struct requests *requests, struct request *request)
{
    struct request **link = chain_end(requests, request), *previous = *link;
    if (previous) {
        progress_of(request)->same_bucket = progress_of(previous)->same_bucket;
        progress_of(request)->previous = previous;
        progress_of(previous)->next = request;
    }
    *link = request;
}

void requests_wake_next(struct requests *requests, const struct request *request)
{
    const struct request *next = progress_of(request)->next;
    if (next && progress_of(next)->stage == STAGE_WAITING)
        fifo_push(&requests->ready, progress_of(next)->tag, 0);
}

static void chain_leave(struct requests *requests, struct request *request)
{
    struct request *previous = progress_of(request)->previous, *next = progress_of(request)->next;
    if (previous)
        progress_of(previous)->next = next;
    if (next) {
        progress_of(next)->previous = previous;
        requests_wake_next(requests, request);
        return;
    }
    if (previous)
        progress_of(previous)->same_bucket = progress_of(request)->same_bucket;
    *chain_end(requests, request) = previous ? previous : progress_of(request)->same_bucket;
}

bool requests_add(struct node *node, struct request *request)
{
    if (!take_slot(node->requests, request))
        return false;
    node->counters.requests_in_flight++;
    if (request_chained(request))
        chain_join(node->requests, request);
    return true;
}

void requests_remove(struct node *node, struct request *request)
{
    struct requests *requests = node->requests;
    uint32_t slot = tag_slot(progress_of(request)->tag);
    requests->slots[slot] = NULL;
    requests->free_slots[requests->free_count++] = slot;
    node->counters.requests_in_flight--;
    if (request_chained(request))
        chain_leave(requests, request);
}

#include "ring/membership/updates.h"

#include "ring/view/record.h"

static uint32_t own_weight(const struct update_queue *queue)
{
    const struct ring_local *local = queue->local;
    uint32_t weight = local->config->weight_milli ? local->config->weight_milli : 1000;
    return weight < PLACEMENT_WEIGHT_MAX ? weight : PLACEMENT_WEIGHT_MAX;
}

static void propose(struct update_queue *queue, struct view_change change)
{
    struct ring_local *local = queue->local;
    /* Ordering by time as well lets changes made apart mostly arrive in order. */
    const struct ring_view *view = &local->view;
    uint64_t last = view->change_count ? view->changes[view->change_count - 1].order : 0;
    uint64_t order = clock_time_us(queue->clock, local->now);
    last = last > queue->last_order ? last : queue->last_order;
    queue->last_order = order > last ? order : last + 1;
    change.order = queue->last_order;
    view_put_change(&queue->unsaved, &change);
    queue->own_change = true;
}

void updates_propose(struct update_queue *queue, enum change_kind kind, uint64_t subject,
                     uint64_t other)
{
    propose(queue, (struct view_change){.kind = kind,
                                        .subject = subject,
                                        .other = other,
                                        .zone = local_zone(queue->local),
                                        .weight = own_weight(queue)});
}

void updates_propose_replicas(struct update_queue *queue, unsigned replicas)
{
    propose(queue, (struct view_change){.kind = CHANGE_REPLICAS,
                                        .subject = queue->local->identity.self,
                                        .replicas = replicas});
}

void updates_propose_info(struct update_queue *queue)
{
    const struct ring_local *local = queue->local;
    const struct ring_config *config = local->config;
    const struct member *self = local_self(local);
    struct member_info info = {self ? self->info.version + 1 : 1,
                               text_or_empty(config->advertise),
                               text_or_empty(config->client_address),
                               text_or_empty(config->zone),
                               config->evicts,
                               config->retention};
    if (self && !strcmp(info.address, self->info.address) && !strcmp(info.zone, self->info.zone) &&
        !strcmp(info.client_address, self->info.client_address) &&
        info.evicts == self->info.evicts && info.retention.left == self->info.retention.left &&
        (!info.retention.left ||
         !memcmp(info.retention.next, self->info.retention.next, info.retention.left)))
        return;
    view_put_info(&queue->unsaved, local->identity.self, &info);
    queue->own_change = true;
}

void updates_propose_adjustment(struct update_queue *queue)
{
    const struct ring_local *local = queue->local;
    const struct member *self = local_self(local);
    if (self->state == MEMBER_ACTIVE &&
        (self->zone != local_zone(local) || self->weight != own_weight(queue)))
        updates_propose(queue, CHANGE_ADJUST, self->id, 0);
}

void updates_save(struct update_queue *queue)
{
    struct ring_local *local = queue->local;
    queue->saving = queue->unsaved;
    queue->unsaved = (struct buffer){0};
    if (local->config->router)
        return;
    struct buffer record = {0};
    record_encode(&record, &local->identity, &local->view, &queue->saving);
    local->host.save(local->host.context, record.bytes, record.size);
    buffer_free(&record);
}

void updates_saved(struct update_queue *queue)
{
    view_merge(&queue->local->view, reader_of(queue->saving.bytes, queue->saving.size));
    buffer_free(&queue->saving);
}

void updates_free(struct update_queue *queue)
{
    buffer_free(&queue->unsaved);
    buffer_free(&queue->saving);
}

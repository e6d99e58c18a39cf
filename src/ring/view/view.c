#include "ring/view/view.h"

#include <stdlib.h>

#include "base/check.h"
#include "ring/wire/fields.h"

/* Changes start with their change_kind. */
#define UPDATE_INFO 0
/* Added to that. */
#define INFO_EVICTS 128
#define INFO_HAS_RETENTION 64

/* ---- Members ---- */

static size_t member_position(const struct ring_view *view, uint64_t id)
{
    size_t low = 0, high = view->member_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (view->members[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct member *view_find(const struct ring_view *view, uint64_t id)
{
    size_t at = member_position(view, id);
    return at < view->member_count && view->members[at]->id == id ? view->members[at] : NULL;
}

/* Grows an array by one element, which is left unset at position `at`. */
static void *open_gap(void *array, size_t *count, size_t at, size_t size)
{
    if (!(*count & (*count - 1)))
        array = must_realloc(array, (*count ? *count * 2 : 1) * size);
    memmove((char *)array + (at + 1) * size, (char *)array + at * size, ((*count)++ - at) * size);
    return array;
}

static void free_info(struct member_info *info)
{
    if (info->version) {
        free((char *)info->address);
        free((char *)info->client_address);
        free((char *)info->zone);
        free((uint8_t *)info->retention.next);
    }
}

static struct member *find_or_add(struct ring_view *view, uint64_t id)
{
    struct member *member = view_find(view, id);
    if (!member) {
        size_t at = member_position(view, id);
        view->members = open_gap(view->members, &view->member_count, at, sizeof member);
        member = view->members[at] = must_malloc(sizeof *member);
        *member = (struct member){.id = id, .info = {0, "", "", "", false, {0}}};
    }
    return member;
}

void view_free(struct ring_view *view)
{
    for (size_t i = 0; i < view->member_count; i++) {
        free_info(&view->members[i]->info);
        free(view->members[i]);
    }
    free(view->members);
    free(view->changes);
    placement_free(view->placement);
    *view = (struct ring_view){0};
}

uint64_t view_zone_key(const char *zone)
{
    return XXH3_64bits(zone, strlen(zone));
}

/* ---- Updates ---- */

struct view_update {
    const uint8_t *bytes;
    size_t size;
    struct view_change change; /* of a member's info, only `kind` and `subject` */
    uint32_t version;
    bool evicts;
    struct reader retention;
    char address[RING_NAME_MAX_BYTES + 1];
    char client_address[RING_NAME_MAX_BYTES + 1];
    char zone[RING_NAME_MAX_BYTES + 1];
};

void view_put_change(struct buffer *updates, const struct view_change *change)
{
    buffer_put_u8(updates, change->kind);
    buffer_put_u64(updates, change->subject);
    buffer_put_u64(updates, change->order);
    buffer_put_u64(updates, change->other);
    buffer_put_u64(updates, change->zone);
    buffer_put_u32(updates, change->weight);
}

void view_put_info(struct buffer *updates, uint64_t id, const struct member_info *info)
{
    buffer_put_u8(updates, UPDATE_INFO | (info->evicts ? INFO_EVICTS : 0) |
                               (info->retention.left ? INFO_HAS_RETENTION : 0));
    buffer_put_u64(updates, id);
    buffer_put_u32(updates, info->version);
    wire_put_text(updates, info->address, RING_NAME_MAX_BYTES);
    wire_put_text(updates, info->client_address, RING_NAME_MAX_BYTES);
    wire_put_text(updates, info->zone, RING_NAME_MAX_BYTES);
    if (info->retention.left) {
        buffer_put_u16(updates, (uint16_t)info->retention.left);
        buffer_put(updates, info->retention.next, info->retention.left);
    }
}

void view_put_buckets(struct buffer *updates, const struct ring_view *view, uint64_t buckets)
{
    for (size_t i = 0; i < view->change_count; i++)
        if (buckets >> view->changes[i].subject % DIGEST_BUCKETS & 1)
            view_put_change(updates, &view->changes[i]);
    for (size_t i = 0; i < view->member_count; i++) {
        const struct member *member = view->members[i];
        if (member->info.version && buckets >> member->id % DIGEST_BUCKETS & 1)
            view_put_info(updates, member->id, &member->info);
    }
}

static bool read_info(struct reader *in, uint8_t kind, struct view_update *update)
{
    update->version = reader_u32(in);
    wire_get_text(in, update->address, RING_NAME_MAX_BYTES);
    wire_get_text(in, update->client_address, RING_NAME_MAX_BYTES);
    wire_get_text(in, update->zone, RING_NAME_MAX_BYTES);
    size_t size = kind & INFO_HAS_RETENTION ? reader_u16(in) : 0;
    update->retention = reader_of(reader_bytes(in, size), size);
    update->evicts = kind & INFO_EVICTS;
    return update->version != 0 && !size == !(kind & INFO_HAS_RETENTION);
}

static bool read_change(struct reader *in, struct view_change *change)
{
    change->order = reader_u64(in);
    change->other = reader_u64(in);
    change->zone = reader_u64(in);
    change->weight = reader_u32(in);
    uint32_t most = change->kind == CHANGE_REPLICAS ? REPLICAS_MAX : PLACEMENT_WEIGHT_MAX;
    return change->kind <= CHANGE_REPLICAS && change->weight && change->weight <= most &&
           change->other != change->subject &&
           (change->kind == CHANGE_REPLACE) == (change->other != 0);
}

static bool read_update(struct reader *in, struct view_update *update)
{
    update->bytes = in->next;
    uint8_t kind = reader_u8(in);
    update->change.kind = kind & ~(INFO_EVICTS | INFO_HAS_RETENTION) ? kind : UPDATE_INFO;
    update->change.subject = reader_u64(in);
    bool sound = update->change.kind == UPDATE_INFO ? read_info(in, kind, update)
                                                    : read_change(in, &update->change);
    update->size = (size_t)(in->next - update->bytes);
    return sound && !in->failed && update->change.subject;
}

static uint64_t update_hash(const struct view_update *update)
{
    return XXH3_64bits(update->bytes, update->size);
}

static int compare_changes(const struct view_change *a, const struct view_change *b)
{
    const uint64_t left[] = {a->order, a->subject, a->kind, a->other, a->zone, a->weight};
    const uint64_t right[] = {b->order, b->subject, b->kind, b->other, b->zone, b->weight};
    for (size_t i = 0; i < COUNT_OF(left); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

/* False if the change is there already; else `at` is where it belongs. */
static bool change_is_unseen(const struct ring_view *view, const struct view_change *change,
                             size_t *at)
{
    size_t high = view->change_count;
    for (*at = 0; *at < high;) {
        size_t middle = (*at + high) / 2;
        int order = compare_changes(&view->changes[middle], change);
        if (!order)
            return false;
        if (order < 0)
            *at = middle + 1;
        else
            high = middle;
    }
    return true;
}

static bool is_unseen(const struct ring_view *view, const struct view_update *update, size_t *at)
{
    if (update->change.kind != UPDATE_INFO)
        return change_is_unseen(view, &update->change, at);
    const struct member *member = view_find(view, update->change.subject);
    return !member || update->version > member->info.version ||
           (update->version == member->info.version && update_hash(update) > member->info_hash);
}

bool view_filter_unseen(const struct ring_view *view, struct reader updates, struct buffer *unseen)
{
    size_t old_size = unseen->size, at;
    for (struct view_update update; updates.left;) {
        if (!read_update(&updates, &update)) {
            unseen->size = old_size;
            return false;
        }
        if (is_unseen(view, &update, &at))
            buffer_put(unseen, update.bytes, update.size);
    }
    return true;
}

uint64_t view_next_write_off(struct reader *updates)
{
    for (struct view_update update; updates->left && read_update(updates, &update);)
        if (update.change.kind == CHANGE_WRITE_OFF)
            return update.change.subject;
    return 0;
}

static void toggle_in_digest(struct ring_view *view, uint64_t id, uint64_t hash)
{
    view->digest ^= hash;
    view->buckets[id % DIGEST_BUCKETS] ^= hash;
}

static void take_info(struct ring_view *view, const struct view_update *update)
{
    struct member *member = find_or_add(view, update->change.subject);
    toggle_in_digest(view, member->id, member->info_hash);
    view->version += update->version - member->info.version;
    free_info(&member->info);
    struct buffer retention = {0};
    buffer_put(&retention, update->retention.next, update->retention.left);
    member->info = (struct member_info){update->version,
                                        must_strdup(update->address),
                                        must_strdup(update->client_address),
                                        must_strdup(update->zone),
                                        update->evicts,
                                        reader_of(retention.bytes, retention.size)};
    member->info_hash = update_hash(update);
}

static void take_change(struct ring_view *view, const struct view_change *change, size_t at)
{
    view->changes = open_gap(view->changes, &view->change_count, at, sizeof *change);
    view->changes[at] = *change;
    view->version++;
    /* A replacement may undo the join before it. */
    if (at < view->replayed || change->kind == CHANGE_REPLACE)
        view->replayed = 0;
}

bool view_merge(struct ring_view *view, struct reader updates)
{
    for (struct view_update update; updates.left;) {
        size_t at = 0;
        if (!read_update(&updates, &update))
            return false;
        if (!is_unseen(view, &update, &at))
            continue;
        if (update.change.kind == UPDATE_INFO)
            take_info(view, &update);
        else
            take_change(view, &update.change, at);
        toggle_in_digest(view, update.change.subject, update_hash(&update));
    }
    return true;
}

/* ---- Replay. Any set of changes has a meaning: one that does not apply is passed over. ---- */

static bool is_active(const struct member *member)
{
    return member->known && member->state == MEMBER_ACTIVE;
}

static void set_state(struct ring_view *view, struct member *member, enum member_state state)
{
    view->active += (state == MEMBER_ACTIVE) - is_active(member);
    view->leaving += (state == MEMBER_LEAVING) - (member_present(member) && !is_active(member));
    member->known = true;
    member->state = state;
}

static void place(struct ring_view *view, struct member *member, const struct view_change *change)
{
    set_state(view, member, MEMBER_ACTIVE);
    member->zone = change->zone;
    member->weight = change->weight;
    placement_set(view->placement, member->id, member->zone, member->weight);
}

/* Changes made apart may take every member out; the last one stays. */
static void retire(struct ring_view *view, struct member *member, enum member_state state)
{
    if (member_gone(member) || (is_active(member) && view->active == 1))
        return;
    set_state(view, member, state);
    placement_remove(view->placement, member->id);
}

static void join(struct ring_view *view, struct member *member, const struct view_change *change)
{
    if (!member->known && view->active < RING_MEMBERS_MAX)
        place(view, member, change);
}

static void replace(struct ring_view *view, struct member *member, const struct view_change *change)
{
    struct member *old = find_or_add(view, change->other);
    if (!member->known && is_active(old)) {
        placement_rename(view->placement, old->id, member->id);
        set_state(view, old, MEMBER_REMOVED);
    }
    join(view, member, change);
    retire(view, old, MEMBER_REMOVED);
}

static void apply(struct ring_view *view, const struct view_change *change,
                  const struct view_change *next)
{
    struct member *member = find_or_add(view, change->subject);
    switch ((enum change_kind)change->kind) {
    case CHANGE_JOIN:
        if (!next || next->kind != CHANGE_REPLACE || next->subject != member->id)
            join(view, member, change);
        break;
    case CHANGE_ADJUST:
        if (is_active(member))
            place(view, member, change);
        break;
    case CHANGE_LEAVE:
        if (is_active(member))
            retire(view, member, MEMBER_LEAVING);
        break;
    case CHANGE_LEFT:
        if (member_present(member) && !is_active(member))
            retire(view, member, MEMBER_LEFT);
        break;
    case CHANGE_REPLACE:
        replace(view, member, change);
        break;
    case CHANGE_REMOVE:
    case CHANGE_WRITE_OFF:
        retire(view, member, MEMBER_REMOVED);
        member->written_off |= change->kind == CHANGE_WRITE_OFF && member_gone(member);
        break;
    case CHANGE_REPLICAS:
        view->replicas = change->replicas;
        placement_set_replicas(view->placement, view->replicas);
        break;
    }
}

void view_replay(struct ring_view *view, const struct ring_identity *identity)
{
    if (!view->replayed) {
        placement_free(view->placement);
        view->replicas = identity->first_replicas;
        view->placement = placement_new(identity->partitions, view->replicas);
        view->active = view->leaving = 0;
        for (size_t i = 0; i < view->member_count; i++)
            view->members[i]->known = view->members[i]->written_off = false;
    }
    while (view->replayed < view->change_count) {
        const struct view_change *change = &view->changes[view->replayed++];
        apply(view, change, view->replayed < view->change_count ? change + 1 : NULL);
    }
}

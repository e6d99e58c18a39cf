#include "ring/roster.h"

#include <stdlib.h>

#include "base/check.h"
#include "ring/wire.h"

/* Other facts start with their change_kind. */
#define FACT_CARD 0
#define FACT_EVICTING_CARD 128

/* ---- Members ---- */

static size_t member_position(const struct roster *roster, uint64_t id)
{
    size_t low = 0, high = roster->member_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (roster->members[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct member *roster_find(const struct roster *roster, uint64_t id)
{
    size_t at = member_position(roster, id);
    return at < roster->member_count && roster->members[at]->id == id ? roster->members[at] : NULL;
}

/* Grows an array by one element, which is left unset at position `at`. */
static void *open_gap(void *array, size_t *count, size_t at, size_t size)
{
    if (!(*count & (*count - 1)))
        array = must_realloc(array, (*count ? *count * 2 : 1) * size);
    memmove((char *)array + (at + 1) * size, (char *)array + at * size, ((*count)++ - at) * size);
    return array;
}

static void free_card(struct card *card)
{
    if (card->edition) {
        free((char *)card->address);
        free((char *)card->client_address);
        free((char *)card->zone);
    }
}

static struct member *find_or_add(struct roster *roster, uint64_t id)
{
    struct member *member = roster_find(roster, id);
    if (!member) {
        size_t at = member_position(roster, id);
        roster->members = open_gap(roster->members, &roster->member_count, at, sizeof member);
        member = roster->members[at] = must_malloc(sizeof *member);
        *member = (struct member){.id = id, .card = {0, "", "", "", false}};
    }
    return member;
}

void roster_free(struct roster *roster)
{
    for (size_t i = 0; i < roster->member_count; i++) {
        free_card(&roster->members[i]->card);
        free(roster->members[i]);
    }
    free(roster->members);
    free(roster->changes);
    placement_free(roster->placement);
    *roster = (struct roster){0};
}

uint64_t roster_zone_key(const char *zone)
{
    return XXH3_64bits(zone, strlen(zone));
}

/* ---- Facts ---- */

struct fact {
    const uint8_t *bytes;
    size_t size;
    struct change change; /* of a card, only `kind` and `subject` */
    uint32_t edition;
    bool evicts;
    char address[RING_NAME_MAX_BYTES + 1];
    char client_address[RING_NAME_MAX_BYTES + 1];
    char zone[RING_NAME_MAX_BYTES + 1];
};

void roster_put_change(struct buffer *facts, const struct change *change)
{
    buffer_put_u8(facts, change->kind);
    buffer_put_u64(facts, change->subject);
    buffer_put_u64(facts, change->order);
    buffer_put_u64(facts, change->other);
    buffer_put_u64(facts, change->zone);
    buffer_put_u32(facts, change->weight);
}

void roster_put_card(struct buffer *facts, uint64_t id, const struct card *card)
{
    buffer_put_u8(facts, card->evicts ? FACT_EVICTING_CARD : FACT_CARD);
    buffer_put_u64(facts, id);
    buffer_put_u32(facts, card->edition);
    wire_put_text(facts, card->address, RING_NAME_MAX_BYTES);
    wire_put_text(facts, card->client_address, RING_NAME_MAX_BYTES);
    wire_put_text(facts, card->zone, RING_NAME_MAX_BYTES);
}

void roster_put_buckets(struct buffer *facts, const struct roster *roster, uint64_t buckets)
{
    for (size_t i = 0; i < roster->change_count; i++)
        if (buckets >> roster->changes[i].subject % ROSTER_BUCKETS & 1)
            roster_put_change(facts, &roster->changes[i]);
    for (size_t i = 0; i < roster->member_count; i++) {
        const struct member *member = roster->members[i];
        if (member->card.edition && buckets >> member->id % ROSTER_BUCKETS & 1)
            roster_put_card(facts, member->id, &member->card);
    }
}

static bool read_card(struct reader *in, struct fact *fact)
{
    fact->edition = reader_u32(in);
    wire_text(in, fact->address, RING_NAME_MAX_BYTES);
    wire_text(in, fact->client_address, RING_NAME_MAX_BYTES);
    wire_text(in, fact->zone, RING_NAME_MAX_BYTES);
    return fact->edition != 0;
}

static bool read_change(struct reader *in, struct change *change)
{
    change->order = reader_u64(in);
    change->other = reader_u64(in);
    change->zone = reader_u64(in);
    change->weight = reader_u32(in);
    return change->kind <= CHANGE_WRITE_OFF && change->weight &&
           change->weight <= PLACEMENT_WEIGHT_MAX && change->other != change->subject &&
           (change->kind == CHANGE_REPLACE) == (change->other != 0);
}

static bool read_fact(struct reader *in, struct fact *fact)
{
    fact->bytes = in->next;
    uint8_t kind = reader_u8(in);
    fact->evicts = kind == FACT_EVICTING_CARD;
    fact->change.kind = fact->evicts ? FACT_CARD : kind;
    fact->change.subject = reader_u64(in);
    bool sound =
        fact->change.kind == FACT_CARD ? read_card(in, fact) : read_change(in, &fact->change);
    fact->size = (size_t)(in->next - fact->bytes);
    return sound && !in->failed && fact->change.subject;
}

static uint64_t fact_hash(const struct fact *fact)
{
    return XXH3_64bits(fact->bytes, fact->size);
}

static int compare_changes(const struct change *a, const struct change *b)
{
    const uint64_t left[] = {a->order, a->subject, a->kind, a->other, a->zone, a->weight};
    const uint64_t right[] = {b->order, b->subject, b->kind, b->other, b->zone, b->weight};
    for (size_t i = 0; i < COUNT_OF(left); i++)
        if (left[i] != right[i])
            return left[i] < right[i] ? -1 : 1;
    return 0;
}

/* False if the change is there already; else `at` is where it belongs. */
static bool change_is_news(const struct roster *roster, const struct change *change, size_t *at)
{
    size_t high = roster->change_count;
    for (*at = 0; *at < high;) {
        size_t middle = (*at + high) / 2;
        int order = compare_changes(&roster->changes[middle], change);
        if (!order)
            return false;
        if (order < 0)
            *at = middle + 1;
        else
            high = middle;
    }
    return true;
}

static bool is_news(const struct roster *roster, const struct fact *fact, size_t *at)
{
    if (fact->change.kind != FACT_CARD)
        return change_is_news(roster, &fact->change, at);
    const struct member *member = roster_find(roster, fact->change.subject);
    return !member || fact->edition > member->card.edition ||
           (fact->edition == member->card.edition && fact_hash(fact) > member->card_hash);
}

bool roster_sift(const struct roster *roster, struct reader facts, struct buffer *news)
{
    size_t old_size = news->size, at;
    for (struct fact fact; facts.left;) {
        if (!read_fact(&facts, &fact)) {
            news->size = old_size;
            return false;
        }
        if (is_news(roster, &fact, &at))
            buffer_put(news, fact.bytes, fact.size);
    }
    return true;
}

uint64_t roster_next_write_off(struct reader *facts)
{
    for (struct fact fact; facts->left && read_fact(facts, &fact);)
        if (fact.change.kind == CHANGE_WRITE_OFF)
            return fact.change.subject;
    return 0;
}

static void toggle_in_digest(struct roster *roster, uint64_t id, uint64_t hash)
{
    roster->digest ^= hash;
    roster->buckets[id % ROSTER_BUCKETS] ^= hash;
}

static void take_card(struct roster *roster, const struct fact *fact)
{
    struct member *member = find_or_add(roster, fact->change.subject);
    toggle_in_digest(roster, member->id, member->card_hash);
    roster->version += fact->edition - member->card.edition;
    free_card(&member->card);
    member->card =
        (struct card){fact->edition, must_strdup(fact->address), must_strdup(fact->client_address),
                      must_strdup(fact->zone), fact->evicts};
    member->card_hash = fact_hash(fact);
}

static void take_change(struct roster *roster, const struct change *change, size_t at)
{
    roster->changes = open_gap(roster->changes, &roster->change_count, at, sizeof *change);
    roster->changes[at] = *change;
    roster->version++;
    /* A replacement may undo the join before it. */
    if (at < roster->replayed || change->kind == CHANGE_REPLACE)
        roster->replayed = 0;
}

bool roster_merge(struct roster *roster, struct reader facts)
{
    for (struct fact fact; facts.left;) {
        size_t at = 0;
        if (!read_fact(&facts, &fact))
            return false;
        if (!is_news(roster, &fact, &at))
            continue;
        if (fact.change.kind == FACT_CARD)
            take_card(roster, &fact);
        else
            take_change(roster, &fact.change, at);
        toggle_in_digest(roster, fact.change.subject, fact_hash(&fact));
    }
    return true;
}

/* ---- Replay. Any set of changes has a meaning: one that does not apply is passed over. ---- */

static bool is_active(const struct member *member)
{
    return member->known && member->state == MEMBER_ACTIVE;
}

static void set_state(struct roster *roster, struct member *member, enum member_state state)
{
    roster->active += (state == MEMBER_ACTIVE) - is_active(member);
    roster->leaving += (state == MEMBER_LEAVING) - (member_present(member) && !is_active(member));
    member->known = true;
    member->state = state;
}

static void place(struct roster *roster, struct member *member, const struct change *change)
{
    set_state(roster, member, MEMBER_ACTIVE);
    member->zone = change->zone;
    member->weight = change->weight;
    placement_set(roster->placement, member->id, member->zone, member->weight);
}

/* Changes made apart may take every member out; the last one stays. */
static void retire(struct roster *roster, struct member *member, enum member_state state)
{
    if (member_gone(member) || (is_active(member) && roster->active == 1))
        return;
    set_state(roster, member, state);
    placement_remove(roster->placement, member->id);
}

static void join(struct roster *roster, struct member *member, const struct change *change)
{
    if (!member->known && roster->active < RING_MEMBERS_MAX)
        place(roster, member, change);
}

static void replace(struct roster *roster, struct member *member, const struct change *change)
{
    struct member *old = find_or_add(roster, change->other);
    if (!member->known && is_active(old)) {
        placement_rename(roster->placement, old->id, member->id);
        set_state(roster, old, MEMBER_REMOVED);
    }
    join(roster, member, change);
    retire(roster, old, MEMBER_REMOVED);
}

static void apply(struct roster *roster, const struct change *change, const struct change *next)
{
    struct member *member = find_or_add(roster, change->subject);
    switch ((enum change_kind)change->kind) {
    case CHANGE_JOIN:
        if (!next || next->kind != CHANGE_REPLACE || next->subject != member->id)
            join(roster, member, change);
        break;
    case CHANGE_ADJUST:
        if (is_active(member))
            place(roster, member, change);
        break;
    case CHANGE_LEAVE:
        if (is_active(member))
            retire(roster, member, MEMBER_LEAVING);
        break;
    case CHANGE_LEFT:
        if (member_present(member) && !is_active(member))
            retire(roster, member, MEMBER_LEFT);
        break;
    case CHANGE_REPLACE:
        replace(roster, member, change);
        break;
    case CHANGE_REMOVE:
    case CHANGE_WRITE_OFF:
        retire(roster, member, MEMBER_REMOVED);
        member->written_off |= change->kind == CHANGE_WRITE_OFF && member_gone(member);
        break;
    }
}

void roster_replay(struct roster *roster, const struct ring_shape *shape)
{
    if (!roster->replayed) {
        placement_free(roster->placement);
        roster->placement = placement_new(shape->partitions, shape->replicas);
        roster->active = roster->leaving = 0;
        for (size_t i = 0; i < roster->member_count; i++)
            roster->members[i]->known = roster->members[i]->written_off = false;
    }
    while (roster->replayed < roster->change_count) {
        const struct change *change = &roster->changes[roster->replayed++];
        apply(roster, change, roster->replayed < roster->change_count ? change + 1 : NULL);
    }
}

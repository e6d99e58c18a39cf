/*
 * Which rows are the oldest of the whole store, and which partitions have dead ones.
 *
 * A row's age is that of its stamp, but stamps order the rows of one partition only. Births never
 * fall and are common to all, so they rank the partitions: see stamped_by. How much of a partition
 * goes is counted in bytes put: each time that a sixteenth of the store has been written, a
 * generation ends, and notes how far the stamps of every partition have got.
 */
#include <stdlib.h>

#include "store/ages.h"

#define GENERATIONS_PER_STORE 16
#define PURGE_SHARE 32 /* tombstones are worth a pass from one part in so many of a partition */
#define HURRY_GENERATIONS 3 /* go at once while writers wait */
/* Of the sketch of uses. In RAM alone it is dear, and items count their own reads. */
#define SLOTS_PER_RAM_ROW 4
#define SLOTS_PER_DISK_ROW 16
#define USES_SHARE 32 /* of RAM, at most one part in so many */

/* ---- Generations ---- */

static void remove_generation(struct store_ages *ages, unsigned index)
{
    free(ages->generations[index].below);
    memmove(&ages->generations[index], &ages->generations[index + 1],
            (--ages->count - index) * sizeof *ages->generations);
}

/* Overwrites can leave old rows many generations behind. Those merge that differ least in age. */
static void merge_generations(struct store_ages *ages)
{
    unsigned best = 1;
    double least = 1;
    for (unsigned i = 1; i + 1 < ages->count; i++) {
        uint64_t began = ages->generations[i - 1].put_bytes;
        double share = (double)(ages->generations[i + 1].put_bytes - began) /
                       (double)(ages->put_bytes - began + 1);
        if (share < least) {
            least = share;
            best = i;
        }
    }
    remove_generation(ages, best);
}

/* That of the partition's oldest row; `count` for the one that has not ended. */
static unsigned generation_of(const struct store *store, uint32_t number)
{
    unsigned index = 0;
    while (index < store->ages.count &&
           store->ages.generations[index].below[number] <= store->partitions[number].oldest.rows)
        index++;
    return index;
}

static bool first_generation_is_gone(const struct store *store)
{
    for (uint32_t i = 0; i < store->config.partitions; i++)
        if (store->partitions[i].oldest.rows < store->ages.generations->below[i])
            return false;
    return true;
}

static void fit_uses(struct store *store, uint64_t rows)
{
    uint64_t most = store->limits.ram_bytes / USES_SHARE / sizeof *store->uses.slots;
    uint64_t slots = rows * (store->config.memory_only ? SLOTS_PER_RAM_ROW : SLOTS_PER_DISK_ROW);
    if (capacity_bytes(store) && !store->config.no_eviction)
        sketch_fit(&store->uses, MIN(slots, most) + 1);
    else
        sketch_free(&store->uses);
}

static void end_generation(struct store *store)
{
    struct store_ages *ages = &store->ages;
    while (ages->count > 2 && first_generation_is_gone(store))
        remove_generation(ages, 0);
    if (ages->count == GENERATIONS_MAX)
        merge_generations(ages);
    uint64_t *below = must_calloc(store->config.partitions, sizeof *below), rows = 0;
    for (uint32_t i = 0; i < store->config.partitions; i++) {
        below[i] = store->partitions[i].below;
        rows += summary_rows(&store->partitions[i].summary);
    }
    if (ages->count)
        ages->generations[ages->count - 1].born = ages->latest_born;
    ages->generations[ages->count++] =
        (struct age_generation){below, ages->put_bytes, ages->fresh_bytes, UINT64_MAX};
    ages->ended++;
    ages->purge_next = 0;
    fit_uses(store, rows);
}

void ages_open(struct store *store)
{
    end_generation(store);
    store->ages.fresh_bytes += store->charge;
}

void ages_close(struct store *store)
{
    while (store->ages.count)
        remove_generation(&store->ages, 0);
}

void ages_restart(struct store *store, uint32_t number, uint64_t below)
{
    store->partitions[number].below = below;
    for (unsigned i = 0; number < store->config.partitions && i < store->ages.count; i++)
        store->ages.generations[i].below[number] = below;
}

void ages_review(struct store *store)
{
    const struct store_ages *ages = &store->ages;
    uint64_t limit =
        store->config.memory_only ? store->limits.ram_bytes : store->config.disk_limit_bytes;
    if (limit && ages->put_bytes - ages->generations[ages->count - 1].put_bytes >
                     MAX(store->charge, limit / 2) / GENERATIONS_PER_STORE)
        end_generation(store);
}

bool ages_is_young(const struct store *store, uint32_t number, uint64_t stamp, uint64_t most_bytes)
{
    const struct store_ages *ages = &store->ages;
    if (ages->count < 2 || number == store->config.partitions)
        return false;
    const struct age_generation *before = &ages->generations[ages->count - 2];
    return ages->put_bytes - before->put_bytes <= most_bytes && stamp >= before->below[number];
}

/* ---- Dead rows ---- */

static uint64_t tombstone_charge(const struct store *store, const struct store_summary *summary)
{
    const struct store_ages *ages = &store->ages;
    return summary->tombstones *
           (ROW_OVERHEAD_BYTES + ages->tombstone_key_bytes / MAX(ages->tombstones, 1));
}

/* A guess at the charge of the dead rows; 0 unless they are worth a pass, once a generation. */
static uint64_t purge_yield(const struct store *store, const struct store_partition *partition)
{
    const struct store_summary *summary = &partition->summary;
    uint64_t least = summary_charge(summary) / PURGE_SHARE + 1;
    uint64_t yield = tombstone_charge(store, summary);
    if (summary->expiring && partition->expires_s <= store->now_s)
        yield += least;
    return partition->purged != store->ages.ended && yield >= least ? yield : 0;
}

/* A guess at the charge of so many generations of a partition that has rows; at least one row. */
static uint64_t generations_charge(const struct store_summary *summary, unsigned count)
{
    return summary_charge(summary) / MIN(summary_rows(summary), GENERATIONS_PER_STORE / count);
}

uint64_t ages_sweep_yield(const struct store *store, const struct store_summary *summary)
{
    uint64_t charge = summary_charge(summary);
    return charge ? MIN(generations_charge(summary, 1) + tombstone_charge(store, summary), charge)
                  : 0;
}

struct store_partition *ages_next_purge(struct store *store)
{
    struct store_ages *ages = &store->ages;
    while (ages->purge_next < store->config.partitions) {
        struct store_partition *partition = &store->partitions[ages->purge_next++];
        if (purge_yield(store, partition)) {
            partition->purged = ages->ended;
            return partition;
        }
    }
    return NULL;
}

/* ---- Advice ---- */

struct age_rank {
    uint64_t born;
    uint32_t partition, generation;
};

/*
 * A birth by which the partition's oldest row had its stamp. A new value is born as it is stamped,
 * however late this store gets it, so the first of those tells. A rewrite keeps its birth, and is
 * dated only by its generation.
 */
static uint64_t stamped_by(const struct store *store, uint32_t number, unsigned generation)
{
    const struct store_ages *ages = &store->ages;
    uint64_t born = generation < ages->count ? ages->generations[generation].born : UINT64_MAX;
    return MIN(born, store->partitions[number].first_value.born);
}

static int by_age(const void *left, const void *right)
{
    const struct age_rank *a = left, *b = right;
    if (a->born != b->born)
        return a->born < b->born ? -1 : 1;
    if (a->generation != b->generation)
        return a->generation < b->generation ? -1 : 1;
    return (a->partition > b->partition) - (a->partition < b->partition);
}

/*
 * Sparing a row makes all others older. The fewer new values have come since the rows that are to
 * go, the more use it takes to be spared; so a new value lasts until a fifth of the store is newer.
 */
static uint8_t uses_to_stay(const struct store *store, const struct age_generation *generation)
{
    uint64_t newer = store->ages.fresh_bytes - generation->fresh_bytes;
    if (newer > store->charge / 2)
        return 1;
    if (newer > store->charge / 3)
        return USES_PER_READ + 1;
    return newer > store->charge / 5 ? 2 * USES_PER_READ + 1 : UINT8_MAX;
}

static bool is_idle(const struct store *store, const struct store_evictor *evictor, uint32_t number)
{
    const struct store_partition *partition = &store->partitions[number];
    return !partition->summary.sweeping && !partition->warming &&
           evictor->can_evict(evictor->context, number);
}

/* False if there was none to advise. */
static bool advise_purges(struct store *store, const struct store_evictor *evictor)
{
    bool advised = false;
    for (uint32_t i = 0; i < store->config.partitions; i++) {
        /* From where it left off, or the first partitions would be purged for little. */
        uint32_t number = store->ages.advised =
            (store->ages.advised + 1) % store->config.partitions;
        struct store_partition *partition = &store->partitions[number];
        struct store_eviction purge = {.partition = number, .bytes = purge_yield(store, partition)};
        if (!purge.bytes || !is_idle(store, evictor, number))
            continue;
        partition->purged = store->ages.ended;
        advised = true;
        if (!evictor->evict(evictor->context, &purge))
            break;
    }
    return advised;
}

/* Sorts the partitions that have rows by their oldest, and returns how many they are. */
static size_t rank_partitions(const struct store *store, struct age_rank *ranks)
{
    size_t count = 0;
    for (uint32_t i = 0; i < store->config.partitions; i++) {
        /* The births of rows from before the start are known only once they have been read. */
        if (store->partitions[i].warming && store->limits.room == ROOM_AMPLE)
            return 0;
        unsigned generation = generation_of(store, i);
        if (summary_rows(&store->partitions[i].summary))
            ranks[count++] = (struct age_rank){stamped_by(store, i, generation), i, generation};
    }
    qsort(ranks, count, sizeof *ranks, by_age);
    return count;
}

/* Tombstones that could not be purged go by age, and then they alone. */
static bool only_tombstones_go(const struct store *store)
{
    uint64_t dead = 0;
    for (uint32_t i = 0; i < store->config.partitions; i++)
        dead += tombstone_charge(store, &store->partitions[i].summary);
    return dead > store->charge / 4;
}

static struct store_eviction eviction_for(const struct store *store, const struct age_rank *rank)
{
    bool hurry = store->limits.room != ROOM_AMPLE &&
                 rank->generation + 2 * HURRY_GENERATIONS < store->ages.count;
    unsigned span = hurry ? HURRY_GENERATIONS : 1;
    const struct age_generation *last = &store->ages.generations[rank->generation + span - 1];
    return (struct store_eviction){
        .partition = rank->partition,
        .below = last->below[rank->partition],
        .bytes = generations_charge(&store->partitions[rank->partition].summary, span),
        .uses = uses_to_stay(store, last),
    };
}

/* Only the older half gives up rows, so none gets far ahead of the rest, however busy those are. */
static void advise_oldest(struct store *store, const struct store_evictor *evictor)
{
    const struct store_ages *ages = &store->ages;
    struct age_rank *ranks = must_malloc(store->config.partitions * sizeof *ranks);
    size_t count = (rank_partitions(store, ranks) + 1) / 2;
    bool tombstones = only_tombstones_go(store);
    for (const struct age_rank *rank = ranks; rank < ranks + count; rank++) {
        if (rank->generation == ages->count) {
            if (ages->put_bytes > ages->generations[ages->count - 1].put_bytes)
                end_generation(store);
            break;
        }
        if (!is_idle(store, evictor, rank->partition))
            continue;
        struct store_eviction eviction = eviction_for(store, rank);
        eviction.uses = tombstones ? 0 : eviction.uses;
        if (!evictor->evict(evictor->context, &eviction))
            break;
    }
    free(ranks);
}

void store_advise_evictions(struct store *store, const struct store_evictor *evictor)
{
    if (!advise_purges(store, evictor) && !evictor->purging)
        advise_oldest(store, evictor);
}

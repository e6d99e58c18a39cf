#include "table/ledger.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

/* A new segment takes one part in so many of the log, within the bounds. */
#define SEGMENT_SHARE 64

void ledger_free(struct ledger *ledger)
{
    free(ledger->segments);
}

static size_t lower_bound(const struct ledger *ledger, uint64_t number)
{
    size_t low = 0, high = ledger->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ledger->segments[middle].number < number)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct log_segment *find(const struct ledger *ledger, uint64_t number)
{
    size_t at = lower_bound(ledger, number);
    return at < ledger->count && ledger->segments[at].number == number ? &ledger->segments[at]
                                                                       : NULL;
}

static struct log_segment *find_or_add(struct ledger *ledger, uint64_t number)
{
    size_t at = lower_bound(ledger, number);
    if (at < ledger->count && ledger->segments[at].number == number)
        return &ledger->segments[at];
    ledger->segments =
        must_realloc(ledger->segments, (ledger->count + 1) * sizeof *ledger->segments);
    struct log_segment *segment = &ledger->segments[at];
    memmove(segment + 1, segment, (ledger->count++ - at) * sizeof *segment);
    *segment = (struct log_segment){.number = number};
    return segment;
}

static struct log_segment *retain(struct ledger *ledger, const struct log_pointer *pointer)
{
    struct log_segment *segment = find_or_add(ledger, pointer->segment);
    segment->live_bytes += pointer->size;
    segment->unsaved = true;
    return segment;
}

/* A segment that has been removed is not found, as no number is given twice in one run. */
void ledger_allocate(struct ledger *ledger, enum log_stream stream, uint64_t segment,
                     struct log_pointer *pointer)
{
    const struct log_segment *open = segment ? find(ledger, segment) : NULL;
    uint64_t wanted = MAX(ledger->bytes / SEGMENT_SHARE, ledger->segment_min_bytes);
    bool fits = open && !open->victim && open->bytes < MIN(wanted, ledger->segment_max_bytes);
    pointer->offset = fits ? (uint32_t)open->bytes : 0;
    pointer->segment =
        fits ? segment : LOG_OWN_SEGMENTS + ledger->next_serial++ * LOG_STREAMS + stream;
    retain(ledger, pointer)->bytes += pointer->size;
    ledger->bytes += pointer->size;
    ledger->appended_bytes += pointer->size;
}

void ledger_retain(struct ledger *ledger, const struct log_pointer *pointer)
{
    retain(ledger, pointer);
}

bool ledger_release(struct ledger *ledger, const struct log_pointer *pointer)
{
    struct log_segment *segment = find(ledger, pointer->segment);
    if (!segment || segment->live_bytes < pointer->size)
        return false;
    segment->live_bytes -= pointer->size;
    segment->unsaved = true;
    return true;
}

/* ---- Segments ---- */

void ledger_restore(struct ledger *ledger, uint64_t segment, uint64_t live_bytes)
{
    find_or_add(ledger, segment)->live_bytes = live_bytes;
}

bool ledger_points_to(const struct ledger *ledger, uint64_t segment)
{
    const struct log_segment *found = find(ledger, segment);
    CHECK(!found || !found->unsaved);
    return found && found->live_bytes;
}

void ledger_adopt(struct ledger *ledger, uint64_t number, uint64_t bytes)
{
    if (number >= LOG_OWN_SEGMENTS)
        ledger->next_serial =
            MAX(ledger->next_serial, (number - LOG_OWN_SEGMENTS) / LOG_STREAMS + 1);
    struct log_segment *segment = find(ledger, number);
    if (!segment)
        return;
    bytes = MAX(bytes, segment->live_bytes);
    ledger->bytes += bytes - segment->bytes;
    segment->bytes = bytes;
}

const struct log_segment *ledger_missing(const struct ledger *ledger, uint64_t journal_start)
{
    for (size_t i = 0; i < ledger->count; i++) {
        const struct log_segment *segment = &ledger->segments[i];
        if (!segment->bytes &&
            (segment->number < journal_start || segment->number >= LOG_OWN_SEGMENTS))
            return segment;
    }
    return NULL;
}

void ledger_checkpointed(struct ledger *ledger, void (*remove)(void *context, uint64_t segment),
                         void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < ledger->count; i++) {
        const struct log_segment *segment = &ledger->segments[i];
        CHECK(!segment->unsaved);
        if (segment->live_bytes) {
            ledger->segments[kept++] = *segment;
        } else if (segment->bytes) {
            ledger->bytes -= segment->bytes;
            remove(context, segment->number);
        }
    }
    ledger->count = kept;
    ledger->written_bytes += ledger->appended_bytes;
    ledger->appended_bytes = 0;
}

static uint64_t dead_bytes(const struct log_segment *segment)
{
    return segment->bytes ? segment->bytes - segment->live_bytes : 0;
}

struct log_space ledger_measure(const struct ledger *ledger)
{
    struct log_space space = {.bytes = ledger->bytes, .written_bytes = ledger->written_bytes};
    for (size_t i = 0; i < ledger->count; i++) {
        space.live_bytes += ledger->segments[i].live_bytes;
        if (segment_stream(ledger->segments[i].number) != STREAM_VALUES)
            space.block_bytes += ledger->segments[i].live_bytes;
        space.dead_bytes += dead_bytes(&ledger->segments[i]);
    }
    return space;
}

/* ---- Victims ---- */

static double dead_share(const struct log_segment *segment)
{
    return (double)dead_bytes(segment) / (double)(segment->bytes + 1);
}

static int emptiest_first(const void *left, const void *right)
{
    const struct log_segment *a = *(struct log_segment *const *)left;
    const struct log_segment *b = *(struct log_segment *const *)right;
    if (dead_share(a) != dead_share(b))
        return dead_share(a) > dead_share(b) ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

bool ledger_choose_victims(struct ledger *ledger, const struct clean_job *job)
{
    struct log_segment **ranked = must_calloc(ledger->count + 1, sizeof(struct log_segment *));
    for (size_t i = 0; i < ledger->count; i++)
        ranked[i] = &ledger->segments[i];
    qsort(ranked, ledger->count, sizeof(struct log_segment *), emptiest_first);
    uint64_t moved = 0, freed = 0;
    for (size_t i = 0; i < ledger->count && freed < job->wanted_bytes; i++) {
        struct log_segment *segment = ranked[i];
        if (dead_share(segment) < job->dead_share_min)
            break;
        if (moved + segment->live_bytes > (moved ? job->move_bytes : job->free_bytes))
            continue;
        segment->victim = true;
        moved += segment->live_bytes;
        freed += dead_bytes(segment);
    }
    free(ranked);
    return freed;
}

bool ledger_is_victim(const struct ledger *ledger, uint64_t segment)
{
    const struct log_segment *found = find(ledger, segment);
    return found && found->victim;
}

bool ledger_has_victims(const struct ledger *ledger, bool values)
{
    for (size_t i = 0; i < ledger->count; i++) {
        const struct log_segment *segment = &ledger->segments[i];
        if (segment->victim && segment->live_bytes &&
            (!values || segment_stream(segment->number) == STREAM_VALUES))
            return true;
    }
    return false;
}

void ledger_forget_victims(struct ledger *ledger)
{
    for (size_t i = 0; i < ledger->count; i++)
        ledger->segments[i].victim = false;
}

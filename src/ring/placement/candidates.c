#include "ring/placement/candidates.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/check.h"

/* A shorter list is scanned anew each time. */
#define REMEMBERED_MIN 128

/* A bit for each position that may fit, then a bit for each of those words that is not zero. */
struct candidate_set {
    uint32_t words;
    uint64_t bits[];
};

static uint64_t bit_of(uint32_t index)
{
    return UINT64_C(1) << index % 64;
}

static struct candidate_set *set_new(uint32_t positions)
{
    uint32_t words = howmany(positions, 64);
    size_t bytes = (words + howmany(words, 64)) * sizeof(uint64_t);
    struct candidate_set *set = must_malloc(sizeof *set + bytes);
    set->words = words;
    memset(set->bits, 0xff, bytes);
    return set;
}

static void set_remove(struct candidate_set *set, uint32_t position)
{
    uint32_t word = position / 64;
    if (!(set->bits[word] &= ~bit_of(position)))
        set->bits[set->words + word / 64] &= ~bit_of(word);
}

/* The first bit that is set, from `from` on; `until` or more if there is none before that. */
static uint32_t next_bit(const uint64_t *words, uint32_t from, uint32_t until)
{
    for (; from < until; from = (from | 63) + 1) {
        uint64_t rest = words[from / 64] >> from % 64;
        if (rest)
            return from + (uint32_t)__builtin_ctzll(rest);
    }
    return until;
}

static uint32_t set_next(const struct candidate_set *set, uint32_t from, uint32_t until)
{
    uint32_t word_end = MIN((from | 63) + 1, until), next = next_bit(set->bits, from, word_end);
    if (next < word_end)
        return next;
    uint32_t word = next_bit(set->bits + set->words, from / 64 + 1, set->words);
    return next_bit(set->bits, word * 64, until);
}

static struct candidate_set *set_of(struct candidates *candidates,
                                    const struct candidate_question *question, uint32_t size)
{
    if (!candidates->sets) {
        candidates->questions = question->count;
        candidates->sets = must_calloc(question->count, sizeof(struct candidate_set *));
    }
    CHECK(question->number < candidates->questions);
    struct candidate_set **set = &candidates->sets[question->number];
    if (!*set || (*set)->words * 64 < size) {
        free(*set);
        *set = set_new(2 * size);
    }
    return *set;
}

uint32_t candidates_first(struct candidates *candidates, const struct candidate_question *question,
                          uint32_t size, uint32_t from, uint32_t until)
{
    if (size < REMEMBERED_MIN) {
        while (from < until && !question->fits(question->context, from))
            from++;
        return MIN(from, until);
    }
    struct candidate_set *set = set_of(candidates, question, size);
    while ((from = set_next(set, from, until)) < until && !question->fits(question->context, from))
        set_remove(set, from);
    return MIN(from, until);
}

void candidates_reopen(struct candidates *candidates, uint32_t position)
{
    uint32_t word = position / 64;
    for (uint32_t i = 0; i < candidates->questions; i++) {
        struct candidate_set *set = candidates->sets[i];
        if (set && word < set->words) {
            set->bits[word] |= bit_of(position);
            set->bits[set->words + word / 64] |= bit_of(word);
        }
    }
}

void candidates_forget(struct candidates *candidates)
{
    for (uint32_t i = 0; i < candidates->questions; i++)
        free(candidates->sets[i]);
    free(candidates->sets);
    *candidates = (struct candidates){0};
}

/*
 * The search walks through the history and keeps every case that is still possible: what the key
 * holds, which operations in flight have taken effect, and which optional ones (doubtful, degraded)
 * are spent. When an answer arrives, each case is extended in every way until that operation has
 * taken effect.
 *
 * Three facts keep the cases few. Of two that are otherwise equal, the one that has spent less can
 * do all that the other can. An operation that changes nothing may as well be taken at once. And
 * tokens rise, which orders the writes that were told theirs. Besides, the first attempts allow
 * only a few optional operations for each answer, keep only a few ways of spending them, and put
 * one that was told a token in its place. Others allow them only shortly before the answers that
 * nothing else explains. That nearly always suffices, and can only miss an order, never invent one.
 */
#include "linearize.h"

#include <limits.h>
#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/check.h"
#include "model.h"

#define THRIFTY_EFFORT_MAX 3
#define EFFORT_MAX 6
#define WIDENINGS_MAX 10
#define PROBES_MAX 200000000
#define LOOKUP_PROBES 20 /* what a lookup costs beside its probes */
#define ROLLBACKS_MAX 32
#define CASES_PRINTED_MAX 8
#define BIT(index) (UINT64_C(1) << (index))
#define FOR_EACH_BIT(index, mask)                                                   \
    for (uint64_t rest = (mask), index; rest && (index = __builtin_ctzll(rest), 1); \
         rest &= rest - 1)

struct possibility {
    struct item item;
    uint64_t done;      /* a bit for each slot of `open` */
    uint64_t spent;     /* likewise of `optional` */
    unsigned allowance; /* of optional operations, until the next answer */
};

/* A set without members that another makes needless. */
struct cases {
    struct possibility *members;
    uint32_t *table; /* open addressing; a member's index + 1 */
    size_t count, table_size;
    uint64_t probes;
    unsigned rivals_max; /* members that differ only in what they have spent; 0 is any number */
};

struct open_operation {
    const struct operation *operation;
    uint64_t after; /* slots that must take effect first */
};

struct search {
    struct model model;
    const struct order *order;
    struct open_operation open[LINEARIZE_OPEN_MAX];
    uint64_t open_slots;
    const struct operation *optional[LINEARIZE_OPTIONAL_MAX];
    unsigned optional_count;
    unsigned rollback_count; /* they come first in `optional` */
    uint64_t rollbacks_due, fewest_rollbacks;
    struct cases memories;    /* what each may bring back; `done` holds their `until_us` */
    struct cases rolled_back; /* in this answer, without their items */
    unsigned allowance;
    const uint8_t *allowances; /* if set, one for each answer in place of `allowance` */
    size_t answer_count;
    bool narrow;
    uint64_t now_us, previous_us;
    struct cases current, reached, next;
    const char *trouble;
};

static void cases_clear(struct cases *cases)
{
    cases->count = cases->table_size = 0;
}

/* The free place for the case, or NULL if the set has one as good. */
static uint32_t *cases_place(struct cases *cases, const struct possibility *one)
{
    const size_t key_size = offsetof(struct possibility, spent);
    unsigned rivals = 0;
    cases->probes += LOOKUP_PROBES;
    for (size_t at = XXH3_64bits(one, key_size);; at++, cases->probes++) {
        uint32_t *place = &cases->table[at & (cases->table_size - 1)];
        if (!*place)
            return place;
        const struct possibility *other = &cases->members[*place - 1];
        if (memcmp(other, one, key_size) == 0 &&
            (!(other->spent & ~one->spent) || ++rivals == cases->rivals_max))
            return NULL;
    }
}

static void cases_grow(struct cases *cases)
{
    cases->table_size = cases->table_size ? 4 * cases->table_size : 16;
    cases->members = must_realloc(cases->members, cases->table_size / 2 * sizeof *cases->members);
    free(cases->table);
    cases->table = must_calloc(cases->table_size, sizeof *cases->table);
    for (size_t i = 0; i < cases->count; i++) {
        uint32_t *place = cases_place(cases, &cases->members[i]);
        if (place)
            *place = (uint32_t)i + 1;
    }
}

static bool cases_add(struct cases *cases, const struct possibility *one)
{
    if (2 * cases->count == cases->table_size)
        cases_grow(cases);
    uint32_t *place = cases_place(cases, one);
    if (!place)
        return false;
    cases->members[cases->count++] = *one;
    *place = (uint32_t)cases->count;
    return true;
}

static void cases_free(struct cases *cases)
{
    free(cases->members);
    free(cases->table);
}

static bool may_start(const struct search *search, const struct possibility *one, uint64_t slot)
{
    return !(search->open[slot].after & ~one->done);
}

static bool awaits_own_client(const struct search *search, const struct possibility *one,
                              uint64_t slot)
{
    FOR_EACH_BIT (other, search->open[slot].after & ~one->done)
        if (search->open[other].operation->client == search->open[slot].operation->client)
            return true;
    return false;
}

/* Whether the operation leaves every state in which it fits as it was. */
static bool never_writes(const struct operation *operation)
{
    return operation->verb == OP_GET || operation->reply != REPLY_OK ||
           (operation->verb == OP_CLAIM && !operation->won);
}

static void take_idle_operations(struct search *search, struct possibility *one)
{
    for (uint64_t before = ~one->done; before != one->done;) {
        before = one->done;
        FOR_EACH_BIT (slot, search->open_slots & ~one->done) {
            const struct operation *operation = search->open[slot].operation;
            struct item item = one->item;
            if (never_writes(operation) && may_start(search, one, slot) &&
                model_apply(&search->model, operation, &item) &&
                memcmp(&item, &one->item, sizeof item) == 0)
                one->done |= BIT(slot);
        }
    }
}

static uint64_t rollbacks_spent(const struct search *search, const struct possibility *one)
{
    return one->spent & (BIT(search->rollback_count) - 1);
}

/* Rollbacks that end together share their memories, and so can stand for each other. */
static void remember(struct search *search, const struct possibility *one, uint64_t caused_us)
{
    /* Memories of what only a needless rollback leads to would double with every append. */
    if (search->narrow && rollbacks_spent(search, one) > search->fewest_rollbacks)
        return;
    for (unsigned i = 0; i < search->rollback_count; i++) {
        const struct operation *rollback = search->optional[i];
        if (caused_us <= rollback->from_us && search->now_us >= rollback->amount)
            cases_add(&search->memories,
                      &(struct possibility){.item = one->item, .done = rollback->until_us});
    }
}

/*
 * After a permitted loss the key "shows an earlier value", or "the latest version that any of them
 * kept". That may be the orphan of a command that was run again after a failover, with another
 * token and perhaps another outcome.
 */
static void remember_orphan(struct search *search, struct possibility one,
                            const struct operation *operation)
{
    if (!search->rollback_count || search->allowance <= THRIFTY_EFFORT_MAX ||
        operation_only_reads(operation))
        return;
    struct operation first = *operation;
    first.fate = FATE_DOUBTFUL;
    first.token = 0;
    if (model_apply(&search->model, &first, &one.item))
        remember(search, &one, operation->from_us);
}

static void reach(struct search *search, struct possibility one)
{
    take_idle_operations(search, &one);
    cases_add(&search->reached, &one);
}

/* What was spent may be spent again afterwards: its effect is lost, and a copy may remain. */
static void roll_back(struct search *search, const struct possibility *from)
{
    uint64_t spent = rollbacks_spent(search, from);
    uint64_t left = search->rollbacks_due & ~spent;
    if (!left || !from->allowance ||
        !cases_add(&search->rolled_back, &(struct possibility){.done = from->done, .spent = spent}))
        return;
    uint64_t group_us = 0;
    FOR_EACH_BIT (index, left) {
        if (search->optional[index]->until_us == group_us)
            continue;
        group_us = search->optional[index]->until_us;
        for (size_t i = 0; i < search->memories.count; i++)
            if (search->memories.members[i].done == group_us)
                reach(search, (struct possibility){search->memories.members[i].item, from->done,
                                                   spent | BIT(index), from->allowance - 1});
    }
}

/* Returns whether this is the last answer before which one of them can happen. */
static bool find_due_rollbacks(struct search *search)
{
    bool last_chance = false;
    search->rollbacks_due = 0;
    for (unsigned i = 0; i < search->rollback_count; i++) {
        const struct operation *rollback = search->optional[i];
        if (rollback->from_us <= search->now_us && rollback->until_us >= search->previous_us) {
            search->rollbacks_due |= BIT(i);
            last_chance |= rollback->until_us < search->now_us;
        }
    }
    return last_chance;
}

static void extend(struct search *search, const struct possibility from)
{
    struct possibility one = from;
    if (model_vanish(&search->model, search->now_us, &one.item))
        reach(search, one);
    FOR_EACH_BIT (slot, search->open_slots & ~from.done) {
        const struct operation *operation = search->open[slot].operation;
        one = (struct possibility){from.item, from.done | BIT(slot), from.spent, from.allowance};
        if (!awaits_own_client(search, &from, slot))
            remember_orphan(search, one, operation);
        if (may_start(search, &from, slot) && model_apply(&search->model, operation, &one.item)) {
            remember(search, &one, operation->from_us);
            reach(search, one);
        }
    }
    if (!from.allowance)
        return;
    for (unsigned i = search->rollback_count; i < search->optional_count; i++) {
        one = (struct possibility){from.item, from.done, from.spent | BIT(i), from.allowance - 1};
        if (!(from.spent & BIT(i)) && model_apply(&search->model, search->optional[i], &one.item))
            reach(search, one);
    }
    roll_back(search, &from);
}

/* Finds the cases in which the slot's operation has taken effect; false if there is none. */
static bool find_next(struct search *search, uint64_t slot, unsigned allowance, bool last_chance)
{
    cases_clear(&search->reached);
    cases_clear(&search->next);
    cases_clear(&search->rolled_back);
    for (size_t i = 0; i < search->current.count; i++) {
        search->current.members[i].allowance = allowance;
        remember(search, &search->current.members[i], search->previous_us);
        reach(search, search->current.members[i]);
    }
    for (size_t i = 0; i < search->reached.count; i++) {
        struct possibility one = search->reached.members[i];
        if (search->reached.probes > PROBES_MAX) {
            search->trouble = "the search was cut short";
            return false;
        }
        if (one.done & BIT(slot)) {
            if (last_chance)
                roll_back(search, &one);
            one.done &= ~BIT(slot);
            cases_add(&search->next, &one);
        } else {
            extend(search, one);
        }
    }
    return search->next.count;
}

/* Whether only answers to come can show that an optional operation came before this one. */
static bool hides_past(const struct search *search, uint64_t slot)
{
    FOR_EACH_BIT (other, search->open_slots) {
        uint64_t verb = search->open[other].operation->verb;
        if (verb == OP_APPEND || verb == OP_PREPEND || verb == OP_INVALIDATE ||
            (other != slot && search->allowance > 1))
            return true;
    }
    return false;
}

static bool answer(struct search *search, uint64_t slot)
{
    search->previous_us = search->now_us;
    search->now_us = search->open[slot].operation->until_us;
    bool last_chance = find_due_rollbacks(search);
    bool thrifty =
        search->narrow && !search->allowances && !last_chance && !hides_past(search, slot);
    unsigned allowance = search->allowance;
    if (search->allowances)
        allowance = search->allowances[search->answer_count] + last_chance;
    if (!(thrifty && find_next(search, slot, 0, false)) &&
        !find_next(search, slot, allowance, last_chance))
        return false;
    search->answer_count++;
    struct cases spare = search->current;
    search->current = search->next;
    search->next = spare;
    search->fewest_rollbacks = UINT64_MAX;
    for (size_t i = 0; i < search->current.count; i++)
        if (rollbacks_spent(search, &search->current.members[i]) < search->fewest_rollbacks)
            search->fewest_rollbacks = rollbacks_spent(search, &search->current.members[i]);
    search->open_slots &= ~BIT(slot);
    FOR_EACH_BIT (other, search->open_slots)
        search->open[other].after &= ~BIT(slot);
    return true;
}

/* Returns the operation at which no case is left, if that happens. */
static const struct operation *answer_all_before(struct search *search, uint64_t time_us)
{
    for (;;) {
        uint64_t first = LINEARIZE_OPEN_MAX;
        uint64_t first_us = time_us;
        FOR_EACH_BIT (slot, search->open_slots) {
            if (search->open[slot].operation->until_us < first_us) {
                first_us = search->open[slot].operation->until_us;
                first = slot;
            }
        }
        if (first == LINEARIZE_OPEN_MAX)
            return NULL;
        if (!answer(search, first))
            return search->open[first].operation;
    }
}

static bool issues_token(const struct operation *operation)
{
    return operation->token && operation->reply == REPLY_OK && !operation_shows_item(operation);
}

static bool open_operation(struct search *search, const struct operation *operation)
{
    if (!~search->open_slots)
        return false;
    unsigned slot = (unsigned)__builtin_ctzll(~search->open_slots);
    struct open_operation *opened = &search->open[slot];
    *opened = (struct open_operation){.operation = operation};
    FOR_EACH_BIT (other, search->open_slots) {
        const struct operation *earlier = search->open[other].operation;
        bool by_token = issues_token(earlier) && issues_token(operation);
        if (earlier->client == operation->client ||
            (by_token && earlier->token < operation->token) ||
            order_requires(search->order, earlier, operation))
            opened->after |= BIT(other);
        if (order_requires(search->order, operation, earlier))
            search->open[other].after |= BIT(slot);
    }
    search->open_slots |= BIT(slot);
    return true;
}

/* False if there is no room for it. */
static bool begin(struct search *search, const struct operation *operation)
{
    if (operation->verb == OP_EVICTION)
        model_evict(&search->model, operation);
    if (operation->verb >= OP_EVICTION || operation->fate == FATE_REFUSED)
        return true;
    if (operation->fate == FATE_ANSWERED)
        return open_operation(search, operation);
    /* "Degraded reads may be stale". "After an error a write may or may not take effect". */
    if (operation_only_reads(operation))
        return true;
    if (search->optional_count == LINEARIZE_OPTIONAL_MAX)
        return false;
    search->optional[search->optional_count++] = operation;
    return true;
}

static const struct operation *walk(struct search *search, const struct key_history *history)
{
    cases_add(&search->current, &(struct possibility){0});
    for (size_t i = 0; i < history->count; i++) {
        const struct operation *operation = history->operations[i];
        const struct operation *unexplained = answer_all_before(search, operation->from_us);
        if (unexplained)
            return unexplained;
        if (!begin(search, operation)) {
            search->trouble = "too many operations are in flight or in doubt to search";
            return operation;
        }
    }
    return answer_all_before(search, HISTORY_NEVER);
}

static void explain(const struct search *search, FILE *report)
{
    if (search->trouble) {
        fprintf(report, "undecided: %s\n", search->trouble);
        return;
    }
    fputs("no order of the operations fits; before the marked answer the key could hold:\n",
          report);
    for (size_t i = 0; i < search->current.count && i < CASES_PRINTED_MAX; i++) {
        fputs("    ", report);
        model_print(report, &search->model, &search->current.members[i].item);
    }
    FOR_EACH_BIT (slot, search->open_slots)
        order_explain(search->order, search->open[slot].operation, report);
}

struct task {
    const struct key_history *history;
    const struct order *order;
    bool ignores_rollbacks;
    uint8_t *allowances;
    /* Of the last attempt: whether it was cut short, and how many answers it explained. */
    bool undecided;
    size_t answer_count;
};

/* An effort of 0 searches everything. `report` may be NULL. */
static const struct operation *attempt(struct task *task, unsigned effort, bool narrow,
                                       FILE *report)
{
    const struct key_history *history = task->history;
    struct search search = {.model.clock_error_us = history->clock_error_us,
                            .model.trusts_tokens = narrow,
                            .order = task->order,
                            .allowance = effort ? effort : UINT_MAX,
                            .allowances = task->allowances,
                            .narrow = narrow,
                            .reached.rivals_max = effort * effort * 2};
    for (size_t i = 0; i < history->count; i++) {
        const struct operation *operation = history->operations[i];
        if (operation->verb == OP_ROLLBACK && !task->ignores_rollbacks &&
            search.rollback_count < ROLLBACKS_MAX)
            search.optional[search.rollback_count++] = operation;
        if (operation->fate == FATE_ANSWERED && operation_shows_item(operation))
            buffer_printf(&search.model.shown, "%s ", operation->shown);
    }
    search.optional_count = search.rollback_count;
    const struct operation *unexplained = walk(&search, history);
    task->undecided = search.trouble;
    task->answer_count = search.answer_count;
    if (unexplained && report)
        explain(&search, report);
    cases_free(&search.current);
    cases_free(&search.reached);
    cases_free(&search.next);
    cases_free(&search.memories);
    cases_free(&search.rolled_back);
    buffer_free(&search.model.shown);
    buffer_free(&search.model.scratch);
    return unexplained;
}

/*
 * Allows optional operations only in a window before each answer at which an attempt fails, and
 * widens it while no attempt gets further. Rollbacks may be due for most of a history, and trying
 * each at every answer multiplies the cases by all that the key ever held.
 */
static bool explained_in_windows(struct task task, bool narrow)
{
    task.allowances = must_calloc(task.history->count, sizeof *task.allowances);
    size_t furthest = 0;
    bool explained = false;
    for (unsigned widenings = 0; widenings < WIDENINGS_MAX && !task.undecided; widenings++) {
        explained = !attempt(&task, narrow ? THRIFTY_EFFORT_MAX : EFFORT_MAX, narrow, NULL);
        if (explained)
            break;
        if (task.answer_count > furthest) {
            furthest = task.answer_count;
            widenings = 0;
        }
        /* The nearer to the failure, the more is allowed. */
        for (unsigned doublings = 0; doublings <= widenings; doublings++) {
            uint8_t allowance = (uint8_t)(1 + (widenings - doublings + 1) / 2);
            for (size_t back = 0; back < BIT(doublings) && back <= furthest; back++)
                if (task.allowances[furthest - back] < allowance)
                    task.allowances[furthest - back] = allowance;
        }
    }
    free(task.allowances);
    return explained;
}

const struct operation *linearize(const struct key_history *history, const struct order *order,
                                  FILE *report)
{
    struct task task = {.history = history, .order = order};
    /* Rollbacks that were permitted and never happened may be all that swells the search. */
    struct task hopeful = {.history = history, .order = order, .ignores_rollbacks = true};
    if (explained_in_windows(task, true) || explained_in_windows(task, false))
        return NULL;
    for (unsigned effort = 1; effort <= EFFORT_MAX; effort++) {
        bool wide = effort > THRIFTY_EFFORT_MAX;
        if ((wide && !attempt(&hopeful, effort, false, NULL)) ||
            !attempt(&task, effort, true, NULL) || (wide && !attempt(&task, effort, false, NULL)))
            return NULL;
    }
    if (!attempt(&task, 0, false, NULL))
        return NULL;
    /* A full search may be cut short before it reaches the fault, so a narrow one reports. */
    if (task.undecided)
        fputs("undecided: the full search was cut short, and a partial one says:\n", report);
    return attempt(&task, EFFORT_MAX, false, report);
}

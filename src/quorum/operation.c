/*
 * A command at the primary. Most run to their end on the stack. One that must wait, for the disk,
 * the electors, room, or an earlier command or intent on its key, is copied into the lead's waiting
 * list, and run again from the top each time that something it waited for has come.
 */
#include "model/evaluate.h"
#include "model/versions.h"
#include "quorum/coordinator.h"
#include "quorum/dump.h"
#include "quorum/intent.h"
#include "quorum/peek.h"
#include "quorum/route.h"
#include "repair/hints.h"

#define OPERATION_WAIT_MAX_US (8 * SECOND_US)
/* Lets one state record cover a run of offers, without trusting the clock further. */
#define CEILING_HEADROOM (60 * SECOND_US / BORN_TICK_US)
#define DUMP_WAIT_MAX_US (50 * SECOND_US)

enum step {
    STEP_DONE,
    STEP_LOAD,
    STEP_PEEK,
    STEP_LATER,
};

/* What has been learned on the way. */
struct findings {
    uint64_t rewrite_below;
    bool peeked;
    uint64_t lowest, highest; /* of the electors' stamps */
    const struct blob *best;  /* the encoded row with the highest */
    struct testimony testimony;
};

struct operation {
    struct errand errand; /* blobs: the value, and `best` */
    TAILQ_ENTRY(operation) link;
    LIST_ENTRY(operation) in_bucket;
    struct lead *lead; /* NULL once abandoned */
    struct operation *next_on_key;
    struct order order;
    struct findings findings;
    uint64_t tag, started_us;
    unsigned awaited;
    bool first_on_key, loading;
    uint8_t key[];
};

static enum step refuse(struct lead *lead, const struct order *order, enum status status)
{
    const struct result result = {.status = status};
    if (order->asker.contact && request_class(&order->command) == CLASS_BLIND)
        commit_refusal(lead, (struct answer){&order->asker, &result});
    asker_answer(lead->node, &order->asker, OUTCOME_ANSWERED, &result);
    return STEP_DONE;
}

/* The asker's own word counts: it sent the command while it had promised no higher epoch. */
static bool epoch_confirmed(const struct lead *lead, const struct order *order)
{
    const struct partition *partition = lead->partition;
    if (partition->sole || partition->lease_until_us > lead->node->now.steady_us)
        return true;
    unsigned asker = state_slot(&partition->accepted, order->asker.contact->id);
    return partition->accepted.changed <= partition->committed &&
           voters_agree(state_voters(&partition->accepted), 1u << lead->self | 1u << asker);
}

/* Answers with something that rests on the row with `stamp`, and that wrote nothing. */
static enum step answer_unwritten(struct lead *lead, const struct order *order, uint64_t stamp,
                                  const struct result *result)
{
    const struct partition *partition = lead->partition;
    bool confirmed = epoch_confirmed(lead, order);
    if (confirmed && MAX(stamp, partition->accepted.changed) <= partition->committed)
        asker_answer(lead->node, &order->asker, OUTCOME_ANSWERED, result);
    else
        commit_wait(lead, confirmed, (struct answer){&order->asker, result});
    return STEP_DONE;
}

/* Whether the row may be written now. If not, `step` says what has become of the order. */
static bool admit(struct lead *lead, const struct order *order, const struct row *row,
                  enum step *step)
{
    const struct partition *partition = lead->partition;
    unsigned setting = order->policy.write_quorum, owners = partition->accepted.owners;
    enum room room = lead_room_for(lead, setting);
    if (setting != QUORUM_MAJORITY && setting != QUORUM_ALL) {
        unsigned needed = quorum_size(setting, mask_count(owners)), coming = 0;
        FOR_EACH_BIT (slot, route_up(partition) & partition->known.owners)
            coming += !partition->listed[slot]->stalled && !partition->listed[slot]->stopping;
        if (mask_count(lead_up(lead) & owners) < needed && coming < needed) {
            *step = refuse(lead, order, STATUS_NO_QUORUM);
            return false;
        }
        /* An owner that answers is attached as soon as it has room. */
        if (mask_count(lead_up(lead) & owners) < needed)
            room = ROOM_BACKLOGGED;
    }
    if (room == ROOM_BACKLOGGED)
        *step = STEP_LATER;
    else if (room == ROOM_FULL && !(row->marks & ROW_TOMBSTONE))
        *step = refuse(lead, order, STATUS_NO_SPACE);
    else
        return true;
    return false;
}

static enum step run_offer(struct lead *lead, const struct order *order, const struct row *current)
{
    struct partition *partition = lead->partition;
    struct reader in = reader_of(order->command.value, order->command.value_size);
    struct row offered, row;
    struct result result = {.status = STATUS_NOT_STORED};
    /* An import's rows share one birth, and the eviction of some must not shut out the rest. */
    unsigned grace = !(order->command.options & OPTION_HINT);
    if (!row_decode(&in, &offered) ||
        (current->stamp ? order->command.options & OPTION_COMPARE
                        : offered.born + grace < partition->accepted.born_floor) ||
        !hints_supersede(lead->node, current, &offered, &row))
        return answer_unwritten(lead, order, current->stamp, &result);
    if ((row.marks & ROW_SIBLINGS) && !versions_within(&row, VERSIONS_MERGED_MAX))
        return refuse(lead, order, STATUS_TOO_MANY_VERSIONS);
    enum step step;
    if (!admit(lead, order, &row, &step))
        return step;

    /* No later write, by any primary, may look older than this one: its twin would win again. */
    if (row.born > partition->accepted.born_ceiling) {
        struct state state = partition->accepted;
        state.born_ceiling = MAX(row.born, MIN(lead->node->now_born, row.born + CEILING_HEADROOM));
        commit_state(lead, state, false, 0, (struct answer){0});
    }
    row.key = order->key.bytes;
    row.key_size = order->key.size;
    row.stamp = lead->last_stamp + 1;
    if (!(row.marks & ROW_SIBLINGS))
        row.cas = row.stamp;
    result.status = STATUS_OK;
    commit_row(lead, &order->key, &row, order->policy, false,
               (struct answer){&order->asker, &result});
    return STEP_DONE;
}

/* A degraded or imported write may be on its way, and must find that a delete came after it. */
static bool miss_needs_tombstone(const struct lead *lead)
{
    return ring_member_count(lead->node->ring) > 1 || hints_outstanding(lead->node);
}

static enum step run_command(struct lead *lead, const struct order *order, enum command_class class,
                             const struct row *current, const struct store_use *use)
{
    /* The client's later writes may have been seen, and this key read since. */
    if (order->intent && !intent_stands(lead, order))
        return refuse(lead, order, STATUS_NO_QUORUM);
    struct node *node = lead->node;
    bool expired = row_alive(current) && row_expired(current, node->now_s);
    struct result result;
    struct evaluation evaluation;
    evaluation.current = row_alive(current) && !expired ? current : NULL;
    evaluation.stamp = lead->last_stamp + 1;
    evaluation.actor = 0;
    evaluation.born = lead_born(lead);
    evaluation.now_s = node->now_s;
    evaluation.lead_s = node->lead_s;
    evaluation.value_max_bytes = node->config->value_max_bytes;
    evaluation.scratch = &node->scratch;
    evaluation.result = &result;
    node->scratch.size = 0;
    evaluate(&order->command, &evaluation);
    if (evaluation.current) {
        result.idle_s = use->idle_s;
        result.fetched = use->fetched;
    }
    if (!evaluation.writes && class == CLASS_DELETE && miss_needs_tombstone(lead)) {
        evaluation.writes = true;
        evaluation.row = tombstone_of(&order->key, evaluation.stamp, evaluation.born);
    }

    struct answer answer = {&order->asker, &result};
    if (evaluation.writes) {
        enum step step = STEP_DONE;
        if (admit(lead, order, &evaluation.row, &step))
            commit_row(lead, &order->key, &evaluation.row, order->policy,
                       class == CLASS_BLIND || class == CLASS_DELETE, answer);
        return step;
    }
    intent_drop(lead, order);
    if (expired) {
        /* Expiry is a write, so that no replica with a slower clock shows the value again. */
        node->counters.expired_items++;
        commit_rewrite(lead, &order->key, NULL, current->born, answer);
    } else {
        answer_unwritten(lead, order, current->stamp, &result);
    }
    return STEP_DONE;
}

static struct inquiry inquiry_of(const struct order *order)
{
    return (struct inquiry){{order->asker.contact->incarnation, order->asker.tag, 0}, order->since};
}

/* Whether an earlier attempt wrote. Sets `needs_electors` if only they can say that it did not. */
static struct testimony earlier_attempt(const struct lead *lead, const struct order *order,
                                        const struct findings *findings, bool *needs_electors)
{
    struct inquiry inquiry = inquiry_of(order);
    struct testimony own = witness_ask(lead->node, &inquiry.ticket);
    if (order->first_epoch == lead->epoch || stamp_epoch(own.stamp) == lead->epoch)
        return own;
    /* A primary in between may have built on the attempt without passing its ticket on. */
    if (order->first_epoch != lead->previous_epoch || !order->key.size)
        return (struct testimony){.unsure = true};
    own = peek_testify(lead->node, lead->partition, &inquiry);
    if (own.stamp)
        return own;
    *needs_electors = lead->elector_count && !findings->peeked;
    struct testimony theirs = findings->testimony;
    theirs.unsure = !theirs.stamp && (theirs.unsure || own.unsure);
    return theirs;
}

static enum step answer_again(struct lead *lead, const struct order *order,
                              struct testimony testimony)
{
    struct result result = {.status = testimony.status};
    if (testimony.status >= STATUS_NO_SPACE ||
        (order->key.size &&
         !evaluate_again(&order->command, testimony.stamp, testimony.status, &result)))
        return refuse(lead, order, STATUS_IN_DOUBT);
    intent_drop(lead, order);
    commit_wait(lead, false, (struct answer){&order->asker, &result});
    return STEP_DONE;
}

static bool key_unsettled(const struct lead *lead, const struct row *row)
{
    return lead->unsettled && stamp_epoch(row->stamp) != lead->epoch;
}

/* Writes the electors' best row again if they differ, or if asked to. True if it did. */
static bool settle(struct lead *lead, const struct order *order, const struct findings *findings,
                   const struct row *own)
{
    const struct state *state = &lead->partition->accepted;
    bool differ = key_unsettled(lead, own) &&
                  (findings->lowest != own->stamp || findings->highest != own->stamp);
    if (!differ && own->stamp >= findings->rewrite_below)
        return false;
    struct row best = *own;
    if (differ && findings->highest > own->stamp) {
        struct reader in = reader_of(findings->best->bytes, findings->best->size);
        CHECK(row_decode(&in, &best));
    }
    bool kept = best.stamp && state_keeps(state, &best);
    lead->node->counters.repaired_rows += !order->asker.contact && !lead->eviction;
    commit_rewrite(lead, &order->key, kept ? &best : NULL,
                   state->born_floor ? state->born_floor - 1 : 0, (struct answer){0});
    return true;
}

static enum step run_keyless(struct lead *lead, const struct order *order)
{
    if (order->command.verb == VERB_SCAN)
        return dump_start(lead, order) ? STEP_DONE : STEP_LATER;
    int32_t delay = order->command.exptime;
    steward_flush(lead, delay > 0 ? expiry_of(delay, lead->node->now_s, lead->node->lead_s) : 0,
                  (struct answer){&order->asker, &(struct result){.status = STATUS_OK}});
    return STEP_DONE;
}

static enum step run(struct lead *lead, const struct order *order, struct findings *findings)
{
    /* Its ticket would name the asker's next incarnation, and nobody awaits the answer. */
    if (order->asker.contact && order->asker.contact->session != order->asker.session)
        return STEP_DONE;
    steward_flush_if_due(lead);
    struct testimony earlier = {0};
    bool needs_electors = false;
    if (order->asker.contact && order->first_epoch)
        earlier = earlier_attempt(lead, order, findings, &needs_electors);
    if (earlier.unsure && !needs_electors)
        return refuse(lead, order, STATUS_IN_DOUBT);
    if (order->command.verb == VERB_FLUSH && !earlier.stamp && intent_precedes(lead, order))
        return STEP_LATER;
    if (!order->key.size)
        return earlier.stamp ? answer_again(lead, order, earlier) : run_keyless(lead, order);

    bool chore = !order->asker.contact;
    if (!chore && intent_precedes(lead, order))
        return STEP_LATER;
    enum command_class class = chore ? CLASS_CONDITIONAL : request_class(&order->command);
    struct row row = {0};
    struct store_use use = {.now_s = lead->node->now_s};
    if (class == CLASS_BLIND && !order->first_epoch)
        return run_command(lead, order, class, &row, &use);

    if (core_get(lead->node, &order->key, &row, NULL) == STORE_ON_DISK)
        return STEP_LOAD;
    if (needs_electors || (key_unsettled(lead, &row) && !findings->peeked))
        return STEP_PEEK;
    /*
     * An attempt that no elector saw may live on elsewhere. It must not surface after this one; and
     * where a read without a majority may show it, this one must not come out differently.
     */
    if (order->first_epoch && order->first_epoch != lead->epoch && !earlier.stamp) {
        if (class == CLASS_CONDITIONAL && (lead->node->shows_orphans || order->command.siblings))
            return refuse(lead, order, STATUS_IN_DOUBT);
        if (class != CLASS_BLIND)
            findings->rewrite_below = stamp_first(lead->epoch);
    }
    settle(lead, order, findings, &row);
    if (chore)
        return STEP_DONE;
    if (earlier.stamp)
        return answer_again(lead, order, earlier);

    use.bump = class == CLASS_READ && !(order->command.options & OPTION_NO_BUMP);
    use.bump |= order->command.verb == VERB_GET && (order->command.options & OPTION_TOUCH);
    if (core_get(lead->node, &order->key, &row, &use) == STORE_ON_DISK)
        return STEP_LOAD;
    if (order->command.verb == VERB_OFFER)
        return run_offer(lead, order, &row);
    return run_command(lead, order, class, &row, &use);
}

static void unlist(struct operation *operation)
{
    struct lead *lead = operation->lead;
    TAILQ_REMOVE(&lead->waiting, operation, link);
    LIST_REMOVE(operation, in_bucket);
    lead->chores -= !operation->order.asker.contact;
    operation->lead = NULL;
    if (operation->next_on_key)
        operation->next_on_key->first_on_key = true;
    if (!operation->loading)
        errand_free(&operation->errand);
}

static void resume(struct operation *operation);

static void loaded(void *context)
{
    struct operation *operation = context;
    operation->loading = false;
    if (operation->lead)
        resume(operation);
    else
        errand_free(&operation->errand);
}

static bool electors_answer(const struct lead *lead)
{
    for (unsigned i = 0; i < lead->elector_count; i++)
        if (!contact_up(lead->electors[i]))
            return false;
    return true;
}

static void ask_electors(struct operation *operation)
{
    struct lead *lead = operation->lead;
    const struct order *order = &operation->order;
    struct inquiry inquiry = order->first_epoch ? inquiry_of(order) : (struct inquiry){0};
    operation->tag = ++lead->node->serial << TAG_SLOT_BITS | order->key.hash % OPERATION_BUCKETS;
    operation->findings.lowest = UINT64_MAX;
    operation->awaited = lead->elector_count;
    for (unsigned i = 0; i < lead->elector_count; i++)
        peek_send(lead->electors[i], &order->key, operation->tag, PEEK_SETTLE,
                  order->first_epoch ? &inquiry : NULL);
}

static void wait_for(struct operation *operation, enum step step)
{
    struct lead *lead = operation->lead;
    if (step == STEP_LOAD) {
        operation->loading = true;
        store_load(lead->node->store, &operation->order.key, loaded, operation);
    } else if (step == STEP_PEEK && electors_answer(lead)) {
        ask_electors(operation);
    }
    core_review_at(lead->node, lead->partition, lead->node->now.steady_us + 1);
}

static void resume(struct operation *operation)
{
    while (operation) {
        enum step step = run(operation->lead, &operation->order, &operation->findings);
        if (step != STEP_DONE) {
            wait_for(operation, step);
            return;
        }
        struct operation *next = operation->next_on_key;
        unlist(operation);
        operation = next;
    }
}

static struct operation *enlist(struct lead *lead, const struct order *order,
                                const struct findings *findings)
{
    struct operation *operation = errand_new(lead->node, sizeof *operation + order->key.size);
    struct command *command = &operation->order.command;
    operation->lead = lead;
    operation->order = *order;
    operation->findings = *findings;
    operation->started_us = lead->node->now.steady_us;
    if (order->key.size)
        memcpy(operation->key, order->key.bytes, order->key.size);
    command->key = operation->order.key.bytes = operation->key;
    if (command->value_size) {
        command->blob = command->blob ? blob_retain(command->blob)
                                      : blob_copy(command->value, command->value_size);
        command->value = command->blob->bytes;
        operation->errand.blobs[0] = command->blob;
        if (command->value_size < BLOB_MIN_BYTES)
            command->blob = NULL;
    }
    lead->chores += !order->asker.contact;
    TAILQ_INSERT_TAIL(&lead->waiting, operation, link);
    LIST_INSERT_HEAD(&lead->node->operations[order->key.hash % OPERATION_BUCKETS], operation,
                     in_bucket);
    return operation;
}

/* A chore keeps no order with commands: one of those may wait for what the chore is part of. */
static bool keeps_order(const struct order *order)
{
    return order->asker.contact && order->key.size;
}

static struct operation *first_on_key(const struct lead *lead, uint64_t hash)
{
    if (TAILQ_EMPTY(&lead->waiting))
        return NULL;
    struct operation *operation;
    LIST_FOREACH (operation, &lead->node->operations[hash % OPERATION_BUCKETS], in_bucket)
        if (operation->order.key.hash == hash && operation->first_on_key &&
            keeps_order(&operation->order))
            break;
    return operation;
}

/* The last of the commands waiting on its key that it has no right to pass. */
static struct operation *predecessor(const struct lead *lead, const struct order *order)
{
    struct operation *found;
    LIST_FOREACH (found, &lead->node->operations[order->key.hash % OPERATION_BUCKETS], in_bucket)
        if (found->order.key.hash == order->key.hash && keeps_order(&found->order) &&
            found->order.place <= order->place)
            break;
    while (found && found->next_on_key && found->next_on_key->order.place <= order->place)
        found = found->next_on_key;
    return found;
}

static bool start(struct lead *lead, const struct order *order, uint64_t rewrite_below)
{
    struct findings findings = {.rewrite_below = rewrite_below};
    bool queues = !TAILQ_EMPTY(&lead->waiting) && keeps_order(order);
    struct operation *earlier = queues ? predecessor(lead, order) : NULL;
    if (earlier) {
        struct operation *operation = enlist(lead, order, &findings);
        operation->next_on_key = earlier->next_on_key;
        earlier->next_on_key = operation;
        return false;
    }
    /* Those with a later place have done nothing yet but wait for this one's intent. */
    struct operation *later = queues ? first_on_key(lead, order->key.hash) : NULL;
    enum step step = run(lead, order, &findings);
    if (step == STEP_DONE) {
        resume(later);
        return true;
    }
    struct operation *operation = enlist(lead, order, &findings);
    operation->first_on_key = true;
    operation->next_on_key = later;
    if (later)
        later->first_on_key = false;
    wait_for(operation, step);
    return false;
}

bool operation_submit(struct node *node, struct order *order)
{
    struct lead *lead = lead_of(&node->partitions[order->key.partition], order->epoch);
    node->requests += order->command.verb < VERB_OFFER;
    if (!lead) {
        asker_answer(node, &order->asker, OUTCOME_BOUNCED, NULL);
        return false;
    }
    order->place = intent_place(lead, order);
    return start(lead, order, 0);
}

void operation_wake(struct lead *lead, uint64_t hash)
{
    struct operation *operation = first_on_key(lead, hash);
    if (operation && !operation->loading && !operation->awaited)
        resume(operation);
}

void operation_chore(struct lead *lead, const struct store_key *key, uint64_t rewrite_below)
{
    start(lead, &(struct order){.key = *key}, rewrite_below);
}

static bool overdue(const struct operation *operation)
{
    const struct order *order = &operation->order;
    uint64_t waited_us = operation->lead->node->now.steady_us - operation->started_us;
    return order->asker.contact &&
           waited_us >
               (order->command.verb == VERB_SCAN ? DUMP_WAIT_MAX_US : OPERATION_WAIT_MAX_US);
}

void operation_review(struct lead *lead)
{
    bool electors_lost = !electors_answer(lead);
    struct operation *operation = TAILQ_FIRST(&lead->waiting);
    while (operation) {
        struct operation *next = TAILQ_NEXT(operation, link);
        bool busy = operation->loading || operation->awaited;
        enum step step = STEP_LATER;
        if (operation->first_on_key && overdue(operation))
            step = refuse(lead, &operation->order, STATUS_OVERLOADED);
        else if (operation->first_on_key && !busy)
            step = run(lead, &operation->order, &operation->findings);
        if ((step == STEP_PEEK || (step != STEP_DONE && operation->awaited)) && electors_lost &&
            !lead->unsettled)
            step = refuse(lead, &operation->order, STATUS_IN_DOUBT);
        if (step == STEP_DONE)
            unlist(operation);
        else
            wait_for(operation, step);
        operation = next;
    }
}

void operation_abandon(struct lead *lead, bool tell)
{
    for (struct operation *operation = TAILQ_FIRST(&lead->waiting), *next; operation;
         operation = next) {
        next = TAILQ_NEXT(operation, link);
        if (tell)
            asker_answer(lead->node, &operation->order.asker, OUTCOME_BOUNCED, NULL);
        operation->next_on_key = NULL; /* it may have gone already */
        unlist(operation);
    }
}

static void note_peeked(struct operation *operation, const struct peeked *peeked)
{
    struct findings *findings = &operation->findings;
    findings->lowest = MIN(findings->lowest, peeked->row.stamp);
    if (peeked->row.stamp > findings->highest) {
        findings->highest = peeked->row.stamp;
        blob_release(operation->errand.blobs[1]);
        findings->best = operation->errand.blobs[1] =
            blob_copy(peeked->encoded_row.next, peeked->encoded_row.left);
    }
    if (peeked->testimony.stamp)
        findings->testimony = peeked->testimony;
    findings->testimony.unsure |= peeked->testimony.unsure;
}

void operation_on_peeked(struct node *node, const struct peeked *peeked)
{
    struct operation *operation;
    LIST_FOREACH (operation, &node->operations[peeked->tag % OPERATION_BUCKETS], in_bucket)
        if (operation->awaited && operation->tag == peeked->tag)
            break;
    if (!operation)
        return;
    struct lead *lead = operation->lead;
    if (stamp_epoch(MAX(peeked->row.stamp, peeked->testimony.stamp)) > lead->epoch) {
        lead_step_down(node, lead->partition);
        return;
    }
    note_peeked(operation, peeked);
    if (--operation->awaited == 0) {
        operation->findings.peeked = true;
        resume(operation);
    }
}

bool operation_on_forward(struct node *node, const struct delivery *delivery)
{
    struct reader *in = delivery->in;
    struct order order;
    if (!command_decode(in, &order.command))
        return false;
    order.key = delivery->key;
    order.asker.contact = delivery->from;
    order.asker.session = delivery->from->session;
    order.asker.tag = reader_u64(in);
    order.epoch = reader_u32(in);
    order.asker.attempt = reader_u8(in);
    order.client = reader_u32(in);
    order.intent = reader_u8(in);
    order.policy = (struct policy){.siblings = order.command.siblings};
    order.policy.write_quorum = reader_u8(in);
    order.policy.durability = reader_u8(in);
    order.first_epoch = in->left ? reader_u32(in) : 0;
    order.since = in->left ? reader_u64(in) : 0;

    bool keyless = order.command.verb >= VERB_FLUSH;
    if (keyless)
        order.key.partition = order.command.flags;
    if (in->failed || keyless != !order.key.size || order.key.partition >= node->shape.partitions ||
        order.policy.durability > DURABILITY_QUORUM)
        return false;
    operation_submit(node, &order);
    return true;
}

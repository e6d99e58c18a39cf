#include "core/primary/execute.h"

#include "core/primary/dump.h"
#include "core/primary/flush.h"
#include "core/primary/grants.h"
#include "core/primary/migration.h"
#include "core/primary/quota.h"
#include "core/primary/replication.h"
#include "core/primary/stream_flow.h"
#include "core/replica/hint_watch.h"
#include "core/replica/hints.h"
#include "core/replica/intents.h"
#include "core/replica/route.h"
#include "core/shared/flow.h"
#include "core/shared/reservation.h"
#include "model/versions.h"

/* Lets one state record cover a run of offers, without trusting the clock further. */
#define CEILING_HEADROOM (60 * SECOND_US / BORN_TICK_US)

enum execute_step execute_refuse(struct primary *primary, const struct proposal *proposal,
                                 enum status status)
{
    const struct result result = {.status = status};
    if (proposal->reply_to.contact && request_class(&proposal->command) == CLASS_BLIND)
        replicate_refusal(primary, (struct primary_reply){&proposal->reply_to, &result});
    proposal_reply(primary->node, &proposal->reply_to, OUTCOME_ANSWERED, &result);
    return STEP_DONE;
}

/*
 * Whether no later primary can have committed anything before the command arrived. A coordinator
 * that is a voter counts: it sent the command while it had promised no higher epoch.
 */
static bool epoch_confirmed(const struct primary *primary, const struct proposal *proposal)
{
    const struct partition *partition = primary->partition;
    if (primary_sole_voter(partition) ||
        partition->replica.lease_until_us > primary->node->now.steady_us)
        return true;
    unsigned coordinator = state_slot(&partition->replica.accepted, proposal->reply_to.contact->id);
    return partition->replica.accepted.changed <= partition->replica.committed &&
           voters_agree(state_voters(&partition->replica.accepted),
                        1u << primary->self | 1u << coordinator);
}

/* Answers with something that rests on the row with `stamp`, and that wrote nothing. */
static enum execute_step answer_unwritten(struct primary *primary, const struct proposal *proposal,
                                          uint64_t stamp, const struct result *result)
{
    const struct partition *partition = primary->partition;
    bool confirmed = epoch_confirmed(primary, proposal);
    if (confirmed &&
        MAX(stamp, partition->replica.accepted.changed) <= partition->replica.committed)
        proposal_reply(primary->node, &proposal->reply_to, OUTCOME_ANSWERED, result);
    else
        replicate_wait(primary, confirmed, (struct primary_reply){&proposal->reply_to, result});
    return STEP_DONE;
}

/* As admit. A hint has been acknowledged, so it is too late to refuse it. */
static bool within_quota(struct primary *primary, const struct proposal *proposal,
                         const struct row *row, enum execute_step *step)
{
    const struct command *command = &proposal->command;
    if (command->verb == VERB_OFFER && command->options & OPTION_HINT)
        return true;
    enum quota_verdict verdict = quota_check(primary, &proposal->key, row);
    if (verdict == QUOTA_EXCEEDED)
        *step = execute_refuse(primary, proposal, STATUS_OVER_QUOTA);
    else if (verdict == QUOTA_CROWDED)
        *step = execute_refuse(primary, proposal, STATUS_NO_SPACE);
    else if (verdict != QUOTA_FITS)
        *step = verdict == QUOTA_WAITS ? STEP_QUOTA : STEP_LOAD;
    return verdict == QUOTA_FITS;
}

/* Whether the row may be written now. If not, `step` says what has become of the proposal. */
static bool admit(struct primary *primary, const struct proposal *proposal, const struct row *row,
                  const struct delta *delta, enum execute_step *step)
{
    const struct partition *partition = primary->partition;
    unsigned setting = proposal->policy.write_quorum, owners = partition->replica.accepted.owners;
    enum room room = primary_room_for(primary, setting);
    if (setting != QUORUM_MAJORITY && setting != QUORUM_ALL) {
        unsigned needed = quorum_size(setting, mask_count(owners)), coming = 0;
        FOR_EACH_BIT (slot, route_up(partition) & partition->route.known.owners)
            coming +=
                !partition->route.listed[slot]->stalled && !partition->route.listed[slot]->stopping;
        if (mask_count(primary_up(primary) & owners) < needed && coming < needed) {
            *step = execute_refuse(primary, proposal, STATUS_NO_QUORUM);
            return false;
        }
        /* An owner that answers is attached as soon as it has room. */
        if (mask_count(primary_up(primary) & owners) < needed)
            room = ROOM_BACKLOGGED;
    }
    if (room == ROOM_AMPLE && quota_may_bind(primary->node) &&
        !within_quota(primary, proposal, row, step))
        return false;
    if (room == ROOM_BACKLOGGED)
        *step = STEP_LATER;
    else if (room == ROOM_FULL && !(row->marks & ROW_TOMBSTONE))
        *step = execute_refuse(primary, proposal, STATUS_NO_SPACE);
    else if (!stream_may_write(primary, proposal, row, delta))
        *step = STEP_FLOW;
    else
        return true;
    return false;
}

/* It is accepted only now that nothing else is before the command, which it could be holding up. */
static bool has_value(struct primary *primary, const struct proposal *proposal)
{
    return !proposal->transfer ||
           flow_has_value(primary->node, proposal->transfer, BUDGET_FORWARDED);
}

/* One from before the flush of its prefix becomes a delete, which also beats its later copies. */
static bool decode_offer(const struct primary *primary, const struct proposal *proposal,
                         struct row *offered)
{
    const struct store_key *key = &proposal->key;
    struct reader in = reader_of(proposal->command.value, proposal->command.value_size);
    if (!row_decode(&in, offered))
        return false;
    struct node *node = primary->node;
    if (proposal->command.exptime && !(offered->marks & ROW_TOMBSTONE))
        versions_cap_expiry(offered,
                            expiry_of(proposal->command.exptime, node->now_s, node->lead_s),
                            &node->scratch);
    const struct state_record *state = &primary->partition->replica.accepted;
    if (offered->born < partition_flush_over(node, state, key->bytes, key->size).born)
        *offered = tombstone_of(key, offered->stamp, offered->born);
    return true;
}

/* Of a row from replica_get_header. */
static bool lacks_value(const struct row *row)
{
    return row->stamp && row->value_size && !row->value;
}

static enum execute_step run_offer(struct primary *primary, const struct proposal *proposal,
                                   const struct row *current)
{
    if (!has_value(primary, proposal))
        return STEP_FLOW;
    struct partition *partition = primary->partition;
    struct row offered, row;
    struct result result = {.status = STATUS_NOT_STORED};
    /* An import's rows share one birth, and the eviction of some must not shut out the rest. */
    unsigned grace = !(proposal->command.options & OPTION_HINT);
    bool if_absent = proposal->command.options & OPTION_COMPARE;
    bool carries = if_absent && migration_running(primary->node);
    uint64_t floor =
        state_born_floor(&partition->replica.accepted, proposal->key.bytes, proposal->key.size);
    bool decoded = decode_offer(primary, proposal, &offered);
    if (decoded && offered.marks & ROW_SIBLINGS && lacks_value(current))
        return STEP_LOAD;
    if (!decoded ||
        (carries          ? !migration_undecided(primary, &proposal->key, current)
         : current->stamp ? if_absent
                          : offered.born + grace < floor) ||
        !hints_supersede(primary->node, current, &offered, &row)) {
        /* A tombstone that old may be a rewrite's, and stand for no delete. */
        if (grace && !row_alive(current) && offered.born + grace < floor)
            result.status = STATUS_NOT_FOUND;
        return answer_unwritten(primary, proposal, current->stamp, &result);
    }
    if (carries)
        row.born = migration_birth(primary, &proposal->key);
    if ((row.marks & ROW_SIBLINGS) && !versions_within(&row, VERSIONS_MERGED_MAX))
        return execute_refuse(primary, proposal, STATUS_TOO_MANY_VERSIONS);
    enum execute_step step;
    if (!admit(primary, proposal, &row, NULL, &step))
        return step;

    /*
     * No later write, by any primary, may be born before this row. Or a second copy of the same
     * hint, delivered after that write, would overwrite it.
     */
    if (row.born > partition->replica.accepted.born_ceiling) {
        struct state_record state = partition->replica.accepted;
        state.born_ceiling =
            MAX(row.born, MIN(primary->node->now_born, row.born + CEILING_HEADROOM));
        replicate_state(primary, state, false, 0, (struct primary_reply){0});
    }
    row.key = proposal->key.bytes;
    row.key_size = proposal->key.size;
    row.stamp = primary->last_stamp + 1;
    if (!(row.marks & ROW_SIBLINGS))
        row.cas = row.stamp;
    if (proposal->command.options & OPTION_INTERNAL && row_alive(&row))
        migration_count(primary->node);
    result.status = STATUS_OK;
    replicate_row(primary, &proposal->key, &row, NULL, proposal->policy, false,
                  (struct primary_reply){&proposal->reply_to, &result});
    return STEP_DONE;
}

/* NULL if the whole row is to be sent and journaled. */
static const struct delta *delta_of(const struct node *node, const struct evaluation *evaluation,
                                    const struct row *current)
{
    const struct delta *delta = &evaluation->delta;
    return current->value_size >= DELTA_BASE_MIN_BYTES && row_alive(&evaluation->row) &&
                   evaluation->current && delta->base &&
                   delta_fits(delta, current, &evaluation->row) &&
                   (delta->blob || !flow_is_large(node, delta_added_bytes(delta)))
               ? delta
               : NULL;
}

/* A read makes the claim on a page, and must not supersede a degraded write that is on its way. */
static uint64_t birth_of(const struct primary *primary, const struct proposal *proposal,
                         const struct row *current)
{
    const struct command *command = &proposal->command;
    if (!(command->options & OPTION_INTERNAL) || command->verb != VERB_ADD)
        return primary_born(primary);
    uint64_t born = migration_birth(primary, &proposal->key);
    return MAX(born, current->stamp ? current->born : 0);
}

static enum execute_step run_command(struct primary *primary, const struct proposal *proposal,
                                     enum command_class class, const struct row *current,
                                     const struct store_use *use)
{
    /*
     * Its intent was broken: the client's later writes may have been seen, and this key read since.
     */
    if (proposal->intent && !grants_intent_of(primary, proposal))
        return execute_refuse(primary, proposal, STATUS_NO_QUORUM);
    if (!has_value(primary, proposal))
        return STEP_FLOW;
    struct node *node = primary->node;
    bool expired = row_alive(current) && row_expired(current, node->now_s);
    struct result result;
    struct blob *made = NULL;
    struct evaluation evaluation;
    evaluation.current = row_alive(current) && !expired ? current : NULL;
    evaluation.stamp = primary->last_stamp + 1;
    evaluation.actor = 0;
    evaluation.born = birth_of(primary, proposal, current);
    evaluation.now_s = node->now_s;
    evaluation.lead_s = node->lead_s;
    evaluation.value_max_bytes = node->config->value_max_bytes;
    evaluation.scratch = &node->scratch;
    evaluation.made = &made;
    evaluation.spare = current->value_size >= BLOB_MIN_BYTES ? reservation_spare(node) : NULL;
    evaluation.result = &result;
    node->scratch.size = 0;
    evaluate(&proposal->command, &evaluation);
    if (evaluation.current) {
        result.idle_s = use->idle_s;
        result.fetched = use->fetched;
    } else if (proposal->command.options & OPTION_INTERNAL &&
               migration_undecided(primary, &proposal->key, current)) {
        result.marks |= RESULT_UNDECIDED;
    }
    /* A degraded or imported write may be on its way, and must find that a delete came after it. */
    if (!evaluation.writes && class == CLASS_DELETE &&
        (!hint_watch_clear(node) || migration_running(node))) {
        evaluation.writes = true;
        evaluation.row = tombstone_of(&proposal->key, evaluation.stamp, evaluation.born);
    }

    struct primary_reply reply = {&proposal->reply_to, &result};
    if (evaluation.writes) {
        enum execute_step step = STEP_DONE;
        const struct delta *delta = delta_of(node, &evaluation, current);
        if (admit(primary, proposal, &evaluation.row, delta, &step))
            replicate_row(primary, &proposal->key, &evaluation.row, delta, proposal->policy,
                          class == CLASS_BLIND || class == CLASS_DELETE, reply);
        if (made)
            blob_release(made);
        return step;
    }
    /* A delete must be able to run again until its coordinator has the answer, and releases it. */
    if (class != CLASS_DELETE)
        grants_drop(primary, proposal);
    if (expired) {
        /* Expiry is a write, so that no replica with a slower clock shows the value again. */
        node->counters.expired_items++;
        replicate_rewrite(primary, &proposal->key, NULL, current->born, reply);
    } else {
        answer_unwritten(primary, proposal, current->stamp, &result);
    }
    return STEP_DONE;
}

static enum execute_step answer_again(struct primary *primary, const struct proposal *proposal,
                                      struct dedup_answer seen)
{
    struct result result = {.status = seen.status};
    if (seen.status >= STATUS_NO_SPACE ||
        (proposal->key.size &&
         !evaluate_again(&proposal->command, seen.stamp, seen.status, &result)))
        return execute_refuse(primary, proposal, STATUS_IN_DOUBT);
    grants_drop(primary, proposal);
    replicate_wait(primary, false, (struct primary_reply){&proposal->reply_to, &result});
    return STEP_DONE;
}

static enum execute_step run_keyless(struct primary *primary, const struct proposal *proposal)
{
    if (proposal->command.verb == VERB_SCAN)
        return dump_start(primary, proposal) ? STEP_DONE : STEP_LATER;
    struct primary_reply reply = {&proposal->reply_to, &(struct result){.status = STATUS_OK}};
    if (proposal->command.value_size) {
        if (!has_value(primary, proposal))
            return STEP_FLOW;
        enum status status = flush_prefixes(
            primary, reader_of(proposal->command.value, proposal->command.value_size), reply);
        return status == STATUS_OK ? STEP_DONE : execute_refuse(primary, proposal, status);
    }
    int32_t delay = proposal->command.exptime;
    flush_partition(primary,
                    delay > 0 ? expiry_of(delay, primary->node->now_s, primary->node->lead_s) : 0,
                    reply);
    return STEP_DONE;
}

/* Whether the links have room for a row that is to be written again, or shown. */
static bool may_move_row(struct primary *primary, const struct proposal *proposal,
                         const struct row *row)
{
    const struct command *command = &proposal->command;
    if (!proposal->reply_to.contact)
        return stream_may_write(primary, proposal, row->stamp ? row : &(struct row){0}, NULL);
    return (command->verb != VERB_GET && command->verb != VERB_VERSIONS_GET) ||
           (command->options & OPTION_NO_VALUE) ||
           flow_may_serve(primary->node, proposal->reply_to.contact, &proposal->key);
}

static bool extends_value(const struct command *command)
{
    return command->verb == VERB_APPEND || command->verb == VERB_PREPEND;
}

static bool keeps_value(const struct command *command)
{
    return extends_value(command) || (command->verb == VERB_GET && command->options & OPTION_TOUCH);
}

/* The write that has the reservation may be waiting for an eviction, and that for the rewrite. */
static bool holds_eviction_up(const struct primary *primary, const struct proposal *proposal)
{
    return !proposal->reply_to.contact && (primary->eviction || primary_owner_evicting(primary));
}

static bool has_room(struct primary *primary, const struct proposal *proposal,
                     const struct recovery *recovery)
{
    if (holds_eviction_up(primary, proposal))
        return true;
    uint32_t made_bytes = proposal->command.value_size + recovery->kept_bytes;
    uint32_t size = MAX(made_bytes, recovery->rewritten_bytes);
    if (!flow_is_large(primary->node, size))
        return true;
    bool copies = extends_value(&proposal->command) && recovery->kept_bytes &&
                  made_bytes <= primary->node->config->value_max_bytes;
    return stream_reserve(primary, proposal, size, copies ? made_bytes : 0);
}

/*
 * Reconciles the key, unless it must wait. A huge value that is to be written again is read, or
 * fetched, only once the owners have reserved room for it.
 */
static enum execute_step reconcile(struct primary *primary, const struct proposal *proposal,
                                   struct recovery *recovery, const struct row *own)
{
    const struct row *moved = recovery_row_to_rewrite(primary, proposal, recovery, own);
    if (moved)
        recovery->rewritten_bytes = MAX(recovery->rewritten_bytes, moved->value_size);
    if (!has_room(primary, proposal, recovery) ||
        !may_move_row(primary, proposal, moved ? moved : own))
        return STEP_FLOW;
    if (moved == own && lacks_value(own))
        return STEP_LOAD;
    if (moved && moved != own && !recovery->best->value) {
        recovery_want_value(recovery);
        return STEP_FETCH;
    }
    recovery_reconcile(primary, proposal, recovery, own);
    return STEP_DONE;
}

/* Then the room that is reserved for its value has none for the old one, nor does it need that. */
static bool replaces_by_huge(const struct node *node, const struct command *command)
{
    bool replaces = command->verb == VERB_SET || command->verb == VERB_ADD ||
                    command->verb == VERB_REPLACE || command->verb == VERB_OFFER;
    return replaces && flow_is_huge(node, command->value_size) && !command->siblings &&
           !(command->options & OPTION_INTERNAL);
}

enum execute_step execute(struct primary *primary, const struct proposal *proposal,
                          struct recovery *recovery)
{
    /* The link has ended: nobody awaits the answer, and the contact may be a new incarnation. */
    if (proposal->reply_to.contact &&
        proposal->reply_to.contact->session != proposal->reply_to.session)
        return STEP_DONE;
    flush_if_due(primary);
    struct dedup_answer earlier = {0};
    bool needs_electors = false;
    if (proposal->reply_to.contact && proposal->first_epoch)
        earlier = recovery_earlier_attempt(primary, proposal, recovery, &needs_electors);
    if (earlier.unsure && !needs_electors)
        return execute_refuse(primary, proposal, STATUS_IN_DOUBT);
    if (proposal->command.verb == VERB_FLUSH && !earlier.stamp &&
        intents_precede(primary->partition, &proposal->key, proposal->place))
        return STEP_LATER;
    if (!proposal->key.size)
        return earlier.stamp ? answer_again(primary, proposal, earlier)
                             : run_keyless(primary, proposal);

    bool rewrite = !proposal->reply_to.contact;
    if (!rewrite && intents_precede(primary->partition, &proposal->key, proposal->place))
        return STEP_LATER;
    if (!has_room(primary, proposal, recovery))
        return STEP_FLOW;
    enum command_class class = rewrite ? CLASS_CONDITIONAL : request_class(&proposal->command);
    struct row row = {0};
    struct store_use use = {.now_s = primary->node->now_s};
    if (class == CLASS_BLIND && !proposal->first_epoch)
        return run_command(primary, proposal, class, &row, &use);

    if (replica_load_cached(primary->node, replica_get, &proposal->key, &row, NULL) ==
        STORE_ON_DISK) {
        if (!rewrite && !primary->unreconciled &&
            !replaces_by_huge(primary->node, &proposal->command))
            return STEP_LOAD;
        if (replica_get_header(primary->node, &proposal->key, &row) == STORE_ON_DISK)
            return STEP_LOAD_HEADER;
    }
    if (needs_electors || (recovery_needed(primary, &row) && !recovery->fetched))
        return STEP_FETCH;
    /*
     * An attempt that no elector saw may live on elsewhere. It must not surface after this one; and
     * where a read without a majority may show it, this one must not come out differently.
     */
    if (proposal->first_epoch && proposal->first_epoch != primary->epoch && !earlier.stamp) {
        if (class == CLASS_CONDITIONAL &&
            (primary->node->shows_orphans || proposal->command.siblings))
            return execute_refuse(primary, proposal, STATUS_IN_DOUBT);
        if (class != CLASS_BLIND)
            recovery->rewrite_below = stamp_first(primary->epoch);
    }
    if (!rewrite && row_alive(&row) && keeps_value(&proposal->command))
        recovery->kept_bytes = row.value_size;
    enum execute_step step = reconcile(primary, proposal, recovery, &row);
    if (rewrite || step != STEP_DONE)
        return step;
    if (earlier.stamp)
        return answer_again(primary, proposal, earlier);

    use.bump = class == CLASS_READ && !(proposal->command.options & OPTION_NO_BUMP);
    use.bump |= proposal->command.verb == VERB_GET && (proposal->command.options & OPTION_TOUCH);
    if (replica_get(primary->node, &proposal->key, &row, &use) == STORE_ON_DISK &&
        (!replaces_by_huge(primary->node, &proposal->command) ||
         replica_get_header(primary->node, &proposal->key, &row) == STORE_ON_DISK ||
         row.marks & ROW_INTERNAL))
        return STEP_LOAD;
    if (replica_flushed(primary->node, &proposal->key, &row))
        row = tombstone_of(&proposal->key, row.stamp, row.born);
    if (proposal->command.verb == VERB_OFFER)
        return run_offer(primary, proposal, &row);
    return run_command(primary, proposal, class, &row, &use);
}

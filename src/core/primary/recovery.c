#include "core/primary/recovery.h"

#include <stdlib.h>

#include "core/primary/replication.h"
#include "core/replica/dedup.h"
#include "core/shared/delivery.h"

static struct dedup_query query_of(const struct proposal *proposal)
{
    return (struct dedup_query){
        {proposal->reply_to.contact->incarnation, proposal->reply_to.tag, 0}, proposal->since};
}

struct dedup_answer recovery_earlier_attempt(const struct primary *primary,
                                             const struct proposal *proposal,
                                             const struct recovery *recovery, bool *needs_electors)
{
    struct dedup_query query = query_of(proposal);
    struct dedup_answer own = dedup_lookup(primary->node, &query.id);
    if (proposal->first_epoch == primary->epoch || stamp_epoch(own.stamp) == primary->epoch)
        return own;
    /* A primary in between may have built on the attempt without passing its request id on. */
    if (proposal->first_epoch != primary->previous_epoch || !proposal->key.size)
        return (struct dedup_answer){.unsure = true};
    own = dedup_ask(primary->node, primary->partition, &query);
    if (own.stamp)
        return own;
    *needs_electors = primary->elector_count && !recovery->fetched;
    struct dedup_answer theirs = recovery->seen;
    theirs.unsure = !theirs.stamp && (theirs.unsure || own.unsure);
    return theirs;
}

bool recovery_electors_answer(const struct primary *primary)
{
    for (unsigned i = 0; i < primary->elector_count; i++)
        if (!contact_up(primary->electors[i]))
            return false;
    return true;
}

void recovery_ask(const struct primary *primary, const struct proposal *proposal,
                  struct recovery *recovery, uint64_t tag)
{
    struct message_fetch fetch = {.key = message_key_of(&proposal->key),
                                  .tag = tag,
                                  .purpose = FETCH_RECONCILE,
                                  .has_query = proposal->first_epoch};
    if (fetch.has_query)
        fetch.query = query_of(proposal);
    recovery->lowest = UINT64_MAX;
    for (unsigned i = 0; i < primary->elector_count; i++) {
        fetch.with_huge = primary->electors[i]->id == recovery->huge_from;
        message_send_fetch(primary->electors[i]->peer, &fetch);
    }
}

void recovery_release(struct recovery *recovery)
{
    if (recovery->best)
        blob_release(recovery->best->value);
    free(recovery->best);
}

void recovery_want_value(struct recovery *recovery)
{
    recovery->huge_from = recovery->best->elector;
    recovery_release(recovery);
    recovery->best = NULL;
    recovery->highest = 0;
    recovery->fetched = false;
}

static struct fetched_row *keep_row(const struct contact *from,
                                    const struct message_fetch_reply *reply)
{
    const struct row *row = &reply->row;
    struct fetched_row *kept = must_malloc(sizeof *kept);
    *kept = (struct fetched_row){.row = *row, .elector = from->id};
    if (reply->left_out)
        return kept;
    kept->value = row->blob ? blob_retain(row->blob) : blob_copy(row->value, row->value_size);
    kept->row.value = kept->value->bytes;
    return kept;
}

void recovery_note(const struct primary *primary, struct recovery *recovery,
                   const struct contact *from, const struct message_fetch_reply *reply)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    recovery->lowest = MIN(recovery->lowest, reply->row.stamp);
    bool completes = recovery->best && !recovery->best->value && !reply->left_out &&
                     reply->row.stamp == recovery->highest;
    if ((reply->row.stamp > recovery->highest || completes) &&
        state_trusts(state, state_slot(state, from->id), reply->row.stamp)) {
        recovery->highest = reply->row.stamp;
        recovery_release(recovery);
        recovery->best = keep_row(from, reply);
    }
    if (reply->seen.stamp)
        recovery->seen = reply->seen;
    recovery->seen.unsure |= reply->seen.unsure;
}

static bool electors_differ(const struct primary *primary, const struct recovery *recovery,
                            const struct row *own)
{
    return recovery_needed(primary, own) &&
           (recovery->lowest != own->stamp || recovery->highest != own->stamp);
}

static bool must_rewrite(const struct primary *primary, const struct recovery *recovery,
                         const struct row *own)
{
    return electors_differ(primary, recovery, own) || own->stamp < recovery->rewrite_below;
}

/* NULL if there is none that counts. */
static const struct row *best_row(const struct primary *primary, const struct recovery *recovery,
                                  const struct row *own)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    bool differ = electors_differ(primary, recovery, own);
    uint64_t stamp = !differ || state_trusts(state, primary->self, own->stamp) ? own->stamp : 0;
    if (differ && recovery->highest > stamp)
        return state_keeps(state, &recovery->best->row) ? &recovery->best->row : NULL;
    return stamp && state_keeps(state, own) ? own : NULL;
}

const struct row *recovery_row_to_rewrite(const struct primary *primary,
                                          const struct proposal *proposal,
                                          const struct recovery *recovery, const struct row *own)
{
    const struct row *best =
        must_rewrite(primary, recovery, own) ? best_row(primary, recovery, own) : NULL;
    return best && !replica_flushed(primary->node, &proposal->key, best) ? best : NULL;
}

void recovery_reconcile(struct primary *primary, const struct proposal *proposal,
                        const struct recovery *recovery, const struct row *own)
{
    if (!must_rewrite(primary, recovery, own))
        return;
    const struct state_record *state = &primary->partition->replica.accepted;
    const struct row *best = best_row(primary, recovery, own);
    primary->node->counters.repaired_rows += !proposal->reply_to.contact && !primary->eviction;
    /* A fresh stamp would lift it over the flush of its prefix. */
    bool flushed = best && replica_flushed(primary->node, &proposal->key, best);
    uint64_t floor = state_born_floor(state, proposal->key.bytes, proposal->key.size);
    uint64_t born = flushed ? best->born : floor ? floor - 1 : 0;
    replicate_rewrite(primary, &proposal->key, flushed ? NULL : best, born,
                      (struct primary_reply){0});
}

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
    for (unsigned i = 0; i < primary->elector_count; i++)
        message_send_fetch(primary->electors[i]->peer, &fetch);
}

void recovery_release(struct recovery *recovery)
{
    if (recovery->best)
        blob_release(recovery->best->value);
    free(recovery->best);
}

static struct fetched_row *keep_row(const struct row *row)
{
    struct fetched_row *kept = must_malloc(sizeof *kept);
    kept->row = *row;
    kept->value = row->blob ? blob_retain(row->blob) : blob_copy(row->value, row->value_size);
    kept->row.value = kept->value->bytes;
    return kept;
}

void recovery_note(const struct primary *primary, struct recovery *recovery,
                   const struct contact *from, const struct message_fetch_reply *reply)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    recovery->lowest = MIN(recovery->lowest, reply->row.stamp);
    if (reply->row.stamp > recovery->highest &&
        state_trusts(state, state_slot(state, from->id), reply->row.stamp)) {
        recovery->highest = reply->row.stamp;
        recovery_release(recovery);
        recovery->best = keep_row(&reply->row);
    }
    if (reply->seen.stamp)
        recovery->seen = reply->seen;
    recovery->seen.unsure |= reply->seen.unsure;
}

void recovery_reconcile(struct primary *primary, const struct proposal *proposal,
                        const struct recovery *recovery, const struct row *own)
{
    const struct state_record *state = &primary->partition->replica.accepted;
    bool differ = recovery_needed(primary, own) &&
                  (recovery->lowest != own->stamp || recovery->highest != own->stamp);
    if (!differ && own->stamp >= recovery->rewrite_below)
        return;
    struct row best = *own;
    if (differ && !state_trusts(state, primary->self, own->stamp))
        best.stamp = 0;
    if (differ && recovery->highest > best.stamp)
        best = recovery->best->row;
    bool kept = best.stamp && state_keeps(state, &best);
    primary->node->counters.repaired_rows += !proposal->reply_to.contact && !primary->eviction;
    /* A fresh stamp would lift it over the flush of its prefix. */
    bool flushed = kept && replica_flushed(primary->node, &proposal->key, &best);
    uint64_t floor = state_born_floor(state, proposal->key.bytes, proposal->key.size);
    uint64_t born = flushed ? best.born : floor ? floor - 1 : 0;
    replicate_rewrite(primary, &proposal->key, kept && !flushed ? &best : NULL, born,
                      (struct primary_reply){0});
}

/*
 * The evidence by which a node finds out that its data has gone back in time: a restored snapshot,
 * a cloned volume, or writes that the kernel dropped. It cannot tell by itself, so others remember
 * for it.
 *
 * Each start begins a run, with a number above all before. A node tells its peers its run and how
 * far its journal is synced, ahead of any acknowledgement that rests on that. They store it, and
 * say it back as the first thing on every link. The node knows where its last runs ended, so a
 * position beyond that, or a run that it never had, shows that it has lost something. The host's
 * volatile record is one more such memory, which also covers what was not yet synced.
 *
 * This is the list of runs and its stored form. positions.h exchanges them, and role/rollback.h
 * draws the conclusion.
 */
#ifndef CORE_REPLICA_RUNS_H
#define CORE_REPLICA_RUNS_H

#include "core/shared/context.h"

#define RUNS_KEPT 32

/* This node's last runs, oldest first. */
struct runs {
    struct run {
        uint64_t id, end;
    } list[RUNS_KEPT];
    unsigned count;
    uint64_t forgiven;          /* runs up to this are too old to tell, or were found lost */
    uint64_t saved;             /* the journal position at which the current one is stored */
    uint64_t alone_born;        /* when the latest that took writes alone began to */
    uint64_t diverged_until_us; /* it has lately met a node with another history */
    bool wrote_alone, told_since_save;
    bool met_all; /* every member has greeted this run, and it is no old copy */
};

/* 0 if it has had none. */
uint64_t runs_current(const struct runs *runs);
/* With what it remembers for its contacts. An empty reader is a node without a past. */
void runs_decode(struct node *node, struct runs *runs, struct reader *in);
void runs_encode(const struct node *node, const struct runs *runs, struct buffer *out);
/* Whether this node's data goes as far as that position of that run. */
bool runs_reached(const struct runs *runs, uint64_t run, uint64_t position);
/* Begins a run. Unless `lost_run` is 0, it and all before it are written off. */
void runs_add(struct runs *runs, uint64_t lost_run, uint64_t *random);

#endif

/* node_locate: every owner's version of one key. */
#ifndef QUORUM_LOCATE_H
#define QUORUM_LOCATE_H

#include "quorum/peek.h"

/* Ends the questions that have waited long enough. */
void locate_tick(struct node *node);
void locate_on_peeked(struct node *node, const struct peeked *peeked);

#endif

/* The node's view of the ring's clocks. It writes only their fields of the context. */
#ifndef CORE_SHARED_TIMEKEEPING_H
#define CORE_SHARED_TIMEKEEPING_H

#include "core/shared/context.h"

/* Sets the node's `now_born`, `now_s` and `lead_s`. */
void timekeeping_read(struct node *node);
/* Ring time in place of the wall clock's, for the store. */
struct instant timekeeping_instant(const struct node *node);
/* The birth of a row that was written at that ring time, which has passed. */
uint64_t timekeeping_born_at(const struct node *node, uint32_t at_s);
/* Encodes a row for clients and backups: its birth and expiry become Unix times. */
void timekeeping_export(const struct node *node, struct row row, struct buffer *out);
/* The birth that it gives a row. */
uint64_t timekeeping_export_born(const struct node *node, uint64_t born);

#endif

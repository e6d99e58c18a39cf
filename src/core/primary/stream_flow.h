/* Flow control of a primary's stream: when a row may be written, and how its value gets there. */
#ifndef CORE_PRIMARY_STREAM_FLOW_H
#define CORE_PRIMARY_STREAM_FLOW_H

#include "core/primary/primary.h"
#include "core/primary/proposal.h"

/*
 * Whether a command that makes a value of that size may start: a huge one needs a reservation.
 * `spare_size` is as for reservation_make.
 */
bool stream_reserve(struct primary *primary, const struct proposal *proposal, uint32_t size,
                    uint32_t spare_size);
/* The most that a load for the proposal may read before it has to wait its turn. */
uint32_t stream_load_max_bytes(const struct node *node, const struct proposal *proposal);
/*
 * Whether this node, and the followers that are to get the row, have room for it; as the checks of
 * shared/flow.h. A large value that is the command's own is first sent ahead, so that the stream
 * need not wait for it.
 */
bool stream_may_write(struct primary *primary, const struct proposal *proposal,
                      const struct row *row, const struct delta *delta);
/* The slots that can be sent the delta, which may be NULL, in place of its row. */
unsigned stream_slots_with_base(const struct primary *primary, const struct delta *delta);
/* Sends a WRITE. A large row has a blob, which is pushed unless it has been sent ahead. */
void stream_send_row(const struct node *node, struct contact *to, const struct row *row,
                     const struct request_id *id);
/* Likewise a DELTA, which has a blob if it adds a large value. */
void stream_send_delta(const struct node *node, struct contact *to, const struct row *row,
                       const struct delta *delta, const struct request_id *id);
/* When the command has ended: takes back what was sent ahead in vain, and its reservation. */
void stream_end_command(struct node *node, const struct proposal *proposal);

#endif

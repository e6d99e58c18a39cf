/*
 * Writes rows into the ring in pipelined batches, in bounded memory. Every row is dated at
 * offers_open, so it loses to each write and delete made from then on.
 */
#ifndef CTL_OFFERS_H
#define CTL_OFFERS_H

#include "ctl/session.h"

#define OFFER_BATCHES 32

struct offer_batch {
    struct buffer body; /* empty while the batch is free */
    unsigned rows;
    double failing_since_s;
};

struct offers {
    /* The tally, complete after offers_close. */
    uint64_t applied, superseded, expired, too_large, too_old;
    uint64_t value_max_bytes;
    bool migrating; /* the ring has kept every tombstone since its migration began */

    struct channel *session;
    struct offer_batch batches[OFFER_BATCHES];
    struct offer_batch *filling;
    uint64_t born;
    double offset_s; /* ring time less this process's steady clock */
    int64_t lead_s;  /* of ring time over Unix time */
    size_t bytes_in_flight;
    unsigned batches_in_flight;
    bool only_if_absent;
};

/* With `only_if_absent`, a row also loses to any older row or tombstone of its key. */
void offers_open(struct offers *offers, struct channel *session, bool only_if_absent);
/* Unix time as the ring has it. This machine's wall clock plays no part. */
uint32_t offers_now_s(const struct offers *offers);
/* Copies the row, whose expiry is a Unix time. It may wait for earlier ones. */
void offers_add(struct offers *offers, const struct row *row);
/* Waits for all rows. */
void offers_close(struct offers *offers);
/* Prints what became of the rows that were not applied, if any. */
void offers_print_exceptions(const struct offers *offers);

/* Whether it left out rows that the ring might have had to take. */
static inline bool offers_incomplete(const struct offers *offers)
{
    return offers->too_large || offers->too_old;
}

/* The size of an item's value that --max-item-size must allow; 0 for a set of siblings. */
static inline uint32_t offer_value_size(const struct row *row)
{
    return row->marks & ROW_SIBLINGS ? 0 : row->value_size;
}

#endif

/* Writes the journal's records. Owns `batch`, `progress.appended` and the requests for syncs. */
#ifndef STORE_RECORDS_H
#define STORE_RECORDS_H

#include "store/state.h"

enum journal_record_kind {
    RECORD_PUT = 1,
    RECORD_DROP,
    RECORD_STATE,
    RECORD_FLOORS,
    RECORD_CLEAR,
    RECORD_DELTA,
    RECORD_STAGED,
};

/* Returns the value_copy that this makes. */
uint64_t record_put(struct store *store, uint32_t partition, const struct row *row);
/* What comes before the value in the record that the next call writes. */
void record_staged_head(uint8_t head[STAGED_HEAD_BYTES], uint32_t value_size);
/* As record_put, of a value that the disk has staged. It ends the batch, and starts a staged one.
 */
uint64_t record_staged_put(struct store *store, uint32_t partition, const struct row *row);
void record_delta(struct store *store, uint32_t partition, const struct row *row,
                  const struct delta *delta);
void record_drop(struct store *store, const struct store_key *key);
void record_state(struct store *store, uint32_t partition, const void *bytes, size_t size);
void record_floors(struct store *store, uint32_t partition, struct store_stamps floors);
void record_clear(struct store *store, uint32_t partition);
/* Hands this turn's batch to the disk, with a sync if one is due. */
void records_flush(struct store *store);

#endif

/*
 * The concurrent versions of a key under conflicts=siblings, as the value of a ROW_SIBLINGS row.
 *
 * A dot names each version. Writes that a primary makes on top of the key's row have each seen all
 * earlier ones, so they share one actor, and one counter covers any prefix of them: a version
 * vector of one entry. Any other write saw nothing, not even its own node's earlier writes, so it
 * is only ever covered by its exact dot.
 *
 * A set is the live versions, the covered prefix, and the exact dots retired most recently. Merging
 * is the union of each, less what is covered. Forgetting a retired dot can bring a superseded
 * version back as a sibling; it cannot lose one.
 *
 * Any other row counts as a set of one version, and a tombstone as the empty set.
 */
#ifndef MODEL_VERSIONS_H
#define MODEL_VERSIONS_H

#include "model/command.h"

/* A write that would make more versions than this is refused. */
#define VERSIONS_MAX 16
/* Accepted writes cannot be refused at handoff, so merging may go as far as this. */
#define VERSIONS_MERGED_MAX 255
#define VERSIONS_RETIRED_MAX 128
#define VERSIONS_CONTEXT_MAX_BYTES (12 + 16 * VERSIONS_MERGED_MAX)

struct dot {
    uint64_t actor;
    uint64_t counter;
};

struct version {
    struct dot dot;
    const uint8_t *value;
    uint64_t born;
    uint32_t value_size;
    uint32_t flags;
    uint32_t expires_s;
};

/* A cursor over a row's versions. Private. */
struct versions {
    struct reader retired;
    struct reader live;
    uint64_t covered;
    struct version single;
    bool has_single;
};

/* The row's value must outlive the cursor. A NULL row is the empty set. */
struct versions versions_of(const struct row *row);
bool versions_next(struct versions *versions, struct version *version);

unsigned versions_count(const struct row *row);
/* The version born last. False if there is none. */
bool versions_latest(const struct row *row, struct version *latest);

/*
 * Commutative and idempotent, and drops only superseded versions. Returns false, with `merged` a
 * copy of `a`, if `b` adds nothing. Otherwise its value overwrites `scratch`, which must hold
 * neither input; its stamp and birth are the higher ones, and it expires with its last version.
 */
bool versions_merge(const struct row *a, const struct row *b, struct buffer *scratch,
                    struct row *merged);

/*
 * Whether a merged row may be kept. A stand-in refuses a write that takes its hint beyond
 * VERSIONS_MAX; a primary refuses a hint, which then waits, beyond VERSIONS_MERGED_MAX.
 */
bool versions_within(const struct row *row, unsigned count_max);

/* Encodes any row, with its expiry and that of each version shifted as by expiry_shifted. */
void versions_encode_shifted(struct buffer *out, const struct row *row, int64_t by_s);

/* Has any row, and each version in it, expire by then. Its value may move into `scratch`. */
void versions_cap_expiry(struct row *row, uint32_t latest_s, struct buffer *scratch);

/* Appends the context that supersedes this row's versions, if it has any, and no others. */
void versions_context(const struct row *row, struct buffer *out);
/* Starts the value of a VERB_VERSIONS_SET; the data follows. A size of 0 supersedes nothing. */
void versions_context_put(struct buffer *out, const uint8_t *context, size_t size);

/* The row that a VERB_VERSIONS_GET saw, as far as the functions above need it. */
struct row versions_of_result(const uint8_t *key, size_t key_size, const struct result *result);

/*
 * For evaluate(): adds the value of a set or vset to `current`. `version` brings the dot, birth and
 * expiry. On success `row` is filled as by versions_merge.
 */
enum status versions_write(const struct command *command, const struct row *current,
                           struct version version, struct buffer *scratch, struct row *row);

#endif

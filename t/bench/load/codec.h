/* The client's side of each protocol. It shares no code with the server's, which it checks. */
#ifndef LOAD_CODEC_H
#define LOAD_CODEC_H

#include <sys/types.h>

#include "workload.h"

#define CODEC_TTL_S 86400 /* what touch and gat ask for */

/*
 * One key's part of a request. Reads may form a list: only hits are answered, with their keys, and
 * one more reply ends the list. Text reads always do.
 */
struct ask {
    enum verb verb;
    uint32_t key;
    uint64_t token; /* for cas */
    bool listed, first, last;
};

enum answer_kind {
    ANSWER_VALUE,
    ANSWER_END, /* of a list */
    ANSWER_DONE,
    ANSWER_MISS,
    ANSWER_REFUSED, /* not stored, or a stale token */
    ANSWER_ERROR,   /* `value` is the message */
};

/* Points into the parsed bytes. */
struct answer {
    enum answer_kind kind;
    const uint8_t *name, *value;
    size_t name_size, value_size;
    uint64_t token;
};

struct codec {
    void (*put)(const struct workload *workload, const struct ask *ask, struct buffer *out);
    /* Returns the reply's size, 0 if it is incomplete, or -1 if the bytes make no sense. */
    ssize_t (*parse)(const uint8_t *bytes, size_t size, struct answer *answer);
    bool lists_always; /* and an error ends the list */
};

extern const struct codec text_codec, meta_codec, binary_codec, redis_codec;

#endif

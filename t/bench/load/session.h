/* One connection's requests and the checking of their replies, without the socket. */
#ifndef LOAD_SESSION_H
#define LOAD_SESSION_H

#include "codec.h"
#include "tally.h"

/* What all sessions share. */
struct script {
    const struct codec *codec;
    struct workload workload;
    struct tally tally;
    uint64_t keys_left; /* to be drawn */
};

/* All zeroes is a fresh one. */
struct session {
    struct buffer in, out;
    struct buffer waiting; /* a `struct pending` for each key sent, from index `answered` on */
    size_t answered;
};

void session_free(struct session *session);
size_t session_waiting(const struct session *session);
/* Draws a request into `out`; its latency counts from `due_ns`. Needs keys_left above 0. */
void session_ask(struct session *session, struct script *script, uint64_t due_ns);
/*
 * Takes the whole replies out of `in`, which may put further requests into `out`. False if they
 * do not fit the requests.
 */
bool session_hear(struct session *session, struct script *script, uint64_t now_ns);
/* Counts all that waits as errors, and forgets it. */
void session_abandon(struct session *session, struct script *script, const char *reason);

#endif

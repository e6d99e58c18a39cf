/*
 * Runs crypt(3), which is slow on purpose, on threads of its own. A connection has one job at most,
 * which bounds the queue. Jobs for one hash run one at a time, so the slowest hash or the busiest
 * user leaves a thread to the others. Safe on any thread.
 */
#ifndef CLIENT_HASHER_H
#define CLIENT_HASHER_H

#include "loop/loop.h"
#include "proto/proto.h"

/* Few, as each may take 16 MB with yescrypt's usual cost. */
#define HASHER_THREADS 2

struct hasher;
struct hash_job;

struct hasher *hasher_open(void);
/* Once all jobs are freed. It does not wait for a hash under way. Accepts NULL. */
void hasher_close(struct hasher *hasher);

/* `hashes` holds one or more, each ending in NUL. Takes `done` over, and activates it at the end.
 */
struct hash_job *hasher_start(struct hasher *hasher, const struct buffer *hashes,
                              struct proto_span password, struct event *done);
/* If true, `*match` is the hash that the password gives, valid as long as the job, or NULL. */
bool hash_job_done(struct hash_job *job, const char **match);
/* At any time, on the thread of its event. Accepts NULL. */
void hash_job_free(struct hash_job *job);

#endif

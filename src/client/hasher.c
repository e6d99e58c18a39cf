#include "client/hasher.h"

#include <crypt.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/check.h"
#include "base/thread.h"
#include "log/log.h"

enum hash_job_state {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_DONE,
};

#define NO_MATCH SIZE_MAX

struct hash_job {
    struct hasher *hasher;
    struct buffer hashes, password; /* the password ends in NUL too */
    /* Under the mutex. */
    TAILQ_ENTRY(hash_job) in_jobs;
    enum hash_job_state state;
    struct event *done; /* NULL once it is abandoned to the thread that runs it */
    size_t match_at;    /* in `hashes` */
};

struct hasher {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    TAILQ_HEAD(, hash_job) jobs; /* those that are not done */
    unsigned references;         /* its owner and its threads */
    bool closing;
};

static bool same_bytes(const struct buffer *one, const struct buffer *other)
{
    return one->size == other->size && CRYPTO_memcmp(one->bytes, other->bytes, one->size) == 0;
}

static void job_destroy(struct hash_job *job)
{
    explicit_bzero(job->password.bytes, job->password.size);
    buffer_free(&job->password);
    buffer_free(&job->hashes);
    free(job);
}

static size_t find_match(const struct hash_job *job, struct crypt_data *scratch)
{
    const char *password = (const char *)job->password.bytes;
    /* crypt would take a password that holds a NUL for its first part. */
    if (strlen(password) + 1 != job->password.size)
        return NO_MATCH;
    for (size_t at = 0, size; at < job->hashes.size; at += size + 1) {
        const char *hash = (const char *)job->hashes.bytes + at;
        const char *made = crypt_rn(password, hash, scratch, sizeof *scratch);
        size = strlen(hash);
        if (made && strlen(made) == size && CRYPTO_memcmp(made, hash, size) == 0)
            return at;
    }
    return NO_MATCH;
}

/* With the mutex. Jobs for one hash start in order, so one that runs is the first of them. */
static struct hash_job *next_job(struct hasher *hasher)
{
    const struct hash_job *running[HASHER_THREADS];
    size_t count = 0;
    struct hash_job *job;
    TAILQ_FOREACH (job, &hasher->jobs, in_jobs) {
        bool waits = job->state == JOB_RUNNING;
        if (waits)
            running[count++] = job;
        for (size_t i = 0; i < count && !waits; i++)
            waits = same_bytes(&running[i]->hashes, &job->hashes);
        if (!waits)
            return job;
    }
    return NULL;
}

/* With the mutex. Equal jobs share the outcome, as a pool opens all its connections at once. */
static void finish_jobs(struct hasher *hasher, struct hash_job *ran, size_t match_at)
{
    struct hash_job *job, *next = ran;
    while ((job = next)) {
        next = TAILQ_NEXT(job, in_jobs);
        if (!same_bytes(&job->hashes, &ran->hashes) || !same_bytes(&job->password, &ran->password))
            continue;
        TAILQ_REMOVE(&hasher->jobs, job, in_jobs);
        job->state = JOB_DONE;
        job->match_at = match_at;
        if (job->done)
            event_active(job->done, 0, 0);
    }
    if (!ran->done)
        job_destroy(ran);
    pthread_cond_broadcast(&hasher->changed);
}

/* With the mutex, which it releases. */
static void hasher_release(struct hasher *hasher)
{
    bool last = --hasher->references == 0;
    pthread_mutex_unlock(&hasher->mutex);
    if (!last)
        return;
    pthread_cond_destroy(&hasher->changed);
    pthread_mutex_destroy(&hasher->mutex);
    free(hasher);
}

static void *run_jobs(void *context)
{
    struct hasher *hasher = context;
    struct crypt_data *scratch = must_calloc(1, sizeof *scratch);
    pthread_mutex_lock(&hasher->mutex);
    while (!hasher->closing) {
        struct hash_job *job = next_job(hasher);
        if (!job) {
            pthread_cond_wait(&hasher->changed, &hasher->mutex);
            continue;
        }
        job->state = JOB_RUNNING;
        pthread_mutex_unlock(&hasher->mutex);
        size_t match_at = find_match(job, scratch);
        pthread_mutex_lock(&hasher->mutex);
        finish_jobs(hasher, job, match_at);
    }
    free(scratch);
    hasher_release(hasher);
    return NULL;
}

struct hasher *hasher_open(void)
{
    struct hasher *hasher = must_calloc(1, sizeof *hasher);
    pthread_mutex_init(&hasher->mutex, NULL);
    pthread_cond_init(&hasher->changed, NULL);
    TAILQ_INIT(&hasher->jobs);
    hasher->references = 1 + HASHER_THREADS;
    for (size_t i = 0; i < HASHER_THREADS; i++) {
        pthread_t thread;
        if (!thread_start_behind(&thread, "hasher", run_jobs, hasher))
            log_fatal("cannot start a thread: out of memory or over the limit on processes");
        pthread_detach(thread);
    }
    return hasher;
}

void hasher_close(struct hasher *hasher)
{
    if (!hasher)
        return;
    pthread_mutex_lock(&hasher->mutex);
    hasher->closing = true;
    pthread_cond_broadcast(&hasher->changed);
    hasher_release(hasher);
}

struct hash_job *hasher_start(struct hasher *hasher, const struct buffer *hashes,
                              struct proto_span password, struct event *done)
{
    struct hash_job *job = must_malloc(sizeof *job);
    *job = (struct hash_job){.hasher = hasher, .done = done, .state = JOB_QUEUED};
    buffer_put(&job->hashes, hashes->bytes, hashes->size);
    buffer_reserve(&job->password, password.size + 1);
    buffer_put(&job->password, password.bytes, password.size);
    buffer_put_u8(&job->password, 0);
    pthread_mutex_lock(&hasher->mutex);
    TAILQ_INSERT_TAIL(&hasher->jobs, job, in_jobs);
    pthread_cond_signal(&hasher->changed);
    pthread_mutex_unlock(&hasher->mutex);
    return job;
}

bool hash_job_done(struct hash_job *job, const char **match)
{
    pthread_mutex_lock(&job->hasher->mutex);
    bool done = job->state == JOB_DONE;
    pthread_mutex_unlock(&job->hasher->mutex);
    if (done)
        *match = job->match_at == NO_MATCH ? NULL : (const char *)job->hashes.bytes + job->match_at;
    return done;
}

void hash_job_free(struct hash_job *job)
{
    if (!job)
        return;
    struct hasher *hasher = job->hasher;
    pthread_mutex_lock(&hasher->mutex);
    struct event *done = job->done;
    job->done = NULL;
    if (job->state == JOB_QUEUED)
        TAILQ_REMOVE(&hasher->jobs, job, in_jobs);
    if (job->state != JOB_RUNNING)
        job_destroy(job);
    pthread_mutex_unlock(&hasher->mutex);
    event_free(done);
}

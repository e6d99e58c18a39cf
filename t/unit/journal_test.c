/* The journal's threads, held at chosen points by standing in for calls of the C library. */
#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include "base/check.h"
#include "disk/journal.h"
#include "unit/store_rig.h"

#define PATIENCE_S 60

static atomic_bool gathering, joining;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

/* Writes are gathered only where syncs are quick. */
int fdatasync(int file)
{
    (void)file;
    return 0;
}

int sched_yield(void)
{
    gathering = true;
    while (!joining)
        usleep(100);
    return 0;
}

int pthread_join(pthread_t thread, void **result)
{
    joining = true;
    return ((__typeof__(pthread_join) *)dlsym(RTLD_NEXT, "pthread_join"))(thread, result);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void ignore_wake(void *context)
{
    (void)context;
}

static bool count_batch(void *count, struct reader batch, uint64_t position)
{
    (void)batch, (void)position;
    ++*(unsigned *)count;
    return true;
}

/* Returns once the batch is synced, or a thread has begun to gather. */
static void append_batch(struct journal *journal)
{
    struct journal_batch *batch = must_calloc(1, sizeof *batch);
    buffer_put_u8(&batch->bytes, 1);
    batch->size = FRAME_HEADER_BYTES + batch->bytes.size;
    uint64_t end = journal_written(journal) + batch->size;
    journal_append(journal, batch, true);
    struct histogram syncs = {0};
    for (struct disk_status status = {0}; status.synced < end && !gathering; usleep(1))
        journal_poll(journal, &status, &syncs);
}

/* The other thread does the last write and sync, so this one comes back to find nothing to do. */
static void a_close_ends_a_thread_that_is_gathering(void **state)
{
    (void)state;
    struct rig rig;
    struct volume volume;
    struct storage_error error;
    unsigned appended = 0, replayed = 0;
    struct disk_recovery recovery = {&replayed, .replay = count_batch};
    rig_prepare_real(&rig, (struct store_config){0});
    assert_true(volume_open(&volume, rig.path, &rig.config,
                            &(struct disk_host){.wake = ignore_wake}, &error) &&
                journal_prepare(rig.path, &error));
    alarm(PATIENCE_S);
    struct journal *journal =
        journal_open(&volume, MEGABYTE, 0, &recovery, (struct journal_heir){0});
    for (; !gathering; appended++)
        append_batch(journal);
    journal_close(journal);
    journal_close(journal_open(&volume, MEGABYTE, 0, &recovery, (struct journal_heir){0}));
    alarm(0);
    assert_int_equal(replayed, appended);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_close_ends_a_thread_that_is_gathering)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "disk/prefault.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/check.h"
#include "base/pages.h"
#include "base/thread.h"

struct prefaulter {
    pthread_t thread;
    sem_t asked;
    _Atomic(void *) page;
    atomic_bool closing;
};

/* Populating changes no byte, so it does no harm to a page that is in use, or freed, by now. */
static void *run(void *context)
{
    struct prefaulter *prefaulter = context;
    while (!prefaulter->closing) {
        sem_wait(&prefaulter->asked);
        void *page = atomic_exchange(&prefaulter->page, NULL);
        if (page)
            madvise(page, HUGE_PAGE_BYTES, MADV_POPULATE_WRITE);
    }
    return NULL;
}

struct prefaulter *prefaulter_open(void)
{
    struct prefaulter *prefaulter = must_calloc(1, sizeof *prefaulter);
    sem_init(&prefaulter->asked, 0, 0);
    if (!thread_start_behind(&prefaulter->thread, "prefault", run, prefaulter)) {
        free(prefaulter);
        return NULL;
    }
    return prefaulter;
}

void prefaulter_close(struct prefaulter *prefaulter)
{
    if (!prefaulter)
        return;
    prefaulter->closing = true;
    sem_post(&prefaulter->asked);
    pthread_join(prefaulter->thread, NULL);
    sem_destroy(&prefaulter->asked);
    free(prefaulter);
}

void prefaulter_ask(void *context, void *huge_page)
{
    struct prefaulter *prefaulter = context;
    prefaulter->page = huge_page;
    sem_post(&prefaulter->asked);
}

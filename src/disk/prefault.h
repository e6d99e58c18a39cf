/*
 * A thread that has the kernel clear fresh memory before the event loop first writes to it.
 * Clearing a huge page, after compacting memory to find one, can take milliseconds.
 */
#ifndef DISK_PREFAULT_H
#define DISK_PREFAULT_H

struct prefaulter;

/* NULL, with errno, if the thread cannot be started. */
struct prefaulter *prefaulter_open(void);
/* Accepts NULL. */
void prefaulter_close(struct prefaulter *prefaulter);
/* A store_config's `prefault`. It does not block, and drops an earlier page that still waits. */
void prefaulter_ask(void *context, void *huge_page);

#endif

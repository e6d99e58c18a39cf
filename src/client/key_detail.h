/*
 * memcached's `stats detail`: commands counted by what their keys have before a delimiter. Safe on
 * any thread. While it is on, all workers share one lock for it.
 */
#ifndef CLIENT_KEY_DETAIL_H
#define CLIENT_KEY_DETAIL_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/admin.h"

/* Commands of further prefixes are counted only in `left_out`. */
#define DETAIL_PREFIXES_MAX 4096

struct key_detail {
    atomic_bool enabled;
    _Atomic uint64_t left_out;
    uint8_t delimiter;
    pthread_mutex_t mutex;
    void *tree; /* tsearch's, of struct admin_detail */
    size_t count;
};

void key_detail_init(struct key_detail *detail, char delimiter, bool enabled);
void key_detail_destroy(struct key_detail *detail);
void key_detail_clear(struct key_detail *detail);

void key_detail_count(struct key_detail *detail, const struct command *command, enum status status);
/* All of the reply to `stats detail dump`. */
void key_detail_reply(struct key_detail *detail, struct proto_writer *writer,
                      const struct proto_context *context);

#endif

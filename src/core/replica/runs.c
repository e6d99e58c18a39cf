#include "core/replica/runs.h"

#include <sys/param.h>

#include "base/random.h"
#include "core/shared/contacts.h"
#include "ring/ring.h"

/* A run is a counter and these random bits, which tell apart two copies that count alike. */
#define RUN_RANDOM_BITS 24
#define REMEMBERED_MAX ((STORE_STATE_MAX_BYTES - 1024) / 24)

/* Stored:  forgiven:8 alone_born:8 count:1 (run:8 end:8)* count:2 (node:8 run:8 position:8)* */

uint64_t runs_current(const struct runs *runs)
{
    return runs->count ? runs->list[runs->count - 1].id : 0;
}

void runs_decode(struct node *node, struct runs *runs, struct reader *in)
{
    if (!in->left)
        return;
    runs->forgiven = reader_u64(in);
    runs->alone_born = reader_u64(in);
    unsigned count = reader_u8(in);
    in->failed |= count > RUNS_KEPT;
    for (; runs->count < count && !in->failed; runs->count++) {
        runs->list[runs->count].id = reader_u64(in);
        runs->list[runs->count].end = reader_u64(in);
    }
    if (runs->count)
        runs->list[runs->count - 1].end = store_progress(node->store)->appended;
    for (count = reader_u16(in); count && !in->failed; count--) {
        struct contact *contact = contacts_find(node, reader_u64(in));
        contact->runs.run = reader_u64(in);
        contact->runs.position = reader_u64(in);
    }
}

static unsigned encode_remembered(const struct node *node, const struct contact *contact,
                                  unsigned count, struct buffer *out)
{
    for (; contact && count < REMEMBERED_MAX; contact = LIST_NEXT(contact, link)) {
        if (!contact->runs.run || ring_removed(node->ring, contact->id))
            continue;
        buffer_put_u64(out, contact->id);
        buffer_put_u64(out, contact->runs.run);
        buffer_put_u64(out, contact->runs.position);
        count++;
    }
    return count;
}

void runs_encode(const struct node *node, const struct runs *runs, struct buffer *out)
{
    buffer_put_u64(out, runs->forgiven);
    buffer_put_u64(out, runs->alone_born);
    buffer_put_u8(out, (uint8_t)runs->count);
    for (unsigned i = 0; i < runs->count; i++) {
        buffer_put_u64(out, runs->list[i].id);
        buffer_put_u64(out, runs->list[i].end);
    }
    struct buffer remembered = {0};
    unsigned count = encode_remembered(node, LIST_FIRST(&node->contacts), 0, &remembered);
    count = encode_remembered(node, LIST_FIRST(&node->absent_contacts), count, &remembered);
    buffer_put_u16(out, (uint16_t)count);
    buffer_put(out, remembered.bytes, remembered.size);
    buffer_free(&remembered);
}

bool runs_reached(const struct runs *runs, uint64_t run, uint64_t position)
{
    for (unsigned i = 0; i < runs->count; i++)
        if (runs->list[i].id == run)
            return position <= runs->list[i].end;
    return run <= runs->forgiven;
}

void runs_add(struct runs *runs, uint64_t lost_run, uint64_t *random)
{
    uint64_t id = ((MAX(lost_run, runs_current(runs)) >> RUN_RANDOM_BITS) + 1) << RUN_RANDOM_BITS |
                  random_below(random, 1u << RUN_RANDOM_BITS);
    if (lost_run) {
        runs->count = 0;
        runs->forgiven = id - 1;
    } else if (runs->count == RUNS_KEPT) {
        runs->forgiven = runs->list[0].id;
        memmove(runs->list, runs->list + 1, --runs->count * sizeof runs->list[0]);
    }
    runs->list[runs->count++] = (struct run){id, UINT64_MAX};
}

#include "core/shared/pause.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "core/shared/continuation.h"

/* Of one link, besides its largest message. A follower that is so far behind is not needed. */
#define PAUSED_MAX_BYTES (8u << 20)
/* Bases that are read before their turn. */
#define READ_AHEAD_MAX_BYTES (4u << 20)

struct paused_message {
    struct paused_message *next;
    struct transfer *transfer;
    size_t size, read_ahead_bytes;
    uint8_t type;
    uint8_t body[];
};

struct pause_load {
    struct continuation continuation;
    struct contact *from;
};

static size_t weight_of(const struct paused_message *message)
{
    return sizeof *message + message->size + (message->transfer ? message->transfer->size : 0);
}

static void pop(struct contact_paused *paused)
{
    struct paused_message *message = paused->first;
    paused->first = message->next;
    paused->bytes -= weight_of(message);
    paused->read_ahead_bytes -= message->read_ahead_bytes;
    if (!paused->first)
        paused->largest_bytes = 0;
    transfer_release(message->transfer);
    free(message);
}

void pause_drop(struct contact *contact)
{
    while (contact->paused.first)
        pop(&contact->paused);
    contact->paused = (struct contact_paused){0};
}

static void ignore_load(void *context)
{
    (void)context;
}

/* Returns the bytes that it has asked the disk for. */
static size_t read_ahead(struct node *node, const struct contact_paused *paused, struct reader body)
{
    struct row row, base;
    if (!row_decode_without_value(&body, &row) ||
        paused->read_ahead_bytes + row.value_size > READ_AHEAD_MAX_BYTES)
        return 0;
    struct store_key key = context_hash_key(node, row.key, row.key_size);
    if (store_get(node->store, &key, &base, NULL) != STORE_ON_DISK)
        return 0;
    store_load(node->store, &key, ignore_load, NULL);
    return row.value_size;
}

static void push(struct node *node, struct contact_paused *paused, const struct message *message)
{
    struct paused_message *kept = must_malloc(sizeof *kept + message->body.left);
    *kept = (struct paused_message){.transfer = transfer_hold(message->transfer),
                                    .size = message->body.left,
                                    .type = message->type};
    if (kept->size)
        memcpy(kept->body, message->body.next, kept->size);
    if (paused->first && message->type == MESSAGE_DELTA)
        kept->read_ahead_bytes = read_ahead(node, paused, message->body);
    *(paused->first ? &paused->last->next : &paused->first) = kept;
    paused->last = kept;
    paused->bytes += weight_of(kept);
    paused->largest_bytes = MAX(paused->largest_bytes, weight_of(kept));
    paused->read_ahead_bytes += kept->read_ahead_bytes;
}

static void resume(struct node *node, struct contact *from)
{
    struct contact_paused *paused = &from->paused;
    paused->waits = false;
    while (paused->first && !paused->waits) {
        struct paused_message *kept = paused->first;
        struct message message = {reader_of(kept->body, kept->size), kept->type, kept->transfer};
        if (!paused->malformed && !(kept->transfer && transfer_lost(kept->transfer)))
            paused->malformed = !node->dispatch(node, from, &message, 1);
        if (!paused->waits)
            pop(paused);
    }
}

static bool overfull(const struct contact_paused *paused)
{
    return paused->bytes > paused->largest_bytes + PAUSED_MAX_BYTES;
}

/* Handles the messages up to the first that may pause the rest. Returns how many; 0 if malformed.
 */
static size_t dispatch_run(struct node *node, struct contact *from, struct message *messages,
                           size_t count)
{
    size_t run = 1;
    while (run < count && messages[run - 1].type != MESSAGE_DELTA)
        run++;
    struct message last = messages[run - 1];
    if (!node->dispatch(node, from, messages, run))
        return 0;
    if (from->paused.waits && !from->paused.first)
        push(node, &from->paused, &last);
    return run;
}

bool pause_receive(struct node *node, struct contact *from, struct message *messages, size_t count)
{
    struct contact_paused *paused = &from->paused;
    for (size_t done = 0; done < count && !paused->malformed;) {
        uint8_t type = messages[done].type;
        if (paused->waits && type != MESSAGE_READ && type != MESSAGE_READ_REPLY) {
            push(node, paused, &messages[done++]);
            if (overfull(paused))
                resume(node, from);
            continue;
        }
        size_t run = dispatch_run(node, from, messages + done, paused->waits ? 1 : count - done);
        if (!run)
            return false;
        done += run;
    }
    return !paused->malformed;
}

static void loaded(void *context)
{
    struct pause_load *load = context;
    resume(load->continuation.node, load->from);
    continuation_free(&load->continuation);
}

bool pause_until_loaded(struct node *node, const struct delivery *delivery)
{
    if (node->disk_stuck || overfull(&delivery->from->paused))
        return false;
    struct pause_load *load = continuation_new(node, sizeof *load, NULL);
    load->from = delivery->from;
    delivery->from->paused.waits = true;
    store_load(node->store, &delivery->key, loaded, load);
    return true;
}

void pause_tick(struct node *node)
{
    if (!node->disk_stuck)
        return;
    struct contact *contact;
    LIST_FOREACH (contact, &node->contacts, link)
        resume(node, contact);
}

#include "core/protocol/repair_messages.h"

#include <lz4.h>

#include "model/command.h"

#define USED_ITEM_BYTES 5

static size_t begin_tagged(struct peer *to, uint8_t type, uint32_t partition, uint64_t tag)
{
    size_t start = message_begin(to, type, partition);
    buffer_put_u64(&to->out, tag);
    return start;
}

void message_send_read_repair(struct peer *to, struct message_key key)
{
    size_t start = peer_begin(to, MESSAGE_READ_REPAIR);
    message_put_key(&to->out, key);
    peer_end(to, start);
}

bool message_decode_read_repair(struct reader *in, struct message_key *key)
{
    *key = message_decode_key(in);
    return !in->failed;
}

size_t message_send_copy(struct peer *to, const struct row *row)
{
    size_t start = peer_begin(to, MESSAGE_COPY);
    row_encode(&to->out, row);
    return message_end(to, start);
}

bool message_decode_copy(struct reader *in, struct row *row)
{
    return row_decode(in, row);
}

size_t message_send_compare(struct peer *to, uint32_t partition,
                            const struct message_compare *compare)
{
    size_t start = begin_tagged(to, MESSAGE_COMPARE, partition, compare->tag);
    buffer_put_u64(&to->out, compare->root);
    buffer_put_u8(&to->out, compare->patient);
    return message_end(to, start);
}

bool message_decode_compare(struct reader *in, struct message_compare *compare)
{
    compare->tag = reader_u64(in);
    compare->root = reader_u64(in);
    compare->patient = reader_u8(in);
    return !in->failed;
}

size_t message_send_leaves(struct peer *to, uint32_t partition, const struct message_leaves *leaves)
{
    size_t start = begin_tagged(to, MESSAGE_LEAVES, partition, leaves->tag);
    buffer_put_u8(&to->out, leaves->verdict);
    if (leaves->verdict == LEAVES_FOLLOW) {
        buffer_put_u64(&to->out, leaves->inexact);
        for (unsigned leaf = 0; leaf < MESSAGE_LEAVES_COUNT; leaf++)
            buffer_put_u64(&to->out, leaves->leaves[leaf]);
    }
    return message_end(to, start);
}

bool message_decode_leaves(struct reader *in, struct message_leaves *leaves)
{
    *leaves = (struct message_leaves){.tag = reader_u64(in)};
    leaves->verdict = reader_u8(in);
    if (leaves->verdict == LEAVES_FOLLOW) {
        leaves->inexact = reader_u64(in);
        for (unsigned leaf = 0; leaf < MESSAGE_LEAVES_COUNT; leaf++)
            leaves->leaves[leaf] = reader_u64(in);
    }
    return !in->failed && leaves->verdict <= LEAVES_FOLLOW;
}

size_t message_send_list(struct peer *to, uint32_t partition, const struct message_list *list)
{
    size_t start = begin_tagged(to, MESSAGE_LIST, partition, list->tag);
    buffer_put_u64(&to->out, list->from);
    buffer_put_u64(&to->out, list->until);
    return message_end(to, start);
}

bool message_decode_list(struct reader *in, struct message_list *list)
{
    list->tag = reader_u64(in);
    list->from = reader_u64(in);
    list->until = reader_u64(in);
    return !in->failed && list->from < list->until && list->until <= SCAN_END;
}

size_t message_begin_listing(struct peer *to, uint32_t partition, uint64_t tag, uint64_t next)
{
    size_t start = begin_tagged(to, MESSAGE_LISTING, partition, tag);
    buffer_put_u64(&to->out, next);
    return start;
}

bool message_decode_listing(struct reader *in, struct message_listing *listing)
{
    listing->tag = reader_u64(in);
    listing->next = reader_u64(in);
    listing->items = *in;
    return !in->failed;
}

void message_add_listing_item(struct peer *to, const struct listing_item *item)
{
    message_put_key(&to->out, item->key);
    buffer_put_u64(&to->out, item->stamp);
    buffer_put_u8(&to->out, item->tombstone);
}

bool message_decode_listing_item(struct reader *items, struct listing_item *item)
{
    item->key = message_decode_key(items);
    item->stamp = reader_u64(items);
    item->tombstone = reader_u8(items);
    return !items->failed && item->key.size;
}

size_t message_send_copies(struct peer *to, uint32_t partition, const struct message_copies *copies)
{
    size_t start = begin_tagged(to, MESSAGE_COPIES, partition, copies->tag);
    size_t size = copies->rows.left;
    buffer_put_u32(&to->out, (uint32_t)size);
    int packed = !size ? 0
                       : LZ4_compress_default((const char *)copies->rows.next,
                                              (char *)buffer_reserve(&to->out, size), (int)size,
                                              (int)size - 1);
    if (packed > 0)
        to->out.size += (size_t)packed;
    else
        buffer_put(&to->out, copies->rows.next, size);
    return message_end(to, start);
}

bool message_decode_copies(struct reader *in, struct message_copies *copies,
                           struct buffer *unpacked)
{
    copies->tag = reader_u64(in);
    size_t size = reader_u32(in);
    /* LZ4 expands by at most 255 times, which bounds what a false size can make us allocate. */
    if (in->failed || size > RING_FRAME_MAX_BYTES || size < in->left || size / 256 > in->left)
        return false;
    copies->rows = *in;
    if (size == in->left)
        return true;
    char *bytes = (char *)buffer_reserve(unpacked, size);
    copies->rows = reader_of(bytes, size);
    return LZ4_decompress_safe((const char *)in->next, bytes, (int)in->left, (int)size) ==
           (int)size;
}

size_t message_send_tag(struct peer *to, uint8_t type, uint32_t partition, uint64_t tag)
{
    return message_end(to, begin_tagged(to, type, partition, tag));
}

bool message_decode_tag(struct reader *in, uint64_t *tag)
{
    *tag = reader_u64(in);
    return !in->failed;
}

void message_send_finish_reply(struct peer *to, uint32_t partition, uint64_t tag, bool finished)
{
    size_t start = begin_tagged(to, MESSAGE_FINISH_REPLY, partition, tag);
    buffer_put_u8(&to->out, finished);
    peer_end(to, start);
}

bool message_decode_finish_reply(struct reader *in, uint64_t *tag, bool *finished)
{
    *tag = reader_u64(in);
    *finished = reader_u8(in);
    return !in->failed;
}

void message_send_compare_all(struct peer *to)
{
    peer_end(to, peer_begin(to, MESSAGE_COMPARE_ALL));
}

void message_send_evict(struct peer *to, uint32_t partition, const struct message_evict *evict)
{
    size_t start = message_begin(to, MESSAGE_EVICT, partition);
    buffer_put_u64(&to->out, evict->horizon);
    buffer_put_u64(&to->out, evict->below);
    buffer_put_u8(&to->out, evict->uses);
    peer_end(to, start);
}

bool message_decode_evict(struct reader *in, struct message_evict *evict)
{
    evict->horizon = reader_u64(in);
    evict->below = reader_u64(in);
    evict->uses = reader_u8(in);
    return !in->failed;
}

void message_send_used_ask(struct peer *to, uint32_t partition, const struct message_used_ask *ask)
{
    size_t start = begin_tagged(to, MESSAGE_USED_ASK, partition, ask->tag);
    buffer_put_u64(&to->out, ask->below);
    peer_end(to, start);
}

bool message_decode_used_ask(struct reader *in, struct message_used_ask *ask)
{
    ask->tag = reader_u64(in);
    ask->below = reader_u64(in);
    return !in->failed;
}

size_t message_begin_used(struct peer *to, uint32_t partition, uint64_t tag, bool last)
{
    size_t start = begin_tagged(to, MESSAGE_USED, partition, tag);
    buffer_put_u8(&to->out, last);
    return start;
}

bool message_decode_used(struct reader *in, struct message_used *used)
{
    used->tag = reader_u64(in);
    used->last = reader_u8(in);
    used->items = *in;
    return !in->failed && in->left % USED_ITEM_BYTES == 0;
}

void message_add_used_item(struct peer *to, struct used_item item)
{
    buffer_put_u32(&to->out, item.position);
    buffer_put_u8(&to->out, item.uses);
}

struct used_item message_decode_used_item(struct reader *items)
{
    struct used_item item = {.position = reader_u32(items)};
    item.uses = reader_u8(items);
    return item;
}

void message_send_hinted(struct peer *to, uint32_t partitions, const struct message_hinted *hinted)
{
    size_t start = peer_begin(to, MESSAGE_HINTED);
    buffer_put_u64(&to->out, hinted->floor);
    buffer_put(&to->out, hinted->partitions, hinted_bytes(partitions));
    peer_end_lazily(to, start);
}

bool message_decode_hinted(struct reader *in, uint32_t partitions, struct message_hinted *hinted)
{
    hinted->floor = reader_u64(in);
    hinted->partitions = reader_bytes(in, hinted_bytes(partitions));
    return !in->failed;
}

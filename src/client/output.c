#include "client/output.h"

#include <sys/param.h>

/* A full output holds at most this many blobs, and bytes around each. */
#define PARTS_MAX (2 * (OUTPUT_FULL_BYTES / BLOB_MIN_BYTES) + 3)
#define SPARE_CAPACITY_BYTES (64u << 10)
/* The kernel would go on with a huge value for as long as the client keeps up. */
#define PART_MAX_BYTES (4u << 20)

static const struct proto_splice *splice_at(const struct output *output, size_t index)
{
    const struct buffer *splices = &output->writer.splices;
    if (index >= splices->size / sizeof(struct proto_splice))
        return NULL;
    return (const struct proto_splice *)(const void *)splices->bytes + index;
}

size_t output_size(const struct output *output)
{
    size_t size = output->writer.bytes.size;
    const struct proto_splice *splice;
    for (size_t i = 0; (splice = splice_at(output, i)); i++)
        size += splice->blob->size;
    return size;
}

/* The unsent run at the cursor, which is a copy of the output's own. Empty only at the end. */
static struct iovec next_part(const struct output *cursor)
{
    const struct buffer *bytes = &cursor->writer.bytes;
    const struct proto_splice *splice = splice_at(cursor, cursor->sent_splices);
    size_t end = splice ? splice->offset : bytes->size;
    if (end > cursor->sent_bytes)
        return (struct iovec){bytes->bytes + cursor->sent_bytes, end - cursor->sent_bytes};
    if (!splice)
        return (struct iovec){0};
    return (struct iovec){splice->blob->bytes + cursor->sent_of_blob,
                          splice->blob->size - cursor->sent_of_blob};
}

/* `size` is at most that of next_part. */
static void skip(struct output *cursor, size_t size)
{
    const struct proto_splice *splice = splice_at(cursor, cursor->sent_splices);
    if (!splice || splice->offset > cursor->sent_bytes) {
        cursor->sent_bytes += size;
    } else if ((cursor->sent_of_blob += size) == splice->blob->size) {
        cursor->sent_of_blob = 0;
        cursor->sent_splices++;
    }
}

ssize_t output_send(struct output *output, struct stream *stream, struct spare_buffers *spares)
{
    struct iovec parts[PARTS_MAX];
    size_t count = 0;
    struct output cursor = *output;
    for (bool cut = false;
         !cut && count < PARTS_MAX && (parts[count] = next_part(&cursor)).iov_len;) {
        cut = parts[count].iov_len > PART_MAX_BYTES;
        parts[count].iov_len = MIN(parts[count].iov_len, PART_MAX_BYTES);
        skip(&cursor, parts[count++].iov_len);
    }

    ssize_t sent = stream_write(stream, parts, count);
    if (sent < 0)
        return sent;
    size_t left = (size_t)sent;
    for (size_t i = 0; left && i < count; i++) {
        size_t size = MIN(left, parts[i].iov_len);
        skip(output, size);
        left -= size;
    }
    if (next_part(output).iov_len)
        stream_watch_room(stream, true);
    else
        output_clear(output, spares);
    return sent;
}

void output_copy_unsent(const struct output *output, struct buffer *out)
{
    struct output cursor = *output;
    for (struct iovec part; (part = next_part(&cursor)).iov_len; skip(&cursor, part.iov_len))
        buffer_put(out, part.iov_base, part.iov_len);
}

void output_clear(struct output *output, struct spare_buffers *spares)
{
    struct buffer *bytes = &output->writer.bytes;
    if (output->writer.splices.capacity) {
        const struct proto_splice *splice;
        for (size_t i = 0; (splice = splice_at(output, i)); i++)
            blob_release(splice->blob);
        buffer_free(&output->writer.splices);
    }
    /* One large buffer is kept too, for a single client that asks for much. */
    if (bytes->capacity && spares->count < SPARE_BUFFERS_MAX &&
        bytes->capacity <= (spares->count ? SPARE_CAPACITY_BYTES : 2 * OUTPUT_FULL_BYTES)) {
        bytes->size = 0;
        spares->items[spares->count++] = *bytes;
        *bytes = (struct buffer){0};
    } else {
        buffer_free(bytes);
    }
    output->sent_bytes = output->sent_splices = output->sent_of_blob = 0;
}

void spare_buffers_free(struct spare_buffers *spares)
{
    while (spares->count)
        buffer_free(&spares->items[--spares->count]);
}

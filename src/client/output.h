/* A connection's unsent replies: the codec's bytes with blobs spliced in, sent without copying. */
#ifndef CLIENT_OUTPUT_H
#define CLIENT_OUTPUT_H

#include "net/stream.h"
#include "proto/proto.h"

/* Past this, no more replies are made until all have left. One reply may overshoot it. */
#define OUTPUT_FULL_BYTES (256u << 10)
#define OUTPUT_LEAN_BYTES (4u << 10)
#define SPARE_BUFFERS_MAX 64

/* One thread's empty buffers, so that a busy connection allocates none and an idle one has none. */
struct spare_buffers {
    struct buffer items[SPARE_BUFFERS_MAX];
    size_t count;
};

struct output {
    struct proto_writer writer;
    size_t sent_bytes, sent_splices, sent_of_blob;
    bool lean;      /* memory is short, so it is full at OUTPUT_LEAN_BYTES */
    bool unbounded; /* it is never full; see saving.c */
};

static inline bool output_empty(const struct output *output)
{
    return !output->writer.bytes.size && !output->writer.splices.size;
}

/* All that was written since the output was last empty, sent or not. */
size_t output_size(const struct output *output);

static inline bool output_full(const struct output *output)
{
    const struct proto_writer *writer = &output->writer;
    return (writer->splices.size ? output_size(output) : writer->bytes.size) >=
               (output->lean ? OUTPUT_LEAN_BYTES : OUTPUT_FULL_BYTES) &&
           !output->unbounded;
}

static inline struct proto_writer *output_writer(struct output *output,
                                                 struct spare_buffers *spares)
{
    if (!output->writer.bytes.capacity && spares->count)
        output->writer.bytes = spares->items[--spares->count];
    return &output->writer;
}

/* One write; returns as stream_write does. */
ssize_t output_send(struct output *output, struct stream *stream, struct spare_buffers *spares);
void output_copy_unsent(const struct output *output, struct buffer *out);
/* Drops what is unsent. */
void output_clear(struct output *output, struct spare_buffers *spares);
void spare_buffers_free(struct spare_buffers *spares);

#endif

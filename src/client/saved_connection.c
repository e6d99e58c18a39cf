#include "client/saved_connection.h"

static void put_part(struct buffer *out, struct reader part)
{
    buffer_put_u32(out, (uint32_t)part.left);
    buffer_put(out, part.next, part.left);
}

static struct reader get_part(struct reader *in)
{
    return reader_part(in, reader_u32(in));
}

void saved_connection_encode(struct buffer *out, const struct saved_connection *saved)
{
    buffer_put_u32(out, (uint32_t)saved->descriptor);
    buffer_put_u8(out, saved->ending);
    put_part(out, saved->names);
    put_part(out, saved->input);
    put_part(out, saved->output);
    put_part(out, saved->parser);
}

bool saved_connection_next(struct reader *in, struct saved_connection *saved)
{
    saved->descriptor = (int)reader_u32(in);
    saved->ending = reader_u8(in);
    saved->names = get_part(in);
    saved->input = get_part(in);
    saved->output = get_part(in);
    saved->parser = get_part(in);
    return !in->failed && (!saved->names.left || !saved->names.next[saved->names.left - 1]);
}

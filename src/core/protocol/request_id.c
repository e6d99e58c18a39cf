#include "core/protocol/request_id.h"

#include "model/command.h"

void request_id_encode(struct buffer *out, const struct request_id *id)
{
    if (id->origin) {
        buffer_put_u64(out, id->origin);
        buffer_put_u64(out, id->tag);
        buffer_put_u8(out, id->status);
    }
}

bool request_id_decode(struct reader *in, struct request_id *id)
{
    *id = (struct request_id){0};
    if (in->left) {
        id->origin = reader_u64(in);
        id->tag = reader_u64(in);
        id->status = reader_u8(in);
    }
    return !in->failed && id->status < STATUS_COUNT;
}

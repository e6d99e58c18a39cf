#include "codec.h"

/* As on the wire: big-endian, without padding. */
struct header {
    uint8_t magic, opcode;
    uint16_t key_size;
    uint8_t extras_size, data_type;
    uint16_t status;
    uint32_t body_size, opaque;
    uint64_t token;
};

enum {
    MAGIC_REQUEST = 0x80,
    MAGIC_REPLY = 0x81
};
enum {
    OPCODE_GET = 0x00,
    OPCODE_NOOP = 0x0a,
    OPCODE_GETKQ = 0x0d
};
enum {
    OPCODE_GAT = 0x1d,
    OPCODE_GATKQ = 0x24
};
enum {
    STATUS_OK = 0,
    STATUS_NOT_FOUND = 1,
    STATUS_EXISTS = 2,
    STATUS_NOT_STORED = 5
};

#define TTL_BYTES                                                         \
    {                                                                     \
        0, CODEC_TTL_S >> 16, CODEC_TTL_S >> 8 & 0xff, CODEC_TTL_S & 0xff \
    }
#define BY_ONE_IF_PRESENT                      \
    {                                          \
        [7] = 1, [16] = 0xff, 0xff, 0xff, 0xff \
    }

static const struct form {
    uint8_t opcode, extras_size, extras[20];
} forms[VERB_COUNT] = {
    [VERB_GET] = {OPCODE_GET, 0, {0}},
    [VERB_GETS] = {OPCODE_GET, 0, {0}},
    [VERB_GAT] = {OPCODE_GAT, 4, TTL_BYTES},
    [VERB_SET] = {0x01, 8, {0}},
    [VERB_ADD] = {0x02, 8, {0}},
    [VERB_REPLACE] = {0x03, 8, {0}},
    [VERB_APPEND] = {0x0e, 0, {0}},
    [VERB_PREPEND] = {0x0f, 0, {0}},
    [VERB_CAS] = {0x01, 8, {0}},
    [VERB_INCR] = {0x05, 20, BY_ONE_IF_PRESENT},
    [VERB_DECR] = {0x06, 20, BY_ONE_IF_PRESENT},
    [VERB_DELETE] = {0x04, 0, {0}},
    [VERB_TOUCH] = {0x1c, 4, TTL_BYTES},
};

static void binary_put(const struct workload *workload, const struct ask *ask, struct buffer *out)
{
    const struct form *form = &forms[ask->verb];
    size_t value_size = workload_value_size(workload, ask->verb);
    struct header header = {
        .magic = MAGIC_REQUEST,
        .opcode = form->opcode,
        .key_size = htobe16((uint16_t)workload->plan->key_size),
        .extras_size = form->extras_size,
        .body_size = htobe32((uint32_t)(form->extras_size + workload->plan->key_size + value_size)),
        .token = htobe64(ask->token),
    };
    if (ask->listed)
        header.opcode = ask->verb == VERB_GAT ? OPCODE_GATKQ : OPCODE_GETKQ;
    buffer_put(out, &header, sizeof header);
    buffer_put(out, form->extras, form->extras_size);
    if (value_size && form->extras_size) {
        uint32_t ttl = htobe32(workload_ttl(workload, ask->key));
        memcpy(out->bytes + out->size - sizeof ttl, &ttl, sizeof ttl);
    }
    workload_put_name(workload, ask->key, out);
    if (value_size)
        workload_put_value(workload, ask->key, value_size, out);
    if (ask->listed && ask->last) {
        header = (struct header){.magic = MAGIC_REQUEST, .opcode = OPCODE_NOOP};
        buffer_put(out, &header, sizeof header);
    }
}

static enum answer_kind kind_of(const struct header *header)
{
    uint16_t status = be16toh(header->status);
    if (status == STATUS_NOT_FOUND)
        return ANSWER_MISS;
    if (status == STATUS_EXISTS || status == STATUS_NOT_STORED)
        return ANSWER_REFUSED;
    if (status != STATUS_OK)
        return ANSWER_ERROR;
    if (header->opcode == OPCODE_NOOP)
        return ANSWER_END;
    bool reads = header->opcode == OPCODE_GET || header->opcode == OPCODE_GETKQ ||
                 header->opcode == OPCODE_GAT || header->opcode == OPCODE_GATKQ;
    return reads ? ANSWER_VALUE : ANSWER_DONE;
}

static ssize_t binary_parse(const uint8_t *bytes, size_t size, struct answer *answer)
{
    struct header header;
    if (size < sizeof header)
        return 0;
    memcpy(&header, bytes, sizeof header);
    size_t body_size = be32toh(header.body_size), key_size = be16toh(header.key_size);
    if (header.magic != MAGIC_REPLY || body_size < header.extras_size + key_size)
        return -1;
    if (size < sizeof header + body_size)
        return 0;
    const uint8_t *name = bytes + sizeof header + header.extras_size;
    *answer = (struct answer){
        .kind = kind_of(&header),
        .name = name,
        .name_size = key_size,
        .value = name + key_size,
        .value_size = body_size - header.extras_size - key_size,
        .token = be64toh(header.token),
    };
    return (ssize_t)(sizeof header + body_size);
}

const struct codec binary_codec = {binary_put, binary_parse, false};

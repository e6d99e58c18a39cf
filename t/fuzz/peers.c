/*
 * Peer messages, through real nodes: a short run of the simulator in which frames are damaged on
 * their way. The nodes may then answer wrongly or stall, but must not crash. An input is
 *
 *   seed:2 (type:1 skip:1 how:1 offset:1 value:4)*
 *
 * An edit hits the first frame of its type after `skip` others. With the top bit of `how` it then
 * starts over at the next offset, since a run costs far more than a frame.
 */
#include "base/check.h"
#include "base/random.h"
#include "core/protocol/message.h"
#include "fuzz/fuzz.h"
#include "sim/scenario.h"

#define EDITS_MAX 32
#define HOW_AGAIN 0x80
#define RUN_US (4 * SECOND_US)

enum how {
    HOW_SET_BYTE,
    HOW_ADD_BYTE,
    HOW_SET_WORD,
    HOW_SET_LONG,
    HOW_CUT,
    HOW_EXTEND,
    HOW_RETYPE,
    HOW_REPEAT,
    HOW_DROP,
    HOW_COUNT,
};

struct edit {
    uint8_t type, skip, how, offset;
    unsigned seen;
    uint32_t value;
};

struct attack {
    struct world world;
    struct edit edits[EDITS_MAX];
    size_t count;
};

struct frame {
    uint8_t type;
    unsigned copies;
    struct buffer body;
};

static void apply_edit(const struct edit *edit, struct frame *frame)
{
    struct buffer *body = &frame->body;
    size_t offset = body->size ? edit->offset % body->size : 0;
    uint64_t value = htole64((uint64_t)(int32_t)edit->value);
    buffer_reserve(body, sizeof value); /* what is written past the end is not sent */
    switch (edit->how % HOW_COUNT) {
    case HOW_SET_BYTE:
        body->bytes[offset] = (uint8_t)edit->value;
        break;
    case HOW_ADD_BYTE:
        body->bytes[offset] += (uint8_t)edit->value;
        break;
    case HOW_SET_WORD:
        memcpy(body->bytes + offset, &value, sizeof(uint32_t));
        break;
    case HOW_SET_LONG:
        memcpy(body->bytes + offset, &value, sizeof value);
        break;
    case HOW_CUT:
        body->size = offset;
        break;
    case HOW_EXTEND:
        buffer_put(body, &value, 1 + edit->offset % sizeof value);
        break;
    case HOW_RETYPE:
        frame->type = (uint8_t)edit->value;
        break;
    default:
        frame->copies = edit->how % HOW_COUNT == HOW_REPEAT ? 2 : 0;
    }
}

static void tamper(struct world *world, struct buffer *frames)
{
    struct attack *attack = CONTAINER_OF(world, struct attack, world);
    struct buffer out = {0};
    for (struct reader in = reader_of(frames->bytes, frames->size); in.left;) {
        uint32_t size = reader_u32(&in);
        uint8_t type = reader_u8(&in);
        struct frame frame = {.type = type, .copies = 1};
        buffer_put(&frame.body, reader_bytes(&in, size), size);
        for (struct edit *edit = attack->edits; edit < attack->edits + attack->count; edit++) {
            if (edit->type != type || edit->seen++ != edit->skip)
                continue;
            apply_edit(edit, &frame);
            edit->offset++;
            if (edit->how & HOW_AGAIN)
                edit->seen = 0;
        }
        while (frame.copies--) {
            buffer_put_u32(&out, (uint32_t)frame.body.size);
            buffer_put_u8(&out, frame.type);
            buffer_put(&out, frame.body.bytes, frame.body.size);
        }
        buffer_free(&frame.body);
    }
    buffer_free(frames);
    *frames = out;
    world->failed |= world->now_us > RUN_US; /* ends the run */
}

void fuzz_peers(const uint8_t *bytes, size_t size)
{
    char *const pins[] = {"operations=60", "duration_ms=1000", "padding_bytes=0", "partitions=2"};
    struct reader in = reader_of(bytes, size);
    uint16_t seed = reader_u16(&in);
    struct coverage coverage = {0};
    struct attack attack = {
        .world = {.random = random_mix(seed), .coverage = &coverage, .tamper = tamper}};
    settings_choose(&attack.world.settings, seed, (struct pins){pins, COUNT_OF(pins)}, NULL);
    while (in.left && attack.count < EDITS_MAX) {
        struct edit *edit = &attack.edits[attack.count++];
        edit->type = reader_u8(&in) % MESSAGE_END;
        edit->skip = reader_u8(&in) % 16;
        edit->how = reader_u8(&in);
        edit->offset = reader_u8(&in);
        edit->value = reader_u32(&in);
    }
    scenario_run(&attack.world);
}

/* Every peer message of the core: whole, cut short at each byte, and with values out of range. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/check.h"
#include "core/protocol/control_messages.h"
#include "core/protocol/message.h"
#include "core/protocol/repair_messages.h"
#include "core/protocol/request_messages.h"
#include "core/protocol/stream_messages.h"
#include "model/room.h"

#define PARTITIONS 8
#define PARTITION 5
#define TAG UINT64_C(0x1112131415161718)
#define STAMP UINT64_C(0x0000001200000034)

#define KEY                       \
    {                             \
        (const uint8_t *)"key", 3 \
    }
#define ID                                               \
    {                                                    \
        .origin = 7, .tag = TAG, .status = STATUS_EXISTS \
    }
#define INTENT                                                                          \
    {                                                                                   \
        .hash = 1, .coordinator = 2, .origin = 3, .tag = TAG, .client = 5, .attempt = 6 \
    }
#define ROW                                                                              \
    {                                                                                    \
        .key = (const uint8_t *)"key", .key_size = 3, .value = (const uint8_t *)"value", \
        .value_size = 5, .stamp = STAMP, .cas = STAMP, .born = 9                         \
    }

static struct state_record sample_state(void)
{
    struct state_record state = state_initial(1);
    state_plan(&state, (uint64_t[]){1, 2, 3}, 3);
    state.stamp = STAMP;
    state.configuration = 4;
    state.stale = 2;
    return state;
}

/* ---- One of each, with all its optional parts ---- */

static void send_request_samples(struct peer *to)
{
    message_send_read(to, &(struct message_read){KEY, TAG, 2, STAMP, READ_ROW});
    message_send_read_reply(to, &(struct message_read_reply){TAG, READ_REPLY_ROW, 3, ROW});
    message_send_forward(
        to, &(struct message_forward){
                .command = {.verb = VERB_SET, .key = (const uint8_t *)"key", .key_size = 3},
                .tag = TAG,
                .since = 2,
                .epoch = 3,
                .first_epoch = 4,
                .waited = 6,
                .client = 5,
                .attempt = 6,
                .intent = 7,
                .write_quorum = 1,
                .durability = 2});
    message_send_result(
        to, &(struct message_result){TAG, 2, OUTCOME_ANSWERED, &(struct result){.cas = 3}});
    message_send_fetch(to, &(struct message_fetch){KEY, TAG, FETCH_DEGRADED, true, {ID, 2}, true});
    message_send_fetch_reply(to,
                             &(struct message_fetch_reply){
                                 TAG, FETCH_LOCATE, true, {2, STATUS_EXISTS, true}, ROW, false});
    message_send_hint(to, &(struct message_hint){ROW, TAG, 2});
    message_send_hint_reply(to, &(struct message_hint_reply){TAG, STATUS_NO_SPACE, 3});
    message_send_intent_ask(to, &(struct message_intent_ask){INTENT, 2});
    message_send_verdict(to, PARTITION, &(struct message_verdict){TAG, 1, VERDICT_DENIED});
    message_send_release(to, PARTITION, &(struct message_release){1, TAG, 2}, true);
}

static void send_stream_samples(struct peer *to)
{
    const struct request_id id = ID;
    const struct intent intent = INTENT;
    message_send_delta(
        to,
        &(struct message_delta){
            ROW, {STAMP - 1, (const uint8_t *)"v", (const uint8_t *)"ue", NULL, 1, 2}, true, ID});
    message_send_write(to, &(struct row)ROW, &id);
    message_send_state(to, PARTITION, &(struct message_state){ATTACHMENT_NEW, sample_state(), id},
                       &intent, 1);
    message_send_refused(to, PARTITION, STAMP, &id);
    message_send_skipped(to, PARTITION, &id);
    message_send_reservation(to, &(struct message_reservation){RESERVE_ASK, 2, 3, 4});
    message_send_value_ahead(to, TAG);
    message_send_local_value(to);
    message_send_committed(to, PARTITION, STAMP);
    message_send_intent(to, &intent);
    message_send_barrier(to, &(struct message_barrier){2, BARRIER_ACK});
    message_send_received(to, 2);
    message_send_ack(to, &(struct message_ack){3, 2}, true);
    message_send_reject(to, PARTITION, &(struct message_reject){STAMP, 2});
}

static void send_control_samples(struct peer *to)
{
    const struct state_record state = sample_state();
    message_send_status(to, &(struct message_status){1, 2, 3, ROOM_FULL, true, false, true, false,
                                                     true, false, true, true});
    message_send_position(to, MESSAGE_POSITION, &(struct message_position){1, 2});
    message_send_position(to, MESSAGE_REMEMBERED, &(struct message_position){3, 4});
    message_send_route(to, PARTITION, STAMP, &state);
    message_send_superseded(to, PARTITION, &state);
    message_send_resign(to, PARTITION, &(struct message_resign){1, 2});
    message_send_campaign(to, PARTITION, &(struct message_campaign){1, 2, true});
    message_send_vote(to, PARTITION, &(struct message_vote){1, 2, 3, 4, true, false, true, state},
                      &(struct intent)INTENT, 1);
    message_send_lease_ask(to, &(struct message_lease_ask){2, true});
    size_t start = message_begin_lease_grant(to, 2);
    message_add_lease_item(to, (struct lease_item){PARTITION, 300});
    message_end(to, start);
}

static void send_repair_samples(struct peer *to)
{
    static const uint8_t compressible[256];
    message_send_read_repair(to, (struct message_key)KEY);
    message_send_copy(to, &(struct row)ROW);
    message_send_compare(to, PARTITION, &(struct message_compare){TAG, 2, true});
    message_send_leaves(to, PARTITION, &(struct message_leaves){TAG, LEAVES_FOLLOW, 2, {3, 4, 5}});
    message_send_list(to, PARTITION, &(struct message_list){TAG, 2, 3});
    size_t start = message_begin_listing(to, PARTITION, TAG, 2);
    message_add_listing_item(to, &(struct listing_item){KEY, STAMP, true});
    message_end(to, start);
    message_send_copies(
        to, PARTITION, &(struct message_copies){TAG, reader_of(compressible, sizeof compressible)});
    message_send_tag(to, MESSAGE_COPIES_TAKEN, PARTITION, TAG);
    message_send_tag(to, MESSAGE_FINISH, PARTITION, TAG);
    message_send_finish_reply(to, PARTITION, TAG, true);
    message_send_compare_all(to);
    message_send_hinted(to, PARTITIONS, &(struct message_hinted){2, (const uint8_t *)"\5"});
    message_send_evict(to, PARTITION, &(struct message_evict){1, 2, 3});
    message_send_used_ask(to, PARTITION, &(struct message_used_ask){TAG, 2});
    start = message_begin_used(to, PARTITION, TAG, true);
    message_add_used_item(to, (struct used_item){2, 3});
    message_end(to, start);
}

/* ---- An echo decodes a message and, if that is well-formed, encodes it again ---- */

typedef bool echo(struct reader *in, struct peer *to, uint8_t type, uint32_t partition);

#define ECHO(name, declarations, decode, send)                                            \
    static bool echo_##name(struct reader *in, struct peer *to, uint8_t type, uint32_t p) \
    {                                                                                     \
        (void)in, (void)type, (void)p;                                                    \
        declarations;                                                                     \
        if (!(decode))                                                                    \
            return false;                                                                 \
        send;                                                                             \
        return true;                                                                      \
    }
#define PLAIN(name) \
    ECHO(name, struct message_##name m, message_decode_##name(in, &m), message_send_##name(to, &m))
#define OF_PARTITION(name)                                             \
    ECHO(name, struct message_##name m, message_decode_##name(in, &m), \
         message_send_##name(to, p, &m))

static unsigned take(struct reader list, struct intent *intents)
{
    unsigned count = 0;
    while (list.left)
        intents[count++] = intent_decode(&list);
    return count;
}

// clang-format off
PLAIN(read) PLAIN(read_reply) PLAIN(forward) PLAIN(fetch) PLAIN(fetch_reply) PLAIN(hint)
PLAIN(hint_reply) PLAIN(intent_ask) PLAIN(barrier) PLAIN(status) PLAIN(lease_ask) PLAIN(delta)
OF_PARTITION(verdict) OF_PARTITION(reject) OF_PARTITION(resign) OF_PARTITION(campaign)
OF_PARTITION(compare) OF_PARTITION(leaves) OF_PARTITION(list) OF_PARTITION(evict)
OF_PARTITION(used_ask)
ECHO(result, struct message_result m; struct result result,
     message_decode_result(in, &m, &result), message_send_result(to, &m))
ECHO(release, struct message_release m,
     message_decode_release(in, &m), message_send_release(to, p, &m, true))
ECHO(write, struct row row; struct request_id id,
     message_decode_write(in, &row, &id), message_send_write(to, &row, &id))
ECHO(state, struct message_state m; struct reader list; struct intent all[INTENTS_MAX],
     message_decode_state(in, &m, &list), message_send_state(to, p, &m, all, take(list, all)))
ECHO(refused, uint64_t stamp; struct request_id id,
     message_decode_refused(in, &stamp, &id), message_send_refused(to, p, stamp, &id))
ECHO(skipped, struct request_id id,
     message_decode_skipped(in, &id), message_send_skipped(to, p, &id))
ECHO(reservation, struct message_reservation m,
     message_decode_reservation(in, &m), message_send_reservation(to, &m))
ECHO(value_ahead, uint64_t tag,
     message_decode_value_ahead(in, &tag), message_send_value_ahead(to, tag))
ECHO(local_value, (void)in, true, message_send_local_value(to))
ECHO(committed, uint64_t stamp,
     message_decode_committed(in, &stamp), message_send_committed(to, p, stamp))
ECHO(intent, struct intent intent,
     message_decode_intent(in, &intent), message_send_intent(to, &intent))
ECHO(received, uint64_t offset,
     message_decode_received(in, &offset), message_send_received(to, offset))
ECHO(ack, struct message_ack m, message_decode_ack(in, &m), message_send_ack(to, &m, true))
ECHO(position, struct message_position m,
     message_decode_position(in, &m), message_send_position(to, type, &m))
ECHO(route, uint64_t committed; struct state_record state,
     message_decode_route(in, &committed, &state), message_send_route(to, p, committed, &state))
ECHO(superseded, struct state_record state,
     message_decode_superseded(in, &state), message_send_superseded(to, p, &state))
ECHO(vote, struct message_vote m; struct reader list; struct intent all[INTENTS_MAX],
     message_decode_vote(in, &m, &list), message_send_vote(to, p, &m, all, take(list, all)))
ECHO(read_repair, struct message_key key,
     message_decode_read_repair(in, &key), message_send_read_repair(to, key))
ECHO(copy, struct row row, message_decode_copy(in, &row), message_send_copy(to, &row))
ECHO(tag, uint64_t tag, message_decode_tag(in, &tag), message_send_tag(to, type, p, tag))
ECHO(finish_reply, uint64_t tag; bool finished,
     message_decode_finish_reply(in, &tag, &finished),
     message_send_finish_reply(to, p, tag, finished))
ECHO(hinted, struct message_hinted m,
     message_decode_hinted(in, PARTITIONS, &m), message_send_hinted(to, PARTITIONS, &m))
ECHO(compare_all, (void)0, true, message_send_compare_all(to))
;
// clang-format on

static bool echo_lease_grant(struct reader *in, struct peer *to, uint8_t type, uint32_t p)
{
    (void)type, (void)p;
    struct message_lease_grant grant;
    if (!message_decode_lease_grant(in, &grant))
        return false;
    size_t start = message_begin_lease_grant(to, grant.asked_us);
    for (struct lease_item item; grant.items.left; message_add_lease_item(to, item))
        if (!message_decode_lease_item(&grant.items, PARTITIONS, &item))
            return false;
    message_end(to, start);
    return true;
}

static bool echo_listing(struct reader *in, struct peer *to, uint8_t type, uint32_t p)
{
    (void)type;
    struct message_listing listing;
    if (!message_decode_listing(in, &listing))
        return false;
    size_t start = message_begin_listing(to, p, listing.tag, listing.next);
    for (struct listing_item item; listing.items.left; message_add_listing_item(to, &item))
        if (!message_decode_listing_item(&listing.items, &item))
            return false;
    message_end(to, start);
    return true;
}

static bool echo_copies(struct reader *in, struct peer *to, uint8_t type, uint32_t p)
{
    (void)type;
    struct message_copies copies;
    struct buffer unpacked = {0};
    bool valid = message_decode_copies(in, &copies, &unpacked);
    if (valid)
        message_send_copies(to, p, &copies);
    buffer_free(&unpacked);
    return valid;
}

static bool echo_used(struct reader *in, struct peer *to, uint8_t type, uint32_t p)
{
    (void)type;
    struct message_used used;
    if (!message_decode_used(in, &used))
        return false;
    size_t start = message_begin_used(to, p, used.tag, used.last);
    while (used.items.left)
        message_add_used_item(to, message_decode_used_item(&used.items));
    message_end(to, start);
    return true;
}

static const struct codec {
    echo *echo;
    bool of_partition;
} codecs[MESSAGE_END] = {
    [MESSAGE_READ] = {echo_read, false},
    [MESSAGE_FORWARD] = {echo_forward, false},
    [MESSAGE_WRITE] = {echo_write, false},
    [MESSAGE_DELTA] = {echo_delta, false},
    [MESSAGE_FETCH] = {echo_fetch, false},
    [MESSAGE_HINT] = {echo_hint, false},
    [MESSAGE_READ_REPAIR] = {echo_read_repair, false},
    [MESSAGE_COPY] = {echo_copy, false},
    [MESSAGE_READ_REPLY] = {echo_read_reply, false},
    [MESSAGE_RESULT] = {echo_result, false},
    [MESSAGE_FETCH_REPLY] = {echo_fetch_reply, false},
    [MESSAGE_HINT_REPLY] = {echo_hint_reply, false},
    [MESSAGE_RESERVATION] = {echo_reservation, false},
    [MESSAGE_VALUE_AHEAD] = {echo_value_ahead, false},
    [MESSAGE_LOCAL_VALUE] = {echo_local_value, false},
    [MESSAGE_INTENT_ASK] = {echo_intent_ask, false},
    [MESSAGE_INTENT] = {echo_intent, false},
    [MESSAGE_VERDICT] = {echo_verdict, true},
    [MESSAGE_RELEASE] = {echo_release, true},
    [MESSAGE_STATUS] = {echo_status, false},
    [MESSAGE_POSITION] = {echo_position, false},
    [MESSAGE_REMEMBERED] = {echo_position, false},
    [MESSAGE_RECEIVED] = {echo_received, false},
    [MESSAGE_BARRIER] = {echo_barrier, false},
    [MESSAGE_ACK] = {echo_ack, false},
    [MESSAGE_STATE] = {echo_state, true},
    [MESSAGE_REJECT] = {echo_reject, true},
    [MESSAGE_REFUSED] = {echo_refused, true},
    [MESSAGE_SKIPPED] = {echo_skipped, true},
    [MESSAGE_COMMITTED] = {echo_committed, true},
    [MESSAGE_ROUTE] = {echo_route, true},
    [MESSAGE_SUPERSEDED] = {echo_superseded, true},
    [MESSAGE_RESIGN] = {echo_resign, true},
    [MESSAGE_CAMPAIGN] = {echo_campaign, true},
    [MESSAGE_VOTE] = {echo_vote, true},
    [MESSAGE_LEASE_ASK] = {echo_lease_ask, false},
    [MESSAGE_LEASE_GRANT] = {echo_lease_grant, false},
    [MESSAGE_COMPARE] = {echo_compare, true},
    [MESSAGE_LEAVES] = {echo_leaves, true},
    [MESSAGE_LIST] = {echo_list, true},
    [MESSAGE_LISTING] = {echo_listing, true},
    [MESSAGE_COPIES] = {echo_copies, true},
    [MESSAGE_COPIES_TAKEN] = {echo_tag, true},
    [MESSAGE_FINISH] = {echo_tag, true},
    [MESSAGE_FINISH_REPLY] = {echo_finish_reply, true},
    [MESSAGE_COMPARE_ALL] = {echo_compare_all, false},
    [MESSAGE_HINTED] = {echo_hinted, false},
    [MESSAGE_EVICT] = {echo_evict, true},
    [MESSAGE_USED_ASK] = {echo_used_ask, true},
    [MESSAGE_USED] = {echo_used, true},
};

/* Whether it is well-formed. If so, it must come out as it went in. */
static bool echoes(uint8_t type, const uint8_t *body, size_t size)
{
    uint8_t *exact = must_malloc(size + !size); /* so that ASan sees a read past its end */
    memcpy(exact, body, size);
    struct reader in = reader_of(exact, size);
    struct peer to = {0};
    uint32_t partition = codecs[type].of_partition ? message_decode_partition(&in, PARTITIONS) : 0;
    bool valid = !in.failed && codecs[type].echo(&in, &to, type, partition);
    if (valid) {
        struct reader frames = reader_of(to.out.bytes, to.out.size);
        struct message again = message_next(&frames);
        if (again.type != type || again.body.left != size ||
            memcmp(again.body.next, body, size) != 0)
            fail_msg("message %u of %zu bytes came out otherwise", type, size);
    }
    buffer_free(&to.out);
    free(exact);
    return valid;
}

struct samples {
    struct peer peer;
    struct reader bodies[MESSAGE_END];
};

static int make_samples(void **state)
{
    struct samples *samples = *state = must_calloc(1, sizeof *samples);
    send_request_samples(&samples->peer);
    send_stream_samples(&samples->peer);
    send_control_samples(&samples->peer);
    send_repair_samples(&samples->peer);
    for (struct reader in = reader_of(samples->peer.out.bytes, samples->peer.out.size); in.left;) {
        struct message message = message_next(&in);
        samples->bodies[message.type] = message.body;
    }
    return 0;
}

static int free_samples(void **state)
{
    buffer_free(&((struct samples *)*state)->peer.out);
    free(*state);
    return 0;
}

static void every_message_is_decoded_as_it_was_encoded(void **state)
{
    const struct samples *samples = *state;
    for (unsigned type = RING_FIRST_USER_MESSAGE; type < MESSAGE_END; type++) {
        if (!codecs[type].echo || !samples->bodies[type].next)
            fail_msg("message %u needs a sample and an echo here", type);
        assert_true(echoes(type, samples->bodies[type].next, samples->bodies[type].left));
    }
}

/* It may end where an optional part begins, and is then that shorter message. */
static void a_message_that_is_cut_short_is_refused(void **state)
{
    const struct samples *samples = *state;
    for (unsigned type = RING_FIRST_USER_MESSAGE; type < MESSAGE_END; type++) {
        unsigned taken = 0;
        for (size_t size = 0; size < samples->bodies[type].left; size++)
            taken += echoes(type, samples->bodies[type].next, size);
        assert_in_range(taken, 0, 1);
    }
}

static void a_value_out_of_range_is_refused(void **state)
{
    /* A negative offset counts from the end. */
    static const struct damage {
        uint8_t type;
        int offset;
        uint8_t value;
        const char *what;
    } damages[] = {
        {MESSAGE_READ_REPLY, 9, 0x35, "a stamp that is not its row's"},
        {MESSAGE_FORWARD, -14, 4, "durability"},
        {MESSAGE_RESULT, 9, 3, "outcome"},
        {MESSAGE_FETCH, 12, 3, "purpose"},
        {MESSAGE_FETCH_REPLY, 8, 3, "purpose"},
        {MESSAGE_FETCH_REPLY, 18, STATUS_COUNT, "status"},
        {MESSAGE_HINT, -1, 4, "durability"},
        {MESSAGE_HINT_REPLY, 8, STATUS_COUNT, "status"},
        {MESSAGE_INTENT_ASK, 36, 0, "attempt"},
        {MESSAGE_VERDICT, 0, PARTITIONS, "partition"},
        {MESSAGE_VERDICT, -1, 4, "verdict"},
        {MESSAGE_WRITE, -1, STATUS_COUNT, "status"},
        {MESSAGE_DELTA, 23, 0x34, "a base that is not older"},
        {MESSAGE_DELTA, 19, 2, "a value shorter than what is added"},
        {MESSAGE_STATE, 2, 3, "attachment"},
        {MESSAGE_ACK, 8, 4, "more synced than written"},
        {MESSAGE_STATUS, 8, ROOM_NONE + 1, "room"},
        {MESSAGE_POSITION, 7, 0x80, "run"},
        {MESSAGE_CAMPAIGN, 5, 0x08, "epoch"},
        {MESSAGE_VOTE, -39, 2, "more intents than a partition may have"},
        {MESSAGE_LEASE_GRANT, 8, PARTITIONS, "partition"},
        {MESSAGE_LEAVES, 10, 3, "verdict"},
        {MESSAGE_LIST, 10, 3, "an empty range"},
        {MESSAGE_LIST, 22, 1, "a range past the last position"},
        {MESSAGE_LISTING, 18, 0, "an empty key"},
        {MESSAGE_COPIES, 10, 1, "a size that it does not unpack to"},
        {MESSAGE_COPIES, 12, 1, "a size that nothing so short unpacks to"},
    };
    const struct samples *samples = *state;
    for (const struct damage *damage = damages; damage < damages + COUNT_OF(damages); damage++) {
        struct buffer body = {0};
        buffer_put(&body, samples->bodies[damage->type].next, samples->bodies[damage->type].left);
        CHECK(body.bytes && body.size > (size_t)abs(damage->offset));
        body.bytes[damage->offset + (damage->offset < 0 ? (int)body.size : 0)] = damage->value;
        if (echoes(damage->type, body.bytes, body.size))
            fail_msg("message %u was taken despite: %s", damage->type, damage->what);
        buffer_free(&body);
    }
}

static void only_a_command_on_a_whole_partition_has_no_key(void **state)
{
    (void)state;
    for (unsigned verb = 0; verb < VERB_COUNT; verb++) {
        struct peer to = {0};
        message_send_forward(&to, &(struct message_forward){.command.verb = (uint8_t)verb});
        struct reader frames = reader_of(to.out.bytes, to.out.size);
        struct reader body = message_next(&frames).body;
        assert_int_equal(echoes(MESSAGE_FORWARD, body.next, body.left), verb >= VERB_FLUSH);
        buffer_free(&to.out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_message_is_decoded_as_it_was_encoded),
        cmocka_unit_test(a_message_that_is_cut_short_is_refused),
        cmocka_unit_test(a_value_out_of_range_is_refused),
        cmocka_unit_test(only_a_command_on_a_whole_partition_has_no_key),
    };
    return cmocka_run_group_tests(tests, make_samples, free_samples);
}

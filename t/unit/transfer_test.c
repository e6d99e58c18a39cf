/* Transfers between two peers, whose frames the test carries by hand. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/check.h"
#include "base/instant.h"
#include "ring/transfer/transfer.h"
#include "ring/wire/messages.h"

#define CHUNK_BYTES 4096
#define WINDOW_MAX_BYTES (16 * CHUNK_BYTES)
#define VALUE_BYTES (100 * CHUNK_BYTES + 1)
#define MESSAGES_MAX 8

static struct peer sender, receiver;
static struct blob *value;
static uint64_t now_us;

/* What the receiver has been given. It holds each transfer. */
static struct transfer *taken[MESSAGES_MAX];
static uint8_t messages, sent_messages;
static unsigned pings;

static struct peer peer_new(void)
{
    struct peer peer = {.connected = true, .transfers = transfers_new()};
    peer.transfers->chunk_bytes = CHUNK_BYTES;
    peer.transfers->window_max_bytes = WINDOW_MAX_BYTES;
    return peer;
}

static void peer_free(struct peer *peer)
{
    transfers_free(peer->transfers);
    buffer_free(&peer->out);
}

static int set_up(void **state)
{
    (void)state;
    sender = peer_new();
    receiver = peer_new();
    value = blob_new(VALUE_BYTES);
    for (size_t i = 0; i < VALUE_BYTES; i++)
        value->bytes[i] = (uint8_t)(i % 251);
    pings = messages = sent_messages = 0;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    peer_free(&sender);
    peer_free(&receiver);
    while (messages)
        transfer_release(taken[--messages]);
    assert_int_equal(value->references, 1);
    blob_release(value);
    return 0;
}

static void send_message(void)
{
    size_t start = peer_begin(&sender, RING_FIRST_USER_MESSAGE);
    buffer_put_u8(&sender.out, sent_messages++);
    peer_end(&sender, start);
}

/* False if a frame is refused. */
static bool carry(struct peer *from, struct peer *to)
{
    bool valid = true;
    transfers_order(from);
    for (struct reader in = reader_of(from->out.bytes, from->out.size); in.left && valid;) {
        size_t size = reader_u32(&in);
        uint8_t type = reader_u8(&in);
        struct reader body = reader_of(reader_bytes(&in, size), size);
        if (type == FRAME_TRANSFER) {
            valid = transfers_on_frame(to, &body, now_us);
        } else if (type == FRAME_PING) {
            pings++;
        } else {
            assert_int_equal(reader_u8(&body), messages);
            taken[messages++] = transfers_take_attached(to->transfers);
        }
    }
    from->out.size = 0;
    return valid;
}

static void round_trips(unsigned count, uint64_t each_us)
{
    for (; count; count--, now_us += each_us)
        assert_true(carry(&sender, &receiver) && carry(&receiver, &sender));
}

static void assert_arrived(const struct transfer *transfer)
{
    assert_true(transfer_complete(transfer));
    assert_memory_equal(transfer->blob->bytes, value->bytes, VALUE_BYTES);
}

static void an_offer_moves_once_accepted_and_holds_nothing_up(void **state)
{
    (void)state;
    transfer_offer(&sender, value, BUDGET_SERVED);
    send_message();
    round_trips(3, 100);
    assert_int_equal(taken[0]->moved, 0);
    assert_int_equal(sender.transfers->charged_bytes[BUDGET_SERVED], VALUE_BYTES);

    transfer_accept(taken[0], BUDGET_FORWARDED);
    round_trips(2, 100);
    send_message();
    round_trips(1, 100);
    assert_true(messages == 2 && !taken[1] && !transfer_complete(taken[0]));
    round_trips(20, 100);
    assert_arrived(taken[0]);
    assert_int_equal(sender.transfers->charged_bytes[BUDGET_SERVED], 0);
    assert_int_equal(receiver.transfers->charged_bytes[BUDGET_FORWARDED], VALUE_BYTES);
}

static void a_value_that_is_let_go_is_sent_no_further(void **state)
{
    (void)state;
    transfer_offer(&sender, value, BUDGET_SERVED);
    send_message();
    round_trips(1, 100);
    transfer_accept(taken[0], BUDGET_FORWARDED);
    round_trips(2, 100);
    transfer_release(taken[--messages]);
    round_trips(3, 100);
    assert_int_equal(value->references, 1);
    assert_int_equal(sender.transfers->unconfirmed_bytes, 0);
    assert_int_equal(receiver.transfers->charged_bytes[BUDGET_FORWARDED], 0);
}

static void a_value_sent_ahead_is_attached_at_once(void **state)
{
    (void)state;
    transfer_offer_ahead(&sender, value);
    send_message();
    round_trips(1, 100);
    transfer_accept(taken[0], BUDGET_REPLICATED);
    round_trips(20, 100);
    assert_true(transfer_complete(transfer_find_ahead(&sender, value)));
    transfer_attach(&sender, value);
    send_message();
    assert_in_range(sender.out.size, 0, 100);
    round_trips(1, 100);
    assert_arrived(taken[1]);
    assert_null(transfer_find_ahead(&sender, value));
}

static void a_receiver_that_has_the_value_is_sent_none_of_it(void **state)
{
    (void)state;
    transfer_offer_ahead(&sender, value);
    send_message();
    round_trips(1, 100);
    transfer_supply(taken[0], value);
    round_trips(1, 100);
    assert_true(transfer_complete(transfer_find_ahead(&sender, value)) && !sender.out.size);
}

static void a_cancelled_value_is_lost_and_frees_its_room(void **state)
{
    (void)state;
    transfer_offer_ahead(&sender, value);
    send_message();
    round_trips(1, 100);
    transfer_accept(taken[0], BUDGET_REPLICATED);
    transfer_cancel_ahead(&sender, value);
    round_trips(2, 100);
    assert_true(transfer_lost(taken[0]));
    assert_int_equal(receiver.transfers->charged_bytes[BUDGET_REPLICATED], 0);
}

static void a_push_holds_later_messages_but_no_ping(void **state)
{
    (void)state;
    send_message();
    transfer_attach(&sender, value);
    send_message();
    round_trips(1, 100);
    send_message();
    peer_end(&sender, peer_begin(&sender, FRAME_PING));
    round_trips(1, 100);
    assert_true(messages == 1 && pings == 1 && sender.transfers->held_bytes > VALUE_BYTES / 2);
    round_trips(20, 100);
    assert_int_equal(messages, 3);
    assert_arrived(taken[1]);
    assert_int_equal(sender.transfers->held_bytes, 0);
}

static void a_small_value_does_not_wait_for_all_of_a_large_one(void **state)
{
    (void)state;
    struct blob *small = blob_copy(value->bytes, BLOB_MIN_BYTES);
    transfer_offer(&sender, value, BUDGET_SERVED);
    send_message();
    transfer_offer(&sender, small, BUDGET_SERVED);
    send_message();
    blob_release(small);
    round_trips(1, 100);
    transfer_accept(taken[0], BUDGET_FORWARDED);
    transfer_accept(taken[1], BUDGET_FORWARDED);
    round_trips(6, 100);
    assert_true(transfer_complete(taken[1]) && !transfer_complete(taken[0]));
}

static void the_window_follows_what_the_link_carries(void **state)
{
    (void)state;
    transfer_attach(&sender, value);
    round_trips(6, 100);
    assert_int_equal(sender.transfers->unconfirmed_bytes, WINDOW_MAX_BYTES);
    /* From here on, one chunk is confirmed in 50 ms. */
    for (int i = 0; i < 20; i++, now_us += 50 * MILLISECOND_US) {
        transfer_message_encode(
            &receiver, &(struct transfer_message){.step = TRANSFER_CONFIRM, .size = CHUNK_BYTES});
        assert_true(carry(&receiver, &sender));
    }
    assert_int_equal(sender.transfers->unconfirmed_bytes, 2 * CHUNK_BYTES);
}

static void steps_out_of_turn_are_malformed(void **state)
{
    (void)state;
    transfer_offer_ahead(&sender, value);
    send_message();
    round_trips(1, 100);
    const struct transfer_message wrong[] = {
        {TRANSFER_OFFER, 1, VALUE_BYTES, NULL}, {TRANSFER_OFFER, 2, 0, NULL},
        {TRANSFER_PUSH, 2, UINT32_MAX, NULL},   {TRANSFER_CHUNK, 1, 10, value->bytes},
        {TRANSFER_CANCEL, 2, 0, NULL},          {TRANSFER_CONFIRM, 1, 1, NULL},
        {TRANSFER_DECLINE + 1, 1, 0, NULL},     {TRANSFER_ATTACH, 1, 0, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        transfer_message_encode(&sender, &wrong[i]);
        assert_false(carry(&sender, &receiver));
    }
}

static void pushes_take_memory_one_at_a_time_and_are_bounded(void **state)
{
    (void)state;
    for (uint32_t id = 1; id <= TRANSFERS_INBOUND_MAX + 1; id++) {
        transfer_message_encode(&sender,
                                &(struct transfer_message){TRANSFER_PUSH, id, VALUE_BYTES, NULL});
        assert_int_equal(carry(&sender, &receiver), id <= TRANSFERS_INBOUND_MAX);
    }
    for (uint32_t id = 1; id <= 2; id++) {
        transfer_message_encode(&sender,
                                &(struct transfer_message){TRANSFER_CHUNK, id, 1, value->bytes});
        assert_int_equal(carry(&sender, &receiver), id == 1);
    }
    assert_int_equal(receiver.transfers->charged_bytes[BUDGET_REPLICATED], VALUE_BYTES);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_offer_moves_once_accepted_and_holds_nothing_up),
        TEST(a_value_that_is_let_go_is_sent_no_further),
        TEST(a_value_sent_ahead_is_attached_at_once),
        TEST(a_receiver_that_has_the_value_is_sent_none_of_it),
        TEST(a_cancelled_value_is_lost_and_frees_its_room),
        TEST(a_push_holds_later_messages_but_no_ping),
        TEST(a_small_value_does_not_wait_for_all_of_a_large_one),
        TEST(the_window_follows_what_the_link_carries),
        TEST(steps_out_of_turn_are_malformed),
        TEST(pushes_take_memory_one_at_a_time_and_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

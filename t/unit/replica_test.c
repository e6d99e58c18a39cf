#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "core/protocol/message.h"
#include "core/protocol/stream_messages.h"
#include "core/replica/partition.h"
#include "core/role/follow.h"

/* Such a node promises nothing, so it would keep the old primary's state for ever. */
static void unlisted_node_refuses_a_primary_older_than_its_route(void **unused)
{
    (void)unused;
    struct node node = {.identity.self = 2};
    struct peer peer = {.connected = true, .up = true}, sender = {0};
    struct contact deposed = {.peer = &peer, .id = 1};
    struct partition partition = {.route.epoch = 4};
    struct message_state attachment = {ATTACHMENT_NEW, state_initial(deposed.id), {0}};
    state_plan(&attachment.state, (uint64_t[]){deposed.id, node.identity.self}, 2);
    attachment.state.stamp = stamp_first(3) + 5;
    message_send_state(&sender, 0, &attachment, NULL, 0);

    struct reader frames = reader_of(sender.out.bytes, sender.out.size);
    struct reader in = message_next(&frames).body;
    message_decode_partition(&in, 1);
    assert_true(follow_on_state(
        &node, &(struct delivery){.from = &deposed, .in = &in, .partition = &partition}));
    assert_null(partition.replica.source);
    assert_int_equal(partition.replica.accepted.stamp, 0);
    frames = reader_of(peer.out.bytes, peer.out.size);
    assert_int_equal(message_next(&frames).type, MESSAGE_REJECT);
    buffer_free(&sender.out);
    buffer_free(&peer.out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unlisted_node_refuses_a_primary_older_than_its_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

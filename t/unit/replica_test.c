#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "quorum/intent.h"
#include "quorum/replica.h"

/* Such a node promises nothing, so it would keep the old primary's state for ever. */
static void unlisted_node_refuses_a_primary_older_than_its_route(void **unused)
{
    (void)unused;
    struct node node = {.shape.self = 2};
    struct peer peer = {.connected = true, .up = true};
    struct contact deposed = {.peer = &peer, .id = 1};
    struct partition partition = {.epoch = 4};
    struct state state = state_initial(deposed.id);
    state_plan(&state, (uint64_t[]){deposed.id, node.shape.self}, 2);
    state.stamp = stamp_first(3) + 5;
    struct buffer attachment = {0};
    buffer_put_u8(&attachment, true);
    state_encode(&attachment, &state);
    intents_encode(&attachment, &partition);

    struct reader in = reader_of(attachment.bytes, attachment.size);
    assert_true(replica_on_state(
        &node, &(struct delivery){.from = &deposed, .in = &in, .partition = &partition}));
    assert_null(partition.source);
    assert_int_equal(partition.accepted.stamp, 0);
    struct reader reply = reader_of(peer.out.bytes, peer.out.size);
    reader_u32(&reply);
    assert_int_equal(reader_u8(&reply), MESSAGE_REJECT);
    buffer_free(&attachment);
    buffer_free(&peer.out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unlisted_node_refuses_a_primary_older_than_its_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "ring/api/member.h"

#define RECOVER_ADVICE                                                                      \
    "; bring nodes back and let them catch up or, if they are gone for good, run `ringctl " \
    "recover` on a member, which says what would be lost"

_Static_assert(REPLICAS_MAX == 7, "a verdict names it");

const char *member_state_name(enum member_state state)
{
    static const char *const names[] = {"active", "leaving", "left", "removed"};
    return names[state];
}

const char *ring_verdict_text(enum ring_verdict verdict)
{
    static const char *const texts[] = {
        [RING_ACCEPTED] = "accepted",
        [RING_NOT_MEMBER] = "this node is not an active member of a ring; ask one that is",
        [RING_UNKNOWN_NODE] = "no node has that id or address; `ringctl status` lists them",
        [RING_AMBIGUOUS_NODE] = "more than one node matches; give the whole id",
        [RING_NODE_IS_SELF] = "that is this node; use `ringctl leave` to take it out",
        [RING_NODE_IS_UP] = "that node is up; use `ringctl leave` on it, or stop it first",
        [RING_NODE_IS_GONE] = "that node has already left or been removed",
        [RING_BELOW_REPLICAS] =
            "that leaves fewer members than replicas; add a node first, or give --force",
        [RING_LAST_MEMBER] = "the last active member cannot be taken out of its ring",
        [RING_POLLING] = "some members have not answered yet; try again",
        [RING_NODE_IS_CUT_OFF] =
            "that node answers other members, and is only cut off from this one; mend the network",
        [RING_NO_MAJORITY] = ("no majority of the members finds that node gone" RECOVER_ADVICE),
        [RING_NODE_IS_NEEDED] =
            ("some partitions have no caught-up majority without that node" RECOVER_ADVICE),
        [RING_ANOTHER_IS_DOWN] =
            ("another member is down too, and writes taken without a majority may be on those "
             "nodes alone; bring one back, or give --force to lose them"),
        [RING_REPLICAS_OUT_OF_RANGE] = "a ring has 1 to 7 replicas",
        [RING_IN_MINORITY] =
            "this node reaches no majority of the members; bring them back, or ask one that does",
        [RING_MEMBER_IS_DOWN] = ("a member is down, and partitions that need it could not finish "
                                 "the change; bring it back or remove it, or give --force"),
    };
    return texts[verdict];
}

#include "core/replica/replica_state.h"

static const unsigned moves[REPLICA_STATES] = {
    [REPLICA_BEHIND] =
        STATE_BIT(REPLICA_FILLING) | STATE_BIT(REPLICA_LEADING) | STATE_BIT(REPLICA_ROLLED_BACK),
    [REPLICA_ROLLED_BACK] =
        STATE_BIT(REPLICA_RESTORING) | STATE_BIT(REPLICA_LEADING) | STATE_BIT(REPLICA_BEHIND),
    [REPLICA_FILLED] = STATE_BIT(REPLICA_CATCHING_UP) | STATE_BIT(REPLICA_LEADING) |
                       STATE_BIT(REPLICA_BEHIND) | STATE_BIT(REPLICA_ROLLED_BACK),
    [REPLICA_FILLING] = STATE_BIT(REPLICA_UP_TO_DATE) | STATE_BIT(REPLICA_BEHIND),
    [REPLICA_RESTORING] = STATE_BIT(REPLICA_UP_TO_DATE) | STATE_BIT(REPLICA_ROLLED_BACK),
    [REPLICA_CATCHING_UP] = STATE_BIT(REPLICA_UP_TO_DATE) | STATE_BIT(REPLICA_FILLED),
    [REPLICA_UP_TO_DATE] = STATE_BIT(REPLICA_CATCHING_UP) | STATE_BIT(REPLICA_FILLED),
    [REPLICA_LEADING] = STATE_BIT(REPLICA_FILLED),
};

void replica_move(struct replica *replica, enum replica_state to)
{
    moves_check(moves, replica->state, to);
    CHECK((replica->source != NULL) == (to >= REPLICA_FILLING && to <= REPLICA_UP_TO_DATE));
    replica->state = to;
}

enum replica_state replica_state_alone(const struct replica *replica)
{
    if (STATE_BIT(replica->state) & REPLICA_FILLED_STATES)
        return REPLICA_FILLED;
    return STATE_BIT(replica->state) & REPLICA_ROLLED_BACK_STATES ? REPLICA_ROLLED_BACK
                                                                  : REPLICA_BEHIND;
}

enum replica_state replica_state_following(const struct replica *replica)
{
    enum replica_state alone = replica_state_alone(replica);
    if (alone == REPLICA_FILLED)
        return REPLICA_CATCHING_UP;
    return alone == REPLICA_ROLLED_BACK ? REPLICA_RESTORING : REPLICA_FILLING;
}

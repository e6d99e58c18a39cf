/* The life of a replica or of a primary is a table: for each state, the states that may follow. */
#ifndef CORE_SHARED_MOVES_H
#define CORE_SHARED_MOVES_H

#include "base/check.h"

#define STATE_BIT(state) (1u << (state))

/* To stay is no move. Any other that is not in the table is a bug, and aborts. */
static inline void moves_check(const unsigned *moves, unsigned from, unsigned to)
{
    CHECK(from == to || (moves[from] & STATE_BIT(to)));
}

#endif

/* Accepts connections on listening sockets, and rests while the process has no descriptors. */
#ifndef NET_ACCEPTOR_H
#define NET_ACCEPTOR_H

#include "loop/loop.h"
#include "net/sockets.h"

#define ACCEPT_PAUSE_MS 100

struct acceptor;

/* Takes the sockets over. `accepted` owns the descriptor, which is non-blocking. */
struct acceptor *acceptor_open(struct loop *loop, struct sockets *sockets,
                               void (*accepted)(void *context, int descriptor), void *context);
/* Accepts NULL. */
void acceptor_close(struct acceptor *acceptor);

/* How often any acceptor has had to rest, and whether one does now. Safe on any thread. */
uint64_t acceptor_pauses(void);
bool acceptor_resting(void);

#endif

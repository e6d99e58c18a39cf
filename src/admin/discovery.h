/* ElastiCache auto discovery: the members' client addresses, with host names resolved. */
#ifndef ADMIN_DISCOVERY_H
#define ADMIN_DISCOVERY_H

#include "loop/loop.h"
#include "proto/proto.h"
#include "turn/turns.h"

struct discovery;

/* Names are resolved off the loop, when the members change and now and then while clients ask. */
struct discovery *discovery_open(struct loop *loop, struct turns *turns);
void discovery_close(struct discovery *discovery);
/* On the loop, inside a turn, once the node has joined. */
void discovery_tick(struct discovery *discovery, const struct ring *ring);
/* On any thread, without the lock. Until a name is resolved it stands for its own address. */
void discovery_reply(struct discovery *discovery, struct proto_writer *writer,
                     const struct proto_context *context);

#endif

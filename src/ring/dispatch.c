#include "ring/dispatch.h"

#include "ring/link/details.h"
#include "ring/link/heartbeat.h"
#include "ring/link/relay.h"
#include "ring/link/settings.h"
#include "ring/link/vitals.h"
#include "ring/transfer/transfer.h"

static bool on_hello(struct ring *ring, struct link *link, struct reader *in)
{
    enum hello_outcome outcome = handshake_on_hello(&ring->handshake, link, in);
    if (outcome == HELLO_TAKEN) {
        old_peers_on_hello(&ring->old_peers, link);
        founding_review(&ring->founding);
    }
    return outcome != HELLO_MALFORMED;
}

static bool on_ping(struct ring *ring, struct link *link, struct reader *in)
{
    if (!heartbeat_on_ping(link, in))
        return false;
    if (link->may_pull)
        gossip_review(&ring->gossip);
    return true;
}

static bool on_pong(struct ring *ring, struct link *link, struct reader *in)
{
    if (!heartbeat_on_pong(link, in))
        return false;
    if (!link->peer.connected)
        handshake_review(&ring->handshake, link);
    if (link->ping_again)
        heartbeat_ping(link);
    if (link->may_pull)
        gossip_review(&ring->gossip);
    return true;
}

static bool on_frame(void *context, struct link *link, struct message *message)
{
    struct ring *ring = context;
    struct reader *in = &message->body;
    if (!link->greeted && message->type != FRAME_HELLO)
        return false;
    switch ((enum frame_type)message->type) {
    case FRAME_HELLO:
        return on_hello(ring, link, in);
    case FRAME_REFUSE:
        return refusal_on_refuse(&ring->refusals, link, in);
    case FRAME_OFFER:
        return handshake_on_offer(&ring->handshake, link);
    case FRAME_SELECT:
        return handshake_on_select(&ring->handshake, link, in);
    case FRAME_PING:
        return on_ping(ring, link, in);
    case FRAME_PONG:
        return on_pong(ring, link, in);
    case FRAME_PULL:
        return gossip_on_pull(&ring->gossip, link, in);
    case FRAME_UPDATES:
        return gossip_on_updates(&ring->gossip, link, in);
    case FRAME_RELAY:
        return relay_on_relay(link, in);
    case FRAME_RELAYED:
        return relay_on_relayed(link, in);
    case FRAME_POLL:
        return poll_on_request(&ring->polls, link, in);
    case FRAME_POLL_REPLY:
        return poll_on_reply(&ring->polls, link, in);
    case FRAME_REPLACE:
        return poll_on_replace_request(&ring->polls, link, in);
    case FRAME_REPLACE_REPLY:
        return founding_on_replace_reply(&ring->founding, link, in);
    case FRAME_VITALS:
        return vitals_on_vitals(link, in);
    case FRAME_DETAILS_REQUEST:
        return details_on_request(link);
    case FRAME_DETAILS:
        return details_on_details(link, in);
    case FRAME_SETTINGS:
        return settings_on_settings(link, in);
    case FRAME_TRANSFER:
        return transfers_on_frame(&link->peer, in, link->links->local->awake_us);
    }
    return false;
}

static void on_opened(void *context, struct link *link)
{
    struct ring *ring = context;
    handshake_greet(&ring->handshake, link);
}

static void on_closing(void *context, const struct link *link)
{
    struct ring *ring = context;
    gossip_forget(&ring->gossip, link);
}

struct link_hooks dispatch_hooks(struct ring *ring)
{
    return (struct link_hooks){
        .context = ring, .opened = on_opened, .receive = on_frame, .closing = on_closing};
}

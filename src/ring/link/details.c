#include "ring/link/details.h"

#define ASK_INTERVAL_US SECOND_US

void details_ask(struct links *links)
{
    uint64_t now_us = links->local->awake_us;
    for (size_t i = 0; i < links->active_count; i++) {
        struct link *link = links->active[i];
        if (link->closing || !link->peer.up || now_us < link->details_ask_us)
            continue;
        link->details_ask_us = now_us + ASK_INTERVAL_US;
        details_request_encode(link_out(link));
    }
}

void details_answer(struct links *links, const struct buffer *details)
{
    links->details_wanted = false;
    for (size_t i = 0; i < links->active_count; i++) {
        struct link *link = links->active[i];
        if (link->wants_details && !link->closing)
            details_encode(link_out(link), details);
        link->wants_details = false;
    }
}

bool details_on_request(struct link *link)
{
    if (link->peer.connected)
        link->wants_details = link->links->details_wanted = true;
    return true;
}

bool details_on_details(struct link *link, const struct reader *in)
{
    if (!link->details_ask_us || in->left > RING_DETAILS_MAX_BYTES)
        return false;
    link->details.size = 0;
    buffer_put(&link->details, in->next, in->left);
    link->details_us = link->links->local->now.steady_us;
    return true;
}

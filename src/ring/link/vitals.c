#include "ring/link/vitals.h"

#define VITALS_INTERVAL_US SECOND_US

static void send_vitals(struct link *link)
{
    struct ring_local *local = link->links->local;
    link->vitals_sent_version = local->vitals_version;
    link->vitals_sent_us = local->awake_us;
    local->metrics.heartbeat_bytes += vitals_encode(link_out(link), &local->vitals);
}

void vitals_publish(struct links *links, const struct ring_vitals *vitals)
{
    struct ring_local *local = links->local;
    if (local->vitals_version && memcmp(vitals, &local->vitals, sizeof *vitals) == 0)
        return;
    bool urgent = vitals->symptoms != local->vitals.symptoms ||
                  vitals->quorums != local->vitals.quorums ||
                  !vitals->errors != !local->vitals.errors;
    local->vitals = *vitals;
    local->vitals_version++;
    for (size_t i = 0; urgent && i < links->active_count; i++)
        if (!links->active[i]->closing)
            send_vitals(links->active[i]);
}

void vitals_offer(struct link *link)
{
    const struct ring_local *local = link->links->local;
    if (link->peer.connected && link->vitals_sent_version != local->vitals_version &&
        (!link->vitals_sent_us || local->awake_us - link->vitals_sent_us >= VITALS_INTERVAL_US))
        send_vitals(link);
}

bool vitals_on_vitals(struct link *link, struct reader *in)
{
    if (!vitals_decode(in, &link->vitals))
        return false;
    link->has_vitals = true;
    vitals_keep(link);
    return true;
}

void vitals_keep(const struct link *link)
{
    struct member *member = view_find(&link->links->local->view, link->peer.id);
    if (link->has_vitals && link->peer.connected && member_present(member)) {
        member->link->vitals = link->vitals;
        member->link->has_vitals = true;
    }
}

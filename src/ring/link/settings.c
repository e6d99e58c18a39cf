#include "ring/link/settings.h"

#include <stdlib.h>

#include "base/check.h"

void settings_publish(struct links *links)
{
    struct link *link;
    TAILQ_FOREACH (link, &links->all, in_links)
        if (link->open && !link->closing)
            settings_encode(link_out(link), links->local->config->settings);
}

bool settings_on_settings(struct link *link, struct reader *in)
{
    char settings[SETTINGS_MAX_BYTES + 1];
    if (!settings_decode(in, settings))
        return false;
    free(link->settings);
    link->settings = must_strdup(settings);
    settings_keep(link);
    return true;
}

void settings_keep(const struct link *link)
{
    struct member *member = view_find(&link->links->local->view, link->peer.id);
    if (link->peer.connected && member_present(member)) {
        free(member->link->settings);
        member->link->settings = must_strdup(link->settings);
    }
}

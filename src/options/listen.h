/* The items of --listen: [notls:|btls:|mtls:][proto[NAME]:][tag[NAME]:]ADDRESS. */
#ifndef OPTIONS_LISTEN_H
#define OPTIONS_LISTEN_H

#include "client/clients.h"
#include "options/options.h"

struct client_listener {
    struct address address;
    struct listener_mode mode;
    bool wanted; /* not left out by -p 0 or -s */
};

/* False after logging the cause. */
bool client_listener_parse(struct client_listener *listener, const struct options *options,
                           const char *text);

#endif

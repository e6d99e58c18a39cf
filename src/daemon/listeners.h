/* Binds what the options ask for, while the process may still be root. */
#ifndef DAEMON_LISTENERS_H
#define DAEMON_LISTENERS_H

#include "daemon/options.h"
#include "net/address.h"

/* One item of --listen. */
struct client_listener {
    struct address address;
    bool wanted; /* not left out by -p 0 or -s */
    bool encrypted;
};

bool client_listener_parse(struct client_listener *listener, const struct options *options,
                           const char *text);

struct listeners {
    struct sockets plain, encrypted, peers, http;
    const char *unix_path; /* once it is ours */
};

/* `listeners` starts as all zeroes. False after logging the cause. */
bool listeners_open(struct listeners *listeners, const struct options *options);
/* Closes the sockets that nobody took over, and removes the Unix socket's file. */
void listeners_close(struct listeners *listeners);

#endif

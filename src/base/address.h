/* Network addresses as users write them. */
#ifndef BASE_ADDRESS_H
#define BASE_ADDRESS_H

#include <stdbool.h>

#define HOST_MAX_BYTES 256
#define ADDRESS_TEXT_BYTES (HOST_MAX_BYTES + 8)

struct address {
    char host[HOST_MAX_BYTES]; /* empty for every interface */
    unsigned port;
};

/* HOST, HOST:PORT, an IPv6 address, or [IPV6]:PORT; HOST may be `*`. 0 demands a port. */
bool address_parse(struct address *address, const char *text, unsigned default_port);
void address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES]);
bool address_is_wildcard(const struct address *address);

#endif

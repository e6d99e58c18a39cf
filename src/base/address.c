#include "base/address.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%"

static bool parse_port(const char *text, unsigned *port)
{
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    *port = (unsigned)number;
    return isdigit((uint8_t)*text) && !*end && number <= UINT16_MAX;
}

bool address_parse(struct address *address, const char *text, unsigned default_port)
{
    const char *host = text;
    const char *rest = strchrnul(text, ':');
    size_t size = (size_t)(rest - host);
    if (*text == '[') {
        size = strcspn(++host, "]");
        if (!host[size])
            return false;
        rest = host + size + 1;
    } else if (*rest && strchr(rest + 1, ':')) {
        size = strlen(text);
        rest = text + size;
    }
    if (size == 1 && *host == '*')
        size = 0;
    else if (!size || size >= sizeof address->host || strspn(host, HOST_CHARACTERS) < size)
        return false;
    *address = (struct address){.port = default_port};
    memcpy(address->host, host, size);
    if (*rest && (*rest != ':' || !parse_port(rest + 1, &address->port)))
        return false;
    return address->port != 0;
}

void address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES])
{
    snprintf(text, ADDRESS_TEXT_BYTES, strchr(address->host, ':') ? "[%s]:%hu" : "%s:%hu",
             *address->host ? address->host : "*", (uint16_t)address->port);
}

bool address_is_wildcard(const struct address *address)
{
    return !*address->host || strcmp(address->host, "0.0.0.0") == 0 ||
           strcmp(address->host, "::") == 0;
}

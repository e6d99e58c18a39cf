/* Resolving addresses, and listening on them. */
#ifndef NET_SOCKETS_H
#define NET_SOCKETS_H

#include <netdb.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>

#include "base/address.h"
#include "base/buffer.h"

#define SOCKETS_MAX 32

/* Numerically. False, with an empty host, for a Unix socket. */
bool address_of_socket(struct address *address, const struct sockaddr *socket, socklen_t size);
/* The same for a socket's own address. */
bool address_of_descriptor(struct address *address, int descriptor);

/* getaddrinfo for TCP, with its flags and its result. It blocks, unless AI_NUMERICHOST is set. */
int address_resolve(const struct address *address, int flags, struct addrinfo **found);

/* A TCP port that is free just now, or 0. */
unsigned address_free_port(void);

/* Listening, non-blocking descriptors. All zeroes is none. */
struct sockets {
    int descriptors[SOCKETS_MAX];
    size_t count;
};

/* These add to `sockets`, or log one line that names the cause and return false. */
bool sockets_listen(struct sockets *sockets, const struct address *address, int backlog);
/* Replaces a socket file on which nobody listens. */
bool sockets_listen_unix(struct sockets *sockets, const char *path, unsigned mode, int backlog);
/*
 * These move to `sockets` those of `spare`, an array of int, that listen there already, and set
 * their backlog. sockets_listen then binds only the rest. The second returns whether it found one.
 */
void sockets_adopt(struct sockets *sockets, struct buffer *spare, const struct address *address,
                   int backlog);
bool sockets_adopt_unix(struct sockets *sockets, struct buffer *spare, const char *path,
                        int backlog);
/* Whether those would succeed, were nothing listening there. They disturb nothing that does. */
bool sockets_could_listen(const struct address *address);
bool sockets_could_listen_unix(const char *path);
void sockets_close(struct sockets *sockets);

#endif

/*
 * What a process leaves to the program that it becomes in a restart: open descriptors, and a file
 * in memory that describes them. The environment names that file. doc/formats.md has its layout.
 */
#ifndef DAEMON_INHERITANCE_H
#define DAEMON_INHERITANCE_H

#include <stdbool.h>

#include "base/buffer.h"
#include "base/reader.h"

#define INHERITANCE_VARIABLE "RINGCACHED_INHERITANCE"

/* It owns its descriptors and texts. All zeroes is none. */
struct inheritance {
    bool present;
    bool trial; /* the program is only asked whether it could take over */
    bool memory_only, router;
    uint16_t peer_protocol; /* 0 on a node without peers */
    uint16_t found_port;    /* see struct options */
    char *program, *data_dir;
    int lock;   /* of the data directory; -1 if there is none */
    int caller; /* ringctl, which awaits its answer; likewise */
    uint16_t caller_tag;
    struct buffer listeners;   /* of int */
    struct buffer connections; /* as clients_take_saved gives them */
    uint32_t closed_connections;
};

/* A new descriptor of the file, or -1 and errno. */
int inheritance_write(const struct inheritance *inheritance);
/* The descriptors that it names, as an array of int. */
struct buffer inheritance_descriptors(const struct inheritance *inheritance);

/* Takes over what the environment names, if anything. False after logging why it cannot. */
bool inheritance_read(struct inheritance *inheritance);
/* Just before the data directory is opened again. */
void inheritance_unlock(struct inheritance *inheritance);
void inheritance_free(struct inheritance *inheritance);

#endif

#include "daemon/inheritance.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "client/saved_connection.h"
#include "log/log.h"

#define INHERITANCE_MAGIC 0x4e494352 /* "RCIN" */
/* Also of the connections and their parsers. A release reads every version of those before it. */
#define INHERITANCE_VERSION 1

enum {
    INHERITS_TRIAL = 1 << 0,
    INHERITS_MEMORY_ONLY = 1 << 1,
    INHERITS_ROUTER = 1 << 2,
};

static void put_path(struct buffer *out, const char *path)
{
    buffer_put_u16(out, (uint16_t)strlen(path));
    buffer_put(out, path, strlen(path));
}

static char *get_path(struct reader *in)
{
    size_t size = reader_u16(in);
    const uint8_t *bytes = reader_bytes(in, size);
    char *path = must_calloc(size + 1, 1);
    return bytes ? memcpy(path, bytes, size) : path;
}

static bool write_all(int file, const struct buffer *bytes)
{
    for (size_t done = 0; done < bytes->size;) {
        ssize_t written = write(file, bytes->bytes + done, bytes->size - done);
        if (written < 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

int inheritance_write(const struct inheritance *inheritance)
{
    struct buffer head = {0};
    buffer_put_u32(&head, INHERITANCE_MAGIC);
    buffer_put_u16(&head, INHERITANCE_VERSION);
    buffer_put_u8(&head, (inheritance->trial ? INHERITS_TRIAL : 0) |
                             (inheritance->memory_only ? INHERITS_MEMORY_ONLY : 0) |
                             (inheritance->router ? INHERITS_ROUTER : 0));
    buffer_put_u16(&head, inheritance->peer_protocol);
    buffer_put_u16(&head, inheritance->found_port);
    put_path(&head, inheritance->program);
    put_path(&head, inheritance->data_dir);
    buffer_put_u32(&head, (uint32_t)inheritance->lock);
    buffer_put_u32(&head, (uint32_t)inheritance->caller);
    buffer_put_u16(&head, inheritance->caller_tag);
    buffer_put_u32(&head, inheritance->closed_connections);
    buffer_put_u16(&head, (uint16_t)BUFFER_COUNT(&inheritance->listeners, int));
    for (size_t i = 0; i < BUFFER_COUNT(&inheritance->listeners, int); i++)
        buffer_put_u32(&head, (uint32_t)BUFFER_ITEMS(&inheritance->listeners, int)[i]);

    int file = memfd_create("ringcached-inheritance", MFD_CLOEXEC);
    if (file >= 0 && !(write_all(file, &head) && write_all(file, &inheritance->connections))) {
        int error = errno;
        close(file);
        file = -1;
        errno = error;
    }
    buffer_free(&head);
    return file;
}

struct buffer inheritance_descriptors(const struct inheritance *inheritance)
{
    struct buffer descriptors = {0};
    buffer_put(&descriptors, inheritance->listeners.bytes, inheritance->listeners.size);
    if (inheritance->lock >= 0)
        buffer_put(&descriptors, &inheritance->lock, sizeof(int));
    if (inheritance->caller >= 0)
        buffer_put(&descriptors, &inheritance->caller, sizeof(int));
    struct reader in = reader_of(inheritance->connections.bytes, inheritance->connections.size);
    for (struct saved_connection saved; saved_connection_next(&in, &saved);)
        buffer_put(&descriptors, &saved.descriptor, sizeof(int));
    return descriptors;
}

static bool decode(struct inheritance *inheritance, struct reader in)
{
    uint32_t magic = reader_u32(&in);
    unsigned version = reader_u16(&in);
    if (magic != INHERITANCE_MAGIC || version != INHERITANCE_VERSION)
        return log_failure("this program reads restart state of version %d, not %u",
                           INHERITANCE_VERSION, version);
    unsigned flags = reader_u8(&in);
    inheritance->present = true;
    inheritance->trial = flags & INHERITS_TRIAL;
    inheritance->memory_only = flags & INHERITS_MEMORY_ONLY;
    inheritance->router = flags & INHERITS_ROUTER;
    inheritance->peer_protocol = reader_u16(&in);
    inheritance->found_port = reader_u16(&in);
    inheritance->program = get_path(&in);
    inheritance->data_dir = get_path(&in);
    inheritance->lock = (int)reader_u32(&in);
    inheritance->caller = (int)reader_u32(&in);
    inheritance->caller_tag = reader_u16(&in);
    inheritance->closed_connections = reader_u32(&in);
    for (unsigned count = reader_u16(&in); count && !in.failed; count--)
        buffer_put(&inheritance->listeners, &(int){(int)reader_u32(&in)}, sizeof(int));
    if (in.failed) {
        inheritance->lock = inheritance->caller = -1;
        inheritance->listeners.size = 0;
        return log_failure("the restart state is cut short");
    }
    buffer_put(&inheritance->connections, in.next, in.left);
    return true;
}

bool inheritance_read(struct inheritance *inheritance)
{
    *inheritance = (struct inheritance){0};
    const char *named = getenv(INHERITANCE_VARIABLE);
    if (!named)
        return true;
    int file = (int)strtol(named, NULL, 10);
    unsetenv(INHERITANCE_VARIABLE);
    struct stat status;
    void *bytes = fstat(file, &status) == 0
                      ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                      : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return log_failure("cannot read the restart state that " INHERITANCE_VARIABLE " names: %s",
                           strerror(errno));
    bool sound = decode(inheritance, reader_of(bytes, (size_t)status.st_size));
    munmap(bytes, (size_t)status.st_size);
    close(file);
    if (!sound)
        return false;
    struct buffer descriptors = inheritance_descriptors(inheritance);
    for (size_t i = 0; i < BUFFER_COUNT(&descriptors, int); i++)
        fcntl(BUFFER_ITEMS(&descriptors, int)[i], F_SETFD, FD_CLOEXEC);
    buffer_free(&descriptors);
    return true;
}

void inheritance_unlock(struct inheritance *inheritance)
{
    if (inheritance->present && inheritance->lock >= 0)
        close(inheritance->lock);
    inheritance->lock = -1;
}

void inheritance_free(struct inheritance *inheritance)
{
    if (!inheritance->present)
        return;
    struct buffer descriptors = inheritance_descriptors(inheritance);
    for (size_t i = 0; i < BUFFER_COUNT(&descriptors, int); i++)
        close(BUFFER_ITEMS(&descriptors, int)[i]);
    buffer_free(&descriptors);
    buffer_free(&inheritance->listeners);
    buffer_free(&inheritance->connections);
    free(inheritance->program);
    free(inheritance->data_dir);
    *inheritance = (struct inheritance){0};
}

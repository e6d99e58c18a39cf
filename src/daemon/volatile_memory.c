#include "daemon/volatile_memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/*
 * Any user may have made a file of that name, and a node in another container may have the same
 * path. The space is allocated now, since a store to a full tmpfs would raise SIGBUS.
 */
static bool take(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && status.st_uid == geteuid() && status.st_nlink == 1 &&
           flock(descriptor, LOCK_EX | LOCK_NB) == 0 &&
           posix_fallocate(descriptor, 0, sizeof(struct volatile_record)) == 0;
}

struct volatile_record *volatile_memory_open(struct volatile_memory *memory, const char *data_dir)
{
    if (!data_dir)
        return &memory->fallback;
    snprintf(memory->name, sizeof memory->name, "/ringcached-%016" PRIx64,
             (uint64_t)XXH3_64bits(data_dir, strlen(data_dir)));
    memory->descriptor = shm_open(memory->name, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
    if (memory->descriptor < 0)
        return &memory->fallback;
    void *mapped = take(memory->descriptor)
                       ? mmap(NULL, sizeof *memory->shared, PROT_READ | PROT_WRITE, MAP_SHARED,
                              memory->descriptor, 0)
                       : MAP_FAILED;
    if (mapped == MAP_FAILED) {
        close(memory->descriptor);
        return &memory->fallback;
    }
    return memory->shared = mapped;
}

void volatile_memory_close(struct volatile_memory *memory, bool stopped_cleanly)
{
    if (!memory->shared)
        return;
    if (stopped_cleanly)
        shm_unlink(memory->name);
    munmap(memory->shared, sizeof *memory->shared);
    close(memory->descriptor);
}

#undef _FORTIFY_SOURCE /* which has its own `open` */
#include "unit/file_recorder.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/check.h"
#include "base/random.h"
#include "disk/files.h"

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
#define SECTOR_BYTES 512
#define INODES_MAX 1024
#define NO_INODE (-1)

enum call_kind {
    CALL_NAME, /* makes or moves a file, or removes it if `name` is empty */
    CALL_WRITE,
    CALL_TRUNCATE,
    CALL_SYNC,
};

struct call {
    enum call_kind kind;
    int inode;
    int directory, old_directory; /* of a name */
    char name[64];
    uint64_t offset;
    struct buffer bytes;
    size_t durable_from; /* the first crash point that cannot lose it */
};

struct inode {
    dev_t device;
    ino_t number;
    bool is_directory;
    /* While a state is built. */
    const struct call *name;
    struct buffer bytes;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool recording;
static struct call *calls;
static size_t call_count;
static struct inode inodes[INODES_MAX];
static int inode_count;

/* The filesystem gives numbers out again, so the latest file to have one counts. */
static int inode_of(const struct stat *status)
{
    int inode = recording ? inode_count - 1 : NO_INODE;
    while (inode >= 0 &&
           (inodes[inode].number != status->st_ino || inodes[inode].device != status->st_dev))
        inode--;
    return inode;
}

static int inode_at(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? inode_of(&status) : NO_INODE;
}

static int inode_open(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 ? inode_of(&status) : NO_INODE;
}

static int directory_of(const char *path)
{
    struct path copy;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    return inode_at(dirname(copy.text));
}

static struct call *add_call(enum call_kind kind, int inode)
{
    if (powerof2(call_count))
        calls = must_realloc(calls, MAX(2 * call_count, 1) * sizeof *calls);
    calls[call_count] = (struct call){kind, inode, NO_INODE, NO_INODE, .durable_from = SIZE_MAX};
    return &calls[call_count++];
}

/* Either path may be NULL. */
static void note_name(int inode, const char *old_path, const char *path)
{
    if (inode == NO_INODE)
        return;
    struct call *call = add_call(CALL_NAME, inode);
    call->old_directory = old_path ? directory_of(old_path) : NO_INODE;
    call->directory = path ? directory_of(path) : NO_INODE;
    snprintf(call->name, sizeof call->name, "%s", path ? strrchr(path, '/') + 1 : "");
}

static int add_inode(const char *path)
{
    struct stat status;
    CHECK(stat(path, &status) == 0 && inode_count < INODES_MAX);
    inodes[inode_count] =
        (struct inode){status.st_dev, status.st_ino, .is_directory = S_ISDIR(status.st_mode)};
    return inode_count++;
}

static void note_creation(const char *path)
{
    if (directory_of(path) != NO_INODE)
        note_name(add_inode(path), NULL, path);
}

static void note_write(int inode, const struct iovec *parts, ssize_t size, off_t offset)
{
    if (inode == NO_INODE || size <= 0)
        return;
    struct call *call = add_call(CALL_WRITE, inode);
    call->offset = (uint64_t)offset;
    for (; call->bytes.size < (size_t)size; parts++)
        buffer_put(&call->bytes, parts->iov_base,
                   MIN(parts->iov_len, (size_t)size - call->bytes.size));
}

static void note_truncation(int inode, off_t size)
{
    if (inode != NO_INODE)
        add_call(CALL_TRUNCATE, inode)->offset = (uint64_t)size;
}

static int note_sync(int file)
{
    pthread_mutex_lock(&lock);
    int inode = inode_open(file);
    if (inode != NO_INODE)
        add_call(CALL_SYNC, inode)->durable_from = 0;
    for (struct call *call = calls; inode != NO_INODE && call < calls + call_count; call++)
        if (call->kind == CALL_NAME ? call->directory == inode || call->old_directory == inode
                                    : call->inode == inode)
            call->durable_from = MIN(call->durable_from, call_count);
    pthread_mutex_unlock(&lock);
    return 0;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved */

int fsync(int file)
{
    return note_sync(file);
}

int fdatasync(int file)
{
    return note_sync(file);
}

int open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (!(flags & (O_CREAT | O_TRUNC)))
        return REAL(open)(path, flags);
    pthread_mutex_lock(&lock);
    bool existed = access(path, F_OK) == 0;
    int file = REAL(open)(path, flags, mode);
    if (file >= 0 && !existed)
        note_creation(path);
    else if (file >= 0 && flags & O_TRUNC)
        note_truncation(inode_open(file), 0);
    pthread_mutex_unlock(&lock);
    return file;
}

int mkdir(const char *path, mode_t mode)
{
    pthread_mutex_lock(&lock);
    int result = REAL(mkdir)(path, mode);
    if (result == 0)
        note_creation(path);
    pthread_mutex_unlock(&lock);
    return result;
}

int rename(const char *from, const char *to)
{
    pthread_mutex_lock(&lock);
    int result = REAL(rename)(from, to);
    if (result == 0)
        note_name(inode_at(to), from, to);
    pthread_mutex_unlock(&lock);
    return result;
}

int unlink(const char *path)
{
    pthread_mutex_lock(&lock);
    int inode = inode_at(path), result = REAL(unlink)(path);
    if (result == 0)
        note_name(inode, path, NULL);
    pthread_mutex_unlock(&lock);
    return result;
}

ssize_t pwritev(int file, const struct iovec *parts, int count, off_t offset)
{
    pthread_mutex_lock(&lock);
    ssize_t size = REAL(pwritev)(file, parts, count, offset);
    note_write(inode_open(file), parts, size, offset);
    pthread_mutex_unlock(&lock);
    return size;
}

ssize_t pwrite(int file, const void *bytes, size_t size, off_t offset)
{
    return pwritev(file, &(struct iovec){(void *)bytes, size}, 1, offset);
}

int ftruncate(int file, off_t size)
{
    pthread_mutex_lock(&lock);
    int result = REAL(ftruncate)(file, size);
    note_truncation(inode_open(file), size);
    pthread_mutex_unlock(&lock);
    return result;
}

int truncate(const char *path, off_t size)
{
    pthread_mutex_lock(&lock);
    int result = REAL(truncate)(path, size);
    note_truncation(inode_at(path), size);
    pthread_mutex_unlock(&lock);
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static int note_existing(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status;
    int inode = add_inode(path);
    if (walk->level)
        note_name(inode, NULL, path);
    if (kind != FTW_F)
        return 0;
    int file = open(path, O_RDONLY);
    CHECK(file_read_all(file, &add_call(CALL_WRITE, inode)->bytes));
    return close(file);
}

void recorder_start(const char *directory)
{
    recording = true;
    CHECK(nftw(directory, note_existing, 8, FTW_PHYS) == 0);
    for (size_t i = 0; i < call_count; i++)
        calls[i].durable_from = 0;
}

void recorder_stop(void)
{
    recording = false;
}

void recorder_free(void)
{
    while (call_count)
        buffer_free(&calls[--call_count].bytes);
    free(calls);
    calls = NULL;
    inode_count = 0;
}

size_t recorder_point(void)
{
    pthread_mutex_lock(&lock);
    size_t point = call_count;
    pthread_mutex_unlock(&lock);
    return point;
}

bool recorder_is_sync(size_t point)
{
    return point < call_count && calls[point].kind == CALL_SYNC;
}

size_t recorder_unsynced(size_t point)
{
    size_t count = 0;
    for (size_t i = 0; i < point; i++)
        count += calls[i].durable_from > point;
    return count;
}

static void grow(struct buffer *bytes, size_t size)
{
    if (size <= bytes->size)
        return;
    memset(buffer_reserve(bytes, size - bytes->size), 0, size - bytes->size);
    bytes->size = size;
}

/* `random` is NULL unless it is to be torn. */
static void apply_write(const struct call *call, uint64_t *random)
{
    struct buffer *bytes = &inodes[call->inode].bytes;
    uint64_t end = call->offset + call->bytes.size;
    for (uint64_t at = call->offset, next; at < end; at = next) {
        next = random ? MIN(at - at % SECTOR_BYTES + SECTOR_BYTES, end) : end;
        if (random && random_below(random, 2))
            continue;
        grow(bytes, next);
        memcpy(bytes->bytes + at, call->bytes.bytes + (at - call->offset), next - at);
    }
}

static void apply_name(const struct call *call)
{
    for (struct inode *inode = inodes; inode < inodes + inode_count; inode++)
        if (inode->name && inode->name->directory == call->directory &&
            strcmp(inode->name->name, call->name) == 0)
            inode->name = NULL;
    inodes[call->inode].name = call->name[0] ? call : NULL;
}

static void apply(const struct call *call, uint64_t *random)
{
    if (call->kind == CALL_NAME) {
        apply_name(call);
    } else if (call->kind == CALL_WRITE) {
        apply_write(call, random);
    } else if (call->kind == CALL_TRUNCATE) {
        grow(&inodes[call->inode].bytes, call->offset);
        inodes[call->inode].bytes.size = call->offset;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the directories */
static void write_tree(const char *directory, int parent)
{
    for (int i = 0; i < inode_count; i++) {
        const struct inode *inode = &inodes[i];
        if (!inode->name || inode->name->directory != parent)
            continue;
        struct path path = path_join(directory, inode->name->name);
        if (inode->is_directory) {
            CHECK(mkdir(path.text, S_IRWXU) == 0);
            write_tree(path.text, i);
            continue;
        }
        int file = open(path.text, O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
        CHECK(pwrite(file, inode->bytes.bytes, inode->bytes.size, 0) == (ssize_t)inode->bytes.size);
        close(file);
    }
}

void recorder_build(const char *directory, struct crash_state state)
{
    unsigned unsynced = 0;
    for (const struct call *call = calls; call < calls + state.point; call++)
        if (call->durable_from <= state.point)
            apply(call, NULL);
        else if (state.kept >> unsynced++ % 64 & 1)
            apply(call, state.random && random_below(&state.random, 2) ? &state.random : NULL);
    write_tree(directory, 0);
    for (int i = 0; i < inode_count; i++) {
        inodes[i].name = NULL;
        buffer_free(&inodes[i].bytes);
    }
}

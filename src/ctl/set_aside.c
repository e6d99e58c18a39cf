/*
 * `set-aside`: moves a stopped node's files into a subdirectory, so that it starts empty.
 *
 * A node must never start with its old id and no data, nor with a new id and old data. So FORMAT is
 * emptied first: a directory that has data and an empty FORMAT is refused, and the ring's record
 * goes before the data does. An interrupted run is finished by running again.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ctl/commands.h"
#include "disk/data_dir.h"
#include "disk/files.h"

struct set_aside_move {
    const char *path;
    int directory, format, aside;
    char name[64];
    char format_text[64];
};

static void require(bool done, const struct set_aside_move *move)
{
    if (!done)
        fail("cannot set the data in %s aside: %s", move->path, strerror(errno));
}

static void lock(struct set_aside_move *move)
{
    move->directory = open(move->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    require(move->directory >= 0, move);
    move->format = openat(move->directory, DATA_DIR_FORMAT_FILE, O_RDWR | O_CLOEXEC);
    if (move->format < 0 && errno == ENOENT)
        fail("%s is not a node's data directory: it has no " DATA_DIR_FORMAT_FILE, move->path);
    require(move->format >= 0, move);
    if (flock(move->format, LOCK_EX | LOCK_NB) != 0)
        fail("a node is running in %s; stop it first", move->path);

    require(read(move->format, move->format_text, sizeof move->format_text - 1) >= 0, move);
    unsigned version;
    if (sscanf(move->format_text, "ringcached data format %9u", &version) == 1 &&
        version != DATA_DIR_FORMAT)
        fail("%s is of format %u, which this ringctl does not know", move->path, version);
}

static bool has(const struct set_aside_move *move, const char *name)
{
    return faccessat(move->directory, name, F_OK, 0) == 0;
}

/* It gets its own FORMAT and record, so that it is a whole data directory. */
static void make_aside(struct set_aside_move *move)
{
    for (unsigned number = 1;; number++) {
        snprintf(move->name, sizeof move->name, "set-aside-%u", number);
        if (mkdirat(move->directory, move->name, 0700) == 0)
            break;
        require(errno == EEXIST, move);
    }
    move->aside = openat(move->directory, move->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int copy = openat(move->aside, DATA_DIR_FORMAT_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(copy >= 0 && write(copy, move->format_text, strlen(move->format_text)) >= 0, move);
    close(copy);
    require(linkat(move->directory, RING_RECORD, move->aside, RING_RECORD, 0) == 0 ||
                errno == ENOENT,
            move);
}

static void move_if_present(const struct set_aside_move *move, const char *name, int directory,
                            const char *new_name)
{
    require(renameat(move->directory, name, directory, new_name) == 0 || errno == ENOENT, move);
    require(fsync(directory) == 0 && fsync(move->directory) == 0, move);
}

/* Writes FORMAT anew. False if there is no sound record of the node that was here. */
static bool reopen(const struct set_aside_move *move)
{
    struct storage_error error;
    struct data_dir *dir = data_dir_open(move->path, &error);
    if (!dir)
        fail("%s", error.text);
    struct buffer record = {0};
    bool sound = data_dir_read(dir, PREDECESSOR_RECORD, &record, &error) && record.size;
    if (!sound)
        move_if_present(move, PREDECESSOR_RECORD, move->aside, PREDECESSOR_RECORD);
    buffer_free(&record);
    data_dir_close(dir);
    return sound;
}

enum ctl_outcome run_set_aside(const struct invocation *invocation)
{
    struct set_aside_move move = {.path = invocation->data_dir};
    lock(&move);
    if (!has(&move, RING_RECORD) && !has(&move, JOURNAL_DIRECTORY) &&
        !has(&move, TABLE_DIRECTORY)) {
        printf("%s holds no data; start the node\n", move.path);
        return OUTCOME_YES;
    }
    if (!invocation->yes &&
        !confirm("The node will start empty, and get back only what other replicas have: nothing, "
                 "if it is alone or the ring has one replica.")) {
        puts("Nothing was changed");
        return OUTCOME_NO;
    }

    make_aside(&move);
    require(ftruncate(move.format, 0) == 0 && fsync(move.format) == 0, &move);
    move_if_present(&move, RING_RECORD, move.directory, PREDECESSOR_RECORD);
    move_if_present(&move, JOURNAL_DIRECTORY, move.aside, JOURNAL_DIRECTORY);
    move_if_present(&move, TABLE_DIRECTORY, move.aside, TABLE_DIRECTORY);
    close(move.format);

    printf("The data is now in %s/%s; keep that until the ring is healthy and has its items.\n",
           move.path, move.name);
    if (reopen(&move))
        puts("Start the node as before. It joins under a new id, in its old place if it had one, "
             "and is filled by its peers.");
    else
        puts("The node's record of its ring is missing or damaged. Start the node with --join. At "
             "its old address it takes its old place; at another, run ringctl replace with its old "
             "id.");
    return OUTCOME_YES;
}

/*
 * Several nodes may start in one directory, in any order, and each must find its own data again.
 * The first claims ringcached-data, by writing its port there; the others add theirs to the name.
 */
#include "daemon/data_place.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"
#include "daemon/process.h"
#include "disk/data_dir.h"
#include "log/log.h"
#include "proto/control.h"

#define CLAIM_FILE "listener"
#define NAME_MAX_BYTES 128

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* Sets errno. The store goes by the absolute path, so the user must be able to follow that. */
static bool usable(const struct options *options, const char *path)
{
    char absolute[PATH_MAX];
    if (exists(path)) {
        if (!realpath(path_join(path, ".").text, absolute) ||
            !process_user_may(options, absolute, R_OK | W_OK | X_OK))
            return false;
        /* A run as root leaves files that the user cannot open. */
        struct path format = path_join(path, DATA_DIR_FORMAT_FILE);
        return process_user_may(options, format.text, R_OK | W_OK) || errno == ENOENT;
    }
    if (errno != ENOENT)
        return false;
    char *copy = must_strdup(path);
    bool found = realpath(dirname(copy), absolute);
    free(copy);
    return found && access(absolute, R_OK | W_OK | X_OK) == 0 &&
           process_user_may(options, absolute, X_OK);
}

/* A directory that was there already keeps its owner. */
static bool make(const struct options *options, const char *path)
{
    return options->check_config || exists(path) ||
           (directory_make(path) && process_give_away(options, path));
}

static bool in_use(const char *directory)
{
    int file = open(path_join(directory, DATA_DIR_FORMAT_FILE).text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool locked = flock(file, LOCK_SH | LOCK_NB) < 0;
    close(file);
    return locked;
}

/* False only if another node has claimed it. Any other obstacle is met, and named, later. */
static bool claim(const struct options *options, const char *directory, const char *name)
{
    struct path path = path_join(directory, CLAIM_FILE);
    int flags = options->check_config ? O_RDONLY : O_RDWR | O_CREAT;
    int file =
        make(options, directory) ? open(path.text, flags | O_NOFOLLOW | O_CLOEXEC, 0600) : -1;
    if (file < 0)
        return true;
    char holder[NAME_MAX_BYTES] = "";
    flock(file, LOCK_EX);
    if (read(file, holder, sizeof holder - 1) == 0 && !options->check_config &&
        process_give_away(options, path.text) && !in_use(directory) &&
        dprintf(file, "%s", name) > 0)
        fdatasync(file);
    close(file);
    return !*holder || strcmp(holder, name) == 0;
}

/* The host is left out: operators change -l, and expect to keep their data. */
static void name_listener(const struct options *options, char name[NAME_MAX_BYTES])
{
    if (options->unix_socket)
        snprintf(name, NAME_MAX_BYTES, "%s", options->unix_socket);
    else
        snprintf(name, NAME_MAX_BYTES, "%u", options->first_port);
    for (char *slash = name; (slash = strchr(slash, '/'));)
        *slash = '_';
}

/* NULL if the node has no directory under `parent`, and either may not or cannot make one. */
static char *default_under(const struct options *options, const char *parent, bool may_make)
{
    if (!parent || !*parent || strlen(parent) > PATH_MAX / 4)
        return NULL;
    char name[NAME_MAX_BYTES], leaf[2 * NAME_MAX_BYTES];
    name_listener(options, name);
    snprintf(leaf, sizeof leaf, DEFAULT_DATA_DIR_NAME "-%s", name);
    struct path first = path_join(parent, DEFAULT_DATA_DIR_NAME), own = path_join(parent, leaf);
    if (exists(own.text))
        return must_strdup(own.text);
    may_make = may_make && usable(options, own.text);
    if ((may_make || exists(first.text)) && claim(options, first.text, name))
        return must_strdup(first.text);
    return may_make ? must_strdup(own.text) : NULL;
}

static char *default_place(const struct options *options)
{
    char *path = default_under(options, ".", true);
    if (!path)
        path = default_under(options, getenv("STATE_DIRECTORY"), true);
    return path ? path : default_under(options, process_user_home(options), true);
}

/* Data that the node already has in the working directory is not left behind. */
static bool place_beside_file(struct options *options)
{
    struct stat status;
    if (stat(options->data_file, &status) == 0 &&
        (S_ISBLK(status.st_mode) || S_ISCHR(status.st_mode)))
        return log_failure("%s is a device: put a file system on it, and give --data-dir",
                           options->data_file);
    char *earlier = exists(options->data_dir) ? NULL : default_under(options, ".", false);
    if (earlier) {
        log_line(LOG_LEVEL_WARNING,
                 "this node's data is in %s; to keep it beside %s, move it to %s", earlier,
                 options->data_file, options->data_dir);
        free(options->data_dir);
        options->data_dir = earlier;
    }
    return true;
}

bool data_place_prepare(struct options *options)
{
    if (options->data_file && !place_beside_file(options))
        return false;
    if (!options->data_dir && (options->memory_only || options->router))
        return true;
    if (!options->data_dir)
        options->data_dir = default_place(options);
    if (!options->data_dir)
        return log_failure("neither the working directory nor the user's home can take the data: "
                           "give --data-dir DIR, or --memory-only");
    if (strlen(options->data_dir) > PATH_MAX / 2)
        errno = ENAMETOOLONG;
    else if (usable(options, options->data_dir) && make(options, options->data_dir))
        return true;
    return log_failure("cannot use the data directory %s (see --data-dir): %s", options->data_dir,
                       strerror(errno));
}

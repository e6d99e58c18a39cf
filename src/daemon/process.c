#include "daemon/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/check.h"
#include "log/log.h"
#include "log/log_queue.h"

/* Descriptors that clients may not take: those of storage, peers, listeners and loops. */
#define RESERVED_DESCRIPTORS 512
/* A fetch has two during a name lookup or a dial, and may leave an idle connection. */
#define FETCH_DESCRIPTORS 3

static bool failed(const char *what, const char *subject)
{
    return log_failure("cannot %s %s: %s", what, subject, strerror(errno));
}

static bool changes_user(const struct options *options)
{
    return options->user && geteuid() == 0;
}

static bool directory_status(const char *path, struct stat *status, int mode)
{
    char *copy = must_strdup(path);
    const char *directory = dirname(copy);
    bool ok = stat(directory, status) == 0 && access(directory, mode) == 0;
    free(copy);
    return ok;
}

/* Sets errno. */
static bool could_append(const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return errno == ENOENT && directory_status(path, &status, W_OK | X_OK);
    errno = EISDIR;
    return !S_ISDIR(status.st_mode) && access(path, W_OK) == 0;
}

bool process_check(const struct options *options)
{
    if (options->daemonize && options->log_file && !could_append(options->log_file))
        return failed("write", options->log_file);
    return !changes_user(options) || getpwnam(options->user) ||
           log_failure("-u (--user): there is no user \"%s\"", options->user);
}

/* ---- The user of -u ---- */

/* A user namespace may forbid changing the supplementary groups; memcached then goes on too. */
static bool become_user(const struct options *options)
{
    const struct passwd *user = getpwnam(options->user);
    if (!user)
        return false;
    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    return (initgroups(options->user, gid) == 0 || errno == EPERM) && setgid(gid) == 0 &&
           setuid(uid) == 0;
}

bool process_user_may(const struct options *options, const char *path, int mode)
{
    pid_t child = changes_user(options) ? fork() : -1;
    if (!child)
        _exit(become_user(options) && access(path, mode) == 0 ? 0 : errno);
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        return access(path, mode) == 0;
    errno = WEXITSTATUS(status);
    return !errno;
}

const char *process_user_home(const struct options *options)
{
    const struct passwd *user = changes_user(options) ? getpwnam(options->user) : NULL;
    return user ? user->pw_dir : getenv("HOME");
}

bool process_give_away(const struct options *options, const char *path)
{
    if (!changes_user(options))
        return true;
    struct stat directory;
    const struct passwd *user = getpwnam(options->user);
    return user && directory_status(path, &directory, F_OK) &&
           lchown(path, user->pw_uid,
                  directory.st_mode & S_ISGID ? directory.st_gid : user->pw_gid) == 0;
}

/* ---- Starting ---- */

static rlim_t raise_limit(int resource, rlim_t wanted)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < wanted && setrlimit(resource, &(struct rlimit){wanted, wanted}) == 0)
        return wanted;
    setrlimit(resource, &limit);
    return limit.rlim_cur;
}

static void limit_connections(struct process *process)
{
    const struct options *options = process->options;
    rlim_t reserved = RESERVED_DESCRIPTORS + options->migrate_from.count;
    for (size_t i = 0; i < options->origin_rule_count; i++)
        reserved += options->origin_rules[i].url ? FETCH_DESCRIPTORS * options->origin_fetches : 0;
    rlim_t descriptors = raise_limit(RLIMIT_NOFILE, options->conn_limit + reserved);
    rlim_t for_clients = descriptors - MIN(reserved, descriptors / 2);
    process->connection_limit = (unsigned)MIN(options->conn_limit, for_clients);
}

static void set_limits(struct process *process)
{
    const struct options *options = process->options;
    limit_connections(process);
    if (options->core_dumps)
        raise_limit(RLIMIT_CORE, 0);
    if (!options->lock_memory)
        return;
    /* Under a finite limit, allocation would fail later, at a worse time. */
    if (raise_limit(RLIMIT_MEMLOCK, RLIM_INFINITY) != RLIM_INFINITY ||
        mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) < 0)
        log_line(LOG_LEVEL_WARNING, "-k (--lock-memory) needs an unlimited RLIMIT_MEMLOCK "
                                    "(ulimit -l); going on with memory that may be swapped out");
}

/* The parent stays until the child serves or fails, so that its exit status tells which. */
static _Noreturn void await_child(pid_t child, int readiness)
{
    char ready;
    int status;
    if (read(readiness, &ready, 1) == 1)
        _exit(EXIT_SUCCESS);
    bool exited = waitpid(child, &status, 0) == child && WIFEXITED(status);
    _exit(exited && WEXITSTATUS(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
}

static bool go_into_background(struct process *process)
{
    const struct options *options = process->options;
    const char *log = options->log_file ? options->log_file : "/dev/null";
    if (options->log_file || !options->verbosity) {
        process->log = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (process->log < 0)
            return failed("write", log);
    }
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return failed("go into", "the background");
    if (child) {
        close(ends[1]);
        await_child(child, ends[0]);
    }
    close(ends[0]);
    process->parent = ends[1];
    setsid();
    return true;
}

static bool catch_signals(struct process *process)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    process->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return process->signals >= 0 || failed("catch", "signals");
}

bool process_start(struct process *process, const struct options *options)
{
    *process = (struct process){.options = options, .signals = -1, .parent = -1, .log = -1};
    if (options->daemonize && !go_into_background(process))
        return false;
    set_limits(process);
    if (changes_user(options) && !become_user(options))
        return failed("become user", options->user);
    if (options->core_dumps)
        prctl(PR_SET_DUMPABLE, 1);
    return catch_signals(process) && (log_queue_start() || failed("start", "a thread"));
}

/* ---- Running ---- */

static bool write_file(const char *path, int flags, const char *text)
{
    int file = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
    if (file < 0)
        return false;
    bool written = dprintf(file, "%s", text) > 0;
    fchmod(file, 0644);
    close(file);
    return written;
}

/*
 * By a rename where that is allowed: a reader never finds the file empty, and one that another
 * user left is no obstacle. As in memcached, a failure is no reason not to serve.
 */
static bool publish(const char *path, const char *text)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        log_line(LOG_LEVEL_WARNING, "cannot write %s: it is not a regular file", path);
        return false;
    }
    struct buffer name = {0};
    buffer_printf(&name, "%s.tmp", path);
    const char *draft = (char *)name.bytes;
    unlink(draft);
    bool written = write_file(draft, O_EXCL, text) && rename(draft, path) == 0;
    unlink(draft);
    buffer_free(&name);
    if (written || write_file(path, O_TRUNC, text))
        return true;
    log_line(LOG_LEVEL_WARNING, "cannot write %s: %s", path, strerror(errno));
    return false;
}

static void release_parent(struct process *process)
{
    int nothing = open("/dev/null", O_RDONLY);
    dup2(nothing, STDIN_FILENO);
    close(nothing);
    if (process->log >= 0) {
        log_queue_flush();
        dup2(process->log, STDOUT_FILENO);
        dup2(process->log, STDERR_FILENO);
        close(process->log);
    }
    if (write(process->parent, "", 1) < 0)
        log_line(LOG_LEVEL_WARNING, "the process that started this one is gone");
    close(process->parent);
    process->parent = process->log = -1;
}

static void warn_of_connection_limit(const struct process *process)
{
    if (process->connection_limit < process->options->conn_limit)
        log_line(LOG_LEVEL_WARNING, "the limit on open files (ulimit -n) allows only %u clients",
                 process->connection_limit);
}

void process_review_connection_limit(struct process *process)
{
    limit_connections(process);
    warn_of_connection_limit(process);
}

void process_ready(struct process *process, const struct buffer *ports)
{
    const struct options *options = process->options;
    warn_of_connection_limit(process);
    char pid[16];
    snprintf(pid, sizeof pid, "%d\n", getpid());
    process->wrote_pid_file = options->pid_file && publish(options->pid_file, pid);
    const char *port_file = getenv("MEMCACHED_PORT_FILENAME");
    if (port_file && ports->size)
        publish(port_file, (const char *)ports->bytes);
    if (process->parent >= 0)
        release_parent(process);
    sd_notifyf(0, "READY=1\nMAINPID=%d", getpid());
}

void process_stopping(void)
{
    sd_notify(0, "STOPPING=1");
}

void process_restarting(void)
{
    sd_notify(0, "RELOADING=1");
}

void process_end(struct process *process, bool restarts)
{
    if (process->wrote_pid_file && !restarts)
        unlink(process->options->pid_file);
    if (process->signals > 0)
        close(process->signals);
}

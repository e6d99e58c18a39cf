#include "daemon/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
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
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "net/log.h"

/* Descriptors that clients may not take: those of storage, peers, listeners and loops. */
#define RESERVED_DESCRIPTORS 512

static bool failed(const char *what, const char *subject)
{
    return log_failure("cannot %s %s: %s", what, subject, strerror(errno));
}

static bool changes_user(const struct options *options)
{
    return options->user && geteuid() == 0;
}

bool process_check(const struct options *options)
{
    return !changes_user(options) || getpwnam(options->user) ||
           log_failure("-u (--user): there is no user \"%s\"", options->user);
}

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

static bool set_limits(struct process *process)
{
    const struct options *options = process->options;
    rlim_t descriptors = raise_limit(RLIMIT_NOFILE, options->conn_limit + RESERVED_DESCRIPTORS);
    rlim_t for_clients = descriptors - MIN(RESERVED_DESCRIPTORS, descriptors / 2);
    process->connection_limit = (unsigned)MIN(options->conn_limit, for_clients);
    if (options->core_dumps)
        raise_limit(RLIMIT_CORE, 0);
    if (!options->lock_memory)
        return true;
    /* Under a finite limit, allocation would fail later, at a worse time. */
    if (raise_limit(RLIMIT_MEMLOCK, RLIM_INFINITY) != RLIM_INFINITY)
        return log_failure("-k (--lock-memory) needs an unlimited RLIMIT_MEMLOCK (ulimit -l)");
    return mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) == 0 || failed("lock", "memory");
}

/* The parent stays until the child serves or fails, so that its exit status tells which. */
static bool go_into_background(struct process *process)
{
    const char *log = process->options->log_file ? process->options->log_file : "/dev/null";
    process->log = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (process->log < 0)
        return failed("write", log);
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return failed("go into", "the background");
    if (child) {
        char ready;
        close(ends[1]);
        _exit(read(ends[0], &ready, 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    close(ends[0]);
    process->parent = ends[1];
    setsid();
    return true;
}

static bool become_user(const struct options *options)
{
    const struct passwd *user = getpwnam(options->user);
    if (!user)
        return failed("find user", options->user);
    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    /* A directory that was there already keeps its owner. */
    if (options->data_dir && mkdir(options->data_dir, 0700) == 0 &&
        lchown(options->data_dir, uid, gid) < 0)
        return failed("give away", options->data_dir);
    if (options->unix_socket && lchown(options->unix_socket, uid, gid) < 0)
        return failed("give away", options->unix_socket);
    if (initgroups(options->user, gid) < 0 || setgid(gid) < 0 || setuid(uid) < 0)
        return failed("become user", options->user);
    if (options->core_dumps)
        prctl(PR_SET_DUMPABLE, 1);
    return true;
}

static bool catch_signals(struct process *process)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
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
    return (!options->daemonize || go_into_background(process)) && set_limits(process) &&
           (!changes_user(options) || become_user(options)) && catch_signals(process);
}

/* As in memcached, a pid file that cannot be written is no reason not to serve. */
static void write_pid_file(struct process *process, const char *path)
{
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    process->wrote_pid_file = file >= 0 && dprintf(file, "%d\n", getpid()) > 0;
    if (!process->wrote_pid_file)
        log_line(LOG_LEVEL_WARNING, "cannot write %s: %s", path, strerror(errno));
    if (file >= 0) {
        fchmod(file, 0644);
        close(file);
    }
}

static void release_parent(struct process *process)
{
    int nothing = open("/dev/null", O_RDONLY);
    dup2(nothing, STDIN_FILENO);
    dup2(process->log, STDOUT_FILENO);
    dup2(process->log, STDERR_FILENO);
    close(nothing);
    close(process->log);
    if (write(process->parent, "", 1) < 0)
        log_line(LOG_LEVEL_WARNING, "the process that started this one is gone");
    close(process->parent);
    process->parent = process->log = -1;
}

void process_ready(struct process *process)
{
    const struct options *options = process->options;
    if (process->connection_limit < options->conn_limit)
        log_line(LOG_LEVEL_WARNING, "the limit on open files (ulimit -n) allows only %u clients",
                 process->connection_limit);
    if (options->pid_file)
        write_pid_file(process, options->pid_file);
    if (process->parent >= 0)
        release_parent(process);
    sd_notifyf(0, "READY=1\nMAINPID=%d", getpid());
}

void process_stopping(void)
{
    sd_notify(0, "STOPPING=1");
}

void process_end(struct process *process)
{
    if (process->wrote_pid_file)
        unlink(process->options->pid_file);
    if (process->signals > 0)
        close(process->signals);
}

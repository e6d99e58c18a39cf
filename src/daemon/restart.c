#include "daemon/restart.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/control.h"
#include "admin/report.h"
#include "base/check.h"
#include "daemon/trial.h"
#include "log/log.h"
#include "log/log_queue.h"

/* It can be run even after an upgrade has deleted it. */
#define OWN_PROGRAM "/proc/self/exe"

/* Not /proc/self/exe's target: an upgrade may point a symbolic link elsewhere. */
static const char *started_as(void)
{
    return (const char *)getauxval(AT_EXECFN); /* NOLINT(performance-no-int-to-ptr) */
}

void restart_open(struct restart *restart, const struct inheritance *inherited,
                  void (*begin)(struct restart *restart))
{
    restart->program = must_strdup(inherited->present ? inherited->program : started_as());
    restart->begin = begin;
    if (inherited->present)
        prctl(PR_SET_NAME, basename(restart->program));
}

void restart_close(struct restart *restart)
{
    inheritance_free(&restart->left);
    free(restart->program);
}

/* ---- The old program ---- */

static int duplicate(int descriptor)
{
    return fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static void refuse(struct restart *restart, const char *reason)
{
    log_line(LOG_LEVEL_WARNING, "did not restart: %s", reason);
    control_job_refuse(restart->job, reason);
    restart->job = NULL;
    restart->begun = false;
    inheritance_free(&restart->left);
}

static void on_verdict(void *context, const char *objection)
{
    struct restart *restart = context;
    restart->trial = NULL;
    if (objection) {
        struct buffer reason = {0};
        buffer_printf(&reason, "the node goes on as it was, since %s cannot take over: %s",
                      restart->program, objection);
        refuse(restart, (char *)reason.bytes);
        buffer_free(&reason);
        return;
    }
    restart->left.trial = false;
    restart->begun = true;
    log_line(LOG_LEVEL_INFO, "restarting as %s", restart->program);
    restart->begin(restart);
}

static bool has_peers(struct daemon *daemon)
{
    unsigned members = ring_member_count(node_ring(turns_share(daemon->turns)));
    turns_unshare(daemon->turns);
    return members > 1 || daemon->options->router;
}

/* Its own copies, so that the parts close theirs as in any stop. False if descriptors are short. */
static bool copy_descriptors(struct restart *restart, const struct host *host,
                             const struct listeners *listeners)
{
    struct inheritance *left = &restart->left;
    left->lock = duplicate(data_dir_lock(host->dir));
    left->caller = duplicate(control_job_descriptor(restart->job));
    for (size_t i = 0; i < BUFFER_COUNT(&listeners->all, int); i++) {
        int copy = duplicate(BUFFER_ITEMS(&listeners->all, int)[i]);
        if (copy < 0)
            return false;
        buffer_put(&left->listeners, &copy, sizeof copy);
    }
    return left->lock >= 0 && left->caller >= 0;
}

void restart_ask(struct restart *restart, struct control_job *job, const struct host *host,
                 const struct listeners *listeners)
{
    const struct options *options = host->daemon->options;
    if (restart->job) {
        control_job_refuse(job, "the node is restarting already");
        return;
    }
    restart->job = job;
    restart->left = (struct inheritance){
        .present = true,
        .trial = true,
        .memory_only = options->memory_only,
        .router = options->router,
        .peer_protocol = has_peers(host->daemon) ? ring_protocol_version() : 0,
        .found_port = options->found_port,
        .program = must_strdup(restart->program),
        .data_dir = must_strdup(data_dir_path(host->dir)),
        .caller_tag = job->tag,
    };
    if (copy_descriptors(restart, host, listeners))
        restart->trial =
            trial_start(host->loop, &restart->left, options->argv, on_verdict, restart);
    else
        refuse(restart, "the node is out of descriptors");
}

void restart_call_off(struct restart *restart)
{
    trial_cancel(restart->trial);
    restart->trial = NULL;
    if (restart->job)
        refuse(restart, "the node was told to stop");
}

void restart_collect(struct restart *restart, struct clients *clients)
{
    restart->left.closed_connections = clients_take_saved(clients, &restart->left.connections);
}

void restart_execute(struct restart *restart, char **argv)
{
    int file = inheritance_write(&restart->left);
    if (file < 0) {
        log_line(LOG_LEVEL_ERROR, "cannot write the restart state: %s", strerror(errno));
        return;
    }
    struct buffer kept = inheritance_descriptors(&restart->left);
    buffer_put(&kept, &file, sizeof file);
    for (size_t i = 0; i < BUFFER_COUNT(&kept, int); i++)
        fcntl(BUFFER_ITEMS(&kept, int)[i], F_SETFD, 0);
    buffer_free(&kept);
    char number[16];
    snprintf(number, sizeof number, "%d", file);
    setenv(INHERITANCE_VARIABLE, number, true);
    const char *programs[] = {restart->program, OWN_PROGRAM};
    for (size_t i = 0; i < COUNT_OF(programs); i++) {
        log_queue_flush();
        execv(programs[i], argv);
        log_line(LOG_LEVEL_ERROR, "cannot run %s: %s", programs[i], strerror(errno));
    }
    close(file);
}

/* ---- The new program ---- */

#define STOP_AND_START "; stop the node and start it instead"

static bool same_file(const char *one, const char *other)
{
    struct stat first, second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

bool restart_admits(const struct inheritance *inherited, struct options *options)
{
    if (inherited->peer_protocol && inherited->peer_protocol != ring_protocol_version())
        return log_failure("it speaks peer protocol %d and the ring %u; stop all nodes and start "
                           "them instead",
                           ring_protocol_version(), inherited->peer_protocol);
    for (size_t i = 0; i < options->config_files.count; i++) {
        const char *path = options->config_files.items[i];
        struct stat status;
        if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
            return log_failure("--config %s cannot be read twice" STOP_AND_START, path);
    }
    if (options->memory_only != inherited->memory_only || options->router != inherited->router)
        return log_failure("--memory-only and --router cannot change in place" STOP_AND_START);
    if (options_given(options, "data-dir") && !same_file(options->data_dir, inherited->data_dir))
        return log_failure("--data-dir cannot change in place" STOP_AND_START);

    /* Where a default lies may depend on the user, who may have been root. */
    free(options->data_dir);
    free(options->data_file);
    options->data_dir = must_strdup(inherited->data_dir);
    options->data_file = NULL;
    options->daemonize = false;
    return true;
}

static void answer_caller(const struct inheritance *inherited, unsigned kept, unsigned closed)
{
    struct buffer body = {0}, frame = {0};
    bool fell_back =
        strcmp(started_as(), OWN_PROGRAM) == 0 && strcmp(inherited->program, OWN_PROGRAM) != 0;
    if (fell_back)
        buffer_printf(&body, "%s could not be run, so the node has started its old program again",
                      inherited->program);
    else
        report_encode(&body, json_pack("{ss si si}", "version", PACKAGE_VERSION, "kept", (int)kept,
                                       "closed", (int)closed));
    control_header_encode(&frame, fell_back ? CONTROL_REFUSED : CONTROL_RESTART,
                          inherited->caller_tag, body.size);
    buffer_put(&frame, body.bytes, body.size);
    send(inherited->caller, frame.bytes, frame.size, MSG_NOSIGNAL);
    buffer_free(&body);
    buffer_free(&frame);
}

void restart_resume(struct inheritance *inherited, struct clients *clients)
{
    unsigned kept = 0, closed = inherited->closed_connections;
    struct reader in = reader_of(inherited->connections.bytes, inherited->connections.size);
    for (struct saved_connection saved; saved_connection_next(&in, &saved);) {
        if (clients_resume(clients, &saved))
            kept++;
        else
            closed++;
    }
    inherited->connections.size = 0;
    log_line(LOG_LEVEL_INFO, "restarted in place: kept %u client connections, and closed %u", kept,
             closed);
    answer_caller(inherited, kept, closed);
    inheritance_free(inherited);
}

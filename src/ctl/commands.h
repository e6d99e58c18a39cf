/* ringctl's commands. Each returns its outcome, or ends the program through fail(). */
#ifndef CTL_COMMANDS_H
#define CTL_COMMANDS_H

#include "ctl/archive.h"
#include "ctl/session.h"
#include "ctl/terminal.h"

struct invocation {
    const char *data_dir;
    struct channel *session; /* NULL for a command that needs no running node */
    const char *argument;
    struct pool_access_config access;
    struct archive_prefix prefix;
    bool json, force, yes;
};

enum ctl_outcome run_status(const struct invocation *invocation);
enum ctl_outcome run_ok_to_stop(const struct invocation *invocation);

enum ctl_outcome run_locate(const struct invocation *invocation);
enum ctl_outcome run_top(const struct invocation *invocation);
enum ctl_outcome run_hot_keys(const struct invocation *invocation);

enum ctl_outcome run_wait(const struct invocation *invocation);
enum ctl_outcome run_leave(const struct invocation *invocation);
enum ctl_outcome run_remove(const struct invocation *invocation);
enum ctl_outcome run_replace(const struct invocation *invocation);
enum ctl_outcome run_replicas(const struct invocation *invocation);
enum ctl_outcome run_repair(const struct invocation *invocation);
enum ctl_outcome run_recover(const struct invocation *invocation);

enum ctl_outcome run_restart(const struct invocation *invocation);

enum ctl_outcome run_flush(const struct invocation *invocation);

enum ctl_outcome run_set_aside(const struct invocation *invocation);

/* Prints " with the prefix P", unless it stands for every key. */
void print_prefix_clause(const struct archive_prefix *prefix);
enum ctl_outcome run_backup(const struct invocation *invocation);
enum ctl_outcome run_verify(const struct invocation *invocation);
enum ctl_outcome run_restore(const struct invocation *invocation);
enum ctl_outcome run_import(const struct invocation *invocation);

#endif

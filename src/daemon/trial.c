#include "daemon/trial.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/check.h"
#include "log/log.h"

/* An exit status would not do: release 0.1 passes --check-config, and knows of no restart. */
#define PASSED "The node can restart."
#define LOG_PREFIX "ringcached: "
#define TRIAL_TIMEOUT_S 30
#define OUTPUT_KEPT_BYTES (4 * LOG_LINE_MAX_BYTES)

struct trial {
    pid_t child;
    int output;
    struct event *readable, *timeout;
    struct buffer said; /* the end of it */
    trial_done *done;
    void *context;
};

void trial_pass(void)
{
    puts(PASSED);
}

/* Returns the child's wait status. */
static int trial_free(struct trial *trial)
{
    int status = 0;
    kill(trial->child, SIGKILL);
    waitpid(trial->child, &status, 0);
    event_free(trial->readable);
    event_free(trial->timeout);
    close(trial->output);
    buffer_free(&trial->said);
    free(trial);
    return status;
}

void trial_cancel(struct trial *trial)
{
    if (trial)
        trial_free(trial);
}

static const char *last_line(char *text)
{
    for (size_t size = strlen(text); size && text[size - 1] == '\n';)
        text[--size] = '\0';
    const char *line = strrchr(text, '\n');
    line = line ? line + 1 : text;
    return strncmp(line, LOG_PREFIX, strlen(LOG_PREFIX)) == 0 ? line + strlen(LOG_PREFIX) : line;
}

static void conclude(struct trial *trial, bool timed_out)
{
    trial_done *done = trial->done;
    void *context = trial->context;
    buffer_put_u8(&trial->said, 0);
    bool passed = !timed_out && strstr((char *)trial->said.bytes, PASSED "\n");
    char objection[LOG_LINE_MAX_BYTES];
    snprintf(objection, sizeof objection, "%s", last_line((char *)trial->said.bytes));
    int status = trial_free(trial);
    if (timed_out)
        snprintf(objection, sizeof objection, "it gave no answer in %d s", TRIAL_TIMEOUT_S);
    else if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        snprintf(objection, sizeof objection, "it crashed: %s", strsignal(WTERMSIG(status)));
    else if (!*objection || (WIFEXITED(status) && !WEXITSTATUS(status)))
        snprintf(objection, sizeof objection, "it is no ringcached that can take over a node");
    done(context, passed ? NULL : objection);
}

static void on_output(evutil_socket_t descriptor, short what, void *context)
{
    (void)what;
    struct trial *trial = context;
    struct buffer *said = &trial->said;
    ssize_t got = read(descriptor, buffer_reserve(said, LOG_LINE_MAX_BYTES), LOG_LINE_MAX_BYTES);
    if (got <= 0) {
        conclude(trial, false);
        return;
    }
    said->size += (size_t)got;
    if (said->size > OUTPUT_KEPT_BYTES)
        buffer_consume(said, said->size - OUTPUT_KEPT_BYTES);
}

static void on_timeout(evutil_socket_t descriptor, short what, void *context)
{
    (void)descriptor, (void)what;
    conclude(context, true);
}

/* A copy of a list that ends in NULL, with one more word at `position`. */
static char **with_word(char **words, size_t position, char *word)
{
    size_t count = 0;
    while (words[count])
        count++;
    char **longer = must_calloc(count + 2, sizeof *longer);
    for (size_t i = 0; i < count; i++)
        longer[i + (i >= position)] = words[i];
    longer[position] = word;
    return longer;
}

/* Returns 0 or an errno. */
static int spawn(pid_t *child, const struct inheritance *inheritance, char **argv, int output)
{
    static char check_config[] = "--check-config";
    int file = inheritance_write(inheritance);
    if (file < 0)
        return errno;
    struct buffer kept = inheritance_descriptors(inheritance);
    buffer_put(&kept, &file, sizeof file);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    /* Onto itself, this only lets a descriptor outlast the exec. */
    for (size_t i = 0; i < BUFFER_COUNT(&kept, int); i++)
        posix_spawn_file_actions_adddup2(&actions, BUFFER_ITEMS(&kept, int)[i],
                                         BUFFER_ITEMS(&kept, int)[i]);
    char variable[sizeof INHERITANCE_VARIABLE + 16];
    snprintf(variable, sizeof variable, INHERITANCE_VARIABLE "=%d", file);
    char **words = with_word(argv, 1, check_config), **variables = with_word(environ, 0, variable);
    int error = posix_spawn(child, inheritance->program, &actions, NULL, words, variables);
    free(words);
    free(variables);
    posix_spawn_file_actions_destroy(&actions);
    buffer_free(&kept);
    close(file);
    return error;
}

struct trial *trial_start(struct loop *loop, const struct inheritance *inheritance, char **argv,
                          trial_done *done, void *context)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0) {
        done(context, strerror(errno));
        return NULL;
    }
    pid_t child = 0;
    int error = spawn(&child, inheritance, argv, ends[1]);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        done(context, strerror(error));
        return NULL;
    }
    struct trial *trial = must_malloc(sizeof *trial);
    *trial = (struct trial){.child = child, .output = ends[0], .done = done, .context = context};
    trial->readable = event_new(loop->base, ends[0], EV_READ | EV_PERSIST, on_output, trial);
    CHECK(trial->readable && event_add(trial->readable, NULL) == 0);
    trial->timeout = loop_event(loop, on_timeout, trial);
    event_add_ms(trial->timeout, TRIAL_TIMEOUT_S * 1000);
    return trial;
}

#include "client/prefix_figures.h"

#include "client/worker.h"

static struct prefix_counters *counters_of(const struct client_worker *worker,
                                           const struct command *command)
{
    if (command->verb == VERB_FLUSH)
        return NULL;
    size_t index = prefix_table_find(worker->config->prefixes, command->key, command->key_size);
    return index == NO_PREFIX ? NULL : &worker->prefix_counters[index];
}

void prefix_count_answer(struct client_worker *worker, const struct command *command,
                         enum status status)
{
    struct prefix_counters *counters = counters_of(worker, command);
    if (!counters)
        return;
    if (status > STATUS_NOT_STORED || command->options & OPTION_TOO_LARGE)
        counter_add(&counters->errors, 1);
    else if (looks_up(command))
        counter_add(status == STATUS_OK ? &counters->hits : &counters->misses, 1);
    else
        counter_add(status == STATUS_OK ? &counters->writes : &counters->others, 1);
}

void prefix_count_denial(struct client_worker *worker, const struct command *command)
{
    struct prefix_counters *counters = counters_of(worker, command);
    if (counters)
        counter_add(&counters->errors, 1);
}

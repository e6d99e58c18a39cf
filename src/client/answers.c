/* Hands an answered request to those who count, sample or watch it. Most never come here. */
#include <stdio.h>

#include "client/worker.h"
#include "proto/admin.h"

static void add_sample(const struct connection *connection, const struct command *command,
                       struct request_sample *sample)
{
    struct address address;
    identity_address(connection, &address);
    /* An application has many connections, so the port is left out. A long name gives way. */
    int user_max = (int)(sizeof sample->client - MIN(strlen(address.host), INET6_ADDRSTRLEN) - 2);
    int size = snprintf(sample->client, sizeof sample->client, "%.*s%s%s", user_max,
                        connection->user ? connection->user : "", connection->user ? "@" : "",
                        address.host);
    sample->client_size = (uint8_t)MIN((size_t)size, sizeof sample->client - 1);
    sample->steady_us = loop_woke_us(connection->worker->loop);
    if (command && command->verb != VERB_FLUSH) {
        sample->key_size = command->key_size;
        memcpy(sample->key, command->key, command->key_size);
    }
    sampler_add(&connection->worker->sampler, sample);
}

static void offer_sample(const struct connection *connection, const struct command *command,
                         uint32_t value_bytes, bool failed)
{
    double weight = sampler_weigh(&connection->worker->sampler, value_bytes, failed);
    if (weight > 0)
        add_sample(connection, command,
                   &(struct request_sample){
                       .weight = weight, .value_bytes = value_bytes, .failed = failed});
}

void answer_observe(struct connection *connection, const struct proto_context *context,
                    const struct command *command, const struct result *result)
{
    struct client_worker *worker = connection->worker;
    bool failed = answer_unusual(context, result) && admin_error_line(context, result);
    if (failed)
        counter_add(&connection->counters.errors, 1);
    if (failed || worker->sampler.until_next < 0)
        offer_sample(connection, command, command->value_size + result->value_size, failed);
    if (atomic_load_explicit(&worker->config->detail->enabled, memory_order_relaxed))
        key_detail_count(worker->config->detail, command, result->status);
    if (worker->watched)
        watch_answer(connection, context, command, result);
}

void answer_observe_fixed(struct connection *connection, const struct proto_context *context)
{
    const char *error = admin_error_line(context, NULL);
    if (!error)
        return;
    request_log_fixed(connection, error);
    counter_add(&connection->counters.errors, 1);
    sampler_count(&connection->worker->sampler, 0);
    offer_sample(connection, NULL, 0, true);
}

#include "session.h"

#include <sys/param.h>

struct pending {
    uint64_t due_ns;
    uint32_t key;
    uint8_t verb;
    bool listed;
    bool ends_list; /* stands for the list's last reply, not for a key */
    bool then_cas;
};

void session_free(struct session *session)
{
    buffer_free(&session->in);
    buffer_free(&session->out);
    buffer_free(&session->waiting);
}

size_t session_waiting(const struct session *session)
{
    return session->waiting.size / sizeof(struct pending) - session->answered;
}

/* A copy, since a request that follows from its reply may move the queue. */
static struct pending oldest(const struct session *session)
{
    return ((const struct pending *)(const void *)session->waiting.bytes)[session->answered];
}

static void send_ask(struct session *session, struct script *script, const struct ask *ask,
                     struct pending pending)
{
    script->codec->put(&script->workload, ask, &session->out);
    pending.key = ask->key;
    pending.verb = (uint8_t)ask->verb;
    pending.listed = ask->listed;
    buffer_put(&session->waiting, &pending, sizeof pending);
    if (ask->listed && ask->last) {
        pending.ends_list = true;
        buffer_put(&session->waiting, &pending, sizeof pending);
    }
}

void session_ask(struct session *session, struct script *script, uint64_t due_ns)
{
    enum verb verb = workload_next_verb(&script->workload);
    struct pending pending = {.due_ns = due_ns, .then_cas = verb == VERB_CAS};
    struct ask ask = {.verb = pending.then_cas ? VERB_GETS : verb};
    uint64_t count = verb_reads(verb) ? MIN(script->workload.plan->multi, script->keys_left) : 1;
    ask.listed = verb_reads(ask.verb) && (count > 1 || script->codec->lists_always);
    script->keys_left -= count;
    for (uint64_t i = 0; i < count; i++) {
        ask.key = workload_next_key(&script->workload, verb);
        ask.first = i == 0;
        ask.last = i == count - 1;
        send_ask(session, script, &ask, pending);
    }
}

static void follow_up(struct session *session, struct script *script, struct ask ask,
                      uint64_t now_ns)
{
    ask.first = ask.last = true;
    send_ask(session, script, &ask, (struct pending){.due_ns = now_ns});
}

static void judge_value(struct script *script, uint32_t key, const struct answer *answer)
{
    static const char reason[] = "a wrong value";
    if (!workload_is_absent(&script->workload, key) &&
        workload_is_value(&script->workload, key, answer->value, answer->value_size)) {
        script->tally.hits++;
    } else {
        script->tally.wrong++;
        tally_explain(&script->tally, reason, sizeof reason - 1);
    }
}

/* Gives the answer to the oldest entry. False if that request cannot have such an answer. */
static bool settle(struct session *session, struct script *script, const struct answer *answer,
                   uint64_t now_ns)
{
    struct pending pending = oldest(session);
    struct tally *tally = &script->tally;
    bool read = verb_reads(pending.verb);
    if (answer->kind == ANSWER_ERROR) {
        tally->errors++;
        tally_explain(tally, answer->value, answer->value_size);
    } else if (answer->kind == ANSWER_MISS && workload_is_absent(&script->workload, pending.key)) {
        tally->absent++;
    } else if (answer->kind == ANSWER_MISS) {
        tally->misses++;
        if (read && script->workload.plan->refill)
            follow_up(session, script, (struct ask){.verb = VERB_SET, .key = pending.key}, now_ns);
    } else if (read && answer->kind == ANSWER_VALUE) {
        judge_value(script, pending.key, answer);
        if (pending.then_cas)
            follow_up(session, script,
                      (struct ask){.verb = VERB_CAS, .key = pending.key, .token = answer->token},
                      now_ns);
    } else if (!read && answer->kind == ANSWER_DONE) {
        tally->done++;
    } else if (!read && answer->kind == ANSWER_REFUSED) {
        tally->refused++;
    } else {
        return false;
    }
    session->answered++;
    return true;
}

static void finish_request(struct script *script, struct pending pending, uint64_t now_ns)
{
    tally_latency(&script->tally, verb_reads(pending.verb), (now_ns - pending.due_ns) / 1000);
}

/* Keys of the list that the answer passes over were misses, or share its error. */
static bool settle_listed(struct session *session, struct script *script,
                          const struct answer *answer, uint64_t now_ns)
{
    static const struct answer miss = {.kind = ANSWER_MISS};
    bool failed = answer->kind == ANSWER_ERROR;
    bool ends = answer->kind == ANSWER_END || (failed && script->codec->lists_always);
    if (!ends && !failed && answer->kind != ANSWER_VALUE)
        return false;
    struct pending pending;
    while (!(pending = oldest(session)).ends_list) {
        if (!ends && (failed || workload_is_name(&script->workload, pending.key, answer->name,
                                                 answer->name_size)))
            return settle(session, script, answer, now_ns);
        settle(session, script, failed ? answer : &miss, now_ns);
    }
    session->answered++;
    finish_request(script, pending, now_ns);
    return ends;
}

static bool hear_answer(struct session *session, struct script *script, const struct answer *answer,
                        uint64_t now_ns)
{
    if (!session_waiting(session))
        return false;
    struct pending pending = oldest(session);
    if (pending.listed)
        return settle_listed(session, script, answer, now_ns);
    finish_request(script, pending, now_ns);
    return settle(session, script, answer, now_ns);
}

bool session_hear(struct session *session, struct script *script, uint64_t now_ns)
{
    size_t at = 0;
    while (at < session->in.size) {
        struct answer answer = {0};
        ssize_t size = script->codec->parse(session->in.bytes + at, session->in.size - at, &answer);
        if (!size)
            break;
        if (size < 0 || !hear_answer(session, script, &answer, now_ns))
            return false;
        at += (size_t)size;
    }
    if (at)
        buffer_consume(&session->in, at);
    if (session->answered > session_waiting(session)) {
        buffer_consume(&session->waiting, session->answered * sizeof(struct pending));
        session->answered = 0;
    }
    return true;
}

void session_abandon(struct session *session, struct script *script, const char *reason)
{
    uint64_t keys = 0;
    for (; session_waiting(session); session->answered++)
        keys += !oldest(session).ends_list;
    script->tally.errors += MAX(keys, 1);
    tally_explain(&script->tally, reason, strlen(reason));
    session->in.size = session->out.size = 0;
}

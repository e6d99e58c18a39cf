#include "admin/history.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "proto/control.h"

/* A move that has not advanced for this long has no pace to go by. */
#define STALLED_US (30 * SECOND_US)

struct history_sample {
    uint64_t steady_us;
    struct ring_vitals totals;
};

struct history {
    struct history_sample samples[HISTORY_SAMPLES];
    uint64_t sample_count, sampled_step;

    json_t *events;  /* the oldest first */
    uint64_t serial; /* of the latest */
    /* As last noted: problems by code and node, and the members' names by id. */
    json_t *problems, *members;

    /* The most partitions that were to settle in this move, and when; 0 if nothing moves. */
    uint32_t peak;
    uint64_t peak_us;
    uint32_t to_settle;
    uint64_t advanced_us; /* when that last changed */
};

struct history *history_new(void)
{
    struct history *history = must_calloc(1, sizeof *history);
    history->events = json_array();
    history->problems = json_object();
    history->members = json_object();
    return history;
}

void history_free(struct history *history)
{
    json_decref(history->events);
    json_decref(history->problems);
    json_decref(history->members);
    free(history);
}

/* ---- Events ---- */

static const char *field(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

/* Takes `what` over. */
static void add_event(struct history *history, struct instant now, const char *kind,
                      const char *code, json_t *what)
{
    if (json_array_size(history->events) == HISTORY_EVENTS)
        json_array_remove(history->events, 0);
    json_array_append_new(history->events,
                          json_pack("{sI sI ss ss so}", "serial", (json_int_t)++history->serial,
                                    "time", (json_int_t)(now.wall_us / SECOND_US), "kind", kind,
                                    "code", code, "what", what));
}

/* Notices are standing conditions, and elections so frequent that they would crowd the rest out. */
static bool is_event(const json_t *problem)
{
    return strcmp(field(problem, "severity"), "notice") != 0 &&
           strcmp(field(problem, "code"), "electing") != 0;
}

static void note_problems(struct history *history, const json_t *list, struct instant now)
{
    json_t *problems = json_object(), *problem;
    size_t i;
    json_array_foreach (list, i, problem) {
        if (!is_event(problem))
            continue;
        json_t *key = json_sprintf("%s %s %s", field(problem, "severity"), field(problem, "code"),
                                   field(problem, "node"));
        json_t *began = json_object_get(history->problems, json_string_value(key));
        if (!began)
            add_event(history, now, field(problem, "severity"), field(problem, "code"),
                      json_string(field(problem, "what")));
        json_object_set(problems, json_string_value(key), began ? began : problem);
        json_decref(key);
    }
    const char *key;
    json_object_foreach (history->problems, key, problem) {
        if (!json_object_get(problems, key))
            add_event(history, now, "ended", field(problem, "code"),
                      json_string(field(problem, "what")));
    }
    json_decref(history->problems);
    history->problems = problems;
}

/* Notes those of `members` that are not among `others`. */
static void note_strangers(struct history *history, json_t *members, const json_t *others,
                           const char *code, const char *words, struct instant now)
{
    const char *id;
    json_t *address;
    json_object_foreach (members, id, address) {
        if (!json_object_get(others, id))
            add_event(history, now, "change", code,
                      json_sprintf("Node %s (%s) %s.", id, json_string_value(address), words));
    }
}

static void note_members(struct history *history, const struct member_list *list,
                         struct instant now)
{
    json_t *members = json_object();
    for (size_t i = 0; i < list->count; i++) {
        const struct ring_member *member = &list->members[i];
        char id[17];
        snprintf(id, sizeof id, RING_ID_FORMAT, member->id);
        json_object_set_new(members, id, control_text(member->address, strlen(member->address)));
    }
    if (json_object_size(history->members) && list->count) {
        note_strangers(history, members, history->members, "joined", "joined the ring", now);
        note_strangers(history, history->members, members, "left", "left or was removed", now);
    }
    json_decref(history->members);
    history->members = members;
}

json_t *history_events(const struct history *history)
{
    return json_deep_copy(history->events);
}

/* ---- Figures ---- */

void history_note(struct history *history, const struct report_situation *situation,
                  const json_t *problems, uint32_t to_settle, struct instant now)
{
    if (!history->serial)
        add_event(history, now, "change", "started", json_string("This node started."));
    note_members(history, &situation->members, now);
    note_problems(history, problems, now);

    if (!to_settle || to_settle > history->peak) {
        history->peak = to_settle;
        history->peak_us = now.steady_us;
    }
    if (to_settle != history->to_settle)
        history->advanced_us = now.steady_us;
    history->to_settle = to_settle;

    uint64_t step = now.steady_us / (HISTORY_STEP_S * SECOND_US);
    if (step != history->sampled_step) {
        history->sampled_step = step;
        history->samples[history->sample_count++ % HISTORY_SAMPLES] =
            (struct history_sample){now.steady_us, report_situation_totals(situation)};
    }
}

json_t *history_samples(const struct history *history, struct instant now)
{
    static const struct {
        const char *name;
        size_t offset;
    } columns[] = {
#define COLUMN(name) {#name, offsetof(struct ring_vitals, name)}
        COLUMN(requests),    COLUMN(hits),      COLUMN(misses),     COLUMN(errors),
        COLUMN(read_p99_us), COLUMN(ram_bytes), COLUMN(disk_bytes),
    };
    uint64_t first = history->sample_count - MIN(history->sample_count, HISTORY_SAMPLES);
    json_t *ages = json_array(), *samples = json_pack("{so}", "age_ms", ages);
    for (uint64_t i = first; i < history->sample_count; i++) {
        uint64_t age_us = now.steady_us - history->samples[i % HISTORY_SAMPLES].steady_us;
        json_array_append_new(ages, json_integer((json_int_t)(age_us / MILLISECOND_US)));
    }
    for (size_t column = 0; column < COUNT_OF(columns); column++) {
        json_t *values = json_array();
        for (uint64_t i = first; i < history->sample_count; i++) {
            const char *totals = (const char *)&history->samples[i % HISTORY_SAMPLES].totals;
            uint64_t value;
            memcpy(&value, totals + columns[column].offset, sizeof value);
            json_array_append_new(values, json_integer((json_int_t)value));
        }
        json_object_set_new(samples, columns[column].name, values);
    }
    return samples;
}

json_t *history_progress(const struct history *history, uint32_t left, struct instant now)
{
    if (!left)
        return json_null();
    uint32_t total = MAX(history->peak, left), done = total - left;
    bool paced = done && now.steady_us - history->advanced_us < STALLED_US;
    uint64_t elapsed_ms = (now.steady_us - history->peak_us) / MILLISECOND_US;
    return json_pack(
        "{sI sI so}", "total", (json_int_t)total, "done", (json_int_t)done, "seconds_left",
        paced ? json_integer((json_int_t)howmany(elapsed_ms * left / done, 1000)) : json_null());
}

#include "admin/timeline.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"
#include "log/log.h"
#include "proto/control.h"

/* A move that has not advanced for this long has no pace to go by. */
#define STALLED_US (30 * SECOND_US)

struct timeline_sample {
    uint64_t steady_us;
    struct ring_vitals totals;
};

struct timeline {
    struct timeline_sample samples[TIMELINE_SAMPLES];
    uint64_t sample_count, sampled_step;

    json_t *events;  /* the oldest first */
    uint64_t serial; /* of the latest */
    /* As last noted: problems by code and node, and the members' names by id. */
    json_t *problems, *members;
    uint64_t unhealthy_since_us; /* 0 once the ring has been healthy again */

    /* The most partitions that were to settle in this move, and when; 0 if nothing moves. */
    uint32_t peak;
    uint64_t peak_us;
    uint32_t to_settle;
    uint64_t advanced_us; /* when that last changed */
};

struct timeline *timeline_new(void)
{
    struct timeline *timeline = must_calloc(1, sizeof *timeline);
    timeline->events = json_array();
    timeline->problems = json_object();
    timeline->members = json_object();
    return timeline;
}

void timeline_free(struct timeline *timeline)
{
    json_decref(timeline->events);
    json_decref(timeline->problems);
    json_decref(timeline->members);
    free(timeline);
}

/* ---- Events ---- */

static const char *field(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

/* Takes `what` over. */
static void add_event(struct timeline *timeline, struct instant now, const char *kind,
                      const char *code, json_t *what)
{
    if (json_array_size(timeline->events) == TIMELINE_EVENTS)
        json_array_remove(timeline->events, 0);
    json_array_append_new(timeline->events,
                          json_pack("{sI sI ss ss so}", "serial", (json_int_t)++timeline->serial,
                                    "time", (json_int_t)(now.wall_us / SECOND_US), "kind", kind,
                                    "code", code, "what", what));
}

/* Notices are standing conditions, and elections so frequent that they would crowd the rest out. */
static bool is_event(const json_t *problem)
{
    return strcmp(field(problem, "severity"), "notice") != 0 &&
           strcmp(field(problem, "code"), "electing") != 0;
}

/* Under which a problem is the same from one look to the next. The caller frees it. */
static char *key_of(const char *code, const char *node)
{
    struct buffer key = {0};
    /* These two take turns during one move. */
    buffer_printf(&key, "%s %s", strcmp(code, "catching-up") == 0 ? "moving" : code, node);
    return (char *)key.bytes;
}

static bool has_problem(const json_t *problems, const char *code, const char *node)
{
    char *key = key_of(code, node);
    bool found = json_object_get(problems, key) != NULL;
    free(key);
    return found;
}

/* A problem that has only given way to a worse one has not ended. */
static bool has_worsened(const json_t *problem, const json_t *problems)
{
    const char *node = field(problem, "node");
    return has_problem(problems, "node-down", node) ||
           has_problem(problems, "node-stopped", node) ||
           (strcmp(field(problem, "code"), "disk-low") == 0 &&
            has_problem(problems, "disk-full", node));
}

static bool is_fault(const json_t *problem)
{
    return strcmp(field(problem, "severity"), "error") == 0 ||
           strcmp(field(problem, "severity"), "warning") == 0;
}

static void log_beginning(struct timeline *timeline, const json_t *problem, struct instant now)
{
    log_line(LOG_LEVEL_WARNING, "problem %s: %s", field(problem, "code"), field(problem, "what"));
    if (!timeline->unhealthy_since_us)
        timeline->unhealthy_since_us = now.steady_us;
}

static void log_end(const json_t *problem)
{
    const char *node = field(problem, "node");
    log_line(LOG_LEVEL_INFO, "problem %s has ended%s%s", field(problem, "code"),
             *node ? " for node " : "", node);
}

static void log_recovery(struct timeline *timeline, const json_t *list, struct instant now)
{
    size_t i;
    const json_t *problem;
    json_array_foreach (list, i, problem)
        if (strcmp(field(problem, "severity"), "notice") != 0)
            return;
    log_line(LOG_LEVEL_INFO, "the ring is healthy again, after %.1f s",
             (double)(now.steady_us - timeline->unhealthy_since_us) / SECOND_US);
    timeline->unhealthy_since_us = 0;
}

static void note_problems(struct timeline *timeline, const json_t *list, struct instant now)
{
    json_t *problems = json_object(), *problem;
    size_t i;
    json_array_foreach (list, i, problem) {
        if (!is_event(problem))
            continue;
        char *key = key_of(field(problem, "code"), field(problem, "node"));
        json_t *noted = json_object_get(timeline->problems, key);
        if (strcmp(field(noted, "severity"), field(problem, "severity")) != 0) {
            noted = problem;
            add_event(timeline, now, field(problem, "severity"), field(problem, "code"),
                      json_string(field(problem, "what")));
            if (is_fault(problem))
                log_beginning(timeline, problem, now);
        }
        json_object_set(problems, key, noted);
        free(key);
    }
    const char *key;
    json_object_foreach (timeline->problems, key, problem) {
        if (json_object_get(problems, key) || has_worsened(problem, problems))
            continue;
        add_event(timeline, now, "ended", field(problem, "code"),
                  json_string(field(problem, "what")));
        if (is_fault(problem))
            log_end(problem);
    }
    if (timeline->unhealthy_since_us)
        log_recovery(timeline, list, now);
    json_decref(timeline->problems);
    timeline->problems = problems;
}

/* Notes those of `members` that are not among `others`. */
static void note_strangers(struct timeline *timeline, json_t *members, const json_t *others,
                           const char *code, const char *words, struct instant now)
{
    const char *id;
    json_t *address;
    json_object_foreach (members, id, address) {
        if (!json_object_get(others, id))
            add_event(timeline, now, "change", code,
                      json_sprintf("Node %s (%s) %s.", id, json_string_value(address), words));
    }
}

static void note_members(struct timeline *timeline, const struct member_list *list,
                         struct instant now)
{
    json_t *members = json_object();
    for (size_t i = 0; i < list->count; i++) {
        const struct ring_member *member = &list->members[i];
        char id[17];
        snprintf(id, sizeof id, RING_ID_FORMAT, member->id);
        json_object_set_new(members, id, control_text(member->address, strlen(member->address)));
    }
    if (json_object_size(timeline->members) && list->count) {
        note_strangers(timeline, members, timeline->members, "joined", "joined the ring", now);
        note_strangers(timeline, timeline->members, members, "left", "left or was removed", now);
    }
    json_decref(timeline->members);
    timeline->members = members;
}

json_t *timeline_events(const struct timeline *timeline)
{
    return json_deep_copy(timeline->events);
}

/* ---- Figures ---- */

void timeline_note(struct timeline *timeline, const struct report_situation *situation,
                   const json_t *problems, uint32_t to_settle, struct instant now)
{
    if (!timeline->serial)
        add_event(timeline, now, "change", "started", json_string("This node started."));
    note_members(timeline, &situation->members, now);
    note_problems(timeline, problems, now);

    if (!to_settle || to_settle > timeline->peak) {
        timeline->peak = to_settle;
        timeline->peak_us = now.steady_us;
    }
    if (to_settle != timeline->to_settle)
        timeline->advanced_us = now.steady_us;
    timeline->to_settle = to_settle;

    uint64_t step = now.steady_us / (TIMELINE_STEP_S * SECOND_US);
    if (step != timeline->sampled_step) {
        timeline->sampled_step = step;
        timeline->samples[timeline->sample_count++ % TIMELINE_SAMPLES] =
            (struct timeline_sample){now.steady_us, report_situation_totals(situation)};
    }
}

json_t *timeline_samples(const struct timeline *timeline, struct instant now)
{
    static const struct {
        const char *name;
        size_t offset;
    } columns[] = {
#define COLUMN(name) {#name, offsetof(struct ring_vitals, name)}
        COLUMN(requests),    COLUMN(hits),      COLUMN(misses),     COLUMN(errors),
        COLUMN(read_p99_us), COLUMN(ram_bytes), COLUMN(disk_bytes),
    };
    uint64_t first = timeline->sample_count - MIN(timeline->sample_count, TIMELINE_SAMPLES);
    json_t *ages = json_array(), *samples = json_pack("{so}", "age_ms", ages);
    for (uint64_t i = first; i < timeline->sample_count; i++) {
        uint64_t age_us = now.steady_us - timeline->samples[i % TIMELINE_SAMPLES].steady_us;
        json_array_append_new(ages, json_integer((json_int_t)(age_us / MILLISECOND_US)));
    }
    for (size_t column = 0; column < COUNT_OF(columns); column++) {
        json_t *values = json_array();
        for (uint64_t i = first; i < timeline->sample_count; i++) {
            const char *totals = (const char *)&timeline->samples[i % TIMELINE_SAMPLES].totals;
            uint64_t value;
            memcpy(&value, totals + columns[column].offset, sizeof value);
            json_array_append_new(values, json_integer((json_int_t)value));
        }
        json_object_set_new(samples, columns[column].name, values);
    }
    return samples;
}

json_t *timeline_progress(const struct timeline *timeline, uint32_t left, struct instant now)
{
    if (!left)
        return json_null();
    uint32_t total = MAX(timeline->peak, left), done = total - left;
    bool paced = done && now.steady_us - timeline->advanced_us < STALLED_US;
    uint64_t elapsed_ms = (now.steady_us - timeline->peak_us) / MILLISECOND_US;
    return json_pack(
        "{sI sI so}", "total", (json_int_t)total, "done", (json_int_t)done, "seconds_left",
        paced ? json_integer((json_int_t)howmany(elapsed_ms * left / done, 1000)) : json_null());
}

/* One request on the control socket, and what it does to the node. */
#ifndef ADMIN_CONTROL_JOB_H
#define ADMIN_CONTROL_JOB_H

#include "admin/daemon_state.h"
#include "proto/control.h"

#define CONTROL_MALFORMED "the request is malformed"

/* What lasts as long as a connection. */
struct control_session {
    struct daemon *daemon;
    uint64_t client;
    bool holds_tombstones;
};

struct control_job {
    struct control_session *session;
    struct buffer request, reply; /* bodies */
    enum control_type type;       /* of the request, and then of the reply */
    void *work;                   /* freed with the job */
    struct blob *offered;         /* of CONTROL_OFFER: the rows, which `request` lacks */
    struct control_value *value;  /* of CONTROL_VALUE: its bytes follow `reply` */
    struct event *ended;

    /* The connection's. */
    LIST_ENTRY(control_job) in_caller;
    struct control_caller *caller;
    uint32_t request_bytes, arrived_bytes;
    uint16_t tag;
};

/* On the main thread, outside a turn. Now or later, on any thread, `ended` is made active once. */
void control_job_start(struct control_job *job);
/* Likewise, after the session's last job. Not needed if the node is closed. */
void control_session_end(struct control_session *session);

/* ---- For those who carry out a job. The first two end it. ---- */

/* Takes over the answer. */
void control_job_answer(struct control_job *job, json_t *answer);
void control_job_refuse(struct control_job *job, const char *reason);

/* Carries out CONTROL_CALL, inside a turn. */
void control_call(struct control_job *job, struct node *node);

#endif

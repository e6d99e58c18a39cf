/* ringctl's end of the control socket. A refusal or a broken socket ends the program. */
#ifndef CTL_SESSION_H
#define CTL_SESSION_H

#include "ctl/channel.h"
#include "model/command.h"
#include "proto/control.h"

/* How long bulk work goes on retrying while the ring cannot serve it, and how often. */
#define SESSION_PATIENCE_S 30
#define SESSION_RETRY_MS 100

struct session_reply {
    struct reader body; /* valid until the next call on the session */
    uint16_t tag;
};

struct channel session_open(const char *data_dir);

void session_send(struct channel *session, enum control_type type, uint16_t tag, const void *body,
                  size_t size);
/* Waits for the next frame, and leaves it unread. */
enum control_type session_next_type(struct channel *session);
/* The next reply, which must be of this type and have a tag below `tags`. */
struct session_reply session_receive(struct channel *session, enum control_type type,
                                     unsigned tags);
json_t *session_receive_json(struct channel *session, enum control_type type);

/* Sends a call. Takes over `arguments`, an object or NULL. */
void session_send_call(struct channel *session, const char *name, json_t *arguments);
/* The same, and returns the answer. Nothing else may be in flight. */
json_t *session_call(struct channel *session, const char *name, json_t *arguments);

/*
 * Decides on a scan or offer that failed with `status`: returns if it is worth another try, and
 * otherwise ends the program. `*since_s` is 0 at the first failure.
 */
void session_endure(enum status status, double *since_s, const char *consequence);

/* Members of an answer; an absent one reads as "", 0 or false. */
const char *field_text(const json_t *object, const char *name);
uint64_t field_number(const json_t *object, const char *name);
bool field_flag(const json_t *object, const char *name);

#endif

/*
 * CONTROL_VALUE: a huge value for a backup. As a client's read does, it waits for its part of the
 * budget's share for large values, and is not copied on its way to the socket.
 */
#ifndef ADMIN_CONTROL_VALUE_H
#define ADMIN_CONTROL_VALUE_H

#include "admin/control_job.h"

/* Carries the job out, and sets its `value`. Inside a turn. */
void control_value_start(struct control_job *job);

/* ---- On the main thread. Both accept NULL. ---- */

/* Once the job has ended: the bytes that follow its reply, or NULL. */
const struct blob *control_value_blob(const struct control_value *value);
/* Gives its part of the budget back. */
void control_value_free(struct control_value *value);

#endif

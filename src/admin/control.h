/* The daemon's end of ringctl's socket in the data directory. Main thread only. */
#ifndef ADMIN_CONTROL_H
#define ADMIN_CONTROL_H

struct control;
struct control_job;
struct daemon;

/* The data directory is locked, and the node open. NULL after logging the cause. */
struct control *control_open(struct daemon *daemon);
/* After node_close, so that no completion can come. Accepts NULL. */
void control_close(struct control *control);
/* The socket of a job that is just being started. */
int control_job_descriptor(const struct control_job *job);

#endif

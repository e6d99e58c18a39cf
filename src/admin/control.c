/*
 * Every request becomes a job. Its work may end on any thread, inside a turn; that thread fills in
 * the reply and activates the job's event, and the main thread sends it. A caller that hangs up
 * stays in memory until its last job has ended, since the node still points into them.
 */
#include "admin/control.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "admin/control_job.h"
#include "admin/control_value.h"
#include "base/check.h"
#include "log/log.h"
#include "net/http.h"

#define CALLERS_MAX 32
/* A caller is not read from while it has this many jobs, or this many bytes in jobs and replies. */
#define CALLER_JOBS_MAX 32
#define CALLER_BYTES_MAX (32u << 20)
#define READ_BYTES (256u << 10)

struct control_caller {
    LIST_ENTRY(control_caller) in_control;
    LIST_HEAD(, control_job) jobs;
    struct control_job *arriving; /* one of those, which has not started */
    struct control *control;
    struct bufferevent *socket; /* NULL once it has hung up */
    struct control_session session;
    size_t job_count, job_bytes;
    bool refused; /* to be closed when its output is sent */
};

struct control {
    LIST_HEAD(, control_caller) callers;
    struct daemon *daemon;
    struct evconnlistener *listener;
    int directory;
    unsigned caller_count;
    uint32_t serial;
};

static void serve(struct control_caller *caller);

static void send_frame(struct control_caller *caller, enum control_type type, uint16_t tag,
                       const void *body, size_t size)
{
    struct buffer header = {0};
    control_header_encode(&header, type, tag, size);
    bufferevent_write(caller->socket, header.bytes, header.size);
    if (size)
        bufferevent_write(caller->socket, body, size);
    buffer_free(&header);
}

static void on_value_sent(const void *bytes, size_t size, void *value)
{
    (void)bytes, (void)size;
    control_value_free(value);
}

/* The value keeps its part of the budget until the socket has it, so the caller must not stall. */
static void send_with_value(struct control_caller *caller, struct control_job *job,
                            const struct blob *blob)
{
    struct buffer start = {0};
    control_header_encode(&start, job->type, job->tag, job->reply.size + blob->size);
    buffer_put(&start, job->reply.bytes, job->reply.size);
    bufferevent_write(caller->socket, start.bytes, start.size);
    buffer_free(&start);
    CHECK(evbuffer_add_reference(bufferevent_get_output(caller->socket), blob->bytes, blob->size,
                                 on_value_sent, job->value) == 0);
    job->value = NULL;
    struct timeval stall = {.tv_sec = (time_t)caller->control->daemon->options->stall_timeout_s};
    bufferevent_set_timeouts(caller->socket, NULL, stall.tv_sec ? &stall : NULL);
}

static void job_free(struct control_job *job)
{
    control_value_free(job->value);
    job->caller->job_count--;
    blob_release(job->offered);
    job->caller->job_bytes -= job->request_bytes;
    LIST_REMOVE(job, in_caller);
    event_free(job->ended);
    buffer_free(&job->request);
    buffer_free(&job->reply);
    free(job->work);
    free(job);
}

static void caller_free(struct control_caller *caller)
{
    for (struct control_job *job = LIST_FIRST(&caller->jobs), *next; job; job = next) {
        next = LIST_NEXT(job, in_caller);
        job_free(job);
    }
    if (caller->socket)
        bufferevent_free(caller->socket);
    caller->control->caller_count--;
    LIST_REMOVE(caller, in_control);
    free(caller);
}

static void hang_up(struct control_caller *caller)
{
    if (caller->socket)
        bufferevent_free(caller->socket);
    caller->socket = NULL;
    if (caller->arriving)
        job_free(caller->arriving);
    caller->arriving = NULL;
    if (caller->job_count == 0) {
        control_session_end(&caller->session);
        caller_free(caller);
    }
}

static void on_job_ended(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct control_job *job = context;
    struct control_caller *caller = job->caller;
    const struct blob *blob = control_value_blob(job->value);
    if (caller->socket && blob)
        send_with_value(caller, job, blob);
    else if (caller->socket)
        send_frame(caller, job->type, job->tag, job->reply.bytes, job->reply.size);
    job_free(job);
    if (caller->socket)
        serve(caller);
    else
        hang_up(caller);
}

static void begin_request(struct control_caller *caller, struct control_header header,
                          struct evbuffer *input)
{
    struct control_job *job = caller->arriving = must_calloc(1, sizeof *job);
    job->caller = caller;
    job->session = &caller->session;
    job->type = header.type;
    job->tag = header.tag;
    job->ended = event_new(caller->control->daemon->base, -1, 0, on_job_ended, job);
    CHECK(job->ended);
    evbuffer_drain(input, CONTROL_HEADER_BYTES);
    job->request_bytes = header.size;
    if (job->type == CONTROL_OFFER && header.size)
        job->offered = blob_new(header.size - 1);
    size_t size = job->offered ? 1 : header.size;
    buffer_reserve(&job->request, size);
    job->request.size = size;

    LIST_INSERT_HEAD(&caller->jobs, job, in_caller);
    caller->job_count++;
    caller->job_bytes += header.size;
}

/* Takes the body as it comes, so that a huge one is not held twice. False until it is whole. */
static bool continue_request(struct control_caller *caller, struct evbuffer *input)
{
    struct control_job *job = caller->arriving;
    while (job->arrived_bytes < job->request_bytes) {
        size_t at = job->arrived_bytes, size = job->request.size;
        int got = at < size ? evbuffer_remove(input, job->request.bytes + at, size - at)
                            : evbuffer_remove(input, job->offered->bytes + at - size,
                                              job->request_bytes - at);
        if (got <= 0)
            return false;
        job->arrived_bytes += (uint32_t)got;
    }
    caller->arriving = NULL;
    control_job_start(job);
    return true;
}

int control_job_descriptor(const struct control_job *job)
{
    return bufferevent_getfd(job->caller->socket);
}

static void refuse_caller(struct control_caller *caller, const char *reason)
{
    send_frame(caller, CONTROL_REFUSED, 0, reason, strlen(reason));
    caller->refused = true;
}

static bool has_room(const struct control_caller *caller)
{
    size_t unsent = evbuffer_get_length(bufferevent_get_output(caller->socket));
    return !caller->refused && caller->job_count < CALLER_JOBS_MAX &&
           caller->job_bytes + unsent < CALLER_BYTES_MAX;
}

static void serve(struct control_caller *caller)
{
    struct evbuffer *input = bufferevent_get_input(caller->socket);
    uint8_t bytes[CONTROL_HEADER_BYTES];
    while ((!caller->arriving || continue_request(caller, input)) && has_room(caller) &&
           evbuffer_copyout(input, bytes, sizeof bytes) == sizeof bytes) {
        struct control_header header = control_header_decode(bytes);
        if (header.version != CONTROL_VERSION)
            refuse_caller(caller, "this ringctl and the node speak different versions of the "
                                  "control protocol; use the ringctl that came with the node");
        else if (header.size > CONTROL_BODY_MAX_BYTES)
            refuse_caller(caller, "the request is too large");
        else
            begin_request(caller, header, input);
    }
    if (caller->arriving || has_room(caller))
        bufferevent_enable(caller->socket, EV_READ);
    else
        bufferevent_disable(caller->socket, EV_READ);
}

static void on_readable(struct bufferevent *socket, void *context)
{
    (void)socket;
    serve(context);
}

static void on_all_sent(struct bufferevent *socket, void *context)
{
    (void)socket;
    struct control_caller *caller = context;
    if (caller->refused)
        hang_up(caller);
    else
        serve(caller);
}

static void on_closed(struct bufferevent *socket, short what, void *context)
{
    (void)socket, (void)what;
    hang_up(context);
}

static void on_accepted(struct evconnlistener *listener, evutil_socket_t descriptor,
                        struct sockaddr *address, int size, void *context)
{
    (void)listener, (void)address, (void)size;
    struct control *control = context;
    struct control_caller *caller = must_calloc(1, sizeof *caller);
    caller->control = control;
    caller->session.daemon = control->daemon;
    caller->session.client = ++control->serial;
    caller->socket =
        bufferevent_socket_new(control->daemon->base, descriptor, BEV_OPT_CLOSE_ON_FREE);
    CHECK(caller->socket);
    bufferevent_setcb(caller->socket, on_readable, on_all_sent, on_closed, caller);
    bufferevent_set_max_single_read(caller->socket, READ_BYTES);
    bufferevent_set_max_single_write(caller->socket, READ_BYTES);
    LIST_INSERT_HEAD(&control->callers, caller, in_control);
    if (++control->caller_count > CALLERS_MAX)
        refuse_caller(caller, "too many ringctl commands are running on this node");
    serve(caller);
}

struct control *control_open(struct daemon *daemon)
{
    int directory = open(daemon->options->data_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0) {
        log_line(LOG_LEVEL_ERROR, "cannot open %s: %s", daemon->options->data_dir, strerror(errno));
        return NULL;
    }
    struct sockets sockets = {0};
    struct sockaddr_un address = control_address(directory);
    if (!sockets_listen_unix(&sockets, address.sun_path, 0600, CALLERS_MAX)) {
        close(directory);
        return NULL;
    }
    struct control *control = must_calloc(1, sizeof *control);
    control->daemon = daemon;
    control->directory = directory;
    control->listener = http_listener_new(daemon->base, sockets.descriptors[0]);
    evconnlistener_set_cb(control->listener, on_accepted, control);
    return control;
}

/* The loop has ended, so this writes by itself, as much as the socket takes. */
static void announce_left(struct control_caller *caller)
{
    send_frame(caller, CONTROL_LEFT, 0, NULL, 0);
    struct evbuffer *output = bufferevent_get_output(caller->socket);
    send(bufferevent_getfd(caller->socket), evbuffer_pullup(output, -1),
         evbuffer_get_length(output), MSG_NOSIGNAL);
}

void control_close(struct control *control)
{
    if (!control)
        return;
    for (struct control_caller *caller = LIST_FIRST(&control->callers), *next; caller;
         caller = next) {
        next = LIST_NEXT(caller, in_control);
        if (caller->socket && control->daemon->left)
            announce_left(caller);
        caller_free(caller);
    }
    evconnlistener_free(control->listener);
    unlinkat(control->directory, CONTROL_SOCKET_NAME, 0);
    close(control->directory);
    free(control);
}

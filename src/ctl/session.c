#include "ctl/session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "ctl/terminal.h"

struct channel session_open(const char *data_dir)
{
    int directory = open(data_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        fail("cannot open the data directory %s: %s; name the node's with --data-dir", data_dir,
             strerror(errno));
    struct sockaddr_un address = control_address(directory);
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0 || connect(descriptor, (struct sockaddr *)&address, sizeof address) != 0) {
        if (errno == ENOENT || errno == ECONNREFUSED)
            fail("no node is running in %s", data_dir);
        fail("cannot reach the node in %s: %s%s", data_dir, strerror(errno),
             errno == EACCES ? "; run ringctl as the node's user" : "");
    }
    close(directory);
    return (struct channel){.peer = "the node", .descriptor = descriptor};
}

void session_send(struct channel *session, enum control_type type, uint16_t tag, const void *body,
                  size_t size)
{
    control_header_encode(&session->out, type, tag, size);
    buffer_put(&session->out, body, size);
    channel_flush(session);
}

enum control_type session_next_type(struct channel *session)
{
    return control_header_decode(channel_peek(session, CONTROL_HEADER_BYTES)).type;
}

struct session_reply session_receive(struct channel *session, enum control_type type, unsigned tags)
{
    struct control_header header =
        control_header_decode(channel_take(session, CONTROL_HEADER_BYTES));
    if (header.type == CONTROL_LEFT)
        fail("the node has left the ring");
    bool expected = header.version == CONTROL_VERSION && header.type == type && header.tag < tags;
    if (header.size > CONTROL_BODY_MAX_BYTES || (!expected && header.type != CONTROL_REFUSED))
        fail("the node sent a reply that this ringctl does not understand");
    const uint8_t *body = channel_take(session, header.size);
    if (header.type == CONTROL_REFUSED)
        fail("%s", json_string_value(control_text(body, header.size)));
    return (struct session_reply){.body = reader_of(body, header.size), .tag = header.tag};
}

json_t *session_receive_json(struct channel *session, enum control_type type)
{
    struct reader body = session_receive(session, type, 1).body;
    json_error_t error;
    json_t *answer = json_loadb((const char *)body.next, body.left, 0, &error);
    if (!answer)
        fail("the node sent malformed JSON: %s", error.text);
    return answer;
}

void session_send_call(struct channel *session, const char *name, json_t *arguments)
{
    json_t *call = arguments ? arguments : json_object();
    json_object_set_new(call, "call", json_string(name));
    char *text = json_dumps(call, JSON_COMPACT);
    session_send(session, CONTROL_CALL, 0, text, strlen(text));
    free(text);
    json_decref(call);
}

json_t *session_call(struct channel *session, const char *name, json_t *arguments)
{
    session_send_call(session, name, arguments);
    return session_receive_json(session, CONTROL_CALL);
}

void session_endure(enum status status, double *since_s, const char *consequence)
{
    if (status == STATUS_NO_SPACE)
        fail("the ring is out of space; %s", consequence);
    if (status == STATUS_OVER_QUOTA)
        fail("a prefix is at its quota; %s", consequence);
    if (status != STATUS_NO_QUORUM && status != STATUS_IN_DOUBT && status != STATUS_OVERLOADED)
        fail("the node refused the request with status %d; %s", status, consequence);
    if (*since_s == 0)
        *since_s = steady_seconds();
    if (steady_seconds() - *since_s > SESSION_PATIENCE_S)
        fail("a partition has been %s for %d s (see ringctl status); %s",
             status == STATUS_OVERLOADED ? "overloaded" : "without a quorum", SESSION_PATIENCE_S,
             consequence);
}

const char *field_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

uint64_t field_number(const json_t *object, const char *name)
{
    return (uint64_t)json_integer_value(json_object_get(object, name));
}

bool field_flag(const json_t *object, const char *name)
{
    return json_is_true(json_object_get(object, name));
}

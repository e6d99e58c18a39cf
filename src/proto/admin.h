/*
 * Replies to PROTO_ADMIN requests, in the dialect that asked. Like all replies they are written in
 * request order. Any request may instead be ended by admin_reply_error.
 */
#ifndef PROTO_ADMIN_H
#define PROTO_ADMIN_H

#include "proto/proto.h"

/* The one slab class that dumps show. `stats items` and `stats slabs` must name the same. */
#define ADMIN_SLAB_CLASS 1

/* Success: all of the reply to RESET, DETAIL, VERBOSITY, MEMLIMIT and REFRESH_CERTS; the end of
 * STATS. */
void admin_reply_done(struct proto_writer *writer, const struct proto_context *context);
/* `line` is the whole text reply without its line end, such as "SERVER_ERROR no TLS". */
void admin_reply_error(struct proto_writer *writer, const struct proto_context *context,
                       const char *line);

/* Control characters in either string are shown as '?'. */
void admin_reply_stat(struct proto_writer *writer, const struct proto_context *context,
                      const char *name, const char *value);
/* All of the reply to a group of stats that does not exist. */
void admin_reply_no_group(struct proto_writer *writer, const struct proto_context *context);

/* One line of `stats detail dump`. */
struct admin_detail {
    struct proto_span prefix;
    uint64_t gets, hits, sets, deletes;
};

/* Control characters in the prefix are shown as '?'. */
void admin_put_detail(struct buffer *lines, const struct admin_detail *detail);
/* All of the reply, from those lines, which it adds to. */
void admin_reply_detail(struct proto_writer *writer, const struct proto_context *context,
                        struct buffer *lines);

void admin_reply_login(struct proto_writer *writer, const struct proto_context *context,
                       bool accepted);

/* `nodes` is "host|ip|port" for each, with spaces between. */
void admin_reply_cluster(struct proto_writer *writer, const struct proto_context *context,
                         uint64_t version, const char *nodes);

/*
 * A dump is one _begin, a _row for each row of VERB_SCAN under OPTION_NO_VALUE, and
 * admin_reply_done.
 */
void admin_reply_dump_begin(struct proto_writer *writer, const struct proto_context *context);
void admin_reply_dump_row(struct proto_writer *writer, const struct proto_context *context,
                          const struct row *row);

/* The text line for a status from STATUS_NOT_NUMERIC on, as admin_reply_error takes it. */
const char *admin_status_line(enum status status);
/* The error that proto_reply gives for these, as the text protocol words it; or NULL. */
const char *admin_error_line(const struct proto_context *context, const struct result *result);
/* The text command that is most like it. */
const char *admin_command_name(const struct command *command);

#endif

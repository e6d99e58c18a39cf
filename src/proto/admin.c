#include "proto/admin.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/instant.h"
#include "proto/base64.h"
#include "proto/reply.h"

void admin_reply_done(struct proto_writer *writer, const struct proto_context *context)
{
    static const uint8_t endings[FORM_COUNT] = {[FORM_STATS] = MESSAGE_END,
                                                [FORM_RESET] = MESSAGE_RESET,
                                                [FORM_CACHEDUMP] = MESSAGE_END,
                                                [FORM_METADUMP] = MESSAGE_END,
                                                [FORM_MGDUMP] = MESSAGE_META_END};
    reply_message(writer, context, endings[context->form] ? endings[context->form] : MESSAGE_OK);
}

void admin_reply_error(struct proto_writer *writer, const struct proto_context *context,
                       const char *line)
{
    if (context->traits & TRAIT_BINARY)
        reply_packet(writer, context, BINARY_TEMPORARY, (struct proto_span){0}, line);
    else
        reply_line(writer, context, line);
}

/* Makes the last `size` bytes written unable to end a line. */
static void tame(struct buffer *bytes, size_t size)
{
    for (size_t i = bytes->size - size; i < bytes->size; i++)
        bytes->bytes[i] = iscntrl(bytes->bytes[i]) ? '?' : bytes->bytes[i];
}

void admin_reply_stat(struct proto_writer *writer, const struct proto_context *context,
                      const char *name, const char *value)
{
    size_t size = strlen(name) + strlen(value);
    if (context->traits & TRAIT_BINARY) {
        struct proto_span key = {(const uint8_t *)name, strlen(name)};
        reply_packet(writer, context, BINARY_OK, key, value);
        tame(&writer->bytes, size);
    } else {
        buffer_printf(&writer->bytes, "STAT %s %s", name, value);
        tame(&writer->bytes, size + 1);
        buffer_put(&writer->bytes, "\r\n", 2);
    }
}

void admin_reply_no_group(struct proto_writer *writer, const struct proto_context *context)
{
    reply_message(writer, context, MESSAGE_NO_GROUP);
}

void admin_put_detail(struct buffer *lines, const struct admin_detail *detail)
{
    buffer_printf(lines, "PREFIX ");
    buffer_put(lines, detail->prefix.bytes, detail->prefix.size);
    tame(lines, detail->prefix.size);
    buffer_printf(lines, " get %" PRIu64 " hit %" PRIu64 " set %" PRIu64 " del %" PRIu64 "\r\n",
                  detail->gets, detail->hits, detail->sets, detail->deletes);
}

void admin_reply_detail(struct proto_writer *writer, const struct proto_context *context,
                        struct buffer *lines)
{
    buffer_printf(lines, "END\r\n");
    if (context->traits & TRAIT_BINARY) {
        struct proto_span name = {(const uint8_t *)"detailed", strlen("detailed")};
        reply_packet(writer, context, BINARY_OK, name, (const char *)lines->bytes);
        admin_reply_done(writer, context);
    } else {
        buffer_put(&writer->bytes, lines->bytes, lines->size);
    }
}

void admin_reply_login(struct proto_writer *writer, const struct proto_context *context,
                       bool accepted)
{
    reply_message(writer, context, accepted ? MESSAGE_LOGGED_IN : MESSAGE_LOGIN_FAILED);
}

void admin_reply_cluster(struct proto_writer *writer, const struct proto_context *context,
                         uint64_t version, const char *nodes)
{
    const char *head = context->form == FORM_CLUSTER_KEY ? "VALUE " CLUSTER_KEY : "CONFIG cluster";
    int size = snprintf(NULL, 0, "%" PRIu64 "\n%s\n", version, nodes);
    buffer_printf(&writer->bytes, "%s 0 %d\r\n%" PRIu64 "\n%s", head, size, version, nodes);
    tame(&writer->bytes, strlen(nodes));
    buffer_printf(&writer->bytes, "\n\r\nEND\r\n");
}

const char *admin_command_name(const struct command *command)
{
    static const char *const names[VERB_COUNT] = {
        [VERB_GET] = "get",           [VERB_SET] = "set",           [VERB_ADD] = "add",
        [VERB_REPLACE] = "replace",   [VERB_APPEND] = "append",     [VERB_PREPEND] = "prepend",
        [VERB_DELETE] = "delete",     [VERB_INCREMENT] = "incr",    [VERB_DECREMENT] = "decr",
        [VERB_VERSIONS_GET] = "vget", [VERB_VERSIONS_SET] = "vset", [VERB_FLUSH] = "flush"};
    if (command->options & OPTION_TOO_LARGE)
        return "set";
    if (command->options & OPTION_COMPARE &&
        (command->verb == VERB_SET || command->verb == VERB_REPLACE))
        return "cas";
    if (command->options & OPTION_TOUCH && command->verb == VERB_GET)
        return command->options & OPTION_NO_VALUE ? "touch" : "gat";
    return names[command->verb];
}

/* ---- Dumps. A scanned row has its value's size in `stamp`. ---- */

void admin_reply_dump_begin(struct proto_writer *writer, const struct proto_context *context)
{
    if (context->form != FORM_CACHEDUMP)
        reply_message(writer, context, MESSAGE_OK);
}

/* Whether a text request could name the key as it is. */
static bool is_word(const struct row *row)
{
    for (size_t i = 0; i < row->key_size; i++) {
        if (row->key[i] == ' ' || iscntrl(row->key[i]))
            return false;
    }
    return true;
}

uint8_t *put_uri(uint8_t *next, const uint8_t *key, size_t size)
{
    static const char hex[] = "0123456789ABCDEF";
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = key[i];
        if (byte && byte < 0x80 && (isalnum(byte) || strchr("-._~", byte))) {
            *next++ = byte;
        } else {
            *next++ = '%';
            *next++ = (uint8_t)hex[byte >> 4];
            *next++ = (uint8_t)hex[byte & 0xf];
        }
    }
    return next;
}

static uint8_t *put_metadump(uint8_t *next, const struct row *row)
{
    next = PUT_TEXT(put_uri(PUT_TEXT(next, "key="), row->key, row->key_size), " exp=");
    next = row->expires_s ? decimal_put(next, row->expires_s) : PUT_TEXT(next, "-1");
    next = decimal_put(PUT_TEXT(next, " la="), row->born * BORN_TICK_US / SECOND_US);
    next = decimal_put(PUT_TEXT(next, " cas="), row->cas);
    next = decimal_put(PUT_TEXT(next, " fetch=no cls="), ADMIN_SLAB_CLASS);
    next = decimal_put(PUT_TEXT(next, " size="), row->key_size + row->stamp);
    return PUT_TEXT(decimal_put(PUT_TEXT(next, " flags="), row->flags), "\n");
}

static uint8_t *put_mgdump(uint8_t *next, const struct row *row)
{
    next = PUT_TEXT(next, "mg ");
    if (is_word(row))
        return PUT_TEXT(put_bytes(next, row->key, row->key_size), "\r\n");
    return PUT_TEXT(base64_put(next, row->key, row->key_size), " b\r\n");
}

static uint8_t *put_cachedump(uint8_t *next, const struct row *row)
{
    next = put_bytes(PUT_TEXT(next, "ITEM "), row->key, row->key_size);
    next = decimal_put(PUT_TEXT(next, " ["), row->stamp);
    return PUT_TEXT(decimal_put(PUT_TEXT(next, " b; "), row->expires_s), " s]\r\n");
}

void admin_reply_dump_row(struct proto_writer *writer, const struct proto_context *context,
                          const struct row *row)
{
    uint8_t *next = buffer_reserve(&writer->bytes, REPLY_HEAD_MAX_BYTES + 3 * KEY_MAX_BYTES);
    if (context->form == FORM_METADUMP)
        next = put_metadump(next, row);
    else if (context->form == FORM_MGDUMP)
        next = put_mgdump(next, row);
    else if (is_word(row))
        next = put_cachedump(next, row);
    reply_end(writer, next);
}

#include "ctl/memcached.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ctl/terminal.h"
#include "proto/binary.h"
#include "proto/control.h"

#define BUSY_PATIENCE_S 120
#define BUSY_RETRY_MS 200
#define BINARY_FLAGS_BYTES 4

static void log_in(struct channel *channel, const struct buffer *login)
{
    buffer_printf(&channel->out, "mn\r\n");
    if (strcmp(channel_take_line(channel), POOL_LOGIN_DEMAND) != 0)
        return;
    buffer_put(&channel->out, login->bytes, login->size);
    if (strcmp(channel_take_line(channel), "STORED") != 0)
        fail("%s refused the login", channel->peer);
}

struct memcached memcached_open(const char *address, const struct pool_access *access)
{
    struct memcached server = {.access = access,
                               .text = channel_connect(address, POOL_DEFAULT_PORT, access)};
    if (access->login.size)
        log_in(&server.text, &access->login);
    return server;
}

void memcached_close(struct memcached *server)
{
    channel_close(&server->text);
    if (server->binary.peer)
        channel_close(&server->binary);
}

static bool starts_with(const char *line, const char *prefix)
{
    return strncmp(line, prefix, strlen(prefix)) == 0;
}

static _Noreturn void unexpected(const struct memcached *server, const char *line, const char *to)
{
    fail("%s answered \"%s\" to %s", server->text.peer,
         json_string_value(control_text(line, strnlen(line, 100))), to);
}

static bool needs_binary(const struct listed_key *key)
{
    return !pool_can_name(key->bytes, key->size);
}

/* ---- Listing ---- */

static void read_clock(struct memcached *server)
{
    bool found = false;
    buffer_printf(&server->text.out, "stats\r\n");
    const char *line;
    while (starts_with(line = channel_take_line(&server->text), "STAT ")) {
        if (starts_with(line, "STAT time ")) {
            server->clock_s =
                (double)(uint32_t)strtoul(line + strlen("STAT time "), NULL, 10) - steady_seconds();
            found = true;
        }
    }
    if (!found || strcmp(line, "END") != 0)
        unexpected(server, line, "stats");
}

static bool decode_listing(struct memcached *server, const char *line, struct listed_key *key)
{
    if (strcmp(line, "END") == 0) {
        if (server->needs_clock)
            read_clock(server);
        return false;
    }
    if (strcmp(line, POOL_LOGIN_DEMAND) == 0)
        fail("%s demands a login: give --login FILE", server->text.peer);
    if (!pool_parse_listing(line, key))
        unexpected(server, line,
                   "lru_crawler metadump; import needs memcached 1.6.18 or later, with dumps "
                   "allowed");
    server->needs_clock |= key->expires_s && needs_binary(key);
    return true;
}

bool memcached_first_key(struct memcached *server, struct listed_key *key)
{
    for (double started_s = steady_seconds();; pause_ms(BUSY_RETRY_MS)) {
        /* A walk of the LRUs would miss the items that move meanwhile: the busiest ones. */
        buffer_printf(&server->text.out, "lru_crawler metadump hash\r\n");
        const char *line = channel_take_line(&server->text);
        if (strcmp(line, "OK") == 0)
            line = channel_take_line(&server->text);
        /* Its crawler is at other work, or its hash table is growing. */
        bool busy = starts_with(line, "BUSY") || starts_with(line, "ERROR locked");
        if (!busy || steady_seconds() - started_s > BUSY_PATIENCE_S)
            return decode_listing(server, line, key);
    }
}

bool memcached_next_key(struct memcached *server, struct listed_key *key)
{
    return decode_listing(server, channel_take_line(&server->text), key);
}

/* ---- Fetching ---- */

static void ask_in_binary(struct memcached *server, const struct listed_key *key)
{
    if (!server->binary.peer)
        server->binary = channel_connect(server->text.peer, POOL_DEFAULT_PORT, server->access);
    const uint8_t get[BINARY_HEADER_BYTES] = {
        BINARY_REQUEST_MAGIC, [3] = key->size, [11] = key->size};
    buffer_put(&server->binary.out, get, sizeof get);
    buffer_put(&server->binary.out, key->bytes, key->size);
}

void memcached_ask(struct memcached *server, const struct listed_key *key)
{
    if (needs_binary(key))
        ask_in_binary(server, key);
    else
        pool_put_request(&server->text.out, "mg", key->bytes, key->size, "v f t u");
}

static bool answer_in_binary(struct memcached *server, struct row *row)
{
    const uint8_t *header = channel_take(&server->binary, BINARY_HEADER_BYTES);
    unsigned status = binary_u32(header + 4) & 0xffff;
    uint32_t size = binary_u32(header + 8);
    bool found =
        status == BINARY_OK && header[4] == BINARY_FLAGS_BYTES && size >= BINARY_FLAGS_BYTES;
    if (header[0] != BINARY_REPLY_MAGIC || (!found && status != BINARY_NOT_FOUND) ||
        size > VALUE_MAX_BYTES)
        fail("%s refused a binary get, the only way to read one of its keys", server->text.peer);
    const uint8_t *body = channel_take(&server->binary, size);
    if (found) {
        row->flags = binary_u32(body);
        row->value = body + BINARY_FLAGS_BYTES;
        row->value_size = size - BINARY_FLAGS_BYTES;
    }
    return found;
}

bool memcached_answer(struct memcached *server, const struct listed_key *key, uint32_t now_s,
                      struct row *row)
{
    *row = (struct row){.key = key->bytes, .key_size = key->size};
    if (needs_binary(key)) {
        int64_t server_s = (int64_t)(server->clock_s + steady_seconds());
        row->expires_s = expiry_shifted(key->expires_s, now_s - server_s);
        return answer_in_binary(server, row);
    }

    const char *line = channel_take_line(&server->text);
    struct pool_reply reply = pool_parse_reply(line);
    if (reply.code == POOL_MISS)
        return false;
    if (reply.code != POOL_VALUE)
        unexpected(server, line, "mg");
    if (reply.size > VALUE_MAX_BYTES)
        fail("%s has a value of %" PRIu64 " bytes, more than any ring can keep", server->text.peer,
             reply.size);
    row->flags = reply.flags;
    row->marks = reply.marks;
    /* The TTL is relative, so the server's clock does not matter. */
    row->expires_s = reply.ttl_s < 0 ? 0 : now_s + (uint32_t)reply.ttl_s;
    row->value_size = (uint32_t)reply.size;
    row->value = channel_take(&server->text, reply.size + 2);
    if (memcmp(row->value + reply.size, "\r\n", 2) != 0)
        fail("%s sent a value of another size than it announced", server->text.peer);
    return true;
}

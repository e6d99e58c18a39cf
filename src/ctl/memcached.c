#include "ctl/memcached.h"

#include <ctype.h>
#include <stdlib.h>

#include "ctl/terminal.h"
#include "proto/base64.h"
#include "proto/binary.h"
#include "proto/control.h"

#define DEFAULT_PORT "11211"
#define BUSY_PATIENCE_S 120
#define BUSY_RETRY_MS 200
/* memcached limits a key's base64 form, not the key, to KEY_MAX_BYTES. */
#define BASE64_KEY_MAX_BYTES (KEY_MAX_BYTES / 4 * 3)
#define BINARY_FLAGS_BYTES 4

struct memcached memcached_open(const char *address)
{
    return (struct memcached){.text = channel_connect(address, DEFAULT_PORT)};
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

static bool is_plain(const struct listed_key *key)
{
    for (size_t i = 0; i < key->size; i++)
        if (key->bytes[i] == ' ' || key->bytes[i] == '\n' || key->bytes[i] == '\r' ||
            key->bytes[i] == '\0')
            return false;
    return true;
}

static bool needs_binary(const struct listed_key *key)
{
    return key->size > BASE64_KEY_MAX_BYTES && !is_plain(key);
}

/* ---- Listing ---- */

/* Returns the text after the URI-encoded key, or NULL. */
static const char *decode_key(const char *text, struct listed_key *key)
{
    for (key->size = 0; *text && *text != ' '; text++) {
        if (key->size == KEY_MAX_BYTES)
            return NULL;
        uint8_t byte = (uint8_t)*text;
        if (byte == '%') {
            if (!isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
                return NULL;
            byte = (uint8_t)strtoul((char[]){text[1], text[2], '\0'}, NULL, 16);
            text += 2;
        }
        key->bytes[key->size++] = byte;
    }
    return key->size ? text : NULL;
}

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
    const char *rest = starts_with(line, "key=") ? decode_key(line + strlen("key="), key) : NULL;
    const char *expiry = rest ? strstr(rest, " exp=") : NULL;
    if (!expiry)
        unexpected(server, line,
                   "lru_crawler metadump; import needs memcached 1.6.18 or later, with dumps "
                   "allowed and no login");
    expiry += strlen(" exp=");
    key->expires_s = *expiry == '-' ? 0 : (uint32_t)strtoul(expiry, NULL, 10);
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
        server->binary = channel_connect(server->text.peer, DEFAULT_PORT);
    const uint8_t get[BINARY_HEADER_BYTES] = {
        BINARY_REQUEST_MAGIC, [3] = key->size, [11] = key->size};
    buffer_put(&server->binary.out, get, sizeof get);
    buffer_put(&server->binary.out, key->bytes, key->size);
}

void memcached_ask(struct memcached *server, const struct listed_key *key)
{
    if (needs_binary(key)) {
        ask_in_binary(server, key);
        return;
    }
    struct buffer *out = &server->text.out;
    buffer_put(out, "mg ", 3);
    if (is_plain(key)) {
        buffer_put(out, key->bytes, key->size);
    } else {
        uint8_t *encoded = buffer_reserve(out, KEY_MAX_BYTES + 1);
        out->size += (size_t)(base64_put(encoded, key->bytes, key->size) - encoded);
        buffer_put(out, " b", 2);
    }
    static const char flags[] = " v f t u\r\n";
    buffer_put(out, flags, sizeof flags - 1);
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

static void decode_meta_flags(const char *flags, uint32_t now_s, struct row *row)
{
    for (const char *space = flags; (space = strchr(space, ' ')); space++) {
        if (space[1] == 'f')
            row->flags = (uint32_t)strtoul(space + 2, NULL, 10);
        else if (space[1] == 't' && space[2] == '-')
            row->expires_s = 0;
        else if (space[1] == 't') /* relative, so the server's clock does not matter */
            row->expires_s = now_s + (uint32_t)strtoul(space + 2, NULL, 10);
        else if (space[1] == 'X')
            row->marks |= ROW_STALE;
        else if (space[1] == 'Z')
            row->marks |= ROW_WON;
    }
    /* Whoever won a stale item will refresh memcached's copy, not the ring's. */
    if (row->marks & ROW_STALE)
        row->marks = ROW_STALE;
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

    char *line = channel_take_line(&server->text);
    if (starts_with(line, "EN"))
        return false;
    char *flags = line;
    unsigned long size = starts_with(line, "VA ") ? strtoul(line + 3, &flags, 10) : 0;
    if (*flags != ' ' || flags == line)
        unexpected(server, line, "mg");
    if (size > VALUE_MAX_BYTES)
        fail("%s has a value of %lu bytes, more than any ring can keep", server->text.peer, size);
    decode_meta_flags(flags, now_s, row);
    row->value_size = (uint32_t)size;
    row->value = channel_take(&server->text, size + 2);
    if (memcmp(row->value + size, "\r\n", 2) != 0)
        fail("%s sent a value of another size than it announced", server->text.peer);
    return true;
}

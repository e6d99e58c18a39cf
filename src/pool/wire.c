#include "pool/wire.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/check.h"
#include "model/decimal.h"
#include "proto/base64.h"

/* memcached limits a key's base64 form, not the key, to KEY_MAX_BYTES. */
#define BASE64_KEY_MAX_BYTES (KEY_MAX_BYTES / 4 * 3)

static bool is_plain(const uint8_t *key, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (key[i] == ' ' || key[i] == '\n' || key[i] == '\r' || key[i] == '\0')
            return false;
    return true;
}

bool pool_can_name(const uint8_t *key, size_t size)
{
    return size <= BASE64_KEY_MAX_BYTES || is_plain(key, size);
}

void pool_put_request(struct buffer *out, const char *verb, const uint8_t *key, size_t size,
                      const char *arguments)
{
    buffer_printf(out, "%s ", verb);
    bool plain = is_plain(key, size);
    if (plain) {
        buffer_put(out, key, size);
    } else {
        uint8_t *encoded = buffer_reserve(out, BASE64_BYTES(size) + 1);
        out->size += (size_t)(base64_put(encoded, key, size) - encoded);
    }
    buffer_printf(out, "%s%s%s\r\n", *arguments ? " " : "", arguments, plain ? "" : " b");
}

static bool starts_with_word(const char *line, const char *word)
{
    size_t size = strlen(word);
    return strncmp(line, word, size) == 0 && (!line[size] || line[size] == ' ');
}

static bool scan_number(const char *text, uint64_t max, uint64_t *number)
{
    const uint8_t *start = (const uint8_t *)text, *end = start + strcspn(text, " ");
    return decimal_scan(start, end, number) == end && *number <= max;
}

static bool take_flag(const char *flag, struct pool_reply *reply)
{
    uint64_t number;
    switch (*flag) {
    case 'c':
        return scan_number(flag + 1, UINT64_MAX, &reply->cas);
    case 's':
        return reply->code == POOL_VALUE || scan_number(flag + 1, UINT64_MAX, &reply->size);
    case 'f':
        if (!scan_number(flag + 1, UINT32_MAX, &number))
            return false;
        reply->flags = (uint32_t)number;
        return true;
    case 't':
        if (starts_with_word(flag, "t-1"))
            return true;
        if (!scan_number(flag + 1, UINT32_MAX, &number))
            return false;
        /* A clock that ticks during the request wraps the TTL of an item that is expiring. */
        reply->ttl_s = number && number <= INT32_MAX ? (int32_t)number : 1;
        return true;
    case 'X':
    case 'Z':
        reply->marks = pool_merge_marks(reply->marks, *flag == 'X' ? ROW_STALE : ROW_WON);
        return true;
    default:
        return true;
    }
}

struct pool_reply pool_parse_reply(const char *line)
{
    static const struct {
        const char *word;
        enum pool_code code;
    } words[] = {
        {"HD", POOL_DONE},
        {"OK", POOL_DONE},
        {"VA", POOL_VALUE},
        {"EN", POOL_MISS},
        {"NF", POOL_MISS},
        {"EX", POOL_CONFLICT},
        {"NS", POOL_CONFLICT},
        {"MN", POOL_NOOP},
        {"SERVER_ERROR", POOL_REFUSED},
        {"CLIENT_ERROR flush_all", POOL_REFUSED},
    };
    struct pool_reply reply = {.code = POOL_NONSENSE, .ttl_s = -1};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (starts_with_word(line, words[i].word))
            reply.code = words[i].code;
    if (reply.code > POOL_VALUE)
        return reply;
    bool sound =
        reply.code != POOL_VALUE || (line[2] && scan_number(line + 3, UINT64_MAX, &reply.size));
    for (const char *space = line; sound && (space = strchr(space, ' ')); space++)
        sound = take_flag(space + 1, &reply);
    return sound ? reply : (struct pool_reply){.code = POOL_NONSENSE, .ttl_s = -1};
}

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

bool pool_parse_listing(const char *line, struct listed_key *key)
{
    const char *rest =
        strncmp(line, "key=", strlen("key=")) == 0 ? decode_key(line + strlen("key="), key) : NULL;
    const char *expiry = rest ? strstr(rest, " exp=") : NULL;
    if (!expiry)
        return false;
    expiry += strlen(" exp=");
    key->expires_s = *expiry == '-' ? 0 : (uint32_t)strtoul(expiry, NULL, 10);
    return true;
}

#include "proto/control.h"

#include <stdio.h>
#include <sys/socket.h>

void control_header_encode(struct buffer *out, enum control_type type, uint16_t tag, size_t size)
{
    buffer_put_u32(out, (uint32_t)size);
    buffer_put_u8(out, CONTROL_VERSION);
    buffer_put_u8(out, type);
    buffer_put_u16(out, tag);
}

struct control_header control_header_decode(const uint8_t bytes[CONTROL_HEADER_BYTES])
{
    struct reader in = reader_of(bytes, CONTROL_HEADER_BYTES);
    struct control_header header;
    header.size = reader_u32(&in);
    header.version = reader_u8(&in);
    header.type = reader_u8(&in);
    header.tag = reader_u16(&in);
    return header;
}

struct sockaddr_un control_address(int directory)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" CONTROL_SOCKET_NAME,
             directory);
    return address;
}

/* C0, DEL, or C1 as UTF-8 spells it: terminals obey all three. */
static bool has_control_character(const uint8_t *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] < ' ' || text[i] == 0x7f || (i && text[i - 1] == 0xc2 && text[i] < 0xa0))
            return true;
    return false;
}

json_t *control_text(const void *bytes, size_t size)
{
    const uint8_t *text = bytes;
    json_t *string = NULL;
    if (!has_control_character(text, size))
        string = json_stringn(size ? bytes : "", size);
    if (string)
        return string;

    struct buffer escaped = {0};
    for (size_t i = 0; i < size; i++) {
        if (text[i] < ' ' || text[i] > '~' || text[i] == '\\')
            buffer_printf(&escaped, "\\x%02x", text[i]);
        else
            buffer_put_u8(&escaped, text[i]);
    }
    string = json_stringn((const char *)escaped.bytes, escaped.size);
    buffer_free(&escaped);
    return string;
}

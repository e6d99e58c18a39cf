#include "textfile/text_file.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/check.h"
#include "log/log.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

char *text_trim(char *text)
{
    size_t size = strlen(text);
    for (;;) {
        if (size && isspace((uint8_t)text[size - 1]))
            size--;
        else if (size >= 2 && memcmp(text + size - 2, NO_BREAK_SPACE, 2) == 0)
            size -= 2;
        else
            break;
    }
    text[size] = '\0';
    for (;;) {
        if (isspace((uint8_t)*text))
            text++;
        else if (strncmp(text, NO_BREAK_SPACE, 2) == 0)
            text += 2;
        else
            return text;
    }
}

bool text_file_split(const char *path, char *text, size_t size,
                     bool (*visit)(void *context, const struct text_line *line), void *context)
{
    if (strlen(text) != size)
        return log_failure("%s holds NUL bytes: save it as UTF-8 text, not UTF-16 or binary", path);
    for (unsigned number = 1; *text; number++) {
        if (strncmp(text, BYTE_ORDER_MARK, 3) == 0)
            text += 3;
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        char where[LOG_LINE_MAX_BYTES / 2];
        snprintf(where, sizeof where, "%s:%u: ", path, number);
        struct text_line line = {.text = text_trim(text), .where = where};
        if (*line.text && *line.text != '#' && !visit(context, &line))
            return false;
        text = next;
    }
    return true;
}

bool text_file_read(const char *path, bool (*visit)(void *context, const struct text_line *line),
                    void *context)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return log_failure("cannot read %s: %s", path, strerror(errno));
    char *text = must_malloc(TEXT_FILE_MAX_BYTES + 2);
    size_t size = fread(text, 1, TEXT_FILE_MAX_BYTES + 1, file);
    text[size] = '\0';

    bool ok = false;
    if (ferror(file))
        log_line(LOG_LEVEL_ERROR, "cannot read %s: %s", path, strerror(errno));
    else if (size > TEXT_FILE_MAX_BYTES)
        log_line(LOG_LEVEL_ERROR, "%s is larger than %u bytes", path, TEXT_FILE_MAX_BYTES);
    else
        ok = text_file_split(path, text, size, visit, context);
    fclose(file);
    explicit_bzero(text, size);
    free(text);
    return ok;
}

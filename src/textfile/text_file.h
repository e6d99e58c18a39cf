/* The one reader of the files that people edit: config, secrets and logins. */
#ifndef TEXTFILE_TEXT_FILE_H
#define TEXTFILE_TEXT_FILE_H

#include <stdbool.h>
#include <stddef.h>

#define TEXT_FILE_MAX_BYTES (1u << 20)

struct text_line {
    char *text;        /* not empty, and free of outer white space; the visitor may change it */
    const char *where; /* "PATH:LINE: ", to start a message with */
};

/*
 * Visits each line that is not blank and does not start with '#', whatever its line ending, and
 * past a UTF-8 byte order mark. False once `visit` is, or after logging why the file is unreadable.
 * The file's bytes are wiped from memory afterwards.
 */
bool text_file_read(const char *path, bool (*visit)(void *context, const struct text_line *line),
                    void *context);
/* The same for `size` bytes that are followed by a NUL. It changes them. */
bool text_file_split(const char *path, char *text, size_t size,
                     bool (*visit)(void *context, const struct text_line *line), void *context);

/* Cuts white space, no-break spaces included, off both ends, in place. */
char *text_trim(char *text);

#endif

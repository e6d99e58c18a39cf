/* An origin's URL, and the URL of a key under it. */
#ifndef FRONT_ORIGIN_URL_H
#define FRONT_ORIGIN_URL_H

#include <stdbool.h>

#include "base/buffer.h"

/* Returns it in normal form, to be freed; or NULL, and says in `fault` what an origin must be. */
char *url_of_origin(const char *text, const char **fault);

/* False for the rest of a key that would name something else than its text, as `..` does. */
bool url_takes(const uint8_t *rest, size_t size);
/* Writes, as a string, the URL that such a rest names under an origin in normal form. */
void url_of_key(struct buffer *out, const char *origin, const uint8_t *rest, size_t size);

#endif

#include "front/origin/url.h"

#include <curl/curl.h>

#include "base/check.h"

static bool has_part(CURLU *url, CURLUPart part)
{
    char *text = NULL;
    bool found = curl_url_get(url, part, &text, 0) == CURLUE_OK;
    curl_free(text);
    return found;
}

char *url_of_origin(const char *text, const char **fault)
{
    CURLU *url = curl_url();
    CHECK(url);
    char *normal = NULL, *copy = NULL;
    if ((strncmp(text, "http://", strlen("http://")) != 0 &&
         strncmp(text, "https://", strlen("https://")) != 0) ||
        curl_url_set(url, CURLUPART_URL, text, 0) != CURLUE_OK ||
        curl_url_get(url, CURLUPART_URL, &normal, 0) != CURLUE_OK)
        *fault = "an origin is an http:// or https:// URL";
    else if (has_part(url, CURLUPART_USER))
        *fault = "an origin's URL may hold no login, since stats and the status page show it";
    else if (strchr(text, '#'))
        *fault = "an origin's URL may have no fragment";
    else if (text[strlen(text) - 1] == '?')
        *fault = "an origin's URL may not end in an empty query";
    else
        copy = must_strdup(normal);
    curl_free(normal);
    curl_url_cleanup(url);
    return copy;
}

/* A server may take a backslash for a slash, once it has decoded it. */
bool url_takes(const uint8_t *rest, size_t size)
{
    for (size_t start = 0, end = 0; end <= size; end++) {
        if (end < size && rest[end] != '/' && rest[end] != '\\')
            continue;
        if (end > start && end - start <= 2 && rest[start] == '.' && rest[end - 1] == '.')
            return false;
        start = end + 1;
    }
    return true;
}

static bool is_unreserved(uint8_t byte)
{
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           (byte >= '0' && byte <= '9') || (byte && strchr("-._~", byte));
}

void url_of_key(struct buffer *out, const char *origin, const uint8_t *rest, size_t size)
{
    buffer_printf(out, "%s", origin);
    /* The origin's path is a directory, or /public would also reach /public-not. */
    if (!strchr(origin, '?') && size) {
        out->size -= out->bytes[out->size - 1] == '/';
        buffer_printf(out, "%s", rest[0] == '/' ? "" : "/");
    }
    for (size_t i = 0; i < size; i++)
        buffer_printf(out, is_unreserved(rest[i]) || rest[i] == '/' ? "%c" : "%%%02X", rest[i]);
}

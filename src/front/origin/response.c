#include "front/origin/response.h"

#include <curl/curl.h>
#include <strings.h>
#include <sys/param.h>

#include "model/decimal.h"

#define BLANKS " \t"

struct field_word {
    const char *start;
    size_t size;
};

static bool word_is(struct field_word word, const char *name)
{
    return word.size == strlen(name) && strncasecmp(word.start, name, word.size) == 0;
}

/* A token, or the inside of a quoted string. */
static struct field_word take_word(const char **text)
{
    const char *start = *text + strspn(*text, BLANKS), *end = start;
    if (*start != '"') {
        *text = end += strcspn(start, BLANKS ",=;");
        return (struct field_word){start, (size_t)(end - start)};
    }
    for (end = ++start; *end && *end != '"'; end++)
        end += *end == '\\' && end[1];
    *text = end + (*end == '"');
    return (struct field_word){start, (size_t)(end - start)};
}

/* The first occurrence stands, and one that is no number is 0, which errs towards stale. */
static void set_seconds(struct response_number *number, struct field_word digits)
{
    if (number->given)
        return;
    number->given = true;
    if (!digits.size || strspn(digits.start, "0123456789") < digits.size)
        return;
    const uint8_t *start = (const uint8_t *)digits.start;
    uint64_t seconds;
    bool fits = decimal_scan(start, start + digits.size, &seconds) != NULL;
    number->value = fits ? (int64_t)MIN(seconds, RESPONSE_SECONDS_MAX) : RESPONSE_SECONDS_MAX;
}

/* The forms of private and no-cache that name fields may be taken for the plain ones. */
static void add_directive(struct response *response, struct field_word name,
                          struct field_word argument)
{
    if (word_is(name, "max-age"))
        set_seconds(&response->max_age, argument);
    else if (word_is(name, "s-maxage"))
        set_seconds(&response->shared_max_age, argument);
    else if (word_is(name, "stale-while-revalidate"))
        set_seconds(&response->revalidate, argument);
    else if (word_is(name, "stale-if-error"))
        set_seconds(&response->error, argument);
    response->unshared |= word_is(name, "no-store") || word_is(name, "private");
    response->no_cache |= word_is(name, "no-cache");
    response->never_stale |= word_is(name, "must-revalidate") ||
                             word_is(name, "proxy-revalidate") || word_is(name, "s-maxage");
}

static void add_cache_control(struct response *response, const char *text)
{
    response->has_cache_control = true;
    while (*(text += strspn(text, BLANKS ",;="))) {
        struct field_word name = take_word(&text), argument = {text, 0};
        if (*(text += strspn(text, BLANKS)) == '=') {
            text++;
            argument = take_word(&text);
        }
        add_directive(response, name, argument);
    }
}

static void set_date(struct response_number *number, const char *text)
{
    if (!number->given)
        *number = (struct response_number){true, curl_getdate(text, NULL)};
}

/* It goes back to the origin in a header, so it must be nothing but visible characters. */
static void set_etag(struct response *response, const char *text)
{
    size_t size = strlen(text);
    for (size_t i = 0; i < size; i++)
        if ((uint8_t)text[i] <= ' ' || text[i] == 0x7f)
            return;
    if (!response->etag_size && size <= PAGE_ETAG_MAX_BYTES) {
        memcpy(response->etag, text, size);
        response->etag_size = (uint8_t)size;
    }
}

void response_add_field(struct response *response, const char *name, const char *value)
{
    if (strcasecmp(name, "Cache-Control") == 0)
        add_cache_control(response, value);
    else if (strcasecmp(name, "Age") == 0)
        set_seconds(&response->age, take_word(&value));
    else if (strcasecmp(name, "Date") == 0)
        set_date(&response->date, value);
    else if (strcasecmp(name, "Expires") == 0)
        set_date(&response->expires, value);
    else if (strcasecmp(name, "ETag") == 0)
        set_etag(response, value);
    else if (strcasecmp(name, "Vary") == 0) /* all requests are alike, yet none matches a star */
        response->no_cache |= strchr(value, '*') != NULL;
    else if (strcasecmp(name, "Content-Encoding") == 0)
        response->encoded |= *value && strcasecmp(value, "identity") != 0;
}

static uint32_t lifetime_s(const struct response *response, uint32_t usual_s, int64_t unix_time_s)
{
    if (response->shared_max_age.given)
        return (uint32_t)response->shared_max_age.value;
    if (response->max_age.given)
        return (uint32_t)response->max_age.value;
    if (!response->expires.given)
        return usual_s;
    int64_t date_s = response->date.value > 0 ? response->date.value : unix_time_s;
    if (response->expires.value <= date_s)
        return 0;
    return (uint32_t)MIN(response->expires.value - date_s, RESPONSE_SECONDS_MAX);
}

struct page_terms response_terms(const struct response *response, struct page_terms usual,
                                 int64_t unix_time_s)
{
    if (response->no_cache || response->unshared)
        return (struct page_terms){0};
    struct page_terms terms = usual;
    terms.lifetime_s = lifetime_s(response, usual.lifetime_s, unix_time_s);
    if (response->has_cache_control) {
        terms.revalidate_s = response->never_stale ? 0 : (uint32_t)response->revalidate.value;
        terms.error_s = response->never_stale ? 0 : (uint32_t)response->error.value;
    }
    return terms;
}

static struct field_word opaque_tag(const uint8_t *etag, size_t size)
{
    size_t weak = size >= 2 && memcmp(etag, "W/", 2) == 0 ? 2 : 0;
    return (struct field_word){(const char *)etag + weak, size - weak};
}

bool response_confirms(const struct response *response, const uint8_t *etag, size_t size)
{
    if (!size || !response->etag_size)
        return size != 0;
    struct field_word ours = opaque_tag(etag, size);
    struct field_word theirs = opaque_tag(response->etag, response->etag_size);
    return ours.size == theirs.size && memcmp(ours.start, theirs.start, ours.size) == 0;
}

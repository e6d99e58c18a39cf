/* What comes from origins and old servers, and the keys that go to them. */
#include <curl/curl.h>
#include <stdlib.h>

#include "base/check.h"
#include "front/migration/debt.h"
#include "front/origin/response.h"
#include "front/origin/url.h"
#include "fuzz/fuzz.h"
#include "model/evaluate.h"
#include "pool/wire.h"

static char *text_of(const uint8_t *bytes, size_t size)
{
    char *text = must_calloc(size + 1, 1);
    return size ? memcpy(text, bytes, size) : text;
}

/* Lines of NAME:VALUE. */
void fuzz_response(const uint8_t *bytes, size_t size)
{
    char *text = text_of(bytes, size), *rest = text;
    struct response response = {0};
    while (rest) {
        char *value = strsep(&rest, "\n");
        const char *name = strsep(&value, ":");
        response_add_field(&response, name, value ? value : "");
    }
    struct page_terms terms = response_terms(&response, (struct page_terms){60, 0, 0}, 1700000000);
    CHECK(terms.lifetime_s <= RESPONSE_SECONDS_MAX && terms.revalidate_s <= RESPONSE_SECONDS_MAX &&
          terms.error_s <= RESPONSE_SECONDS_MAX && response.age.value <= RESPONSE_SECONDS_MAX);
    CHECK(!response.unshared || !(terms.lifetime_s | terms.revalidate_s | terms.error_s));
    for (size_t i = 0; i < response.etag_size; i++)
        CHECK(response.etag[i] > ' ');
    CHECK(!response.etag_size || response_confirms(&response, response.etag, response.etag_size));
    free(text);
}

/* To be freed; empty if the URL has no such part. */
static char *part_of(const char *text, CURLUPart part, unsigned flags)
{
    CURLU *url = curl_url();
    char *found = NULL;
    CHECK(curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK);
    curl_url_get(url, part, &found, flags);
    char *copy = must_strdup(found ? found : "");
    curl_free(found);
    curl_url_cleanup(url);
    return copy;
}

static void check_key_url(const char *origin, const uint8_t *rest, size_t size)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME,  CURLUPART_USER,  CURLUPART_HOST,
                                      CURLUPART_PORT,    CURLUPART_QUERY, CURLUPART_PATH,
                                      CURLUPART_FRAGMENT};
    struct buffer url = {0};
    url_of_key(&url, origin, rest, size);
    CURLUPart grown = strchr(origin, '?') ? CURLUPART_QUERY : CURLUPART_PATH;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        char *before = part_of(origin, parts[i], 0);
        char *after = part_of((const char *)url.bytes, parts[i], 0);
        CHECK(parts[i] == grown ? strncmp(before, after, strlen(before)) == 0
                                : strcmp(before, after) == 0);
        free(before);
        free(after);
    }
    buffer_free(&url);
}

/* An origin's URL, a newline, and the rest of a key. Nothing is requested. */
void fuzz_url(const uint8_t *bytes, size_t size)
{
    char *text = text_of(bytes, size);
    size_t end = strcspn(text, "\n"), start = end + (end < size);
    text[end] = '\0';
    const char *fault = NULL;
    char *origin = url_of_origin(text, &fault);
    CHECK(!origin != !fault);
    if (origin && url_takes(bytes + start, size - start))
        check_key_url(origin, bytes + start, size - start);
    free(origin);
    free(text);
}

/* Lines from an old server. A key that it lists must make one request of one line. */
void fuzz_pool(const uint8_t *bytes, size_t size)
{
    char *text = text_of(bytes, size), *rest = text;
    struct buffer request = {0};
    while (rest) {
        const char *line = strsep(&rest, "\n");
        struct pool_reply reply = pool_parse_reply(line);
        CHECK(reply.ttl_s == -1 || reply.ttl_s > 0);
        CHECK(!reply.marks || reply.marks == ROW_STALE || reply.marks == ROW_WON);
        struct listed_key key;
        if (!pool_parse_listing(line, &key) || !pool_can_name(key.bytes, key.size))
            continue;
        request.size = 0;
        pool_put_request(&request, "mg", key.bytes, key.size, "v");
        const char *name = (const char *)request.bytes + strlen("mg ");
        size_t name_size = strcspn(name, " \r\n");
        CHECK(name_size && name_size <= KEY_MAX_BYTES);
        CHECK(!strcmp(name + name_size, " v\r\n") || !strcmp(name + name_size, " v b\r\n"));
    }
    buffer_free(&request);
    free(text);
}

/* Whether the bytes record a debt. */
static bool check_debt_record(const uint8_t *bytes, size_t size)
{
    struct debt_record record = debt_record_decode(reader_of(bytes, size));
    struct buffer encoded = {0};
    debt_record_encode(&encoded, &record);
    struct debt_record again = debt_record_decode(reader_of(encoded.bytes, encoded.size));
    CHECK(again.repairer == record.repairer && again.open.since == record.open.since &&
          again.taken.since == record.taken.since && again.taken.flush == record.taken.flush);
    buffer_free(&encoded);
    return !debt_record_empty(&record);
}

/* The value of an internal row: a page, or the record of a debt. */
void fuzz_page(const uint8_t *bytes, size_t size)
{
    struct row row = {.value = bytes,
                      .value_size = (uint32_t)size,
                      .stamp = 1,
                      .expires_s = 2000,
                      .marks = ROW_INTERNAL};
    struct result result;
    evaluate(&(struct command){.verb = VERB_GET},
             &(struct evaluation){.current = &row, .now_s = 1000, .result = &result});
    CHECK(!check_debt_record(bytes, size) || result.status == STATUS_NOT_FOUND);
    struct page page, again;
    if (!page_decode(reader_of(bytes, size), row.expires_s, &page)) {
        CHECK(result.status == STATUS_NOT_FOUND);
        return;
    }
    CHECK(result.status == STATUS_NOT_FOUND || result.value_size == page.body_size);
    struct buffer head = {0};
    page_encode_head(&head, &page, row.expires_s);
    CHECK(head.size == size - page.body_size && head.size <= PAGE_HEAD_MAX_BYTES);
    CHECK(page_decode(reader_of(head.bytes, head.size), row.expires_s, &again) &&
          again.fresh_until_s == page.fresh_until_s && again.fetch == page.fetch);
    buffer_free(&head);
}

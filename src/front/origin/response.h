/* What a response's header fields allow a shared cache to do, by RFC 9111 and RFC 5861. */
#ifndef FRONT_ORIGIN_RESPONSE_H
#define FRONT_ORIGIN_RESPONSE_H

#include "model/page.h"

/* Larger numbers of seconds count as this, so that sums of a few cannot overflow. */
#define RESPONSE_SECONDS_MAX (365u * 24 * 60 * 60)

struct response_number {
    bool given;
    int64_t value;
};

/* All zeroes has no fields. */
struct response {
    struct response_number max_age, shared_max_age, revalidate, error, age;
    struct response_number date, expires; /* Unix times; -1 if not valid */
    bool has_cache_control;
    bool unshared; /* no-store, private */
    bool no_cache; /* it must be validated before each use */
    bool never_stale;
    bool encoded; /* the body is not the page itself, but compressed or the like */
    uint8_t etag_size;
    uint8_t etag[PAGE_ETAG_MAX_BYTES];
};

/* `value` has no outer white space. */
void response_add_field(struct response *response, const char *name, const char *value);

/* `usual` has what stands where the response is silent: a default, or what a 304 confirms. */
struct page_terms response_terms(const struct response *response, struct page_terms usual,
                                 int64_t unix_time_s);

/* Whether a 304 is about the page with that ETag. */
bool response_confirms(const struct response *response, const uint8_t *etag, size_t size);

#endif

/*
 * What the ring keeps of a key that it fetches from an origin: the value of a ROW_INTERNAL row.
 * Clients' commands see the body while it is fresh, and otherwise a missing key.
 *
 *   version:1 kind:1 failed:1 fetch:8 claimant:8 claimed_until:4 fresh_until:4 retry_at:4
 *       lifetime_s:4 revalidate_s:4 error_s:4 etag_size:1 etag body
 *
 * The three times are stored as seconds before the row's expiry, so whatever shifts that shifts
 * them too.
 */
#ifndef MODEL_PAGE_H
#define MODEL_PAGE_H

#include "model/row.h"

#define PAGE_ETAG_MAX_BYTES 255
#define PAGE_HEAD_MAX_BYTES (44 + PAGE_ETAG_MAX_BYTES)

enum page_kind {
    PAGE_UNKNOWN,
    PAGE_BODY,
    PAGE_MISSING,  /* the origin has no such page */
    PAGE_UNSHARED, /* its response may be neither kept nor given to two clients */
    PAGE_KIND_COUNT,
};

/* How long a response may be used, in seconds. */
struct page_terms {
    uint32_t lifetime_s;
    uint32_t revalidate_s, error_s; /* stale-while-revalidate and stale-if-error */
};

/* A view: it owns neither etag nor body. Times are ring time. */
struct page {
    uint8_t kind;
    bool failed;       /* the latest fetch did; `kind` and the body are of an earlier one */
    uint64_t fetch;    /* names the latest fetch that ended; 0 if none has */
    uint64_t claimant; /* the node that is fetching, until `claimed_until_s`; or 0 */
    uint32_t claimed_until_s, fresh_until_s;
    uint32_t retry_at_s; /* after a failure */
    struct page_terms terms;
    uint8_t etag_size;
    const uint8_t *etag, *body;
    uint32_t body_size;
};

/* All but the body, which follows it. No time may be after `expires_s`. */
void page_encode_head(struct buffer *out, const struct page *page, uint32_t expires_s);
bool page_decode(struct reader in, uint32_t expires_s, struct page *page);

#endif

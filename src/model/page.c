#include "model/page.h"

#define PAGE_VERSION 1

static void put_time(struct buffer *out, uint32_t time_s, uint32_t expires_s)
{
    buffer_put_u32(out, time_s < expires_s ? expires_s - time_s : 0);
}

static uint32_t take_time(struct reader *in, uint32_t expires_s)
{
    uint32_t before_s = reader_u32(in);
    return before_s < expires_s ? expires_s - before_s : 0;
}

void page_encode_head(struct buffer *out, const struct page *page, uint32_t expires_s)
{
    buffer_put_u8(out, PAGE_VERSION);
    buffer_put_u8(out, page->kind);
    buffer_put_u8(out, page->failed);
    buffer_put_u64(out, page->fetch);
    buffer_put_u64(out, page->claimant);
    put_time(out, page->claimed_until_s, expires_s);
    put_time(out, page->fresh_until_s, expires_s);
    put_time(out, page->retry_at_s, expires_s);
    buffer_put_u32(out, page->terms.lifetime_s);
    buffer_put_u32(out, page->terms.revalidate_s);
    buffer_put_u32(out, page->terms.error_s);
    buffer_put_u8(out, page->etag_size);
    buffer_put(out, page->etag, page->etag_size);
}

bool page_decode(struct reader in, uint32_t expires_s, struct page *page)
{
    unsigned version = reader_u8(&in);
    page->kind = reader_u8(&in);
    page->failed = reader_u8(&in);
    page->fetch = reader_u64(&in);
    page->claimant = reader_u64(&in);
    page->claimed_until_s = take_time(&in, expires_s);
    page->fresh_until_s = take_time(&in, expires_s);
    page->retry_at_s = take_time(&in, expires_s);
    page->terms.lifetime_s = reader_u32(&in);
    page->terms.revalidate_s = reader_u32(&in);
    page->terms.error_s = reader_u32(&in);
    page->etag_size = reader_u8(&in);
    page->etag = reader_bytes(&in, page->etag_size);
    page->body = in.next;
    page->body_size = (uint32_t)in.left;
    return !in.failed && version == PAGE_VERSION && page->kind < PAGE_KIND_COUNT;
}

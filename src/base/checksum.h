/* XXH3 of many bytes, with the widest vectors that the processor has. */
#ifndef BASE_CHECKSUM_H
#define BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

uint64_t checksum_of(const void *bytes, size_t size);

/* The same, of bytes that come in parts. */
struct checksum;

struct checksum *checksum_new(void);
void checksum_free(struct checksum *checksum);
/* Before the first part. */
void checksum_reset(struct checksum *checksum);
void checksum_add(struct checksum *checksum, const void *bytes, size_t size);
uint64_t checksum_digest(const struct checksum *checksum);

#endif

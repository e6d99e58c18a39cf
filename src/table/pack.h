/* How bytes are stored: as they are, compressed with LZ4, or by a pointer into the log. */
#ifndef TABLE_PACK_H
#define TABLE_PACK_H

#include "table/state.h"

/* Appends an LZ4 block to `out`, if that saves a quarter. */
bool pack_compress(struct packer *packer, struct reader in, struct buffer *out);
bool pack_expand(struct reader in, void *bytes, size_t size);

/* As data_log_read; but a failure sets `raced` if the job is `racing`, and otherwise does not
 * return. */
bool pack_fetch(struct table *table, const struct log_pointer *pointer, void *bytes);

/* Appends the packed bytes to `out`, or, if they are many, a pointer to them. Uses `packed`. */
void pack(struct table *table, enum log_stream stream, struct reader in, struct buffer *out);
void pack_pointer(struct buffer *out, const struct log_pointer *pointer);
/* False if the bytes are in `packed` itself. */
bool pack_get_pointer(struct reader packed, struct log_pointer *pointer);
/* The result points into `packed` or one of the buffers. It is empty if the job has raced. */
struct reader unpack(struct table *table, enum table_file file, struct reader packed,
                     struct buffer *fetched, struct buffer *unpacked);

#endif

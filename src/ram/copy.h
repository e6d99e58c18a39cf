/* Where the disk has a large value already, so that a drain need not write it again. */
#ifndef RAM_COPY_H
#define RAM_COPY_H

/* A larger value lies in the log and not in its row's block, so scans and merges pass it by. */
#define INLINE_VALUE_MAX_BYTES 2048

/* Any higher number is the value's position in the journal, which is after the checkpoint. */
enum value_copy {
    COPY_NONE,
    COPY_IN_TABLE, /* the key's row there has the same value, once the drain jobs in flight end */
};

#endif

/* What is fixed once a node is in a ring. */
#ifndef RING_API_IDENTITY_H
#define RING_API_IDENTITY_H

#include <inttypes.h>

/* How node and ring ids are shown to people. */
#define RING_ID_FORMAT "%016" PRIx64

struct ring_identity {
    uint64_t ring_id;
    uint64_t self;    /* this node's id; never 0 */
    uint64_t founder; /* the only owner of every partition at the start */
    uint32_t partitions;
    uint32_t first_replicas; /* as founded; ring_replicas has the present number */
};

#endif

/* The bounds of a ring. */
#ifndef RING_API_LIMITS_H
#define RING_API_LIMITS_H

#define REPLICAS_MAX 7
#define RING_MEMBERS_MAX 4096
#define RING_RETENTION_MAX_BYTES UINT16_MAX
#define RING_NAME_MAX_BYTES 300 /* of an address or a zone */

#endif

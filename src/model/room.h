/* What a node's store can take: the back-pressure that it shows to writers and to other nodes. */
#ifndef MODEL_ROOM_H
#define MODEL_ROOM_H

/* From best to worst. Peers exchange these numbers. */
enum room {
    ROOM_AMPLE,
    ROOM_FULL,     /* no space: only tombstones and state records */
    ROOM_EVICTING, /* all writers must wait, for an eviction or an overfull buffer; it takes rows */
    ROOM_BACKLOGGED, /* the write buffer is full: writers should wait for the disk */
    ROOM_NONE,       /* it takes no row from anyone */
};

#endif

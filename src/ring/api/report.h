/* A member's state, as it tells it to all others in its heartbeats. */
#ifndef RING_API_REPORT_H
#define RING_API_REPORT_H

#include <stdbool.h>
#include <stdint.h>

/* What is wrong with a member that answers. With any of these, the others cannot rely on it. */
enum member_fault {
    FAULT_DISK_STALLED = 1 << 0,
    FAULT_DISK_FULL = 1 << 1,
    FAULT_ROLLED_BACK = 1 << 2, /* found to have gone back in time, and refilling */
    FAULT_DIVERGED = 1 << 3,    /* two histories of a partition met */
};

struct ring_report {
    uint64_t hint_floor; /* it holds no hint born before this, and will take none */
    uint32_t partitions_owned, partitions_led;
    uint32_t partitions_unsettled; /* catching up or moving */
    uint64_t items, bytes;
    uint64_t hints;     /* that it still has to deliver */
    uint32_t faults;    /* of enum member_fault */
    bool expects_hints; /* it has some, or may soon acknowledge one */
    bool importing;
    bool migrating;   /* it has --migrate-from */
    uint32_t carried; /* items that clients brought it from the old pool in the last minute */
    bool leaderless;  /* it knows no primary for some partition; not sent */
};

struct member_report {
    uint64_t id;
    struct ring_report report; /* all zeroes if none has come */
    uint64_t as_of_us; /* steady; it was sent no earlier. 0 if unknown, and for this node. */
};

#endif

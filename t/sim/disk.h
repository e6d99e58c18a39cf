/*
 * A disk in memory, driven by simulated time. One disk outlives many stores:
 *
 *   store_open(config, sim_disk_interface(disk)) ... store_close, sim_disk_crash, store_open ...
 */
#ifndef SIM_DISK_H
#define SIM_DISK_H

#include <stdbool.h>
#include <stdint.h>

struct disk;
struct sim_disk;

/* Each job takes a seeded time from 0 up to its limit. */
struct sim_disk_delays {
    uint32_t write_us, sync_us, read_us, drain_us;
};

enum sim_crash {
    SIM_KILL,      /* what was written survives, and perhaps a part of the write in progress */
    SIM_POWER_CUT, /* what was synced survives, and any prefix of the turns after it */
};

/* Empty, roomy, and with delays like those of a fast SSD. */
struct sim_disk *sim_disk_new(uint64_t seed);
void sim_disk_free(struct sim_disk *disk);
/* What is on it at this moment, without its jobs. Crash the copy before its first store. */
struct sim_disk *sim_disk_copy(const struct sim_disk *disk);
struct disk *sim_disk_interface(struct sim_disk *disk);

/* Applies to jobs that start from now on. */
void sim_disk_set_delays(struct sim_disk *disk, struct sim_disk_delays delays);
/* A full disk has only its reserve left, so the store comes to answer ROOM_FULL. */
void sim_disk_set_full(struct sim_disk *disk, bool full);
/* A hung disk takes jobs and finishes none. */
void sim_disk_set_hung(struct sim_disk *disk, bool hung);

/*
 * Does the jobs that are due; call it before every turn, with that turn's steady time. True if
 * results wait for store_poll.
 */
bool sim_disk_advance(struct sim_disk *disk, uint64_t now_us);
/* When the next job is due, UINT64_MAX if none is; ask after every turn. */
uint64_t sim_disk_due_us(const struct sim_disk *disk);

/*
 * After every store_close: drops the jobs in flight and takes the table back to its last
 * checkpoint. A power cut may follow a kill with no store in between.
 */
void sim_disk_crash(struct sim_disk *disk, enum sim_crash crash);

#endif

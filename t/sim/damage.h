/*
 * Keeps count of the machines that have lost data and are not yet refilled, and from that decides
 * what each durability mode may have lost. Everything else that is lost is a fault.
 */
#ifndef SIM_DAMAGE_H
#define SIM_DAMAGE_H

#include "world.h"

enum damage_kind {
    DAMAGE_NONE,
    DAMAGE_EXIT,   /* harmless, unless the node is memory-only */
    DAMAGE_REBOOT, /* what was not synced is gone */
    DAMAGE_WIPE,   /* all is gone */
};

struct damage *damage_new(void);
void damage_note(struct machine *machine, enum damage_kind kind);
/* For the coming span the machine may not sync within the flush interval. */
void damage_note_stall(struct machine *machine, uint64_t span_us);
/* Its store has opened, and has synced what the last one left. */
void damage_note_replay(struct machine *machine);
void damage_note_lost_hints(struct world *world);
/* After each of its turns. */
void damage_watch_cutoffs(struct machine *machine);
/* The ring has settled: until a member comes or goes, only a key's owners can lose it. */
void damage_note_placement(struct world *world);
/* The ring has, or is about to have, only this many members, or replicas. */
void damage_note_members(struct world *world, unsigned count);

/* Whether every row would still have a copy if one more disk were lost. */
bool damage_can_spare_disk(const struct world *world);
/* Whether some partition may at one time have had no majority of unharmed owners. */
bool damage_broke_majority(const struct world *world);
/* Adds the losses that the key's policies permit to the history. */
void damage_permit_losses(struct world *world, char *key, enum key_class class);
/* Whether every acknowledged degraded write must reach its primary. */
bool damage_spares_hints(const struct world *world, const char *key, enum key_class class);

#endif

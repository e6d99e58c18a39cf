/* A store and its disk, simulated or real, for the store's tests to drive by hand. */
#ifndef UNIT_STORE_RIG_H
#define UNIT_STORE_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <semaphore.h>

#include "disk/real_disk.h"
#include "sim/disk.h"

struct rig {
    struct store_config config;
    struct store *store;
    struct instant now;
    struct sim_disk *sim;
    /* With a real disk. */
    char path[64];
    unsigned writers;
    struct data_dir *dir;
    struct disk *real;
    sem_t woken;
};

struct rig_key {
    struct store_key key;
    char text[32];
};

void rig_open_simulated(struct rig *rig, struct store_config config, uint64_t seed);
/* In a new temporary directory. */
void rig_open_real(struct rig *rig, struct store_config config);
/* The same, but it is not started. */
void rig_prepare_real(struct rig *rig, struct store_config config);
/* Of a rig that is stopped. */
void rig_empty_directory(struct rig *rig);
void rig_open_diskless(struct rig *rig, struct store_config config);
/* A real disk is closed in good order, whatever `crash` says. */
void rig_stop(struct rig *rig, enum sim_crash crash);
void rig_start(struct rig *rig);
void rig_close(struct rig *rig);

/* Ends the turn that is under way and begins another, `step_us` later. */
void rig_turn(struct rig *rig, uint64_t step_us);
/* Turns, with maintenance, until that and the drain are done. */
void rig_rest(struct rig *rig);
/* Turns until all is checkpointed, as for a clean stop. */
void rig_drain(struct rig *rig);
/* Turns until a callback has set the flag. */
void rig_await(struct rig *rig, const bool *flag);
/* Turns while writers should wait. */
void rig_await_room(struct rig *rig);

/* The key points into `named`. */
const struct store_key *rig_key(const struct rig *rig, struct rig_key *named, unsigned number);
/* The bytes that the tests give a row: a function of its stamp, compressible if that is odd. */
void rig_fill(uint8_t *value, uint32_t size, uint64_t stamp);
void rig_assert_value(const struct row *row);
void rig_put(struct rig *rig, unsigned number, uint64_t stamp, uint32_t size);
/* The same, once the value is staged, for which it turns. */
void rig_put_staged(struct rig *rig, unsigned number, uint64_t stamp, uint32_t size);
/* A use of the key, loading it if need be. */
enum store_answer rig_get(struct rig *rig, const struct store_key *key, struct row *row);
/* The same. Returns its stamp, or 0 if it is absent. */
uint64_t rig_read(struct rig *rig, unsigned number);
/* A delta that adds up to four bytes, and one to the stamp. */
void rig_append(struct rig *rig, const struct store_key *key, uint32_t added_bytes);
/* A turn in which the horizons rise as the store asks, each stamp standing for `row_bytes`. */
void rig_evict_oldest(struct rig *rig, uint64_t *horizon, uint64_t row_bytes);
struct store_metrics rig_metrics(const struct rig *rig);

#endif

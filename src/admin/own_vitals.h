/* Works out this node's vitals from its metrics. */
#ifndef ADMIN_OWN_VITALS_H
#define ADMIN_OWN_VITALS_H

#include "admin/report_problems.h"

#define VITALS_SAMPLE_US (500 * MILLISECOND_US)
#define VITALS_SAMPLES (VITALS_WINDOW_S * SECOND_US / VITALS_SAMPLE_US + 1)

/* The totals at the start of each of the last periods. All zeroes is a node that has just started.
 */
struct vitals_window {
    struct ring_vitals totals[VITALS_SAMPLES];
    uint64_t period; /* the latest, counted from the start */
};

/* Puts a period's sample among VITALS_SAMPLES of that size, the latest of which is of `last`. */
void vitals_window_put(void *samples, size_t size, uint64_t last, uint64_t period,
                       const void *sample);

void own_vitals_sample(struct vitals_window *window, uint64_t period,
                       const struct client_metrics *clients);
/* Traffic is as of the latest sample; all else, failures too, as of the situation. */
struct ring_vitals own_vitals(const struct vitals_window *window,
                              const struct report_situation *situation);

#endif

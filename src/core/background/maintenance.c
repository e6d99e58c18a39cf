#include "core/background/maintenance.h"

#include <sys/param.h>

#define STEPS_PER_TURN 8
/* A journaled byte pays for going through this many. */
#define BYTES_PER_BYTE 4
#define PAID_STEP_BYTES ADMISSION_BUSY_STEP_BYTES
/* Floors rise everywhere at once. With more saved up, their sweeps would come as one burst. */
#define SAVED_MAX_BYTES (1u << 20)

static bool pay_step(struct maintenance *maintenance, uint64_t appended)
{
    maintenance->spent = MAX(maintenance->spent, appended - MIN(appended, SAVED_MAX_BYTES));
    if (!maintenance->sweeping || appended - maintenance->spent < PAID_STEP_BYTES / BYTES_PER_BYTE)
        return false;
    maintenance->spent += PAID_STEP_BYTES / BYTES_PER_BYTE;
    return true;
}

void maintenance_run(struct node *node, struct maintenance *maintenance)
{
    uint64_t appended = store_progress(node->store)->appended;
    if (!maintenance->spent)
        maintenance->spent = appended; /* an earlier run's writes buy nothing */
    for (unsigned i = 0; i < STEPS_PER_TURN && store_needs_maintenance(node->store); i++) {
        if (pay_step(maintenance, appended))
            store_maintain(node->store, PAID_STEP_BYTES);
        else if (admission_reserve(node->admission, TASK_STORE, node->now.steady_us))
            store_maintain(node->store, admission_step_bytes(node->admission));
        else
            return;
    }
}

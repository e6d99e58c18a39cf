/* What clients may expect beyond a right answer: which errors they must not see, and how soon. */
#ifndef SIM_EXPECTATION_H
#define SIM_EXPECTATION_H

#include "history.h"
#include "model/command.h"
#include "settings.h"

struct machine;
struct world;

/* All zeroes is nothing. */
struct expectation {
    bool plain_succeed; /* get, set and delete give no error, and are not degraded */
    bool all_succeed;
    uint64_t within_us; /* of the command, or of the fault if that came later */
    uint64_t struck_us;
    uint64_t since_us; /* commands sent before this expect nothing */
    uint64_t exempt;   /* a bit for each machine whose clients expect nothing */
    bool disks_full;   /* all but reads and deletes may be refused for that */
};

void expectation_note_fault(struct world *world);
/* What is wrong with the answer that the machine has just given, or NULL. */
const char *expectation_broken(const struct machine *machine, const struct operation *operation,
                               enum key_class class, enum status status);

#endif

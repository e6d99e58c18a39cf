/* Chooses keys and operations, and enters what came of them in the history. */
#ifndef SIM_WORKLOAD_H
#define SIM_WORKLOAD_H

#include "call.h"
#include "world.h"

struct key {
    char name[16];
    enum key_class class;
    bool counter; /* it mostly holds numbers */
    unsigned burden;
    uint64_t token; /* one that a client saw lately */
    struct key *older;
};

/* All zeroes is new. */
struct workload {
    struct key *newest; /* of all that were ever used */
    struct key *active[128];
    uint64_t serial;
    unsigned flushes;
};

void workload_free(struct workload *workload);
struct key *workload_new_key(struct world *world, struct workload *workload, enum key_class class);
struct key *workload_choose_key(struct world *world, struct workload *workload);
/* Whether the checker can take more writes on the key. */
bool workload_bears_more(const struct key *key);
enum operation_verb workload_choose_verb(struct world *world, const struct key *key);
/* Starts the call's operation afresh, with arguments that suit the verb. A flush has no key. */
void workload_fill(struct world *world, struct workload *workload, struct call *call,
                   struct key *key, enum operation_verb verb);
/* The operation has its fate, as the machine's node told it. */
void workload_record(const struct machine *machine, struct operation *operation, struct key *key);

#endif

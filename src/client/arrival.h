/* A client's socket, on its way from the listener to the worker that serves it. */
#ifndef CLIENT_ARRIVAL_H
#define CLIENT_ARRIVAL_H

#include "client/worker.h"

struct arrival {
    int descriptor;
    struct client_terms terms;
    uint64_t client;
};

/* On the worker's thread. Takes the descriptor over. */
void connection_admit(struct worker *worker, const struct arrival *arrival);

#endif

/* A command as its primary sees it, and the way back to the coordinator that sent it. */
#ifndef CORE_PRIMARY_PROPOSAL_H
#define CORE_PRIMARY_PROPOSAL_H

#include "core/protocol/request_messages.h"
#include "core/shared/context.h"

/* Where an answer goes. */
struct reply_to {
    struct contact *contact; /* NULL if nobody waits */
    uint64_t tag;
    uint32_t session; /* the contact's: an answer is never sent on a later link */
    uint8_t attempt;
};

/* What to answer once an entry has committed. If either is NULL, nobody waits. */
struct primary_reply {
    const struct reply_to *reply_to;
    const struct result *result;
};

/* A rewrite, which no client asked for, has only its key, and a tag to reserve by. */
struct proposal {
    struct command command;
    struct store_key key;
    struct reply_to reply_to;
    struct policy policy;
    uint32_t first_epoch; /* of an earlier attempt that may have happened, or 0 */
    uint64_t since;       /* that attempt's stamp would be above this */
    uint32_t client;
    uint8_t intent; /* the attempt under which it was granted one, or 0 */
    uint8_t waited; /* as in struct message_forward */
    struct transfer
        *transfer;  /* of a large value that is still at the coordinator, or on its way */
    uint64_t place; /* among the commands and intents on its key */
};

/* `result` is NULL unless the outcome is OUTCOME_ANSWERED. */
void proposal_reply(struct node *node, const struct reply_to *reply_to,
                    enum forward_outcome outcome, const struct result *result);

#endif

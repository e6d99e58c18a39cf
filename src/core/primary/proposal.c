#include "core/primary/proposal.h"

#include "core/primary/primary.h"

void proposal_reply(struct node *node, const struct reply_to *reply_to,
                    enum forward_outcome outcome, const struct result *result)
{
    struct contact *to = reply_to->contact;
    if (!to)
        return;
    struct message_result message = {reply_to->tag, reply_to->attempt, outcome, result};
    if (to == &node->self)
        node->primaries->callbacks->result(node, &message);
    else if (to->session == reply_to->session)
        message_send_result(to->peer, &message);
}

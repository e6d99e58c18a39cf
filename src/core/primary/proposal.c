#include "core/primary/proposal.h"

#include "core/primary/primary.h"
#include "core/shared/flow.h"

static void send_result(struct node *node, struct contact *to, struct message_result message)
{
    struct result bare;
    if (message.result && flow_is_large(node, message.result->value_size)) {
        bare = *message.result;
        flow_offer(node, to, bare.value, bare.value_size, bare.blob, BUDGET_SERVED);
        bare.value_size = 0;
        message.result = &bare;
    }
    message_send_result(to->peer, &message);
}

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
        send_result(node, to, message);
}

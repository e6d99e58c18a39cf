#include "core/shared/context.h"

struct policy context_policy(const struct node *node, const uint8_t *key, size_t size)
{
    const struct policy_rule *best = NULL;
    for (size_t i = 0; i < node->config->rule_count; i++) {
        const struct policy_rule *rule = &node->config->rules[i];
        if (rule->prefix_size <= size && (!best || rule->prefix_size > best->prefix_size) &&
            (!rule->prefix_size || !memcmp(rule->prefix, key, rule->prefix_size)))
            best = rule;
    }
    return best ? best->policy : node->config->policy;
}

#ifndef FRONT_ORIGIN_CONFIG_H
#define FRONT_ORIGIN_CONFIG_H

#include "model/row.h"

/* One for each --policy, since a longer prefix without an origin hides a shorter one's. */
struct origin_rule {
    uint8_t prefix[KEY_MAX_BYTES];
    size_t prefix_size;
    char *url;          /* from url_of_origin, or NULL */
    uint32_t max_ttl_s; /* 0 is none */
};

struct origin_config {
    const struct origin_rule *rules;
    size_t rule_count;
    const char *ca;
    uint32_t timeout_s, ttl_s, value_max_bytes;
    unsigned fetches_max; /* for each rule */
    bool router;
};

static inline unsigned origin_count(const struct origin_config *config)
{
    unsigned count = 0;
    for (size_t i = 0; i < config->rule_count; i++)
        count += config->rules[i].url != NULL;
    return count;
}

#endif

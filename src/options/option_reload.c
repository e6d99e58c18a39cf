/* Takes into a running node's options what a reload may change of them. */
#include <stdlib.h>

#include "base/check.h"
#include "options/option_table.h"

static bool starts_with(const struct origin_rule *rule, const struct origin_rule *start)
{
    return rule->prefix_size >= start->prefix_size &&
           memcmp(rule->prefix, start->prefix, start->prefix_size) == 0;
}

/* It has an origin, or hides that of a shorter prefix. */
static bool bears_on_origins(const struct options *options, const struct origin_rule *rule)
{
    for (size_t i = 0; i < options->origin_rule_count; i++)
        if (options->origin_rules[i].url && starts_with(rule, &options->origin_rules[i]))
            return true;
    return false;
}

static bool has_origin_rule(const struct options *options, const struct origin_rule *rule)
{
    for (size_t i = 0; i < options->origin_rule_count; i++) {
        const struct origin_rule *own = &options->origin_rules[i];
        if (own->prefix_size == rule->prefix_size && starts_with(own, rule))
            return own->url && rule->url
                       ? strcmp(own->url, rule->url) == 0 && own->max_ttl_s == rule->max_ttl_s
                       : own->url == rule->url;
    }
    return false;
}

static bool has_origins_of(const struct options *options, const struct options *other)
{
    for (size_t i = 0; i < other->origin_rule_count; i++)
        if (bears_on_origins(other, &other->origin_rules[i]) &&
            !has_origin_rule(options, &other->origin_rules[i]))
            return false;
    return true;
}

static void swap_bytes(void *one, void *other, size_t size)
{
    uint8_t *left = one, *right = other;
    for (size_t i = 0; i < size; i++) {
        uint8_t kept = left[i];
        left[i] = right[i];
        right[i] = kept;
    }
}

static size_t field_size(const struct option_row *row)
{
    CHECK(row->kind != KIND_TEXT); /* others may point into a text */
    if (row->kind == KIND_LIST || row->kind == KIND_LINES)
        return sizeof(struct text_list);
    return row->kind == KIND_FLAG ? sizeof(bool) : sizeof(uint64_t);
}

static void list_row(struct buffer *names, const struct option_row *row, const char *remark)
{
    buffer_printf(names, "%s%s%s%s", names->size ? ", " : "", row->extended ? "-o " : "--",
                  row->name, remark);
}

void options_reload(struct options *options, struct options *edited, struct buffer *taken,
                    struct buffer *left)
{
    bool same_origins = has_origins_of(options, edited) && has_origins_of(edited, options);
    for (size_t i = 0; i < option_row_count; i++) {
        const struct option_row *row = &option_rows[i];
        if (options->digests[i] == edited->digests[i])
            continue;
        if (!row->reloads) {
            list_row(left, row, "");
        } else if (row->offset == offsetof(struct options, policies) && !same_origins) {
            list_row(left, row, " (since its origins differ)");
        } else {
            list_row(taken, row, "");
            swap_bytes((char *)options + row->offset, (char *)edited + row->offset,
                       field_size(row));
            options->digests[i] = edited->digests[i];
            options->given[i] = edited->given[i];
        }
    }
    /* Changed or not, the texts are now those that `edited` has parsed. */
    swap_bytes(&options->grants, &edited->grants, sizeof(struct access_grant *));
    options_renew_policies(options);
}

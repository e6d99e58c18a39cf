#include "plan.h"

#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <time.h>

#include "base/check.h"

const char *const verb_names[] = {"get",     "gets", "gat",  "set",  "add",    "replace", "append",
                                  "prepend", "cas",  "incr", "decr", "delete", "touch",   NULL};
static const char *const dialects[] = {"text", "meta", "binary", "redis", NULL};
static const char *const orders[] = {"uniform", "zipf", "sequential", NULL};
static const char *const fillings[] = {"random", "text", "counter", NULL};

/* One of `words` if there are any, a switch if `most` is 1, else a number. */
struct setting {
    const char *name;
    size_t offset;
    uint64_t least, initial, most;
    const char *const *words;
    const char *help;
};

#define AT(field) offsetof(struct plan, field)
#define KEYS_MAX 1000000000
#define RELATIVE_TTL_MAX_S (30 * 86400)

static const struct setting settings[] = {
    {"protocol", AT(dialect), 0, 0, 0, dialects, "redis takes only set"},
    {"tls", AT(tls), 0, 0, 1, NULL, "use TLS, without verifying the server"},
    {"connections", AT(connections), 1, 32, 100000, NULL, "spread over the ports"},
    {"depth", AT(depth), 1, 1, 1024, NULL, "requests sent together; the next wait for all replies"},
    {"multi", AT(multi), 1, 1, 1000, NULL, "keys in each get"},
    {"reconnect", AT(reconnect), 0, 0, 1, NULL, "a new connection for each batch"},
    {"rate", AT(rate), 0, 0, 10000000, NULL, "open loop: requests a second, timed from when due"},
    {"keys", AT(keys), 1, 1000000, KEYS_MAX, NULL, "size of the key set"},
    {"first-key", AT(first_key), 0, 0, KEYS_MAX, NULL, "number of its first key"},
    {"key-size", AT(key_size), 8, 20, 250, NULL, "bytes; the last 8 are the number in hex"},
    {"prefixes", AT(prefixes), 0, 0, 1000, NULL, "keys start with tenant1: to tenantN: in turn"},
    {"order", AT(order), 0, 0, 0, orders, "sequential visits each key once and ends"},
    {"skew", AT(skew), 0, 1000, 4000, NULL, "the exponent of zipf, in thousandths"},
    {"scan-percent", AT(scan_percent), 0, 0, 100, NULL, "share of keys that are used only once"},
    {"refill", AT(refill), 0, 0, 1, NULL, "set each key that a read misses"},
    {"apart", AT(apart), 0, 0, 1, NULL,
     "add and delete use new keys; append, prepend, incr and decr a second key set"},
    {"absent", AT(absent), 0, 0, 10000, NULL, "with --apart: reads in 10,000 that find no key"},
    {"value-size", AT(value_size), 1, 100, 1 << 30, NULL, "bytes"},
    {"values", AT(filling), 0, 0, 0, fillings, "random does not compress, text does"},
    {"generation", AT(generation), 0, 0, 1000000, NULL, "values depend on this and on the key"},
    {"milliseconds", AT(duration_ms), 1, 5000, 3600000, NULL, "end by then; SIGTERM ends sooner"},
    {"operations", AT(operations), 0, 0, INT64_MAX, NULL, "end after this many keys, unless 0"},
    {"seed", AT(seed), 0, 1, INT64_MAX, NULL, "for the choice of keys and commands"},
    {"pause", AT(pause), 0, 0, 1, NULL, "read a line once connected, and one before closing"},
};

enum {
    OPTION_PORTS = COUNT_OF(settings),
    OPTION_MIX,
    OPTION_TTLS,
    OPTION_HELP,
    OPTION_COUNT
};

static void print_words(const char *const *words)
{
    for (size_t i = 0; words[i]; i++)
        printf("%c%s", i ? '|' : ' ', words[i]);
}

static void print_help(void)
{
    printf("Usage: ringload --ports PORT[,...] [OPTION]...\n"
           "Loads servers on 127.0.0.1, checks each value read, and reports in JSON.\n"
           "Exits with 1 after an error reply or a wrong value.\n\n"
           "  --ttls SECONDS[=PERCENT][,...] (0)\n      of the keys that are stored\n"
           "  --mix COMMAND[=PERCENT][,...] (get)\n     ");
    print_words(verb_names);
    for (const struct setting *row = settings; row < settings + COUNT_OF(settings); row++) {
        printf("\n  --%s", row->name);
        if (row->words)
            print_words(row->words);
        else if (row->most > 1)
            printf(" N (%" PRIu64 ")", row->initial);
        printf("\n      %s", row->help);
    }
    printf("\n");
}

static uint64_t parse_number(const char *name, const char *text, uint64_t least, uint64_t most)
{
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        errx(EX_USAGE, "--%s wants %" PRIu64 " to %" PRIu64 ", not '%s'", name, least, most, text);
    return value;
}

static uint64_t parse_word(const char *name, const char *text, const char *const *words)
{
    for (uint64_t i = 0; words[i]; i++)
        if (strcmp(words[i], text) == 0)
            return i;
    errx(EX_USAGE, "--%s has no '%s'; see --help", name, text);
}

static void parse_ports(struct plan *plan, char *list)
{
    while (list) {
        if (plan->port_count == PLAN_PORTS_MAX)
            errx(EX_USAGE, "--ports takes at most %d", PLAN_PORTS_MAX);
        plan->ports[plan->port_count++] =
            (uint16_t)parse_number("ports", strsep(&list, ","), 1, UINT16_MAX);
    }
}

static uint64_t parse_verb(const char *text)
{
    return parse_word("mix", text, verb_names);
}

static uint64_t parse_ttl(const char *text)
{
    uint64_t ttl_s = parse_number("ttls", text, 0, UINT64_C(12) * RELATIVE_TTL_MAX_S);
    return ttl_s > RELATIVE_TTL_MAX_S ? (uint64_t)time(NULL) + ttl_s : ttl_s;
}

static void parse_shares(const char *name, char *list, uint64_t (*parse)(const char *text),
                         uint32_t table[100])
{
    uint64_t total = 0;
    while (list && total < 100) {
        char *share = strsep(&list, ",");
        uint32_t value = (uint32_t)parse(strsep(&share, "="));
        uint64_t end = share ? total + parse_number(name, share, 1, 100 - total) : 100;
        while (total < end)
            table[total++] = value;
    }
    if (list || total != 100)
        errx(EX_USAGE, "--%s must add up to 100", name);
}

static uint64_t *field_of(struct plan *plan, const struct setting *row)
{
    return (uint64_t *)(void *)((char *)plan + row->offset);
}

static void parse_setting(struct plan *plan, const struct setting *row, const char *text)
{
    if (row->words)
        *field_of(plan, row) = parse_word(row->name, text, row->words);
    else
        *field_of(plan, row) = text ? parse_number(row->name, text, row->least, row->most) : 1;
}

static void check_plan(const struct plan *plan)
{
    bool reads = false, alters = false, only_sets = true, expires = false;
    for (size_t i = 0; i < COUNT_OF(plan->mix); i++) {
        enum verb verb = plan->mix[i];
        reads |= verb_reads(verb) || verb == VERB_CAS;
        alters |= verb_alters(verb);
        only_sets &= verb == VERB_SET;
        expires |= plan->ttls[i] != 0;
    }
    if (!plan->port_count)
        errx(EX_USAGE, "--ports is required; see --help");
    if (reads && alters && !plan->apart)
        errx(EX_USAGE, "reads beside append, prepend, incr or decr need --apart");
    if (plan->prefixes && plan->key_size < 20)
        errx(EX_USAGE, "--prefixes needs a --key-size of 20 or more");
    if (plan->absent && !plan->apart)
        errx(EX_USAGE, "--absent needs --apart");
    if (plan->apart && (plan->scan_percent || plan->refill ||
                        plan->first_key + 3 * plan->keys > PLAN_NEW_KEYS_FIRST))
        errx(EX_USAGE, "--apart goes with neither --scan-percent, --refill nor so many keys");
    if (plan->dialect == DIALECT_REDIS && (!only_sets || expires))
        errx(EX_USAGE, "--protocol redis takes only --mix set, without --ttls");
    if (plan->rate && (plan->reconnect || plan->depth > 1))
        errx(EX_USAGE, "--rate goes with neither --reconnect nor --depth");
}

void plan_parse(struct plan *plan, int argc, char **argv)
{
    struct option options[OPTION_COUNT + 1] = {
        [OPTION_PORTS] = {"ports", required_argument, NULL, OPTION_PORTS},
        [OPTION_MIX] = {"mix", required_argument, NULL, OPTION_MIX},
        [OPTION_TTLS] = {"ttls", required_argument, NULL, OPTION_TTLS},
        [OPTION_HELP] = {"help", no_argument, NULL, OPTION_HELP},
    };
    *plan = (struct plan){0};
    for (int i = 0; i < OPTION_PORTS; i++) {
        options[i] = (struct option){settings[i].name, settings[i].most != 1, NULL, i};
        *field_of(plan, &settings[i]) = settings[i].initial;
    }
    for (int found; (found = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (found < OPTION_PORTS) {
            parse_setting(plan, &settings[found], optarg);
        } else if (found == OPTION_PORTS) {
            parse_ports(plan, optarg);
        } else if (found == OPTION_MIX) {
            parse_shares("mix", optarg, parse_verb, plan->mix);
        } else if (found == OPTION_TTLS) {
            parse_shares("ttls", optarg, parse_ttl, plan->ttls);
        } else if (found == OPTION_HELP) {
            print_help();
            exit(0);
        } else {
            exit(EX_USAGE);
        }
    }
    if (optind < argc)
        errx(EX_USAGE, "stray argument '%s'", argv[optind]);
    check_plan(plan);
}

/* ringctl: its options, and the table of its commands. */
#include <getopt.h>
#include <stdio.h>

#include "base/check.h"
#include "ctl/commands.h"

enum ctl_trait {
    TAKES_JSON = 1 << 0,
    TAKES_FORCE = 1 << 1,
    TAKES_YES = 1 << 2,
    OFFLINE = 1 << 3,
    TAKES_ACCESS = 1 << 4,
    TAKES_PREFIX = 1 << 5,
};

static const struct subcommand {
    const char *name, *argument;
    enum ctl_outcome (*run)(const struct invocation *invocation);
    unsigned traits;
    const char *help;
} subcommands[] = {
    {"status", "", run_status, TAKES_JSON, "show the ring, what is wrong and what to do"},
    {"ok-to-stop", "", run_ok_to_stop, 0, "say whether the ring can do without this node now"},
    {"wait", "", run_wait, 0, "show progress until a join or a catch-up has ended"},
    {"restart", "", run_restart, TAKES_FORCE | TAKES_YES,
     "run the installed program in place, keeping connections"},
    {"locate", "KEY", run_locate, TAKES_JSON, "show each replica's version of a key"},
    {"top", "", run_top, TAKES_JSON, "show the ring's load by node, prefix, client and key"},
    {"hot-keys", "", run_hot_keys, TAKES_JSON, "show the busiest keys of this node's clients"},
    {"leave", "", run_leave, TAKES_FORCE, "hand this node's data over, and stop it for good"},
    {"remove", "NODE", run_remove, TAKES_FORCE, "take a dead node out of the ring"},
    {"replace", "NODE", run_replace, TAKES_FORCE, "put this new node in the place of a dead one"},
    {"replicas", "N", run_replicas, TAKES_FORCE | TAKES_YES,
     "keep N copies of each key from now on"},
    {"repair", "", run_repair, 0, "have all replicas compared now"},
    {"recover", "", run_recover, TAKES_YES, "go on without a majority that is gone for good"},
    {"set-aside", "", run_set_aside, OFFLINE | TAKES_YES,
     "move a stopped node's damaged data away, to refill it"},
    {"flush", "PREFIX", run_flush, 0, "delete every item whose key starts with PREFIX"},
    {"backup", "DIR", run_backup, TAKES_PREFIX, "copy the whole ring's items into a new directory"},
    {"verify", "DIR", run_verify, OFFLINE, "check that a backup is complete and undamaged"},
    {"restore", "DIR", run_restore, TAKES_PREFIX, "load a backup into the ring"},
    {"import", "POOL", run_import, TAKES_ACCESS, "copy a live pool of memcached into the ring"},
};

static void print_help(void)
{
    puts("Usage: ringctl [OPTION]... COMMAND [ARGUMENT]\n"
         "Inspects, resizes and backs up a ringcached ring, through one of its nodes.\n"
         "Run it on that node's machine, as the node's user.\n\n"
         "Commands:");
    for (const struct subcommand *each = subcommands; each < subcommands + COUNT_OF(subcommands);
         each++)
        printf("  %s %-*s%s\n", each->name, 18 - (int)strlen(each->name), each->argument,
               each->help);
    puts("\nOptions:\n"
         "  --data-dir DIR     the node's data directory (default " DEFAULT_DATA_DIR ")\n"
         "  --json             status, locate, top, hot-keys: print JSON\n"
         "  --force            leave, remove, replicas: allow fewer members than\n"
         "                     replicas; remove, replace, replicas: go on although\n"
         "                     another member is down; restart: even if not ok-to-stop\n"
         "  --yes              recover, replicas, restart, set-aside: do not ask first\n"
         "  --prefix PREFIX    backup, restore: only the keys that start with it\n"
         "  --tls              import: speak TLS, and verify the servers' certificates\n"
         "  --ca FILE          import: the same, against these authorities\n"
         "  --cert FILE        import: the same, and show this PEM file's chain and key\n"
         "  --login FILE       import: log in as this file's USER:PASSWORD\n"
         "  -h, --help         print this text\n"
         "  -V, --version      print the version\n\n"
         "top is live on a terminal, where q ends it; into a pipe it prints the last 10 s once.\n"
         "NODE is a node's id, four or more of its first digits, or its address.\n"
         "POOL is HOST:PORT[,...], with every server of the pool.\n\n"
         "The exit status is 0 for success or yes; 1 for no (not healthy, not safe to stop,\n"
         "not confirmed, or some items left out); and 2 if the command could not be run.");
}

static void set_prefix(struct archive_prefix *prefix, const char *text)
{
    if (prefix->size)
        fail("--prefix may be given only once");
    if (!*text || strlen(text) > KEY_MAX_BYTES)
        fail("--prefix takes 1 to %d bytes", KEY_MAX_BYTES);
    prefix->size = (uint8_t)strlen(text);
    memcpy(prefix->bytes, text, prefix->size);
}

/* False if an option has done all that was asked. */
static bool parse_options(struct invocation *invocation, int argc, char **argv)
{
    static const struct option options[] = {
        {"data-dir", required_argument, NULL, 'd'}, {"json", no_argument, NULL, 'j'},
        {"force", no_argument, NULL, 'f'},          {"yes", no_argument, NULL, 'y'},
        {"prefix", required_argument, NULL, 'p'},   {"tls", no_argument, NULL, 't'},
        {"ca", required_argument, NULL, 'a'},       {"cert", required_argument, NULL, 'c'},
        {"login", required_argument, NULL, 'l'},    {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},        {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":hV", options, NULL)) != -1;) {
        switch (option) {
        case 'd':
            invocation->data_dir = optarg;
            break;
        case 'j':
            invocation->json = true;
            break;
        case 'f':
            invocation->force = true;
            break;
        case 'y':
            invocation->yes = true;
            break;
        case 'p':
            set_prefix(&invocation->prefix, optarg);
            break;
        case 't':
            invocation->access.tls = true;
            break;
        case 'a':
            invocation->access.ca = optarg;
            break;
        case 'c':
            invocation->access.certificate = optarg;
            break;
        case 'l':
            invocation->access.login = optarg;
            break;
        case 'h':
            print_help();
            return false;
        case 'V':
            puts("ringctl " PACKAGE_VERSION);
            return false;
        case ':':
            fail("%s needs a value", argv[optind - 1]);
        default:
            fail("unknown option; see ringctl --help, and put -- before a KEY that starts with -");
        }
    }
    return true;
}

static const struct subcommand *find_subcommand(const char *name)
{
    if (!name)
        fail("no command given; see ringctl --help");
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        if (strcmp(subcommands[i].name, name) == 0)
            return &subcommands[i];
    fail("unknown command %s; see ringctl --help", name);
}

static void check_usage(const struct subcommand *subcommand, const struct invocation *invocation,
                        int argument_count)
{
    unsigned traits = subcommand->traits;
    const struct pool_access_config *access = &invocation->access;
    bool gives_access = access->tls || access->ca || access->certificate || access->login;
    if (argument_count != (*subcommand->argument != '\0') ||
        (invocation->json && !(traits & TAKES_JSON)) ||
        (invocation->force && !(traits & TAKES_FORCE)) ||
        (invocation->prefix.size && !(traits & TAKES_PREFIX)) ||
        (gives_access && !(traits & TAKES_ACCESS)) || (invocation->yes && !(traits & TAKES_YES)))
        fail("usage: ringctl [--data-dir DIR] %s%s%s%s%s%s%s%s", subcommand->name,
             traits & TAKES_JSON ? " [--json]" : "", traits & TAKES_FORCE ? " [--force]" : "",
             traits & TAKES_YES ? " [--yes]" : "",
             traits & TAKES_PREFIX ? " [--prefix PREFIX]" : "",
             traits & TAKES_ACCESS ? " [--tls] [--ca FILE] [--cert FILE] [--login FILE]" : "",
             *subcommand->argument ? " " : "", subcommand->argument);
}

int main(int argc, char **argv)
{
    struct invocation invocation = {.data_dir = DEFAULT_DATA_DIR};
    if (!parse_options(&invocation, argc, argv))
        return OUTCOME_YES;
    const struct subcommand *subcommand = find_subcommand(argv[optind]);
    check_usage(subcommand, &invocation, argc - optind - 1);
    invocation.argument = argv[optind + 1];

    struct channel session;
    if (!(subcommand->traits & OFFLINE)) {
        session = session_open(invocation.data_dir);
        invocation.session = &session;
    }
    enum ctl_outcome outcome = subcommand->run(&invocation);
    if (invocation.session)
        channel_close(&session);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("cannot write to standard output");
    return outcome;
}

/* The rows, and how their numbers are read and written. */
#include "options/option_table.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "base/check.h"
#include "client/clients.h"
#include "ring/ring.h"

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define DAY_S 86400
#define MEGABYTES_MAX (UINT64_C(1) << 32)

static const struct option_word any_port[] = {{"-1", PORT_ANY}, {0}};
static const struct option_word any_backlog[] = {{"-1", INT32_MAX}, {0}};
static const struct option_word protocols[] = {
    {"auto", PROTO_AUTO}, {"ascii", PROTO_TEXT}, {"binary", PROTO_BINARY}, {0}};
static const struct option_word durabilities[] = {{"buffered", DURABILITY_BUFFERED},
                                                  {"one-async", DURABILITY_ONE_ASYNC},
                                                  {"one", DURABILITY_ONE},
                                                  {"quorum", DURABILITY_QUORUM},
                                                  {0}};
static const struct option_word read_quorums[] = {{"majority", QUORUM_MAJORITY}, {0}};
static const struct option_word write_quorums[] = {
    {"majority", QUORUM_MAJORITY}, {"all", QUORUM_ALL}, {0}};
static const struct option_word degradations[] = {
    {"none", DEGRADE_NONE}, {"writes", DEGRADE_WRITES}, {"all", DEGRADE_ALL}, {0}};
static const struct option_word tls_versions[] = {
    {"tlsv1.0", 0}, {"tlsv1.1", 1}, {"tlsv1.2", 2}, {"tlsv1.3", 3}, {0}};

#define ROW(name_, letter_, kind_, argument_, field, initial_, ...)                           \
    {                                                                                         \
        .name = (name_), .letter = (letter_), .kind = KIND_##kind_, .argument = (argument_),  \
        .offset = offsetof(struct options, field), .initial = (initial_), .help = __VA_ARGS__ \
    }
#define FLAG(name, letter, field, ...) ROW(name, letter, FLAG, NULL, field, NULL, __VA_ARGS__)
#define HEADING(title)                        \
    {                                         \
        .kind = KIND_HEADING, .help = (title) \
    }
#define IGNORED(name, letter, argument, ...) \
    ROW(name, letter, IGNORED, argument, ignored, NULL, __VA_ARGS__)

/* clang-format off */
const struct option_row option_rows[] = {
    HEADING("Clients"),
    ROW("listen", 'l', LIST, "ADDRESS[,...]", listen, "127.0.0.1",
        "Listen on HOST, HOST:PORT or [IPV6]:PORT; * is every interface. Under -Z, the prefix "
        "notls: stays plain, btls: asks for no certificate and mtls: demands one. Then "
        "proto[ascii]:, proto[binary]: or proto[negotiating]: may follow. May be repeated.", .stat = "inter"),
    ROW("port", 'p', NUMBER, "PORT", port, "11211",
        "The port of addresses that name none; 0 leaves those out. -1 takes any free port, and "
        "without --data-dir implies --memory-only.",
        .max = UINT16_MAX, .words = any_port, .atoi_syntax = true, .stat = "tcpport"),
    ROW("unix-socket", 's', TEXT, "PATH", unix_socket, NULL,
        "Listen on this Unix socket instead of TCP.", .stat = "domain_socket"),
    ROW("unix-mask", 'a', OCTAL, "MODE", unix_mask, "700",
        "Permissions of the Unix socket, in octal.", .max = 0777,
        .atoi_syntax = true, .stat = "umask"),
    ROW("udp-port", 'U', NUMBER, "PORT", udp_port, "0",
        "UDP is not served. Without -p this is the TCP port, as in memcached.",
        .max = UINT16_MAX, .words = any_port, .atoi_syntax = true, .optional = true, .stat = "udpport"),
    ROW("conn-limit", 'c', NUMBER, "N", conn_limit, "1024",
        "Client connections at once; more are refused.",
        .min = 1, .max = MIB, .atoi_syntax = true, .capped = true, .stat = "maxconns",
        .reloads = true),
    ROW("listen-backlog", 'b', NUMBER, "N", backlog, "1024",
        "Connections that the kernel queues.",
        .max = INT32_MAX, .words = any_backlog, .atoi_syntax = true, .stat = "tcp_backlog"),
    ROW("threads", 't', NUMBER, "N", threads, NULL,
        "Threads that serve clients. Otherwise one for each CPU that the process may use, by its "
        "affinity and cgroup quota, and at most 4.",
        .min = 1, .max = WORKERS_MAX, .atoi_syntax = true, .capped = true, .stat = "num_threads"),
    ROW("max-item-size", 'I', SIZE, "SIZE", item_max_bytes, "1m",
        "Values must be smaller than this.",
        .min = KIB, .max = VALUE_MAX_BYTES, .atoi_syntax = true, .capped = true,
        .stat = "item_size_max", .shared = true),
    ROW("protocol", 'B', NUMBER, "NAME", protocol, "auto",
        "The protocol to speak; ascii includes meta.", .words = protocols),
    ROW("idle_timeout", 0, NUMBER, "SECONDS", idle_timeout_s, "0",
        "Close a connection that is idle this long; 0 never does.",
        .max = INT32_MAX, .atoi_syntax = true, .extended = true, .reloads = true),
    ROW("stall-timeout", 0, NUMBER, "SECONDS", stall_timeout_s, "60",
        "Close a connection that for this long takes no replies, leaves a request unfinished or "
        "does not log in; 0 never does.", .max = DAY_S, .reloads = true),
    FLAG("enable-shutdown", 'A', shutdown_enabled,
         "Allow the shutdown command.", .stat = "shutdown_command", .reloads = true),
    FLAG("disable-flush-all", 'F', flush_disabled, "Refuse flush_all, flush_prefix and ringctl flush.",
        .reloads = true),
    FLAG("disable-dumping", 'X', dump_disabled, "Refuse the commands that list keys.",
        .reloads = true),
    FLAG("disable-watch", 'W', watch_disabled,
         "Refuse the watch command, which shows keys as they are used.", .reloads = true),
    ROW("slow-request", 0, NUMBER, "MILLISECONDS", slow_request_ms, "250",
        "Log requests that fail or take this long, with their client, their key and where the time "
        "went; 0 logs none.", .max = 3600000, .reloads = true),
    ROW("prefix-delimiter", 'D', TEXT, "CHARACTER", detail_delimiter, ":",
        "What ends a key's prefix in stats detail. Giving it turns those statistics on.",
        .stat = "stat_key_prefix"),
    ROW("advertise-client", 0, TEXT, "HOST:PORT", advertise_client, NULL,
        "Where clients reach this node, for auto discovery. Otherwise the first --listen, with "
        "the host of --advertise if that is every interface."),

    HEADING("Login and TLS for clients"),
    ROW("auth-file", 'Y', TEXT, "FILE", auth_file, NULL,
        "Serve only clients that log in as one of this file's USER:PASSWORD lines: by set in the "
        "text protocol, by SASL PLAIN in the binary one. A password may be a crypt(3) hash."),
    /* They name users, so `stats settings` leaves them out. */
    ROW("grant", 0, LINES, "USER,prefix=PREFIX,access=LEVEL", grant_texts, NULL,
        "Confine a login, or the name in a client certificate, to keys that start with PREFIX; * "
        "is every key, and as USER everyone without a grant. LEVEL is none, read, write or admin. "
        "May be repeated; the longest prefix wins.",
        .cumulative = true, .action = true, .reloads = true),
    FLAG("enable-sasl", 'S', sasl,
         "Demand a login, against --auth-file or else the file that MEMCACHED_SASL_PWDB names.",
         .stat = "auth_enabled_sasl"),
    FLAG("enable-ssl", 'Z', tls, "Speak TLS on TCP listeners.", .stat = "ssl_enabled"),
    ROW("ssl_chain_cert", 0, TEXT, "FILE", tls_chain, NULL,
        "The certificate chain, in PEM.", .extended = true),
    ROW("ssl_key", 0, TEXT, "FILE", tls_key, NULL,
        "The private key, unless the chain's file holds it.", .extended = true),
    ROW("ssl_keyformat", 0, NUMBER, "N", tls_key_format, "1",
        "The key is in PEM (1) or DER (2).", .min = 1, .max = 2, .extended = true),
    ROW("ssl_verify_mode", 0, NUMBER, "N", tls_verify_mode, "0",
        "Client certificates are not asked for (0), checked if shown (1), or demanded (2, 3).",
        .max = 3, .extended = true),
    ROW("ssl_ca_cert", 0, TEXT, "FILE", tls_ca, NULL,
        "The authorities that sign client certificates, in PEM.", .extended = true),
    ROW("ssl_ciphers", 0, TEXT, "LIST", tls_ciphers, NULL,
        "An OpenSSL cipher list, for TLS 1.2 and older.", .extended = true),
    ROW("ssl_min_version", 0, NUMBER, "VERSION", tls_min_version, "tlsv1.2",
        "The oldest version to accept.", .max = 3, .words = tls_versions, .extended = true),
    FLAG("ssl_session_cache", 0, tls_session_cache,
         "Keep sessions for clients that resume without tickets.", .extended = true),

    HEADING("Storage"),
    ROW("data-dir", 0, TEXT, "DIR", data_dir, NULL,
        "Where the node keeps its data and its identity. Required in a ring. A lone node "
        "usually takes ./ringcached-data, or nothing under --memory-only."),
    ROW("memory-file", 'e', TEXT, "FILE", memory_file, NULL,
        "Without --data-dir, keep the data in the directory FILE.ringcached."),
    ROW("ext_path", 0, LINES, "FILE:SIZE", ext_paths, NULL,
        "The same, and without --disk-limit evict at SIZE. Of several, the largest is used.",
        .extended = true),
    ROW("memory-limit", 'm', MEGABYTES, "MEGABYTES", memory_mb, "256",
        "RAM for items, index, write buffer and disk cache together.",
        .min = 1, .max = MEGABYTES_MAX, .atoi_syntax = true, .reloads = true),
    FLAG("memory-only", 0, memory_only,
         "Keep items in RAM alone, and evict at --memory-limit.", .shared = true),
    FLAG("disable-evictions", 'M', no_eviction, "Refuse writes rather than evict."),
    ROW("disk-limit", 0, MEGABYTES, "MEGABYTES", disk_limit_mb, "0",
        "Evict rather than let the data directory grow past this; 0 never evicts.",
        .max = MEGABYTES_MAX),
    ROW("durability", 0, NUMBER, "MODE", durability, "one",
        "What the reply to a write waits for: no sync, a sync started, one replica's sync, or a "
        "sync on each of the write quorum.", .words = durabilities, .shared = true,
        .reloads = true),
    ROW("flush-interval", 0, NUMBER, "MILLISECONDS", flush_interval_ms, "1000",
        "The longest that a write stays unsynced.", .min = 1, .max = 3600000),
    ROW("hint-limit", 0, MEGABYTES, "MEGABYTES", hint_limit_mb, "1024",
        "Room for writes kept for unreachable owners.", .min = 1, .max = MEGABYTES_MAX,
        .reloads = true),
    ROW("tombstone-limit", 0, NUMBER, "N", tombstone_limit, "1000000",
        "Deletions that a node remembers for members that are away.", .max = UINT32_MAX,
        .reloads = true),

    HEADING("The ring"),
    ROW("peer-listen", 0, TEXT, "HOST:PORT", peer_listen, NULL,
        "Listen for other nodes. Needs --secret-file and --data-dir."),
    ROW("advertise", 0, TEXT, "HOST:PORT", advertise, NULL,
        "Where other nodes reach this one. Otherwise --peer-listen, with the machine's name if "
        "that is every interface."),
    ROW("secret-file", 0, TEXT, "FILE", secret_file, NULL,
        "The ring's secret, of 16 characters or more. Of several lines the first is used and all "
        "are accepted."),
    ROW("join", 0, LIST, "HOST:PORT[,...]", join, NULL,
        "Seeds: an empty node joins their ring. Without seeds it founds one."),
    ROW("expect", 0, NUMBER, "K", expect, "0",
        "With the same --join on all nodes, found a ring once K seeds answer, all empty.",
        .max = RING_MEMBERS_MAX),
    ROW("replicas", 0, NUMBER, "N", replicas, "3",
        "Copies of each key in a ring that this node founds. Later, ringctl replicas changes them.",
        .min = 1, .max = REPLICAS_MAX),
    ROW("partitions", 0, NUMBER, "Q", partitions, "1024",
        "Slices of the key space. Fixed when the ring is founded.",
        .min = 1, .max = PARTITIONS_MAX),
    ROW("zone", 0, TEXT, "NAME", zone, NULL,
        "Copies of a key go to distinct zones where they can."),
    ROW("weight", 0, MILLI, "X", weight_milli, "1",
        "This node's share of the data, against the others'.", .min = 1, .max = 1000000),
    FLAG("router", 0, router,
         "Keep no data; pass requests straight to the owners. Needs --join and --secret-file."),
    ROW("read-quorum", 0, NUMBER, "R", read_quorum, "majority",
        "Owners that a read waits for.",
        .min = 1, .max = REPLICAS_MAX, .words = read_quorums, .shared = true, .reloads = true),
    ROW("write-quorum", 0, NUMBER, "W", write_quorum, "majority",
        "Owners that a write waits for; all is every lease holder, and at least a majority.",
        .min = 1, .max = REPLICAS_MAX, .words = write_quorums, .shared = true, .reloads = true),
    ROW("degrade", 0, NUMBER, "WHAT", degrade, "writes",
        "What goes on without a majority of a key's owners: nothing, set and delete, or also "
        "reads, which may then be stale.", .words = degradations, .shared = true, .reloads = true),
    ROW("policy", 0, LINES, "PREFIX,KEY=VALUE,...", policies, NULL,
        "For keys that start with PREFIX, set read-quorum, write-quorum, durability, degrade, "
        "conflicts (ordered or siblings), evict=never, quota (in megabytes), max-ttl (in seconds), "
        "or origin (the URL that missing keys are fetched from). May be repeated; the longest prefix wins.",
        .shared = true, .reloads = true),
    ROW("admission-p99", 0, NUMBER, "MILLISECONDS", admission_p99_ms, "50",
        "Slow background work as the 99th percentile of reads nears this; 0 never does.",
        .max = 60000, .reloads = true),

    HEADING("Fetching from an origin"),
    ROW("origin-ttl", 0, NUMBER, "SECONDS", origin_ttl_s, "60",
        "The lifetime of a page whose response states none.", .max = 365 * DAY_S),
    ROW("origin-timeout", 0, NUMBER, "SECONDS", origin_timeout_s, "10",
        "The longest that one fetch may take.", .min = 1, .max = 3600),
    ROW("origin-fetches", 0, NUMBER, "N", origin_fetches, "64",
        "Fetches at once, for each prefix with an origin; more wait their turn.",
        .min = 1, .max = 1024),
    ROW("origin-ca", 0, TEXT, "FILE", origin_ca, NULL,
        "The authorities that sign origins' certificates, in PEM, in place of the system's."),

    HEADING("Moving in from a pool"),
    ROW("migrate-from", 0, LIST, "HOST:PORT[,...]", migrate_from, NULL,
        "The memcached pool that the ring replaces: keys are looked up there first, and writes "
        "reach it before their reply. Give it to every node and router."),
    FLAG("migrate-tls", 0, migrate_tls, "Speak TLS to it, and verify its certificates."),
    ROW("migrate-ca", 0, TEXT, "FILE", migrate_ca, NULL,
        "The same, against these authorities in place of the system's."),
    ROW("migrate-cert", 0, TEXT, "FILE", migrate_cert, NULL,
        "The same, and show the certificate chain and key in this PEM file."),
    ROW("migrate-login", 0, TEXT, "FILE", migrate_login, NULL,
        "Log in as this file's USER:PASSWORD, where a server has memcached's -Y."),
    ROW("migrate-timeout", 0, NUMBER, "MILLISECONDS", migrate_timeout_ms, "1000",
        "An old server that is silent this long counts as down.", .min = 50, .max = 60000),

    HEADING("The process"),
    ROW("config", 0, CONFIG, "FILE", ignored, NULL,
        "Read options from a file, as in Debian's memcached.conf, and again at SIGHUP. The "
        "command line wins.",
        .action = true),
    FLAG("check-config", 0, check_config,
         "Check the options and the files that they name, and exit.", .action = true),
    ROW("http-listen", 0, TEXT, "HOST:PORT", http_listen, NULL,
        "Serve the status page, /metrics, /livez and /readyz."),
    FLAG("daemon", 'd', daemonize,
         "Go into the background once serving. It has no effect in a --config file."),
    ROW("logfile", 0, TEXT, "FILE", log_file, NULL,
        "Under -d, log to this file. Without it -d discards the log, unless -v is given."),
    ROW("user", 'u', TEXT, "USER", user, NULL, "If started by root, become this user.",
        .optional = true),
    ROW("pidfile", 'P', TEXT, "FILE", pid_file, NULL, "Write the process id here.", .optional = true),
    FLAG("lock-memory", 'k', lock_memory, "Keep all memory from being swapped out, if allowed to."),
    FLAG("enable-coredumps", 'r', core_dumps, "Raise the limit on core files as far as allowed."),
    ROW("verbose", 'v', COUNT, NULL, verbosity, NULL,
        "Also log clients' failed logins, handshakes and commands.", .reloads = true),
    ROW("extended", 'o', EXTENDED, "NAME[=VALUE],...", ignored, NULL,
        "Set the options that are shown with -o.", .optional = true, .action = true),
    FLAG("help", 'h', help, "Show this list, and exit.", .action = true),
    FLAG("reference", 0, reference, "Show this list as Markdown, and exit.", .action = true),
    FLAG("version", 'V', version, "Show the version, and exit.", .action = true),
    FLAG("license", 'i', license, "Show the licence, and exit.", .action = true),

    HEADING("Accepted from memcached, with no effect"),
    IGNORED("slab-growth-factor", 'f', "X", "There are no slabs."),
    IGNORED("slab-min-size", 'n', "BYTES", "There are no slabs."),
    IGNORED("max-reqs-per-event", 'R', "N", "Connections take turns by bytes read."),
    IGNORED("enable-largepages", 'L', NULL, "Huge pages are always asked for."),
    IGNORED("disable-cas", 'C', NULL, "Every item has a CAS token."),
    IGNORED("napi-ids", 'N', "N", "Connections go to the threads in rotation."),
    IGNORED("maxconns_fast no_maxconns_fast hashpower no_hashexpand hash_algorithm slab_* "
            "no_slab_* lru_* no_lru_* hot_lru_pct warm_lru_pct hot_max_factor warm_max_factor "
            "tail_repair_time temporary_ttl watcher_logbuf_size worker_logbuf_size track_sizes "
            "inline_ascii_resp no_inline_ascii_resp modern no_modern no_chunked_items "
            "no_drop_privileges relaxed_privileges resp_obj_mem_limit read_buf_mem_limit "
            "ssl_wbuf_size ssl_kernel_tls sock_cookie_id ext_*", 0, NULL,
            "These tune parts of memcached that have no counterpart here.", .extended = true),

    HEADING("Refused"),
    ROW("proxy_*", 0, REFUSED, NULL, ignored, NULL,
        "There is no scripted proxy; see --router.", .extended = true),
    ROW("drop_privileges", 0, REFUSED, NULL, ignored, NULL,
        "There is no built-in system call filter; use the service manager's.", .extended = true),
};
/* clang-format on */

const size_t option_row_count = COUNT_OF(option_rows);
_Static_assert(COUNT_OF(option_rows) <= OPTION_ROWS_MAX, "options.given has room for each row");

static bool names_include(const char *names, const char *name)
{
    while (*names) {
        size_t size = strcspn(names, " ");
        bool prefix = names[size - 1] == '*';
        if (strncmp(names, name, size - prefix) == 0 && (prefix || !name[size]))
            return true;
        names += size + (names[size] == ' ');
    }
    return false;
}

const struct option_row *option_named(const char *name, bool extended)
{
    for (const struct option_row *row = option_rows; row < option_rows + option_row_count; row++)
        if (row->name && row->extended == extended && names_include(row->name, name))
            return row;
    return NULL;
}

/* Takes k, m, g, t or p off the text, also as in kB or KiB; without one it returns `usual`. */
static double scan_unit(char **text, double usual)
{
    static const char units[] = "kmgtp";
    const char *unit = **text ? strchr(units, tolower((uint8_t) * *text)) : NULL;
    if (!unit)
        return usual;
    ++*text;
    *text += tolower((uint8_t) * *text) == 'i';
    *text += tolower((uint8_t) * *text) == 'b';
    return pow(KIB, (double)(unit - units + 1));
}

const char *option_scan_number(const struct option_row *row, const char *text, double *number)
{
    text += *text == '+';
    if (!row->max || !(isdigit((uint8_t)*text) || *text == '.'))
        return NULL;
    char *end;
    if (row->kind == KIND_MILLI) {
        *number = round(strtod(text, &end) * 1000);
    } else if (row->kind == KIND_SIZE || row->kind == KIND_MEGABYTES) {
        double usual = row->kind == KIND_SIZE ? 1 : MIB, count = strtod(text, &end);
        *number = count * scan_unit(&end, usual) / usual;
        /* Rounded down to 0, a limit would be none. */
        if (*number > 0 && *number < 1)
            return NULL;
    } else if (row->kind == KIND_OCTAL) {
        *number = (double)(strtoull(text, &end, 8) & row->max);
    } else {
        *number = (double)strtoull(text, &end, 10);
    }
    return end == text ? NULL : end;
}

bool option_parse_number(const struct option_row *row, const char *text, uint64_t *value)
{
    for (const struct option_word *word = row->words; word && word->word; word++) {
        if (strcasecmp(text, word->word) == 0) {
            *value = word->value;
            return true;
        }
    }
    double number;
    const char *end = option_scan_number(row, text, &number);
    if (!end || end[strspn(end, " \t\r\n")] || number < (double)row->min ||
        number > (double)row->max)
        return false;
    *value = (uint64_t)number;
    return true;
}

static void print_digits(const struct option_row *row, uint64_t value, struct buffer *out)
{
    if (row->kind == KIND_MILLI)
        buffer_printf(out, "%g", (double)value / 1000);
    else
        buffer_printf(out, row->kind == KIND_OCTAL ? "%" PRIo64 : "%" PRIu64, value);
}

void option_print_number(const struct option_row *row, uint64_t value, struct buffer *out)
{
    for (const struct option_word *word = row->words; word && word->word; word++) {
        if (word->value == value) {
            buffer_printf(out, "%s", word->word);
            return;
        }
    }
    print_digits(row, value, out);
}

void option_print_range(const struct option_row *row, struct buffer *out)
{
    size_t start = out->size;
    if (row->kind == KIND_SIZE) {
        buffer_printf(out, "%" PRIu64 "k to %" PRIu64 "m", row->min / KIB, row->max / MIB);
    } else if (row->max) {
        print_digits(row, row->min, out);
        buffer_printf(out, " to ");
        print_digits(row, row->max, out);
    }
    for (const struct option_word *word = row->words; word && word->word; word++) {
        const char *joint = word[1].word ? ", " : " or ";
        buffer_printf(out, "%s%s", out->size == start ? "" : joint, word->word);
    }
}

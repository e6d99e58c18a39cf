/* The text commands that have no key. */
#include "base/check.h"
#include "proto/admin.h"
#include "proto/line.h"
#include "proto/watch.h"

enum {
    SLAB_CLASSES = 64,
    MEMLIMIT_MIN_MB = 8,
    MEMLIMIT_MAX_MB = 1000000000,
};

static bool answer(struct parse *parse, const struct line *line, enum proto_message message)
{
    return parse_fixed(parse, message, line->after);
}

static bool ask_host(struct parse *parse, const struct line *line, enum form form,
                     struct proto_admin admin)
{
    parse->request->context.form = (uint8_t)form;
    parse->request->admin = admin;
    return parse_emit(parse, PROTO_ADMIN, line->after);
}

static bool version(struct parse *parse, struct line *line)
{
    parse_begin(parse, FORM_OTHER, 0);
    return answer(parse, line, MESSAGE_VERSION);
}

static bool quit(struct parse *parse, struct line *line)
{
    (void)line;
    parse->request->context.traits = TRAIT_QUIET;
    return parse_close(parse, MESSAGE_OK);
}

static bool flush(struct parse *parse, struct line *line)
{
    int32_t delay = 0;
    if (!line_done(line) && !word_exptime(line_word(line), &delay))
        return answer(parse, line, MESSAGE_BAD_EXPTIME);
    return parse_flush(parse, delay, line->after);
}

static bool flush_prefix(struct parse *parse, struct line *line)
{
    struct word prefix = line_word(line);
    if (!prefix.size || prefix.size > KEY_MAX_BYTES || !line_done(line))
        return answer(parse, line, MESSAGE_BAD_FORMAT);
    parse->request->command.key = prefix.bytes;
    parse->request->command.key_size = (uint8_t)prefix.size;
    return parse_flush(parse, 0, line->after);
}

static bool verbosity(struct parse *parse, struct line *line)
{
    struct proto_admin admin = {.verb = ADMIN_VERBOSITY};
    if (!word_u32(line_word(line), &admin.number))
        return answer(parse, line, MESSAGE_BAD_FORMAT);
    return ask_host(parse, line, FORM_OTHER, admin);
}

static bool memory_limit(struct parse *parse, struct line *line)
{
    struct proto_admin admin = {.verb = ADMIN_MEMLIMIT};
    if (!word_u32(line_word(line), &admin.number))
        return answer(parse, line, MESSAGE_UNKNOWN);
    if (admin.number < MEMLIMIT_MIN_MB)
        return answer(parse, line, MESSAGE_SMALL_MEMLIMIT);
    if (admin.number > MEMLIMIT_MAX_MB)
        return answer(parse, line, MESSAGE_LARGE_MEMLIMIT);
    return ask_host(parse, line, FORM_OTHER, admin);
}

static bool shut_down(struct parse *parse, struct line *line)
{
    if (!parse->parser->config->allow_shutdown)
        return answer(parse, line, MESSAGE_NO_SHUTDOWN);
    struct word mode = line_word(line);
    if (mode.size && (!word_is(mode, "graceful") || !line_done(line)))
        return answer(parse, line, MESSAGE_BAD_SHUTDOWN);
    return ask_host(parse, line, FORM_OTHER, (struct proto_admin){.verb = ADMIN_SHUTDOWN});
}

static bool refresh_certificates(struct parse *parse, struct line *line)
{
    return ask_host(parse, line, FORM_OTHER, (struct proto_admin){.verb = ADMIN_REFRESH_CERTS});
}

static bool cachedump(struct parse *parse, struct line *line)
{
    parse->request->context.form = FORM_CACHEDUMP;
    if (parse->parser->config->refuse_dumps)
        return answer(parse, line, MESSAGE_NO_CACHEDUMP);
    struct word class_word = line_word(line);
    if (line_done(line))
        return answer(parse, line, MESSAGE_BAD_LINE);
    uint32_t class;
    struct proto_admin admin = {.verb = ADMIN_DUMP};
    if (!word_u32(class_word, &class) || !word_u32(line_word(line), &admin.number))
        return answer(parse, line, MESSAGE_BAD_FORMAT);
    if (class != ADMIN_SLAB_CLASS)
        return answer(parse, line, class < SLAB_CLASSES ? MESSAGE_END : MESSAGE_BAD_SLAB);
    return ask_host(parse, line, FORM_CACHEDUMP, admin);
}

static bool stats(struct parse *parse, struct line *line)
{
    if (parse->request->context.traits & TRAIT_QUIET) {
        parse->request->context.traits = 0;
        return answer(parse, line, MESSAGE_NO_GROUP);
    }
    struct word group = line_word(line);
    if (word_is(group, "cachedump"))
        return cachedump(parse, line);
    if (word_is(group, "detail")) {
        struct word action = line_word(line);
        return parse_detail(parse, (struct proto_span){action.bytes, action.size}, line->after);
    }
    if (word_is(group, "reset"))
        return ask_host(parse, line, FORM_RESET, (struct proto_admin){.verb = ADMIN_RESET});
    return ask_host(parse, line, FORM_STATS,
                    (struct proto_admin){.verb = ADMIN_STATS, .word = {group.bytes, group.size}});
}

/* Reads "all", "hash" or a list of classes. `ours` is whether it includes the one in use. */
static bool read_classes(struct word list, bool *ours)
{
    *ours = word_is(list, "all") || word_is(list, "hash");
    if (*ours)
        return true;
    const uint8_t *end = list.bytes + list.size;
    for (const uint8_t *next = list.bytes;; next++) {
        uint64_t class;
        next = decimal_scan(next, end, &class);
        if (!next || !class || class >= SLAB_CLASSES)
            return false;
        *ours |= class == ADMIN_SLAB_CLASS;
        if (next == end || *next != ',')
            return next == end;
    }
}

static bool dump(struct parse *parse, struct line *line, enum form form)
{
    parse->request->context.form = (uint8_t)form;
    struct word list = line_word(line);
    if (!list.size || !line_done(line))
        return answer(parse, line, MESSAGE_UNKNOWN);
    if (parse->parser->config->refuse_dumps)
        return answer(parse, line, form == FORM_MGDUMP ? MESSAGE_NO_MGDUMP : MESSAGE_NO_METADUMP);
    bool ours;
    if (!read_classes(list, &ours))
        return answer(parse, line, MESSAGE_BAD_CLASS);
    if (!ours)
        return answer(parse, line, form == FORM_MGDUMP ? MESSAGE_META_END : MESSAGE_END);
    parse->request->context.traits = 0;
    return ask_host(parse, line, form, (struct proto_admin){.verb = ADMIN_DUMP});
}

static bool word_signed(struct word word)
{
    uint32_t number;
    return word_u32(word.size && word.bytes[0] == '-' ? word_rest(word) : word, &number);
}

static bool word_fraction(struct word word)
{
    size_t digits = 0, points = 0;
    for (size_t i = 0; i < word.size; i++) {
        digits += word.bytes[i] >= '0' && word.bytes[i] <= '9';
        points += word.bytes[i] == '.';
    }
    return digits && points <= 1 && digits + points == word.size;
}

/* In `form`, # stands for a whole number, % for a fraction and * for any word. */
static bool has_form(struct line line, const char *form)
{
    while (*form) {
        struct word word = line_word(&line);
        size_t size = strcspn(form, " ");
        bool literal = word.size == size && !memcmp(word.bytes, form, size);
        if (!(literal && *form >= 'a') && !(*form == '#' && word_signed(word)) &&
            !(*form == '%' && word_fraction(word)) && !(*form == '*' && word.size))
            return false;
        form += size + (form[size] == ' ');
    }
    return line_done(&line);
}

/* Scripts that tune memcached's allocator keep working; there is nothing here to tune. */
static bool tune(struct parse *parse, const struct line *line, const char *const *forms)
{
    while (*forms && !has_form(*line, *forms))
        forms++;
    return answer(parse, line, *forms ? MESSAGE_OK : MESSAGE_UNKNOWN);
}

static bool slabs(struct parse *parse, struct line *line)
{
    static const char *const forms[] = {"reassign # #",      "automove #",
                                        "automove ratio %",  "automove freeratio %",
                                        "automove window #", NULL};
    return tune(parse, line, forms);
}

static bool lru(struct parse *parse, struct line *line)
{
    static const char *const forms[] = {"tune # # % %", "mode flat", "mode segmented", "temp_ttl #",
                                        NULL};
    return tune(parse, line, forms);
}

static bool crawler(struct parse *parse, struct line *line)
{
    struct line rest = *line;
    struct word action = line_word(&rest);
    if (word_is(action, "metadump"))
        return dump(parse, &rest, FORM_METADUMP);
    if (word_is(action, "mgdump"))
        return dump(parse, &rest, FORM_MGDUMP);
    static const char *const forms[] = {"enable",  "disable",   "crawl *",
                                        "sleep #", "tocrawl #", NULL};
    return tune(parse, line, forms);
}

static bool configuration(struct parse *parse, struct line *line)
{
    if (!word_is(line_word(line), "get") || !word_is(line_word(line), "cluster"))
        return answer(parse, line, MESSAGE_UNKNOWN);
    return ask_host(parse, line, FORM_CLUSTER_CONFIG, (struct proto_admin){.verb = ADMIN_CLUSTER});
}

static bool watch(struct parse *parse, struct line *line)
{
    bool valid = !(parse->request->context.traits & TRAIT_QUIET);
    parse->request->context.traits = 0;
    if (parse->parser->config->refuse_watch)
        return answer(parse, line, MESSAGE_NO_WATCH);
    struct proto_admin admin = {.verb = ADMIN_WATCH,
                                .number = line_done(line) ? WATCH_FETCHERS : 0};
    while (valid && !line_done(line)) {
        struct word word = line_word(line);
        valid = watch_add_stream((struct proto_span){word.bytes, word.size}, &admin.number);
    }
    return valid ? ask_host(parse, line, FORM_OTHER, admin) : answer(parse, line, MESSAGE_UNKNOWN);
}

static const struct {
    const char *name;
    bool (*parse)(struct parse *parse, struct line *line);
} commands[] = {
    {"version", version},
    {"stats", stats},
    {"quit", quit},
    {"flush_all", flush},
    {"flush_prefix", flush_prefix},
    {"verbosity", verbosity},
    {"config", configuration},
    {"cache_memlimit", memory_limit},
    {"shutdown", shut_down},
    {"refresh_certs", refresh_certificates},
    {"lru_crawler", crawler},
    {"lru", lru},
    {"slabs", slabs},
    {"watch", watch},
};

bool text_parse_admin(struct parse *parse, struct word name, struct line *line)
{
    parse_begin(parse, FORM_OTHER, line_noreply(line));
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (word_is(name, commands[i].name)) {
            parse->request->context.form = FORM_SERVER;
            return commands[i].parse(parse, line);
        }
    }
    /* A browser can be made to send commands in the body of a request. */
    struct word last = line_last_word(*line);
    if (last.size >= strlen("HTTP/") && !memcmp(last.bytes, "HTTP/", strlen("HTTP/")))
        return quit(parse, line);
    return answer(parse, line, MESSAGE_UNKNOWN);
}

/* A set of any key whose value is "user password". */
bool text_parse_login(struct parse *parse, struct word name, struct line *line)
{
    parse_begin(parse, FORM_LOGIN, 0);
    for (int ignored = 0; ignored < 3; ignored++)
        line_word(line);
    uint64_t size;
    if (!word_is(name, "set") || !word_length(line_word(line), &size))
        return answer(parse, line, MESSAGE_LOGIN_FIRST);
    uint8_t *user = line->after;
    if (size > BLOB_MIN_BYTES)
        return parse_refuse(parse, MESSAGE_LONG_LOGIN, user, size);
    if ((size_t)(parse->end - user) < size + 2)
        return false;

    uint8_t *end = user + size;
    line->after = end + 2;
    if (end[0] != '\r' || end[1] != '\n')
        return answer(parse, line, MESSAGE_BAD_LOGIN_END);
    uint8_t *space = memchr(user, ' ', size);
    if (!space)
        return answer(parse, line, MESSAGE_BAD_LOGIN);
    return ask_host(parse, line, FORM_LOGIN,
                    (struct proto_admin){.verb = ADMIN_LOGIN,
                                         .word = {user, (size_t)(space - user)},
                                         .password = {space + 1, (size_t)(end - space - 1)}});
}

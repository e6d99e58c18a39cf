/*
 * `import`: lists a pool's keys into a temporary file, then fetches and offers their items. The
 * list is taken whole and at full speed because a crawler that waits for its reader keeps
 * memcached's hash table from growing, and in older versions holds an item's lock as well.
 *
 * The clients' hashing is unknown, so of two servers that hold a key either may have the stale
 * copy. Every server is asked for every key, and one on which they disagree is left out.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/check.h"
#include "ctl/commands.h"
#include "ctl/memcached.h"
#include "ctl/offers.h"

/* Two rounds are outstanding, so that memcached works on one while the other is passed on. */
#define ROUND_KEYS 512

struct import_round {
    struct listed_key keys[ROUND_KEYS];
    uint8_t listers[ROUND_KEYS]; /* the server that listed each */
    size_t count;
};

struct import {
    struct pool_access access;
    struct memcached servers[POOL_SERVERS_MAX];
    size_t server_count;
    struct offers offers;
    FILE *list;
    struct import_round rounds[2];
    struct progress progress;
    uint64_t gone, copies, disputed;
};

static FILE *create_list(void)
{
    const char *directory = getenv("TMPDIR");
    if (!directory || !*directory)
        directory = "/var/tmp";
    struct buffer path = {0};
    buffer_printf(&path, "%s/ringctl-XXXXXX", directory);
    int descriptor = mkstemp((char *)path.bytes);
    if (descriptor < 0)
        fail("cannot keep the list of keys in %s: %s; set TMPDIR", directory, strerror(errno));
    unlink((char *)path.bytes);
    buffer_free(&path);
    FILE *list = fdopen(descriptor, "w+");
    CHECK(list);
    return list;
}

static void list_keys_of(struct import *import, uint8_t lister, struct progress *progress)
{
    struct memcached *server = &import->servers[lister];
    struct listed_key key;
    for (bool more = memcached_first_key(server, &key); more && !ferror(import->list);
         more = memcached_next_key(server, &key)) {
        putc_unlocked(key.size, import->list);
        putc_unlocked(lister, import->list);
        fwrite_unlocked(key.bytes, key.size, 1, import->list);
        fwrite_unlocked(&key.expires_s, sizeof key.expires_s, 1, import->list);
        progress->bytes += key.size;
        if (++progress->done % ROUND_KEYS == 0)
            progress_show(progress);
    }
}

static uint64_t list_keys(struct import *import)
{
    struct progress progress = progress_start("Listing", "keys", 0);
    for (size_t i = 0; i < import->server_count; i++)
        list_keys_of(import, (uint8_t)i, &progress);
    if (ferror(import->list) || fflush(import->list) != 0)
        fail("cannot keep the list of keys: %s; set TMPDIR", strerror(errno));
    rewind(import->list);
    progress_end(&progress);
    return progress.done;
}

static bool read_key(FILE *list, struct listed_key *key, uint8_t *lister)
{
    int size = getc_unlocked(list);
    if (size == EOF && !ferror(list))
        return false;
    key->size = (uint8_t)size;
    *lister = (uint8_t)getc_unlocked(list);
    if (key->size > KEY_MAX_BYTES || fread_unlocked(key->bytes, key->size, 1, list) != 1 ||
        fread_unlocked(&key->expires_s, sizeof key->expires_s, 1, list) != 1)
        fail("cannot read the list of keys back");
    return true;
}

static void ask(struct import *import, struct import_round *round)
{
    for (round->count = 0;
         round->count < ROUND_KEYS &&
         read_key(import->list, &round->keys[round->count], &round->listers[round->count]);
         round->count++)
        for (size_t i = 0; i < import->server_count; i++)
            memcached_ask(&import->servers[i], &round->keys[round->count]);
}

static bool same_item(const struct row *one, const struct row *other)
{
    return one->flags == other->flags && one->value_size == other->value_size &&
           memcmp(one->value, other->value, one->value_size) == 0;
}

static void pass_on(struct import *import, const struct listed_key *key, size_t lister)
{
    uint32_t now_s = offers_now_s(&import->offers);
    struct row item = {0}, copy;
    size_t first = import->server_count;
    bool agree = true;
    for (size_t i = 0; i < import->server_count; i++) {
        if (!memcached_answer(&import->servers[i], key, now_s, &copy))
            continue;
        if (first == import->server_count) {
            first = i;
            item = copy;
        }
        agree &= same_item(&item, &copy);
        item.marks = pool_merge_marks(item.marks, copy.marks);
        /* Of a key that needs the binary protocol, only the listing tells the expiry. */
        if (pool_can_name(key->bytes, key->size))
            item.expires_s = pool_later_expiry(item.expires_s, copy.expires_s);
    }
    import->progress.bytes += key->size + item.value_size;
    if (first < lister)
        import->copies++;
    else if (first > lister)
        import->gone++;
    else if (!agree)
        import->disputed++;
    else
        offers_add(&import->offers, &item);
}

static void copy_items(struct import *import)
{
    import->progress = progress_start("Importing", "items", list_keys(import));
    ask(import, &import->rounds[0]);
    for (unsigned turn = 0; import->rounds[turn].count; turn = !turn) {
        const struct import_round *round = &import->rounds[turn];
        ask(import, &import->rounds[!turn]);
        for (size_t i = 0; i < round->count; i++)
            pass_on(import, &round->keys[i], round->listers[i]);
        import->progress.done += round->count;
        progress_show(&import->progress);
    }
    offers_close(&import->offers);
    progress_end(&import->progress);
}

/* Cuts `addresses` at its commas. */
static void open_pool(struct import *import, const struct invocation *invocation, char *addresses)
{
    struct buffer error = {0};
    if (!pool_access_open(&import->access, &invocation->access, &error))
        fail("%s", (const char *)error.bytes);
    while (addresses) {
        if (import->server_count == POOL_SERVERS_MAX)
            fail("a pool has at most %d servers", POOL_SERVERS_MAX);
        import->servers[import->server_count++] =
            memcached_open(strsep(&addresses, ","), &import->access);
    }
}

static void print_tally(const struct import *import, const char *pool, double seconds)
{
    printf("Imported %" PRIu64 " of %" PRIu64 " items from %s in %s\n", import->offers.applied,
           import->progress.total - import->copies, pool, words_of_seconds(seconds).text);
    offers_print_exceptions(&import->offers);
    if (import->gone)
        printf("Gone from memcached since it was listed: %" PRIu64 "\n", import->gone);
    if (import->disputed)
        printf("Skipped, since the servers hold different values: %" PRIu64 "\n", import->disputed);
    if (!import->offers.migrating)
        puts("The ring has no --migrate-from, so items that it deleted before the import may be "
             "back.");
}

enum ctl_outcome run_import(const struct invocation *invocation)
{
    double started_s = steady_seconds();
    struct import *import = must_calloc(1, sizeof *import);
    char *addresses = must_strdup(invocation->argument);
    import->list = create_list();
    open_pool(import, invocation, addresses);
    offers_open(&import->offers, invocation->session, true);
    copy_items(import);
    print_tally(import, invocation->argument, steady_seconds() - started_s);

    enum ctl_outcome outcome = offers_incomplete(&import->offers) ? OUTCOME_NO : OUTCOME_YES;
    for (size_t i = 0; i < import->server_count; i++)
        memcached_close(&import->servers[i]);
    pool_access_close(&import->access);
    fclose(import->list);
    free(addresses);
    free(import);
    return outcome;
}

/*
 * `import`: lists a memcached's keys into a temporary file, then fetches and offers their items.
 * The list is taken whole and at full speed because a crawler that waits for its reader keeps
 * memcached's hash table from growing, and in older versions holds an item's lock as well.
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

struct round {
    struct listed_key keys[ROUND_KEYS];
    size_t count;
};

struct import {
    struct memcached server;
    struct offers offers;
    FILE *list;
    struct round rounds[2];
    struct progress progress;
    uint64_t gone;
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

static uint64_t list_keys(struct import *import)
{
    struct progress progress = progress_start("Listing", "keys", 0);
    struct listed_key key;
    for (bool more = memcached_first_key(&import->server, &key); more && !ferror(import->list);
         more = memcached_next_key(&import->server, &key)) {
        putc_unlocked(key.size, import->list);
        fwrite_unlocked(key.bytes, key.size, 1, import->list);
        fwrite_unlocked(&key.expires_s, sizeof key.expires_s, 1, import->list);
        progress.bytes += key.size;
        if (++progress.done % ROUND_KEYS == 0)
            progress_show(&progress);
    }
    if (ferror(import->list) || fflush(import->list) != 0)
        fail("cannot keep the list of keys: %s; set TMPDIR", strerror(errno));
    rewind(import->list);
    progress_end(&progress);
    return progress.done;
}

static bool read_key(FILE *list, struct listed_key *key)
{
    int size = getc_unlocked(list);
    if (size == EOF && !ferror(list))
        return false;
    key->size = (uint8_t)size;
    if (key->size > KEY_MAX_BYTES || fread_unlocked(key->bytes, key->size, 1, list) != 1 ||
        fread_unlocked(&key->expires_s, sizeof key->expires_s, 1, list) != 1)
        fail("cannot read the list of keys back");
    return true;
}

static void ask(struct import *import, struct round *round)
{
    round->count = 0;
    while (round->count < ROUND_KEYS && read_key(import->list, &round->keys[round->count]))
        memcached_ask(&import->server, &round->keys[round->count++]);
}

static void pass_on(struct import *import, const struct round *round)
{
    for (size_t i = 0; i < round->count; i++) {
        struct row row;
        if (memcached_answer(&import->server, &round->keys[i], offers_now_s(&import->offers), &row))
            offers_add(&import->offers, &row);
        else
            import->gone++;
        import->progress.bytes += row.key_size + row.value_size;
    }
    import->progress.done += round->count;
    progress_show(&import->progress);
}

enum ctl_outcome run_import(const struct invocation *invocation)
{
    double started_s = steady_seconds();
    struct import *import = must_calloc(1, sizeof *import);
    import->list = create_list();
    import->server = memcached_open(invocation->argument);
    offers_open(&import->offers, invocation->session, true);

    import->progress = progress_start("Importing", "items", list_keys(import));
    ask(import, &import->rounds[0]);
    for (unsigned turn = 0; import->rounds[turn].count; turn = !turn) {
        ask(import, &import->rounds[!turn]);
        pass_on(import, &import->rounds[turn]);
    }
    offers_close(&import->offers);
    progress_end(&import->progress);

    printf("Imported %" PRIu64 " of %" PRIu64 " items from %s in %s\n", import->offers.applied,
           import->progress.total, invocation->argument,
           words_of_seconds(steady_seconds() - started_s).text);
    offers_print_exceptions(&import->offers);
    if (import->gone)
        printf("Gone from memcached since it was listed: %" PRIu64 "\n", import->gone);

    enum ctl_outcome outcome = import->offers.too_large ? OUTCOME_NO : OUTCOME_YES;
    memcached_close(&import->server);
    fclose(import->list);
    free(import);
    return outcome;
}

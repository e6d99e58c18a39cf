/* The two searches by prefix, each against a look at every prefix. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/param.h>

#include "base/random.h"
#include "core/protocol/state_record.h"
#include "model/prefix_table.h"

#define SEED 7
#define WORDS_MAX 40
#define MANY_WORDS 600

struct word {
    uint8_t bytes[30];
    uint8_t size;
};

/* Of few letters, so that words often start with one another. */
static struct word random_word(uint64_t *random)
{
    static const uint8_t letters[] = {0, 'a', 'a', 'a', 'a', 255};
    uint64_t most = random_below(random, 3) ? 12 : sizeof((struct word){0}.bytes);
    struct word word = {.size = (uint8_t)(1 + random_below(random, most))};
    for (size_t i = 0; i < word.size; i++)
        word.bytes[i] = letters[random_below(random, sizeof letters)];
    return word;
}

static bool starts_with(const struct word *key, const struct word *prefix)
{
    return prefix->size <= key->size && !memcmp(key->bytes, prefix->bytes, prefix->size);
}

static size_t longest_prefix(const struct word *words, size_t count, const struct word *key)
{
    size_t best = NO_PREFIX;
    for (size_t i = 0; i < count; i++)
        if (starts_with(key, &words[i]) && (best == NO_PREFIX || words[i].size > words[best].size))
            best = i;
    return best;
}

/* Most of one of the words, and then any bytes. */
static struct word varied_word(uint64_t *random, const struct word *words, size_t count)
{
    struct word word = count ? words[random_below(random, count)] : (struct word){0};
    uint64_t fewer = random_below(random, 3);
    word.size -= (uint8_t)MIN(word.size, fewer);
    word.bytes[random_below(random, sizeof word.bytes)] ^= (uint8_t)random_below(random, 2);
    for (uint64_t more = 1 + random_below(random, 4); more && word.size < sizeof word.bytes; more--)
        word.bytes[word.size++] = (uint8_t)random_next(random);
    return word;
}

static void the_table_finds_the_longest_prefix(void **unused)
{
    (void)unused;
    for (uint64_t round = 0, random = 1; round < 420; round++) {
        struct word words[MANY_WORDS];
        struct reader prefixes[MANY_WORDS];
        size_t count = 0;
        bool many = round >= 400;
        while (count < (many ? MANY_WORDS : round % WORDS_MAX)) {
            words[count] =
                many ? varied_word(&random, words, MIN(count, round - 400)) : random_word(&random);
            prefixes[count] = reader_of(words[count].bytes, words[count].size);
            size_t same = longest_prefix(words, count, &words[count]);
            count += same == NO_PREFIX || words[same].size != words[count].size;
        }
        struct prefix_table *table = prefix_table_new(prefixes, count);
        for (int i = 0; i < 200; i++) {
            struct word key = i % 2 ? varied_word(&random, words, count) : random_word(&random);
            struct blob *exact = blob_copy(key.bytes, key.size); /* for ASan to see reads past it */
            assert_int_equal(prefix_table_find(table, exact->bytes, key.size),
                             longest_prefix(words, count, &key));
            blob_release(exact);
        }
        prefix_table_free(table);
    }
}

static void a_state_record_gives_the_latest_flush_over_a_key(void **unused)
{
    (void)unused;
    for (uint64_t round = 0, random = 1; round < 200; round++) {
        struct word words[WORDS_MAX];
        uint64_t births[WORDS_MAX];
        struct buffer list = {0}, encoded = {0};
        size_t count = round % WORDS_MAX;
        for (size_t i = 0; i < count; i++) {
            words[i] = random_word(&random);
            births[i] = random_below(&random, 2) * (BORN_ERA + i);
            struct prefix_name name = {key_hash(SEED, words[i].bytes, words[i].size),
                                       words[i].size};
            prefix_flushes_add(&list, (struct prefix_flush){name, i + 1, births[i]});
        }
        struct state_record state = state_initial(1), held = {0};
        state_set_flushes(&state, &list);
        state_encode(&encoded, &state);
        struct reader in = reader_of(encoded.bytes, encoded.size - 1);
        assert_false(state_decode(&in, &state));
        in = reader_of(encoded.bytes, encoded.size);
        assert_true(state_decode(&in, &state));
        state_hold(&held, &state);
        buffer_free(&list);
        buffer_free(&encoded);

        for (int tries = 0; tries < 100; tries++) {
            struct word key = random_word(&random);
            uint64_t stamp = 0, born = 0;
            for (size_t i = 0; i < count; i++) {
                stamp = starts_with(&key, &words[i]) ? i + 1 : stamp;
                born = MAX(born, starts_with(&key, &words[i]) ? births[i] : 0);
            }
            struct prefix_flush over =
                prefix_flushes_over(state_flushes(&held), SEED, key.bytes, key.size);
            assert_int_equal(over.stamp, stamp);
            assert_int_equal(over.born, born);
        }
        state_release(&held);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_table_finds_the_longest_prefix),
        cmocka_unit_test(a_state_record_gives_the_latest_flush_over_a_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

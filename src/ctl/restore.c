/* `verify` and `restore`: one pass over an archive to check it, and a second to write it. */
#include <inttypes.h>
#include <stdio.h>

#include "base/instant.h"
#include "ctl/archive.h"
#include "ctl/commands.h"
#include "ctl/offers.h"

#define ROWS_BETWEEN_REDRAWS 64

struct restore_pass {
    struct offers *offers; /* NULL while only checking */
    struct archive_prefix prefix;
    struct progress progress;
    uint64_t selected; /* rows with the prefix, at the check */
    uint32_t largest_value;
};

static void take_row(void *context, const struct row *row)
{
    struct restore_pass *pass = context;
    if (archive_prefix_covers(&pass->prefix, row)) {
        if (offer_value_size(row) > pass->largest_value)
            pass->largest_value = offer_value_size(row);
        if (pass->offers)
            offers_add(pass->offers, row);
        else
            pass->selected++;
    }
    pass->progress.bytes += row->key_size + row->value_size;
    if (++pass->progress.done % ROWS_BETWEEN_REDRAWS == 0)
        progress_show(&pass->progress);
}

static bool read_all(struct archive *archive, struct restore_pass *pass, const char *title)
{
    pass->progress = progress_start(title, "items", archive_totals(archive).rows);
    for (uint32_t i = 0; i < archive_label(archive)->partitions; i++)
        if (!archive_read(archive, i, take_row, pass))
            return false;
    progress_end(&pass->progress);
    return true;
}

static bool check(struct archive *archive, struct restore_pass *pass)
{
    return archive_open(archive) && read_all(archive, pass, "Checking");
}

static struct words taken_at(const struct archive *archive)
{
    return words_of_time(archive_label(archive)->started_us / SECOND_US);
}

enum ctl_outcome run_verify(const struct invocation *invocation)
{
    struct archive *archive = archive_new(invocation->argument);
    struct restore_pass pass = {0};
    if (!check(archive, &pass))
        fail("%s", archive_error(archive));
    printf("Intact: %" PRIu64 " items", pass.selected);
    print_prefix_clause(&archive_label(archive)->prefix);
    printf(" of ring %016" PRIx64 ", taken at %s\n", archive_label(archive)->ring_id,
           taken_at(archive).text);
    archive_free(archive);
    return OUTCOME_YES;
}

enum ctl_outcome run_restore(const struct invocation *invocation)
{
    double started_s = steady_seconds();
    /* First, so that what clients write during the check wins too. */
    struct offers offers;
    offers_open(&offers, invocation->session, false);

    struct archive *archive = archive_new(invocation->argument);
    struct restore_pass pass = {.prefix = invocation->prefix};
    if (!check(archive, &pass))
        fail("%s; nothing was restored", archive_error(archive));
    if (pass.largest_value > offers.value_max_bytes)
        fail("the backup has a value of %" PRIu32 " bytes, which --max-item-size does not allow"
             "; nothing was restored",
             pass.largest_value);

    pass.offers = &offers;
    if (!read_all(archive, &pass, "Restoring"))
        fail("%s; it changed after the check, and only a part was restored",
             archive_error(archive));
    offers_close(&offers);

    printf("Restored %" PRIu64 " items", offers.applied);
    const struct archive_prefix *saved = &archive_label(archive)->prefix;
    print_prefix_clause(offers.applied && saved->size > pass.prefix.size ? saved : &pass.prefix);
    printf(" from the backup of %s in %s\n", taken_at(archive).text,
           words_of_seconds(steady_seconds() - started_s).text);
    offers_print_exceptions(&offers);
    if (!pass.selected) {
        printf("The backup holds no items");
        print_prefix_clause(&pass.prefix);
        putchar('\n');
    }
    archive_free(archive);
    return offers_incomplete(&offers) ? OUTCOME_NO : OUTCOME_YES;
}

#include "daemon/discard.h"

#include <ftw.h>
#include <stdio.h>

#include "base/check.h"
#include "disk/files.h"

#define OPEN_DIRECTORIES_MAX 4

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool discard_data(const struct data_dir *dir, struct storage_error *error)
{
    /* The record goes last: a journal without one would be replayed into the next ring. */
    static const char *const names[] = {JOURNAL_DIRECTORY, TABLE_DIRECTORY, RING_RECORD};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct path path = path_join(data_dir_path(dir), names[i]);
        if (nftw(path.text, remove_entry, OPEN_DIRECTORIES_MAX, FTW_DEPTH | FTW_PHYS) != 0 ||
            !directory_sync(data_dir_path(dir)))
            return storage_cannot(error, "delete", path.text);
    }
    return true;
}

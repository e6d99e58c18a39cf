#include "disk/staged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/check.h"

#define STAGED_FILE JOURNAL_DIRECTORY "/staged"

static struct path path_of(const struct staged_file *file)
{
    return path_join(file->volume->data_dir, STAGED_FILE);
}

static void discard(struct staged_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
    struct path path = path_of(file);
    if (unlink(path.text) != 0 && errno != ENOENT)
        volume_cannot(file->volume, "remove", path.text);
}

void staged_file_open(struct staged_file *file, struct volume *volume)
{
    *file = (struct staged_file){.volume = volume, .descriptor = -1, .sum = checksum_new()};
    discard(file);
}

void staged_file_close(struct staged_file *file)
{
    discard(file);
    checksum_free(file->sum);
}

void staged_file_write(struct staged_file *file, struct disk_job *job)
{
    discard(file);
    if (!job->rows.count)
        return;
    const struct blob *value = job->rows.rows->row.blob;
    /* The row may never be put, so its value must not take the reserve. */
    job->stage->failed =
        volume_free_bytes(file->volume) < value->size + file->volume->reserve_bytes;
    if (job->stage->failed)
        return;
    struct path path = path_of(file);
    while ((file->descriptor = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR)) <
           0)
        volume_recover(file->volume, "open", path.text);
    const uint8_t *head = job->stage->head;
    volume_write(file->volume, file->descriptor, path.text, head, STAGED_HEAD_BYTES,
                 FRAME_HEADER_BYTES);
    volume_write_paced(file->volume, file->descriptor, path.text, value->bytes, value->size,
                       FRAME_HEADER_BYTES + STAGED_HEAD_BYTES);
    file->bytes = FRAME_HEADER_BYTES + STAGED_HEAD_BYTES + (uint64_t)value->size;
    checksum_reset(file->sum);
    checksum_add(file->sum, head, STAGED_HEAD_BYTES);
    checksum_add(file->sum, value->bytes, value->size);
}

int staged_file_take(struct staged_file *file, const char *path)
{
    int descriptor = file->descriptor;
    CHECK(descriptor >= 0);
    file->descriptor = -1;
    while (rename(path_of(file).text, path) != 0)
        volume_recover(file->volume, "rename", path_of(file).text);
    return descriptor;
}

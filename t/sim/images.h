/* Copies of a machine's data directory, and the faults that put an old or empty one in its place.
 */
#ifndef SIM_IMAGES_H
#define SIM_IMAGES_H

#include <stdbool.h>
#include <stdint.h>

struct machine;
struct world;

enum image_kind {
    IMAGE_RUNNING,    /* a snapshot of the volume under a running node */
    IMAGE_STOPPED,    /* a copy made after a clean stop */
    IMAGE_FOUNDER,    /* either, of the founder while it is alone */
    IMAGE_NO_STORE,   /* the ring record alone */
    IMAGE_OLD_RECORD, /* an earlier ring record beside the present store */
    IMAGE_EMPTY,
    IMAGE_KIND_COUNT,
};

const char *images_name(enum image_kind kind);
/* One that can be taken of any member. */
enum image_kind images_choose(struct world *world);
/* Keeps an image in the machine, in place of any other. For IMAGE_STOPPED it must be down. */
void images_take(struct machine *machine, enum image_kind kind);
/* Kills the node or cuts its power, and puts the image in place. The caller starts it again. */
void images_restore(struct machine *machine);
void images_drop(struct machine *machine);

#endif

/*
 * Preloaded into a node, this moves its wall clock by the seconds in the file
 * $CLOCK_FAULTS_CONTROL, which the test may change at any time, and makes its boot id from the
 * number after them.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <systemd/sd-id128.h>
#include <time.h>
#include <unistd.h>

static const struct control {
    _Atomic int64_t offset_s, reboots;
} * control;

__attribute__((constructor)) static void map_control(void)
{
    const char *path = getenv("CLOCK_FAULTS_CONTROL");
    int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    control = mmap(NULL, sizeof *control, PROT_READ, MAP_SHARED, descriptor, 0);
    if (control == MAP_FAILED)
        abort();
    close(descriptor);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    if (result == 0 && clock_id == CLOCK_REALTIME && control)
        tp->tv_sec += control->offset_s;
    return result;
}

int sd_id128_get_boot(sd_id128_t *ret)
{
    *ret = (sd_id128_t){.qwords = {1, (uint64_t)control->reboots}};
    return 0;
}

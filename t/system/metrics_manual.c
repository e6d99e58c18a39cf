/* Prints doc/metrics.md. */
#include <stdio.h>

#include "admin/metrics_page.h"

int main(void)
{
    struct buffer manual = {0};
    metrics_write_manual(&manual);
    bool written = fwrite(manual.bytes, manual.size, 1, stdout) == 1 && fflush(stdout) == 0;
    buffer_free(&manual);
    return !written;
}

/* ringcached: prints what the options ask for, or else runs the node. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "daemon/daemon.h"
#include "daemon/exit_status.h"
#include "log/log_queue.h"

/* False if the options ask for no text. */
static bool print_text(const struct options *options)
{
    struct buffer text = {0};
    if (options->help)
        options_print_help(&text);
    else if (options->reference)
        options_print_reference(&text);
    else if (options->version)
        buffer_printf(&text, PACKAGE_STRING "\n");
    else if (options->license)
        buffer_printf(&text, PACKAGE_STRING " is free software, under version 3 of the GNU General "
                                            "Public License,\nand comes with no warranty.\n");
    else
        return false;
    fwrite(text.bytes, 1, text.size, stdout);
    buffer_free(&text);
    return true;
}

/* A closed one would be given to a socket or a data file, and the log written into that. */
static void open_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            open("/dev/null", O_RDWR);
}

static int run(int argc, char **argv, struct inheritance *inherited)
{
    struct options options;
    int status = EXIT_USAGE;
    if (options_parse_again(&options, argc, argv, inherited->found_port))
        status = print_text(&options) ? EXIT_SUCCESS : daemon_run(&options, inherited);
    options_free(&options);
    return status;
}

int main(int argc, char **argv)
{
    open_standard_descriptors();
    struct inheritance inherited;
    int status = EXIT_FAILURE;
    if (inheritance_read(&inherited))
        status = run(argc, argv, &inherited);
    inheritance_free(&inherited);
    log_queue_flush();
    return status;
}

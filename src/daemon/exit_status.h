/* Exit statuses that tell a service manager not to try again. */
#ifndef DAEMON_EXIT_STATUS_H
#define DAEMON_EXIT_STATUS_H

#define EXIT_USAGE 64 /* as memcached */
#define EXIT_HOPELESS 78

#endif

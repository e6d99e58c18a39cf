/* What --http-listen serves: the status page, /metrics, /livez and /readyz. Main thread only. */
#ifndef DAEMON_STATUS_PAGE_H
#define DAEMON_STATUS_PAGE_H

struct daemon;
struct status_page;

/* Takes over `daemon->http_sockets`. NULL after logging the cause. */
struct status_page *status_page_open(struct daemon *daemon);
/* Accepts NULL. */
void status_page_close(struct status_page *page);

#endif

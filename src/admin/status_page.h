/* What --http-listen serves: the status page, /metrics, /livez and /readyz. Main thread only. */
#ifndef ADMIN_STATUS_PAGE_H
#define ADMIN_STATUS_PAGE_H

struct daemon;
struct sockets;
struct status_page;

/* Takes the sockets over. */
struct status_page *status_page_open(struct daemon *daemon, struct sockets *sockets);
/* Accepts NULL. */
void status_page_close(struct status_page *page);

#endif

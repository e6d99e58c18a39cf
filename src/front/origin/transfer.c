#include "front/origin/transfer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

#define HEADER_MAX_BYTES (64u << 10)
/* So much of a body needs no budget: the number of transfers bounds it. */
#define FREE_BODY_BYTES BLOB_MIN_BYTES

struct socket_watch {
    struct event *event;
    LIST_ENTRY(socket_watch) link;
};

struct origin_transfers {
    struct loop *loop;
    struct origin_transfer_limits limits;
    CURLM *multi;
    struct event *timer;
    LIST_HEAD(, socket_watch) watches;
};

/* ---- One transfer ---- */

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    (void)line, (void)one;
    struct origin_transfer *transfer = context;
    transfer->header_bytes += size;
    if (transfer->header_bytes <= HEADER_MAX_BYTES)
        return size;
    transfer->excess = "its header is too large";
    return CURL_WRITEFUNC_ERROR;
}

static void stop(struct origin_transfer *transfer)
{
    if (!transfer->handle)
        return;
    task_cancel_reserve(&transfer->task);
    curl_multi_remove_handle(transfer->transfers->multi, transfer->handle);
    curl_easy_cleanup(transfer->handle);
    curl_slist_free_all(transfer->fields);
    transfer->handle = NULL;
}

static void conclude(struct origin_transfer *transfer, CURLcode code)
{
    if (code == CURLE_OK) {
        curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &transfer->status);
        for (struct curl_header *field = NULL;
             (field = curl_easy_nextheader(transfer->handle, CURLH_HEADER, -1, field));)
            response_add_field(&transfer->response, field->name, field->value);
    } else if (transfer->excess || !*transfer->failure) {
        snprintf(transfer->failure, sizeof transfer->failure, "%s",
                 transfer->excess ? transfer->excess : curl_easy_strerror(code));
    }
    stop(transfer);
    task_next(&transfer->task, transfer->ended);
}

static void resume(struct task *task)
{
    struct origin_transfer *transfer = CONTAINER_OF(task, struct origin_transfer, task);
    CURLcode code = curl_easy_pause(transfer->handle, CURLPAUSE_CONT);
    if (code != CURLE_OK)
        conclude(transfer, code);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct origin_transfer *transfer = context;
    struct buffer *body = &transfer->body;
    size_t needed = body->size + size, max = transfer->transfers->limits.body_max_bytes;
    curl_off_t length = -1;
    curl_easy_getinfo(transfer->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (needed > max || length > (curl_off_t)max) {
        transfer->excess = "its body is over --max-item-size";
        return CURL_WRITEFUNC_ERROR;
    }
    if (needed > MAX(transfer->task.reserved_bytes, FREE_BODY_BYTES)) {
        size_t room = length >= (curl_off_t)needed ? (size_t)length : MIN(2 * needed, max);
        if (!task_reserve(&transfer->task, room, resume))
            return CURL_WRITEFUNC_PAUSE;
    }
    buffer_put(body, bytes, size);
    return size;
}

#define SET(option, value) CHECK(curl_easy_setopt(handle, CURLOPT_##option, value) == CURLE_OK)

static void set_authorities(CURL *handle, const char *ca)
{
    /*
     * libcurl keeps a parsed file of authorities only if it has no directory of them too. With both
     * it would parse the whole file for each connection, on the loop.
     */
    if (ca) {
        SET(CAINFO, ca);
        SET(CAPATH, (char *)NULL);
    } else if (curl_version_info(CURLVERSION_NOW)->capath) {
        SET(CAINFO, (char *)NULL);
    }
}

static void add_field(struct origin_transfer *transfer, const char *field)
{
    transfer->fields = curl_slist_append(transfer->fields, field);
    CHECK(transfer->fields);
}

void origin_transfer_start(struct origin_transfer *transfer, struct origin_transfers *transfers,
                           const char *url, const uint8_t *etag, size_t etag_size, task_step *ended)
{
    CURL *handle = transfer->handle = curl_easy_init();
    CHECK(handle);
    transfer->transfers = transfers;
    transfer->ended = ended;
    add_field(transfer, "Accept-Encoding: identity");
    if (etag_size) {
        char field[sizeof "If-None-Match: " + PAGE_ETAG_MAX_BYTES];
        snprintf(field, sizeof field, "If-None-Match: %.*s", (int)etag_size, (const char *)etag);
        add_field(transfer, field);
    }
    SET(URL, url);
    SET(PROTOCOLS_STR, "http,https");
    SET(PROXY, ""); /* whatever the environment says */
    /* A paused HTTP/2 stream would be buffered, by up to 32 MB. */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    SET(HTTPHEADER, transfer->fields);
    SET(TIMEOUT, (long)transfers->limits.timeout_s);
    SET(NOSIGNAL, 1L);
    SET(QUICK_EXIT, 1L); /* or a timeout waits for the thread of a name lookup that hangs */
    SET(TCP_KEEPALIVE, 1L);
    SET(ERRORBUFFER, transfer->failure);
    SET(PRIVATE, transfer);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, transfer);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, transfer);
    set_authorities(handle, transfers->limits.ca);
    CHECK(curl_multi_add_handle(transfers->multi, handle) == CURLM_OK);
}

void origin_transfer_close(struct origin_transfer *transfer)
{
    stop(transfer);
    buffer_free(&transfer->body);
}

/* ---- libcurl on libevent ---- */

static void on_event(evutil_socket_t descriptor, short what, void *context)
{
    struct origin_transfers *transfers = context;
    int count;
    int ready = (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(transfers->multi, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : descriptor,
                             ready, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(transfers->multi, &count));) {
        char *transfer;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        if (message->msg == CURLMSG_DONE)
            conclude((struct origin_transfer *)(void *)transfer, message->data.result);
    }
}

static void watch_free(struct socket_watch *watch)
{
    event_free(watch->event);
    LIST_REMOVE(watch, link);
    free(watch);
}

static int on_socket(CURL *handle, curl_socket_t descriptor, int what, void *context, void *watched)
{
    (void)handle;
    struct origin_transfers *transfers = context;
    if (watched)
        watch_free(watched);
    if (what == CURL_POLL_REMOVE)
        return 0;
    int events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct socket_watch *watch = must_malloc(sizeof *watch);
    watch->event = event_new(transfers->loop->base, descriptor, (short)(events | EV_PERSIST),
                             on_event, transfers);
    CHECK(watch->event && event_add(watch->event, NULL) == 0);
    LIST_INSERT_HEAD(&transfers->watches, watch, link);
    curl_multi_assign(transfers->multi, descriptor, watch);
    return 0;
}

static int on_timeout_changed(CURLM *multi, long timeout_ms, void *context)
{
    (void)multi;
    struct origin_transfers *transfers = context;
    if (timeout_ms < 0)
        event_del(transfers->timer);
    else
        event_add_ms(transfers->timer, (unsigned)timeout_ms);
    return 0;
}

struct origin_transfers *origin_transfers_open(struct loop *loop,
                                               const struct origin_transfer_limits *limits)
{
    CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    struct origin_transfers *transfers = must_calloc(1, sizeof *transfers);
    transfers->loop = loop;
    transfers->limits = *limits;
    transfers->timer = loop_event(loop, on_event, transfers);
    CURLM *multi = transfers->multi = curl_multi_init();
    CHECK(multi);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, transfers);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timeout_changed);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, transfers);
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)limits->idle_connections_max);
    return transfers;
}

void origin_transfers_close(struct origin_transfers *transfers)
{
    curl_multi_cleanup(transfers->multi);
    for (struct socket_watch *watch = LIST_FIRST(&transfers->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        watch_free(watch);
    }
    event_free(transfers->timer);
    free(transfers);
    curl_global_cleanup();
}

#include "front/origin/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/check.h"

#define HEADER_MAX_BYTES (64u << 10)
/* So much of a body needs no budget: the number of downloads bounds it. */
#define FREE_BODY_BYTES BLOB_MIN_BYTES

struct socket_watch {
    struct event *event;
    LIST_ENTRY(socket_watch) link;
};

struct downloads {
    struct loop *loop;
    struct download_limits limits;
    CURLM *multi;
    struct event *timer;
    LIST_HEAD(, socket_watch) watches;
};

/* ---- One download ---- */

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    (void)line, (void)one;
    struct download *download = context;
    download->header_bytes += size;
    if (download->header_bytes <= HEADER_MAX_BYTES)
        return size;
    download->excess = "its header is too large";
    return CURL_WRITEFUNC_ERROR;
}

static void stop(struct download *download)
{
    if (!download->handle)
        return;
    task_cancel_reserve(&download->task);
    curl_multi_remove_handle(download->downloads->multi, download->handle);
    curl_easy_cleanup(download->handle);
    curl_slist_free_all(download->fields);
    download->handle = NULL;
}

static void conclude(struct download *download, CURLcode code)
{
    if (code == CURLE_OK) {
        curl_easy_getinfo(download->handle, CURLINFO_RESPONSE_CODE, &download->status);
        for (struct curl_header *field = NULL;
             (field = curl_easy_nextheader(download->handle, CURLH_HEADER, -1, field));)
            response_add_field(&download->response, field->name, field->value);
    } else if (download->excess || !*download->failure) {
        snprintf(download->failure, sizeof download->failure, "%s",
                 download->excess ? download->excess : curl_easy_strerror(code));
    }
    stop(download);
    task_next(&download->task, download->ended);
}

static void resume(struct task *task)
{
    struct download *download = CONTAINER_OF(task, struct download, task);
    CURLcode code = curl_easy_pause(download->handle, CURLPAUSE_CONT);
    if (code != CURLE_OK)
        conclude(download, code);
}

static size_t on_body(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct download *download = context;
    struct buffer *body = &download->body;
    size_t needed = body->size + size, max = download->downloads->limits.body_max_bytes;
    curl_off_t length = -1;
    curl_easy_getinfo(download->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    if (needed > max || length > (curl_off_t)max) {
        download->excess = "its body is over --max-item-size";
        return CURL_WRITEFUNC_ERROR;
    }
    if (needed > MAX(download->task.reserved_bytes, FREE_BODY_BYTES)) {
        size_t room = length >= (curl_off_t)needed ? (size_t)length : MIN(2 * needed, max);
        if (!task_reserve(&download->task, room, resume))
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

static void add_field(struct download *download, const char *field)
{
    download->fields = curl_slist_append(download->fields, field);
    CHECK(download->fields);
}

void download_start(struct download *download, struct downloads *downloads, const char *url,
                    const uint8_t *etag, size_t etag_size, task_step *ended)
{
    CURL *handle = download->handle = curl_easy_init();
    CHECK(handle);
    download->downloads = downloads;
    download->ended = ended;
    add_field(download, "Accept-Encoding: identity");
    if (etag_size) {
        char field[sizeof "If-None-Match: " + PAGE_ETAG_MAX_BYTES];
        snprintf(field, sizeof field, "If-None-Match: %.*s", (int)etag_size, (const char *)etag);
        add_field(download, field);
    }
    SET(URL, url);
    SET(PROTOCOLS_STR, "http,https");
    SET(PROXY, ""); /* whatever the environment says */
    /* A paused HTTP/2 stream would be buffered, by up to 32 MB. */
    SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    SET(HTTPHEADER, download->fields);
    SET(TIMEOUT, (long)downloads->limits.timeout_s);
    SET(NOSIGNAL, 1L);
    SET(QUICK_EXIT, 1L); /* or a timeout waits for the thread of a name lookup that hangs */
    SET(TCP_KEEPALIVE, 1L);
    SET(ERRORBUFFER, download->failure);
    SET(PRIVATE, download);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, download);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, download);
    set_authorities(handle, downloads->limits.ca);
    CHECK(curl_multi_add_handle(downloads->multi, handle) == CURLM_OK);
}

void download_close(struct download *download)
{
    stop(download);
    buffer_free(&download->body);
}

/* ---- libcurl on libevent ---- */

static void on_event(evutil_socket_t descriptor, short what, void *context)
{
    struct downloads *downloads = context;
    int count;
    int ready = (what & EV_READ ? CURL_CSELECT_IN : 0) | (what & EV_WRITE ? CURL_CSELECT_OUT : 0);
    curl_multi_socket_action(downloads->multi, what & EV_TIMEOUT ? CURL_SOCKET_TIMEOUT : descriptor,
                             ready, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(downloads->multi, &count));) {
        char *download;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &download);
        if (message->msg == CURLMSG_DONE)
            conclude((struct download *)(void *)download, message->data.result);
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
    struct downloads *downloads = context;
    if (watched)
        watch_free(watched);
    if (what == CURL_POLL_REMOVE)
        return 0;
    int events = (what & CURL_POLL_IN ? EV_READ : 0) | (what & CURL_POLL_OUT ? EV_WRITE : 0);
    struct socket_watch *watch = must_malloc(sizeof *watch);
    watch->event = event_new(downloads->loop->base, descriptor, (short)(events | EV_PERSIST),
                             on_event, downloads);
    CHECK(watch->event && event_add(watch->event, NULL) == 0);
    LIST_INSERT_HEAD(&downloads->watches, watch, link);
    curl_multi_assign(downloads->multi, descriptor, watch);
    return 0;
}

static int on_timeout_changed(CURLM *multi, long timeout_ms, void *context)
{
    (void)multi;
    struct downloads *downloads = context;
    if (timeout_ms < 0)
        event_del(downloads->timer);
    else
        event_add_ms(downloads->timer, (unsigned)timeout_ms);
    return 0;
}

struct downloads *downloads_open(struct loop *loop, const struct download_limits *limits)
{
    CHECK(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK);
    struct downloads *downloads = must_calloc(1, sizeof *downloads);
    downloads->loop = loop;
    downloads->limits = *limits;
    downloads->timer = loop_event(loop, on_event, downloads);
    CURLM *multi = downloads->multi = curl_multi_init();
    CHECK(multi);
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, downloads);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, on_timeout_changed);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, downloads);
    curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)limits->idle_connections_max);
    return downloads;
}

void downloads_close(struct downloads *downloads)
{
    curl_multi_cleanup(downloads->multi);
    for (struct socket_watch *watch = LIST_FIRST(&downloads->watches), *next; watch; watch = next) {
        next = LIST_NEXT(watch, link);
        watch_free(watch);
    }
    event_free(downloads->timer);
    free(downloads);
    curl_global_cleanup();
}

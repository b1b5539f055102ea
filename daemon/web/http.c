/* --http: libmicrohttpd keeps its sockets in an epoll descriptor, which the loop watches. */
#include "daemon/web/http.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/services.h"
#include "daemon/web/routes.h"
#include "proto/text/file.h"

#define IDLE_SECONDS 120u /* longer than agents and proxies keep a connection idle */
#define CONNECTION_MEMORY ((size_t)32 * 1024) /* bounds headers; is cleared for each request */
/* Past max_connections a few more are let in, briefly and only for /healthz and /metrics. Otherwise
 * a supervisor would kill a daemon for being busy. */
#define MOST_PROBES 16
#define PROBE_SECONDS 2u
#define MAX_PEM_BYTES (1 << 20)
#define STOP_RUNS 64 /* each writes a buffer to every client, so that the last events get out */
#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"

typedef struct http {
    server *host;
    struct MHD_Daemon *daemon;
    listener *port;
    uv_poll_t poll;
    uv_idle_t soon;
    uv_timer_t due;
    http_request *suspended;
    size_t probes; /* connections past max_connections */
    bool stopping;
    filterd_bytes certificate, key;
} http;

static void wake(http *self);

static void on_due(uv_timer_t *timer)
{
    wake(timer->data);
}

static void run(http *self)
{
    uv_idle_stop(&self->soon);
    MHD_run(self->daemon);
    MHD_UNSIGNED_LONG_LONG wait_ms = 0;
    if (MHD_get_timeout(self->daemon, &wait_ms) != MHD_YES)
        return;
    if (wait_ms == 0)
        wake(self);
    else
        uv_timer_start(&self->due, on_due, wait_ms, 0);
}

static void on_idle(uv_idle_t *idle)
{
    run(idle->data);
}

static void on_ready(uv_poll_t *poll, int status, int happened)
{
    (void)status, (void)happened;
    run(poll->data);
}

/* Has libmicrohttpd run in the next turn of the loop. */
static void wake(http *self)
{
    uv_idle_start(&self->soon, on_idle);
}

void http_suspend(http_request *request)
{
    if (request->web->stopping) {
        http_fail(request, 0, RPC_UNAVAILABLE, "the daemon is stopping");
        return;
    }
    request->suspended = true;
    DL_APPEND(request->web->suspended, request);
    MHD_suspend_connection(request->connection);
}

void http_resume(http_request *request)
{
    if (!request->suspended)
        return;
    request->suspended = false;
    DL_DELETE(request->web->suspended, request);
    MHD_resume_connection(request->connection);
    wake(request->web);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size, void **state)
{
    (void)version;
    http_request *request = *state;
    if (!request) {
        request = *state = memory_new(1, sizeof *request);
        *request = (http_request){.host = ((http *)context)->host,
                                  .web = context,
                                  .connection = connection,
                                  .path = path};
        const union MHD_ConnectionInfo *info =
            MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT);
        request->past_limit = info && info->socket_context;
        routes_admit(request, method);
        /* A reply at this point closes the connection, so a GET waits for the next call. */
        if (request->route && request->route->post)
            request->route->begin(request);
        return request->route || request->replied ? MHD_YES : MHD_NO;
    }
    if (*size > 0) {
        request->host->stats.bytes_in += *size;
        if (!request->body)
            return MHD_NO;
        request->body(request, data, *size);
        *size = 0;
        return MHD_YES;
    }
    if (!request->complete && request->route && !request->replied)
        request->route->begin(request);
    if (request->complete)
        request->complete(request);
    return request->replied || request->suspended ? MHD_YES : MHD_NO;
}

static void on_request_over(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_RequestTerminationCode how)
{
    (void)context, (void)connection, (void)how;
    http_request *request = *state;
    if (request && request->release)
        request->release(request);
    free(request);
    *state = NULL;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode what)
{
    http *self = context;
    stats *counters = &self->host->stats;
    if (what != MHD_CONNECTION_NOTIFY_STARTED) {
        --*(*state ? &self->probes : &counters->connections);
    } else if (counters->connections < self->host->config->max_connections) {
        counters->connections++;
        counters->connections_total++;
    } else {
        *state = self;
        self->probes++;
        MHD_set_connection_option(connection, MHD_CONNECTION_OPTION_TIMEOUT, PROBE_SECONDS);
    }
}

static void on_accept(void *context, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    http *self = context;
    if (self->probes >= MOST_PROBES && !server_admit_connection(self->host, "http")) {
        close(fd);
        return;
    }
    if (MHD_add_connection(self->daemon, fd, peer, peer_size) != MHD_YES) /* which closed it */
        self->host->stats.connections_refused++;
    wake(self);
}

/* Mostly clients that went away. Before the daemon exists, it is why it cannot start. */
__attribute__((format(printf, 2, 0))) static void on_message(void *context, const char *format,
                                                             va_list arguments)
{
    char text[512];
    vsnprintf(text, sizeof text, format, arguments);
    text[strcspn(text, "\n")] = '\0';
    log_write(NULL, ((http *)context)->daemon ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR, "http: %s",
              text);
}

static bool start_daemon(http *self, filterd_error *error)
{
    const config *settings = self->host->config;
    bool tls = settings->tls_cert != NULL;
    if (tls && !(filterd_file_read(settings->tls_cert, MAX_PEM_BYTES, &self->certificate, error) &&
                 filterd_file_read(settings->tls_key, MAX_PEM_BYTES, &self->key, error)))
        return false;
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, self->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, self->key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL}};
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     MHD_USE_ERROR_LOG | (tls ? MHD_USE_TLS : 0);
    /* clang-format off */
    self->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, self,
        MHD_OPTION_EXTERNAL_LOGGER, on_message, self,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_over, self,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, self,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)settings->max_connections + MOST_PROBES,
        MHD_OPTION_CONNECTION_TIMEOUT, IDLE_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY,
        MHD_OPTION_ARRAY, tls_options,
        MHD_OPTION_END);
    /* clang-format on */
    return self->daemon || filterd_fail(error, 0, "--http: libmicrohttpd did not start");
}

static void free_http(void *state)
{
    http *self = state;
    filterd_bytes_free(&self->certificate);
    filterd_bytes_free(&self->key);
    free(self);
}

static void join_loop(http *self)
{
    uv_loop_t *loop = self->host->loop;
    uv_poll_init(loop, &self->poll,
                 MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_timer_init(loop, &self->due);
    uv_idle_init(loop, &self->soon);
    self->poll.data = self->soon.data = self->due.data = self;
    uv_poll_start(&self->poll, UV_READABLE, on_ready);
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->http && !listener_inherited("http"))
        return true;
    http *self = *state = memory_new(1, sizeof *self);
    self->host = host;
    listener_options options = {.name = "http",
                                .address = settings->http,
                                .may_be_public = settings->insecure || host->tokens,
                                .accepted = on_accept,
                                .context = self};
    if (!start_daemon(self, error) || !(self->port = listener_open(host->loop, &options, error))) {
        if (self->daemon)
            MHD_stop_daemon(self->daemon);
        return false;
    }
    hub_recent(host->hub)->spare = RECENT_STREAMS;
    join_loop(self);
    log_info("http: the dashboard is at http%s://%s/", settings->tls_cert ? "s" : "",
             listener_address(self->port));
    return true;
}

static void stop(void *state)
{
    http *self = state;
    listener_close(self->port);
    /* libmicrohttpd cannot stop while a connection is suspended. */
    self->stopping = true;
    while (self->suspended)
        http_resume(self->suspended);
    for (int i = 0; i < STOP_RUNS; i++)
        MHD_run(self->daemon);
    uv_idle_stop(&self->soon);
    uv_timer_stop(&self->due);
    uv_close((uv_handle_t *)&self->poll, NULL);
    MHD_stop_daemon(self->daemon);
}

const server_service http_service = {
    .start = start, .stop = stop, .free = free_http, .routes = routes_builtin};

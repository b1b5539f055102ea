/* --line: line protocol over plain TCP. Nothing is ever written back. */
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/web/ingest.h"
#include "daemon/web/services.h"

#define READ_SIZE 65536
#define SWEEP_MS 500
#define STRING_PATIENCE DURATION_SECOND /* for the rest of a string that holds a newline */
#define KEEPALIVE_SECONDS 60
#define DRAIN_READS 256 /* at a stop: more than a socket's buffer holds */

typedef struct line_link line_link;

typedef struct {
    server *host;
    server_hooks hooks;
    listener *port;
    uv_timer_t sweep;
    line_link *links;
    size_t pending; /* bytes of unfinished lines */
    char buffer[READ_SIZE];
} line_in;

struct line_link {
    ingest sink;
    line_in *service;
    uv_tcp_t socket;
    line_reader *reader;
    bool greeted;
    size_t pending;
    int64_t line_began;
    char peer[LISTENER_ADDRESS_SIZE];
    line_link *prev, *next;
};

static void on_refused(ingest *sink, int line, rpc_code code, const char *cause)
{
    if (code != RPC_SAME_TIME) /* the model asked for those to be dropped */
        log_limited("line: %s: skipped line %d: %s", ((line_link *)sink)->peer, line, cause);
}

static void free_owner(uv_handle_t *handle)
{
    free(handle->data);
}

static void close_link(line_link *link, const char *cause)
{
    line_in *self = link->service;
    if (cause)
        log_limited("line: %s: closed: %s", link->peer, cause);
    ingest_finish(&link->sink);
    line_reader_free(link->reader);
    self->pending -= link->pending;
    self->host->stats.connections--;
    DL_DELETE(self->links, link);
    uv_close((uv_handle_t *)&link->socket, free_owner);
}

static void drain(line_link *link, line_input input)
{
    int line = line_reader_line(link->reader);
    ingest_drain(&link->sink, link->reader, input);
    if (link->pending == 0 || line != line_reader_line(link->reader))
        link->line_began = clock_steady();
    link->service->pending -= link->pending;
    link->pending = line_reader_pending(link->reader);
    link->service->pending += link->pending;
}

/* Any web page can make a browser POST to this port, with points as the body. */
static bool looks_like_http(const char *data, size_t size)
{
    size_t method = 0;
    while (method < size && data[method] >= 'A' && data[method] <= 'Z')
        method++;
    return method >= 3 && size - method >= 2 && memcmp(data + method, " /", 2) == 0;
}

/* NULL, or why the connection must close. */
static const char *take(line_link *link, const char *data, size_t size)
{
    server *host = link->service->host;
    host->stats.bytes_in += size;
    if (!link->greeted && looks_like_http(data, size)) {
        host->stats.malformed++;
        return "it speaks HTTP; POST /write is on the --http port";
    }
    link->greeted = true;
    if (!line_reader_push(link->reader, data, size))
        return "out of memory";
    drain(link, LINE_FLOWING);
    if (link->pending > READ_SIZE && link->service->pending > host->config->max_queue_total)
        return "unfinished lines have passed max_queue_total";
    return NULL;
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    *buffer = uv_buf_init(((line_link *)handle->data)->service->buffer, READ_SIZE);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    line_link *link = socket->data;
    if (size == UV_EOF) {
        drain(link, LINE_ENDED);
        close_link(link, NULL);
    } else if (size < 0) { /* an unfinished line may have been cut inside a number */
        close_link(link, link->pending ? "the connection broke in the middle of a line" : NULL);
    } else if (size > 0) {
        const char *cause = take(link, buffer->base, (size_t)size);
        if (cause)
            close_link(link, cause);
    }
}

static void on_accept(void *context, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    line_in *self = context;
    stats *counters = &self->host->stats;
    if (counters->connections >= self->host->config->max_connections) {
        counters->connections_refused++;
        log_limited("line: refused a connection: max_connections is reached");
        close(fd);
        return;
    }
    counters->connections++;
    counters->connections_total++;
    line_link *link = memory_new(1, sizeof *link);
    ingest_init(&link->sink, self->host);
    link->sink.refused = on_refused;
    link->service = self;
    link->reader = line_reader_new(1);
    listener_format(peer, peer_size, link->peer);
    DL_APPEND(self->links, link);
    uv_tcp_init(self->host->loop, &link->socket);
    link->socket.data = link;
    int status = uv_tcp_open(&link->socket, fd);
    if (status < 0) {
        close(fd);
        close_link(link, uv_strerror(status));
        return;
    }
    uv_tcp_keepalive(&link->socket, 1, KEEPALIVE_SECONDS);
    if (!server_paused(self->host))
        uv_read_start((uv_stream_t *)&link->socket, on_alloc, on_read);
}

static void on_pressure(void *context, bool paused)
{
    for (line_link *link = ((line_in *)context)->links; link; link = link->next) {
        link->line_began = clock_steady();
        if (paused)
            uv_read_stop((uv_stream_t *)&link->socket);
        else
            uv_read_start((uv_stream_t *)&link->socket, on_alloc, on_read);
    }
}

static void on_sweep(uv_timer_t *timer)
{
    line_in *self = timer->data;
    int64_t now = clock_steady();
    for (line_link *link = self->links, *next; link && !server_paused(self->host); link = next) {
        next = link->next;
        int64_t waited = link->pending ? now - link->line_began : 0;
        if (line_reader_in_string(link->reader) && waited > STRING_PATIENCE)
            drain(link, LINE_STALLED);
        else if (waited > self->host->config->frame_timeout)
            close_link(link, "a line had no end within frame_timeout");
    }
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->line && !listener_inherited("line"))
        return true;
    line_in *self = memory_new(1, sizeof *self);
    listener_options options = {.name = "line",
                                .address = settings->line,
                                .may_be_public = settings->insecure,
                                .accepted = on_accept,
                                .context = self};
    self->host = host;
    self->port = listener_open(host->loop, &options, error);
    if (!self->port) {
        free(self);
        return false;
    }
    if (host->tokens)
        log_warning("line: tokens cannot travel on this socket: whoever reaches it may write");
    self->hooks = (server_hooks){.context = self, .pressure = on_pressure};
    server_attach(host, &self->hooks);
    uv_timer_init(host->loop, &self->sweep);
    self->sweep.data = self;
    uv_timer_start(&self->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
    *state = self;
    return true;
}

/* The sender believes that what the kernel took has been delivered. */
static void take_the_rest(line_link *link)
{
    uv_os_fd_t fd = -1;
    uv_fileno((uv_handle_t *)&link->socket, &fd);
    for (int i = 0; i < DRAIN_READS; i++) {
        ssize_t size = read(fd, link->service->buffer, READ_SIZE);
        if (size == 0)
            drain(link, LINE_ENDED);
        if (size <= 0 || take(link, link->service->buffer, (size_t)size))
            return;
    }
}

static void stop(void *state)
{
    line_in *self = state;
    listener_close(self->port);
    server_detach(self->host, &self->hooks);
    for (line_link *link = self->links, *next; link; link = next) {
        next = link->next;
        take_the_rest(link);
        close_link(link, NULL);
    }
    uv_close((uv_handle_t *)&self->sweep, free_owner);
}

const server_service web_line_service = {.start = start, .stop = stop};

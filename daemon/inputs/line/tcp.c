/* --line: line protocol over plain TCP. Nothing is ever written back. */
#include <stdlib.h>
#include <unistd.h>
#include <utlist.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/inputs/line/points.h"
#include "daemon/services.h"

#define READ_SIZE 65536
#define SWEEP_MS 500
#define STRING_PATIENCE DURATION_SECOND /* for the rest of a string that holds a newline */
#define KEEPALIVE_SECONDS 60
#define DRAIN_READS 256 /* at a stop: more than a socket's buffer holds */

typedef struct sender sender;

typedef struct {
    server *host;
    server_hooks hooks;
    listener *port;
    uv_timer_t sweep;
    uv_idle_t catch_up;
    sender *senders;
    size_t pending; /* bytes of unfinished lines */
    bool stopping;
    char buffer[READ_SIZE];
} line_in;

struct sender {
    point_sink sink;
    line_in *service;
    uv_tcp_t socket;
    line_reader *reader;
    bool greeted;
    bool behind; /* its reader has whole lines left, so its socket is not read */
    size_t pending;
    int64_t line_began;
    char peer[LISTENER_ADDRESS_SIZE];
    sender *prev, *next;
};

static void on_refused(point_sink *sink, int line, rpc_code code, const char *cause)
{
    (void)code;
    log_limited("line: %s: skipped line %d: %s", ((sender *)sink)->peer, line, cause);
}

static void free_owner(uv_handle_t *handle)
{
    free(handle->data);
}

static void close_sender(sender *from, const char *cause)
{
    line_in *self = from->service;
    if (cause)
        log_limited("line: %s: closed: %s", from->peer, cause);
    points_finish(&from->sink);
    line_reader_free(from->reader);
    self->pending -= from->pending;
    self->host->stats.connections--;
    DL_DELETE(self->senders, from);
    uv_close((uv_handle_t *)&from->socket, free_owner);
}

static void set_reading(sender *from);

/* A sender cannot be told to send again. So while storage fails, the lines that the hub has no room
 * to park wait in its socket. */
static bool must_wait(const line_in *self)
{
    return hub_failure(self->host->hub) && !hub_can_park(self->host->hub) && !self->stopping;
}

static void drain(sender *from, line_input input)
{
    line_in *self = from->service;
    int line = line_reader_line(from->reader);
    from->behind = must_wait(self) ||
                   !points_submit(&from->sink, from->reader, input,
                                  self->stopping ? INT64_MAX : clock_steady() + SERVER_SLICE);
    set_reading(from);
    if (from->behind || from->pending == 0 || line != line_reader_line(from->reader))
        from->line_began = clock_steady();
    from->service->pending -= from->pending;
    from->pending = line_reader_pending(from->reader);
    from->service->pending += from->pending;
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
static const char *take(sender *from, const char *data, size_t size)
{
    server *host = from->service->host;
    host->stats.bytes_in += size;
    if (!from->greeted && looks_like_http(data, size)) {
        host->stats.malformed++;
        return "it speaks HTTP; POST /write is on the --http port";
    }
    from->greeted = true;
    if (!line_reader_push(from->reader, data, size))
        return "out of memory";
    drain(from, LINE_FLOWING);
    if (!from->behind && from->pending > READ_SIZE &&
        from->service->pending > host->config->max_queue_total)
        return "unfinished lines have passed max_queue_total";
    return NULL;
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    (void)suggested;
    *buffer = uv_buf_init(((sender *)handle->data)->service->buffer, READ_SIZE);
}

static void on_read(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    sender *from = socket->data;
    if (size < 0) {
        /* A sender that is killed closes cleanly too, perhaps in the middle of a number. */
        points_submit(&from->sink, from->reader, LINE_STALLED, INT64_MAX);
        const char *cause = NULL;
        if (line_reader_pending(from->reader) > 0) {
            cause = "the last line has no newline, so it may be cut off, and is skipped";
            hub_count_refusal(from->service->host->hub, NULL, 0, RPC_BAD_LINE, cause);
        }
        close_sender(from, cause);
    } else if (size > 0) {
        const char *cause = take(from, buffer->base, (size_t)size);
        if (cause)
            close_sender(from, cause);
    }
}

static void on_catch_up(uv_idle_t *idle)
{
    uv_idle_stop(idle);
    for (sender *from = ((line_in *)idle->data)->senders; from; from = from->next)
        if (from->behind)
            drain(from, LINE_FLOWING);
}

static void set_reading(sender *from)
{
    line_in *self = from->service;
    bool paused = server_paused(self->host);
    if (from->behind || paused)
        uv_read_stop((uv_stream_t *)&from->socket);
    else
        uv_read_start((uv_stream_t *)&from->socket, on_alloc, on_read);
    if (from->behind && !paused && !must_wait(self) &&
        !hub_sender_is_full(self->host->hub, &from->sink.sender))
        uv_idle_start(&self->catch_up, on_catch_up);
}

static void on_eased(void *service)
{
    uv_idle_start(&((line_in *)service)->catch_up, on_catch_up);
}

static void on_accept(void *context, int fd, const struct sockaddr *peer, socklen_t peer_size)
{
    line_in *self = context;
    stats *counters = &self->host->stats;
    if (!server_admit_connection(self->host, "line")) {
        close(fd);
        return;
    }
    counters->connections++;
    counters->connections_total++;
    sender *from = memory_new(1, sizeof *from);
    points_init(&from->sink, self->host);
    from->sink.refused = on_refused;
    from->sink.guess_unit = true;
    from->sink.sender.sends_once = true;
    from->sink.sender.eased = on_eased;
    from->sink.sender.owner = self;
    from->service = self;
    from->reader = line_reader_new(1);
    listener_format(peer, peer_size, from->peer);
    DL_APPEND(self->senders, from);
    uv_tcp_init(self->host->loop, &from->socket);
    from->socket.data = from;
    int status = uv_tcp_open(&from->socket, fd);
    if (status < 0) {
        close(fd);
        close_sender(from, uv_strerror(status));
        return;
    }
    uv_tcp_keepalive(&from->socket, 1, KEEPALIVE_SECONDS);
    set_reading(from);
}

static void on_pressure(void *context, bool paused)
{
    (void)paused;
    for (sender *from = ((line_in *)context)->senders; from; from = from->next) {
        from->line_began = clock_steady();
        set_reading(from);
    }
}

static void on_sweep(uv_timer_t *timer)
{
    line_in *self = timer->data;
    int64_t now = clock_steady();
    for (sender *from = self->senders, *next; from && !server_paused(self->host); from = next) {
        next = from->next;
        int64_t waited = from->pending ? now - from->line_began : 0;
        if (from->behind)
            set_reading(from);
        else if (line_reader_in_string(from->reader) && waited > STRING_PATIENCE)
            drain(from, LINE_STALLED);
        else if (waited > self->host->config->frame_timeout)
            close_sender(from, "a line had no end within frame_timeout");
    }
}

static bool start(server *host, void **state, filterd_error *error)
{
    const config *settings = host->config;
    if (!settings->line && !listener_inherited("line"))
        return true;
    line_in *self = *state = memory_new(1, sizeof *self);
    listener_options options = {.name = "line",
                                .address = settings->line,
                                .may_be_public = settings->insecure,
                                .accepted = on_accept,
                                .context = self};
    self->host = host;
    self->port = listener_open(host->loop, &options, error);
    if (!self->port)
        return false;
    if (host->tokens)
        log_warning("line: tokens cannot travel on this socket: whoever reaches it may write");
    self->hooks = (server_hooks){.context = self, .pressure = on_pressure};
    server_attach(host, &self->hooks);
    uv_timer_init(host->loop, &self->sweep);
    uv_idle_init(host->loop, &self->catch_up);
    self->sweep.data = self->catch_up.data = self;
    uv_timer_start(&self->sweep, on_sweep, SWEEP_MS, SWEEP_MS);
    return true;
}

/* The sender believes that what the kernel took has been delivered. */
static void take_the_rest(sender *from)
{
    drain(from, LINE_FLOWING);
    uv_os_fd_t fd = -1;
    uv_fileno((uv_handle_t *)&from->socket, &fd);
    for (int i = 0; i < DRAIN_READS; i++) {
        ssize_t size = read(fd, from->service->buffer, READ_SIZE);
        if (size <= 0 || take(from, from->service->buffer, (size_t)size))
            return;
    }
}

static void stop(void *state)
{
    line_in *self = state;
    self->stopping = true;
    listener_close(self->port);
    server_detach(self->host, &self->hooks);
    for (sender *from = self->senders, *next; from; from = next) {
        next = from->next;
        take_the_rest(from);
        close_sender(from, NULL);
    }
    uv_timer_stop(&self->sweep);
    uv_idle_stop(&self->catch_up);
}

const server_service line_tcp_input = {.start = start, .stop = stop, .free = free};
